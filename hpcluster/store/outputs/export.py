"""A result's per-row datasets as a table, a bounded piece at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.extras import require
from hpcluster.core.monitor import Listener
from hpcluster.store.outputs.output import disk_errors
from hpcluster.store.results import open_result, read_values

_PIECE_ROWS = 1 << 20
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_COLUMNS = {
    "ids": "id",
    "labels": "label",
    "distances": "distance",
    "outlier_scores": "outlier_score",
}
# What a spreadsheet would run as a formula.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_NUMBER = r"^[+-]\d+(\.\d+)?$"


def is_table(path: Path) -> bool:
    """Whether the name asks for a table. If so, the library that writes it must be there."""
    asked = path.suffix.lower() in (*_DELIMITERS, ".parquet", ".pq")
    return asked and bool(require("pyarrow", "tables", f"writing {path}"))


def export_labels(result: Path, target: Path, name: Path, listener: Listener) -> int:
    """Write to `target` the format that `name` ends in. Returns the number of rows."""
    from pyarrow import csv, parquet

    delimiter = _DELIMITERS.get(name.suffix.lower())
    tables = _tables(result, listener)
    first, n_rows = next(tables), 0
    with disk_errors(name), target.open("wb") as sink:
        if delimiter:
            sink.write(delimiter.join(first.column_names).encode() + b"\n")
            style = csv.WriteOptions(include_header=False, delimiter=delimiter)
            writer = csv.CSVWriter(sink, first.schema, write_options=style)
        else:
            packed = {"row": "DELTA_BINARY_PACKED"} if "row" in first.column_names else None
            writer = parquet.ParquetWriter(
                sink, first.schema, use_dictionary=["label"], column_encoding=packed
            )
        with writer:
            for table in itertools.chain([first], tables):
                writer.write_table(_without_formulas(table) if delimiter else table)
                n_rows += len(table)
    return n_rows


def _tables(result: Path, listener: Listener) -> Iterator[Any]:
    import pyarrow

    with open_result(result) as file:
        n_rows = len(file["labels"])
        for start in range(0, max(n_rows, 1), _PIECE_ROWS):
            stop = min(start + _PIECE_ROWS, n_rows)
            columns = {} if "ids" in file else {"row": np.arange(start, stop)}
            for dataset, column in _COLUMNS.items():
                if dataset in file:  # the NaN of a skipped row becomes an empty cell
                    values = read_values(file[dataset], slice(start, stop))
                    columns[column] = pyarrow.array(values, from_pandas=True)
            yield pyarrow.table(columns)
            listener.advance("exporting", stop, n_rows)


def _without_formulas(table: Any) -> Any:
    """An apostrophe before an identifier such as =A1 keeps it text."""
    from pyarrow import compute, types

    ids = table.column(0)
    if not types.is_string(ids.type):
        return table
    marked = compute.replace_substring_regex(ids, _FORMULA, r"'\1")
    return table.set_column(
        0, "id", compute.if_else(compute.match_substring_regex(ids, _NUMBER), ids, marked)
    )
