"""Sparse rows, read in place from the three arrays of a compressed matrix."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Csr, Description, working_dtype
from hpcluster.store.inputs.columns import canonical, pick_sparse
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.direct.sources import Column, FileSource, StoredTable
from hpcluster.store.inputs.options import InputOptions

_FEW_FILES = 16  # it is quicker to look at these than to find which of them hold some rows


@dataclass
class CompressedMatrix:
    """The three arrays of a sparse matrix. A line is a row of CSR, or a column of CSC."""

    origin: str
    data: Column
    indices: Column
    indptr: Column
    shape: tuple[int, int]  # lines × their length

    def __post_init__(self) -> None:
        self.dtype = working_dtype(self.data.field.dtype(), sparse=True)
        n_values, n_indices, n_starts = (column.field.view.n_rows for column in self.arrays())
        if n_starts != self.shape[0] + 1:
            raise self._damaged(f"indptr has {n_starts:,} entries, not {self.shape[0] + 1:,}")
        self.n_nonzero = int(self.indptr.read(n_starts - 1, n_starts)[0])
        if not 0 <= self.n_nonzero <= min(n_values, n_indices):
            raise self._damaged("indptr ends beyond data or indices")
        if self.indices.field.gapped or self.indptr.field.gapped:
            raise self._damaged("some of its indices were never written")
        if not self.data.field.numeric:
            raise InputError(f"{self.origin} holds {self.data.field.stored}, not real numbers")
        if self.shape[1] >= 1 << 31:
            raise InputError(f"{self.origin} has over 2**31 rows; store it as CSR, not CSC")

    def arrays(self) -> tuple[Column, Column, Column]:
        return self.data, self.indices, self.indptr

    def starts(self, start: int, stop: int) -> np.ndarray:
        indptr = self.indptr.read(start, stop + 1).astype(np.int64)
        if indptr[0] < 0 or indptr[-1] > self.n_nonzero or (np.diff(indptr) < 0).any():
            raise self._damaged("indptr does not rise steadily")
        return indptr

    def entries(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        indices = self.indices.field.read(low, high).ravel()
        if high > low and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise self._damaged(f"an index lies outside 0 to {self.shape[1] - 1:,}")
        data = self.data.field.read(low, high).ravel()
        return data.astype(self.dtype, copy=False), indices.astype(np.int32, copy=False)

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"the sparse matrix {self.origin} is damaged: {cause}; write it again")


class SparseSource(FileSource):
    """Sparse rows. A matrix stored by columns cannot be read until it has been transposed."""

    sparse = True

    def __init__(
        self,
        matrix: CompressedMatrix,
        by_columns: bool,
        table: StoredTable,
        options: InputOptions,
        like: Description | None,
    ) -> None:
        self.matrix, self.by_columns = matrix, by_columns
        self.n_samples, self.dtype = matrix.shape[by_columns], matrix.dtype
        self.n_nonzero = matrix.n_nonzero
        self.files = [path for item in matrix.arrays() for path in item.field.view.array.files()]
        self._own_files = list(self.files)
        choice = self._choose(table, options, like)
        self._features = None if choice.keeps_all(table.schema.width) else choice.features
        self._markers = options.na_numbers()

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.matrix.starts(start, stop)
        data, indices = self.matrix.entries(int(indptr[0]), int(indptr[-1]))
        return self.finish(
            Csr(data, indices, indptr - indptr[0], (stop - start, self.matrix.shape[1]))
        )

    def files_of(self, start: int, stop: int) -> list[Path]:
        matrix, own = self.matrix, self._own_files
        if len(own) > _FEW_FILES:
            first, last = (int(matrix.indptr.read(row, row + 1)[0]) for row in (start, stop))
            low, high = sorted(np.clip([first, last], 0, matrix.n_nonzero).tolist())
            own = matrix.data.files(low, high) + matrix.indices.files(low, high)
            own += matrix.indptr.files(start, stop + 1)
        return own + self._companion_files(start, stop)

    def finish(self, rows: Csr) -> Csr:
        """Stored rows with the user's choices applied."""
        if self._markers:
            rows = rows._replace(data=mask_values(rows.data, self._markers, self.dtype))
        return canonical(rows) if self._features is None else pick_sparse(rows, self._features)
