"""AnnData with no matrix: the cells' names and labels, to join to the user's own.

It is written by the published on-disk encoding, since the library would hold all names in memory.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.store.outputs.export import Export, places_in_parts
from hpcluster.store.outputs.formats.writer import Writer
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.results import storable

_TEXT = h5py.string_dtype()
_MOST_NAMES = 1 << 17  # at once: HDF5 writes texts slowly, and a signal must not wait


def _write_labels(export: Export, path: Path) -> None:
    n_rows, parts = export.n_rows, export.about.parts
    with writing_hdf5(path) as file:
        _encoded_as(file, "anndata", "0.1.0")
        _frame(file, "var", [], 0)
        columns = ["label", *export.scores, *(["file", "row_in_file"] if parts else [])]
        obs = _frame(file, "obs", columns, n_rows)
        codes = _categorical(obs, "label", np.arange(export.n_clusters), n_rows)
        for name in export.scores:
            _array(obs, name, n_rows, float)
        if parts:
            names = np.array([name for name, _ in parts], object)
            names, code_of_part = np.unique(names, return_inverse=True)
            files = _categorical(obs, "file", names, n_rows)
            _array(obs, "row_in_file", n_rows, np.int64)
        step = min(export.piece_rows, _MOST_NAMES)
        for start in range(0, n_rows, step):
            stop = min(start + step, n_rows)
            rows = np.arange(start, stop)
            ids = export.read("id", start, stop) if export.has_ids else rows
            obs["_index"][start:stop] = storable(ids.astype(object))
            codes[start:stop] = export.read("label", start, stop)  # the code -1 is missing
            for name in export.scores:
                obs[name][start:stop] = export.read(name, start, stop)
            if parts:
                part, obs["row_in_file"][start:stop] = places_in_parts(export.about, rows)
                files[start:stop] = code_of_part[part]


def _encoded_as(item: Any, kind: str, version: str = "0.2.0") -> Any:
    item.attrs.update({"encoding-type": kind, "encoding-version": version})
    return item


def _array(group: h5py.Group, name: str, length: int, dtype: Any) -> h5py.Dataset:
    dataset = group.create_dataset(name, (length,), dtype)
    return _encoded_as(dataset, "string-array" if dataset.dtype.kind == "O" else "array")


def _frame(file: h5py.File, name: str, columns: list[str], n_rows: int) -> h5py.Group:
    frame = _encoded_as(file.create_group(name), "dataframe")
    frame.attrs.update({"_index": "_index", "column-order": np.array(columns, _TEXT)})
    _array(frame, "_index", n_rows, _TEXT)
    return frame


def _categorical(frame: h5py.Group, name: str, categories: np.ndarray, n_rows: int) -> h5py.Dataset:
    """Returns the dataset of its codes."""
    column = _encoded_as(frame.create_group(name), "categorical")
    column.attrs["ordered"] = False
    categories = storable(categories)
    _array(column, "categories", len(categories), categories.dtype)[:] = categories
    return _array(column, "codes", n_rows, np.int32)


WRITER = Writer(
    name="AnnData",
    endings=(".h5ad",),
    write_labels=_write_labels,
    newer_content="list of the input's files",
)
