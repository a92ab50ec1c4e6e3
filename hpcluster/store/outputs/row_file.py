"""Chosen rows with their labels, as an HDF5 file that is itself an input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.source import Csr, Source
from hpcluster.store.outputs.formats.writer import Append
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.results import storable

_DATASETS = {"id": "ids"}  # as readers look for them
_CHUNK_ENTRIES = 1 << 14


@contextmanager
def open_row_file(path: Path, source: Source, n_rows: int) -> Iterator[Append]:
    """Each column becomes a dataset. The column `data` holds rows, which may be sparse."""
    done = 0

    def append(columns: dict[str, Any]) -> None:
        nonlocal done
        for column, values in columns.items():
            name, values = _DATASETS.get(column, column), storable(values)
            if isinstance(values, Csr):
                _append_sparse(file, name, values, done, n_rows)
                continue
            if name not in file:
                file.create_dataset(name, (n_rows, *values.shape[1:]), values.dtype)
            file[name][done : done + len(values)] = values
        done += len(columns["row"])

    with writing_hdf5(path) as file:
        if source.about.columns:
            file["columns"] = storable(np.array(source.about.columns, object))
        yield append


def _append_sparse(file: h5py.File, name: str, rows: Csr, first: int, n_rows: int) -> None:
    """In AnnData's encoding."""
    if name not in file:
        matrix = file.create_group(name)
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        matrix.attrs["shape"] = n_rows, rows.shape[1]
        matrix.create_dataset("indptr", (n_rows + 1,), np.int64)
        for part, dtype in ("data", rows.data.dtype), ("indices", rows.indices.dtype):
            matrix.create_dataset(part, (0,), dtype, maxshape=(None,), chunks=(_CHUNK_ENTRIES,))
    matrix = file[name]
    n_stored = len(matrix["data"])
    matrix["indptr"][first : first + len(rows.indptr)] = n_stored + rows.indptr
    for part, values in ("data", rows.data), ("indices", rows.indices):
        matrix[part].resize((n_stored + len(values),))
        matrix[part][n_stored:] = values
