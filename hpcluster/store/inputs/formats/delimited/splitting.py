"""Cut whole lines of a text table into cells, by Arrow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from hpcluster.store.inputs.arrow import strings, take
from hpcluster.store.inputs.formats.delimited.structure import Structure


class Cells(NamedTuple):
    """Some fields of a block's rows, as one array of texts."""

    texts: pa.Array
    n_rows: int
    row_step: int
    starts: np.ndarray  # where each field's cell of the first row is

    def of(self, fields: list[int]) -> pa.Array:
        """These fields, row by row."""
        rows = np.arange(self.n_rows) * self.row_step
        return take(self.texts, np.add.outer(rows, self.starts[fields]).ravel())


def count_lines(block: bytes) -> int:
    end = b"\n" if b"\n" in block else b"\r"
    n_ends = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(end)))
    return n_ends + (bool(block) and not block.endswith(end))


def typed_columns(
    block: bytes, structure: Structure, types: dict[int, pa.DataType], **convert: object
) -> dict[int, pa.Array] | None:
    """None unless every line that is not empty has all the fields, and these fit their types."""
    table = _read(
        block,
        structure,
        list(map(str, range(structure.n_fields))),
        pa.csv.ConvertOptions(
            column_types={str(field): kind for field, kind in types.items()},
            include_columns=list(map(str, types)),
            **convert,
        ),
    )
    return table and dict(zip(types, table.columns, strict=True))


def narrow_cells(block: bytes, structure: Structure, fields: list[int]) -> Cells | None:
    columns = typed_columns(block, structure, dict.fromkeys(fields, pa.string()))
    if columns is None:
        return None
    n_rows, starts = len(columns[fields[0]]), np.zeros(structure.n_fields, np.int64)
    starts[list(columns)] = np.arange(len(columns)) * n_rows
    return Cells(pa.concat_arrays(list(columns.values())), n_rows, 1, starts)


def wide_cells(block: bytes, structure: Structure) -> Cells | None:
    """Arrow spends kilobytes on each column, so a wide table is read as a cell to a line."""
    delimiter, n_fields = structure.delimiter.encode(), structure.n_fields
    lines = [line for line in block.splitlines() if line]
    if not lines or any(line.count(delimiter) != n_fields - 1 for line in lines):
        return None
    column = b"\n".join([*lines, b""]).replace(delimiter, b"\n")
    convert = pa.csv.ConvertOptions(column_types={"cell": pa.string()})
    table = _read(column, structure, ["cell"], convert, ignore_empty_lines=False)
    if table is None or len(table) != len(lines) * n_fields:  # or a delimiter stood in quotes
        return None
    return Cells(table.column(0), len(lines), n_fields, np.arange(n_fields))


def listed_cells(rows: list[list[str]], fields: list[int], n_fields: int) -> Cells:
    starts = np.zeros(n_fields, np.int64)
    starts[fields] = np.arange(len(fields))
    texts = strings([row[field] for row in rows for field in fields])
    return Cells(texts, len(rows), len(fields), starts)


def _read(
    block: bytes,
    structure: Structure,
    names: list[str],
    convert: pa.csv.ConvertOptions,
    ignore_empty_lines: bool = True,
) -> pa.RecordBatch | None:
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(block),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pa.csv.ParseOptions(
                delimiter=structure.delimiter,
                quote_char='"' if structure.comments else False,
                newlines_in_values=True,
                ignore_empty_lines=ignore_empty_lines,
            ),
            convert,
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0] if table.num_rows else None


def single_spaced(block: bytes) -> bytes:
    """Lines with exactly one space between their fields."""
    text = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
    for side in (slice(None, -2), slice(2, None)):  # spaces after a blank, then those before one
        spare = (text[1:-1] == ord(" ")) & (text[side] <= ord(" "))
        if spare.any():
            text = text[np.concatenate(([True], ~spare, [True]))]
    return text.tobytes()
