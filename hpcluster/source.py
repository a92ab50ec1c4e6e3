"""The one way into the algorithms: a matrix that any rank can read by row ranges."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcluster.core.grid import Grid


class Csr(NamedTuple):
    """Sparse rows. Within a row the columns are sorted and none repeats."""

    data: np.ndarray  # (nnz,) float32 or float64
    indices: np.ndarray  # (nnz,) int32
    indptr: np.ndarray  # (n_rows + 1,) int64, from 0
    shape: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def span(self, start: int, stop: int) -> Csr:
        """Rows start to stop, sharing this matrix's values."""
        low, high = self.indptr[start], self.indptr[stop]
        indptr = self.indptr[start : stop + 1] - low
        shape = (stop - start, self.shape[1])
        return Csr(self.data[low:high], self.indices[low:high], indptr, shape)

    def take(self, rows: np.ndarray, axis: int = 0) -> Csr:
        """A copy of the numbered rows, called as `ndarray.take` is."""
        counts = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.concatenate(([0], np.cumsum(counts))).astype(np.int64)
        entries = np.repeat(self.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
        return Csr(self.data[entries], self.indices[entries], indptr, (len(rows), self.shape[1]))

    def row_of_entries(self) -> np.ndarray:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))


Rows = np.ndarray | Csr


def densify(rows: Rows) -> np.ndarray:
    """A few rows as a float64 matrix, such as those chosen to be centres."""
    if not isinstance(rows, Csr):
        return rows.astype(np.float64)
    dense = np.zeros(rows.shape)
    dense[rows.row_of_entries(), rows.indices] = rows.data
    return dense


def as_matrix(rows: Rows) -> Any:
    """Rows that NumPy's operators work on."""
    if not isinstance(rows, Csr):
        return rows
    from scipy.sparse import csr_array

    return csr_array(rows[:3], rows.shape)


def no_rows(n_features: int, dtype: np.dtype, sparse: bool) -> Rows:
    if not sparse:
        return np.empty((0, n_features), dtype)
    return Csr(np.empty(0, dtype), np.empty(0, np.int32), np.zeros(1, np.int64), (0, n_features))


def stack_rows(parts: Sequence[Any]) -> Any:
    """One or more parts of one kind, dense or sparse, as one."""
    if not isinstance(parts[0], Csr):
        return np.concatenate(parts)
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
    data, indices = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    return Csr(data, indices, indptr, (len(indptr) - 1, parts[0].shape[1]))


def working_dtype(stored: Any, sparse: bool = False) -> np.dtype:
    """The narrowest type that the kernels take and that holds `stored` without loss."""
    stored = np.dtype(stored)
    if not sparse and stored.kind in "ub" and stored.itemsize == 1:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


@dataclass
class Description:
    """What a result keeps of its input. The same on every rank."""

    name: str = "the input"  # as error messages call it
    fingerprint: str = ""  # changes when the data or the choice of columns does
    columns: list[str] | None = None  # column names, or the terms of documents
    has_ids: bool = False
    documents: bool = False
    image_shape: tuple[int, ...] | None = None  # the axes that were flattened into rows
    notes: list[str] = field(default_factory=list)  # choices made, for the user to see
    # Whatever else reads new rows the same way, such as inverse document frequencies.
    recipe: dict[str, Any] = field(default_factory=dict)
    parts: Sequence[tuple[str, int]] = ()  # of several files, each one's name and number of rows
    grid: Grid | None = None  # the dimensions and coordinates of an array that is no plain matrix
    column_weights: np.ndarray | None = None  # as --column-weights names them
    column_mask: np.ndarray | None = None  # only while opening: the columns that --mask keeps
    former_fingerprint: str = ""  # what release 0.1.0 made of the same input

    def is_same_data(self, fingerprint: str) -> bool:
        return fingerprint in (self.fingerprint, self.former_fingerprint or self.fingerprint)


class Codebook(Protocol):
    """How the 8 or 16 bits in which a source stores each value stand for its numbers."""

    @property
    def code_bytes(self) -> int: ...

    def values(self) -> np.ndarray:
        """The number for each code, in the source's `dtype`."""


class Place(NamedTuple):
    path: Path
    file: Any  # open, with a `fileno`; the path may be gone
    offset: int


class Source(ABC):
    """A matrix of `n_samples` × `n_features`, dense or sparse. Reading is never collective."""

    n_samples: int
    n_features: int
    dtype: np.dtype  # a `working_dtype`
    about: Description
    sparse: bool = False
    n_nonzero: int = 0  # stored entries, where sparse
    weighted: bool = False
    masked: bool = False
    codebook: Codebook | None = None  # where the values are stored narrower than `dtype`
    chunk_rows: int = 1  # reads that start and stop on multiples of this are cheapest
    # Set where a rank can read only these rows, as with a caller's distributed array.
    own_rows: range | None = None
    in_memory: bool = False  # already, so there is nothing to gain by streaming

    @property
    def values_per_row(self) -> int:
        """That are stored, on average."""
        if self.sparse:
            return max(1, -(-self.n_nonzero // max(self.n_samples, 1)))
        return self.n_features

    @property
    def original(self) -> Source:
        """Itself, unless this is only the outline of another source's prepared rows."""
        return self

    def describe_reading(self) -> str:
        return f"read {self.n_samples:,} x {self.n_features:,} from {self.about.name}"

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """Rows start to stop: C-contiguous, of `dtype`, and NaN where a value is missing."""

    def locate(self, start: int, stop: int) -> Place | None:
        """Where these rows lie in a file, byte for byte as `read` gives them, if they do."""
        return None

    def read_codes(self, start: int, stop: int) -> np.ndarray:
        """With a `codebook`: these rows as the unsigned integers that it translates."""
        raise NotImplementedError

    def locate_codes(self, start: int, stop: int) -> Place | None:
        """As `locate`, for what `read_codes` gives."""
        return None

    def read_mask(self, start: int, stop: int) -> np.ndarray | None:
        """Which of them are to be clustered, or None unless `masked`."""
        return None

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        """Their float64 weights, or None unless `weighted`."""
        return None

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        """Their identifiers (integers, or str objects), or None unless `about.has_ids`."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release open files."""


class ArraySource(Source):
    """Rows that are in memory already: this rank's part of `n_samples`, from row `first`."""

    in_memory = True

    def __init__(
        self,
        rows: Rows,
        weights: np.ndarray | None = None,
        first: int = 0,
        n_samples: int | None = None,
        about: Description | None = None,
    ) -> None:
        self._rows, self._weights, self._first = rows, weights, first
        n_local, self.n_features = rows.shape
        self.n_samples = n_local if n_samples is None else n_samples
        self.own_rows = range(first, first + n_local)
        self.weighted = weights is not None
        self.about = about or Description(name="X")
        if isinstance(rows, Csr):
            self.sparse, self.n_nonzero, self.dtype = True, len(rows.data), rows.data.dtype
        else:
            self.dtype = working_dtype(rows.dtype)

    def read(self, start: int, stop: int) -> Rows:
        start, stop = start - self._first, stop - self._first
        if isinstance(self._rows, Csr):
            return self._rows.span(start, stop)
        return np.ascontiguousarray(self._rows[start:stop], dtype=self.dtype)

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        if self._weights is None:
            return None
        return np.ascontiguousarray(self._weights[start - self._first : stop - self._first], float)
