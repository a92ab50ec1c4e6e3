"""CSV, TSV and Parquet."""

from __future__ import annotations

import csv
import functools
import io
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcluster.shard.memory.needs import require_room
from hpcluster.source import Description
from hpcluster.store.outputs.export import Export, places_in_parts
from hpcluster.store.outputs.formats.writer import Append, Writer
from hpcluster.store.results import storable

OpenTable = Callable[[Path], AbstractContextManager[Append]]

# What a spreadsheet would run as a formula.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_NUMBER = r"^[+-]\d+(\.\d+)?$"
_COUNTERS = ("row", "row_in_file")  # whose differences Parquet stores in a few bits
_COLUMN_BYTES = 7000  # that Arrow takes for a column of a table, however short
_CHUNK_BYTES = 1000  # and for each part of it that the footer of a Parquet file describes


def file_columns(about: Description, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The columns `file` and `row_in_file`, if the input had several files."""
    if not about.parts:
        return {}
    part, row_in_file = places_in_parts(about, rows)
    names = storable(np.array([name for name, _ in about.parts], object))
    return {"file": names[part], "row_in_file": row_in_file}


def _write_labels(open_table: OpenTable, export: Export, path: Path) -> None:
    with open_table(path) as append:
        for start, stop in export.spans():
            rows = np.arange(start, stop)
            columns = {"id": export.read("id", start, stop)} if export.has_ids else {"row": rows}
            columns |= {name: export.read(name, start, stop) for name in ("label", *export.scores)}
            append(columns | file_columns(export.about, rows))


def _write_centers(open_table: OpenTable, piece_bytes: int, export: Export, path: Path) -> None:
    """The writer keeps `piece_bytes` for each column of each piece."""
    d, sizes = export.n_columns, export.file.array("sizes")
    step = max(1, 2 * export.piece_rows // d)
    need = d * (_COLUMN_BYTES + piece_bytes * math.ceil(len(sizes) / step))
    require_room(need, export.memory, f"a table of {d:,} columns", "end the name in .npy or .nc")
    names = dict.fromkeys(["label", "size"])
    for name in export.about.columns or map(str, range(d)):
        while name in names:
            name += "_"
        names[name] = None
    with open_table(path) as append:
        for start, centers in export.centers(step):
            part = np.arange(start, start + len(centers))
            append(dict(zip(names, [part, sizes[part], *centers.T], strict=True)))


@contextmanager
def _open_table(
    begin: Callable[[IO[bytes], Any], Any], is_text: bool, path: Path
) -> Iterator[Append]:
    """`begin` gives Arrow's writer for a schema, which the first rows decide."""
    import pyarrow

    from hpcluster.store.inputs.arrow import column_of

    writer = None

    def append(columns: dict[str, np.ndarray]) -> None:
        nonlocal writer
        arrays = list(map(column_of, columns.values()))
        if is_text:
            arrays = [_without_formulas(it) if it.type == pyarrow.string() else it for it in arrays]
        table = pyarrow.Table.from_arrays(arrays, list(columns))
        writer = writer or closing.enter_context(begin(sink, table.schema))
        writer.write_table(table)

    with path.open("wb") as sink, ExitStack() as closing:
        yield append


def _begin_text(delimiter: str, sink: IO[bytes], schema: Any) -> Any:
    import pyarrow.csv

    from hpcluster.store.inputs.arrow import strings

    header = io.StringIO()  # Arrow would quote every name
    names = _without_formulas(strings(schema.names)).to_pylist()
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
    sink.write(header.getvalue().encode())
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    return pyarrow.csv.CSVWriter(sink, schema, write_options=style)


def _begin_parquet(sink: IO[bytes], schema: Any) -> Any:
    from pyarrow import parquet, types

    counters = [it.name for it in schema if it.name in _COUNTERS and types.is_integer(it.type)]
    packed = dict.fromkeys(counters, "DELTA_BINARY_PACKED") or None
    return parquet.ParquetWriter(
        sink, schema, use_dictionary=["label", "file"], column_encoding=packed
    )


def _without_formulas(texts: Any) -> Any:
    """An apostrophe before a text such as =A1 keeps it text."""
    from pyarrow import compute

    marked = compute.replace_substring_regex(texts, _FORMULA, r"'\1")
    return compute.if_else(compute.match_substring_regex(texts, _NUMBER), texts, marked)


def _writer(name: str, endings: tuple[str, ...], delimiter: str | None) -> Writer:
    begin: Any = functools.partial(_begin_text, delimiter) if delimiter else _begin_parquet
    open_table = functools.partial(_open_table, begin, delimiter is not None)
    return Writer(
        name=name,
        endings=endings,
        write_labels=functools.partial(_write_labels, open_table),
        write_centers=functools.partial(
            _write_centers, open_table, 0 if delimiter else _CHUNK_BYTES
        ),
        open_table=open_table,
        newer_content="list of the input's files",
        modules=("pyarrow",),
        extra="tables",
    )


WRITERS = (
    _writer("CSV", (".csv",), ","),
    _writer("TSV", (".tsv",), "\t"),
    _writer("Parquet", (".parquet", ".pq"), None),
)
