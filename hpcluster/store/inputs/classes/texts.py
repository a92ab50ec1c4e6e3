"""Classes that are text with no numbers beside them, which the readers of rows cannot give.

Each function returns None unless the files are of its kind, and hold such classes under the name.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.heaps import CheckedFile
from hpcluster.store.inputs.classes.base import Classes, Read
from hpcluster.store.inputs.columns import is_identifier
from hpcluster.store.inputs.direct.handles import damage_named
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import ending_of
from hpcluster.store.results.values import decoded

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def in_npy(path: Path) -> Classes | None:
    with suppress(OSError, ValueError, EOFError):
        if path.suffix == ".npy" and (values := np.load(path, "r")).dtype.kind in "SU":
            flat = values.flat
            return Classes(
                str(path), values.size, lambda a, b: flat[a:b].astype(str).astype(object)
            )
    return None


def in_hdf5(path: Path, name: str, closing: ExitStack) -> Classes | None:
    """A dataset of text, or a categorical column of AnnData."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with damage_named(path):
        file = closing.enter_context(h5py.File(closing.enter_context(CheckedFile(path))))
        item = file.get(name) or file.get(f"obs/{name}")
        if isinstance(item, h5py.Group) and {"codes", "categories"} <= set(item):
            values, categories = item["codes"], item["categories"]
        elif isinstance(item, h5py.Dataset) and "categories" in item.attrs:  # before AnnData 0.8
            values, categories = item, file[item.attrs["categories"]]
        elif isinstance(item, h5py.Dataset) and item.dtype.kind in "OS" and item.ndim == 1:
            values, categories = item, None
        else:
            return None
        names = categories and np.append(decoded(categories[()]).astype(object), "")
        index = item.parent.get(item.parent.attrs.get("_index", "ids"))

    def reader(dataset: h5py.Dataset, names: np.ndarray | None) -> Read:
        def read(start: int, stop: int) -> np.ndarray:
            with damage_named(path):
                return decoded(dataset[start:stop]) if names is None else names[dataset[start:stop]]

        return read

    has_ids = isinstance(index, h5py.Dataset) and index.shape == values.shape
    read_ids = reader(index, None) if has_ids else None
    return Classes(f"{name} in {path}", len(values), reader(values, names), read_ids)


def in_table(paths: list[Path], name: str, options: InputOptions) -> Classes | None:
    """A column of CSV, TSV or Parquet files, whose first line is then the header."""
    ending = ending_of(paths[0])
    if ending not in (*_DELIMITERS, ".parquet", ".pq"):
        return None
    arrow = require("pyarrow", "tables", f"reading {paths[0]}")
    from pyarrow import csv, dataset

    def opened(as_text: list[str]) -> Any:
        if ending not in _DELIMITERS:
            return dataset.dataset(paths, format="parquet")
        text = dataset.CsvFileFormat(
            csv.ParseOptions(
                delimiter=options.delimiter or _DELIMITERS[ending], newlines_in_values=True
            ),
            convert_options=csv.ConvertOptions(column_types=dict.fromkeys(as_text, arrow.string())),
            read_options=csv.ReadOptions(encoding=options.encoding or "utf8"),
        )
        return dataset.dataset(paths, format=text)

    with suppress(OSError, ValueError):
        if name in (names := opened([]).schema.names):
            table = opened(names)
            ids = next((it for it in names if it != name and is_identifier(it)), None)
            read_ids = None if ids is None else _Cursor(table, ids).read
            read = _Cursor(table, name).read
            return Classes(f"{name} in {paths[0]}", table.count_rows(), read, read_ids)
    return None


class _Cursor:
    """One column of a table that can only be read from its start."""

    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name = table, name
        self._batches: Iterator[Any] | None = None
        self._first, self._held = 0, np.empty(0, object)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._batches is None or start < self._first:
            self._batches = self._table.to_batches(columns=[self._name], batch_readahead=1)
            self._first, self._held = 0, self._held[:0]
        try:
            while self._first + len(self._held) < stop:
                texts = next(self._batches).column(0).cast("string").fill_null("")
                passed = min(start - self._first, len(self._held))
                self._first += passed
                self._held = np.append(self._held[passed:], texts.to_numpy(zero_copy_only=False))
        except (OSError, ValueError, NotImplementedError, StopIteration) as error:
            raise InputError(f"cannot read the column {self._name}: {error}") from error
        return self._held[start - self._first : stop - self._first]
