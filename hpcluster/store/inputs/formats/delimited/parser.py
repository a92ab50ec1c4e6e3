"""Parse whole lines of a text table: by Arrow where it can, and with more care where it cannot."""

from __future__ import annotations

import csv
import io
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpcluster.store.inputs.arrow import numbers_of, strings
from hpcluster.store.inputs.formats.delimited import cells
from hpcluster.store.inputs.formats.delimited.dialect import (
    WHITESPACE,
    Record,
    is_comment,
    records_of,
)
from hpcluster.store.inputs.formats.delimited.structure import Structure
from hpcluster.store.inputs.options import InputOptions

_FLOAT = np.dtype(np.float64)


class LineError(Exception):
    """What is wrong, and in which line of a block."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


class _BadCell(Exception):
    def __init__(self, row: int, column: int) -> None:
        self.row, self.column = row, column


class Parsed(NamedTuple):
    numbers: list[np.ndarray]
    ids: pa.Array | None


class Parser:
    """`watched` columns are taken to be empty, so a number in one is a fault."""

    def __init__(
        self,
        structure: Structure,
        numeric: list[int],
        ids: int | None,
        watched: list[int],
        options: InputOptions,
    ) -> None:
        self._structure, self._numeric, self._ids, self._watched = structure, numeric, ids, watched
        self._style = structure.number_style(numeric, options.decimal)
        self._missing = cells.missing_spellings(options.na_values)

    def parse(self, block: bytes) -> Parsed:
        return self._by_arrow(block) or self._with_care(block)

    def _by_arrow(self, block: bytes) -> Parsed | None:
        """Only for lines that are each a full row, with no fault."""
        if self._structure.delimiter == WHITESPACE:
            if b'"' in block or b"#" in block:
                return None
            block = _single_spaced(block)
        columns = None if self._ids in self._numeric else self._split(block, pa.float64())
        if columns is not None:
            numbers = [numbers_of(columns[column], _FLOAT) for column in self._numeric]
        elif (columns := self._split(block, pa.string())) is not None:
            try:
                numbers = [self._numbers(columns[column], column) for column in self._numeric]
            except _BadCell:
                return None
        else:
            return None
        if np.isnan(numbers[0]).any() and np.isnan(numbers).all(axis=0).any():
            return None  # such a row may be blank, rather than missing
        if b'"' in block:  # an unclosed quote would swallow lines unnoticed
            n_ends = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            if n_ends + (not block.endswith(b"\n")) != len(numbers[0]):
                return None
        return Parsed(numbers, None if self._ids is None else columns[self._ids])

    def _split(self, block: bytes, numbers_as: pa.DataType) -> dict[int, pa.Array] | None:
        structure = self._structure
        empty = [*self._watched, *range(structure.schema.width, structure.n_fields)]
        types = dict.fromkeys(empty, pa.null()) | dict.fromkeys(self._numeric, numbers_as)
        types |= {} if self._ids is None else {self._ids: pa.string()}
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(block),
                pa.csv.ReadOptions(
                    column_names=list(map(str, range(structure.n_fields))),
                    use_threads=False,
                    block_size=len(block) + 1,
                ),
                pa.csv.ParseOptions(delimiter=structure.delimiter, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    column_types={str(column): kind for column, kind in types.items()},
                    include_columns=list(map(str, types)),
                    null_values=self._missing,
                    decimal_point=self._style.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows == 0:
            return None
        return dict(zip(types, table.combine_chunks().to_batches()[0].columns, strict=True))

    def _numbers(self, texts: pa.Array, column: int) -> np.ndarray:
        """Numbers in any spelling of the table's style."""
        if self._structure.has_symbols(column):
            texts = pc.replace_substring_regex(texts, cells.SYMBOLS, "")
        texts = pc.utf8_trim_whitespace(texts)
        absent = pc.is_in(texts, strings(self._missing))
        sound = pc.or_(absent, pc.match_substring_regex(texts, self._style.pattern))
        if sound.false_count:
            raise _BadCell(sound.to_pylist().index(False), column)
        texts = pc.if_else(absent, pa.nulls(len(texts), pa.string()), texts)
        texts = pc.replace_substring_regex(texts, self._style.grouping, "")
        for spelt, plain in ((",", "."), ("\u2212", "-"), ("d", "e"), ("D", "e")):
            texts = pc.replace_substring(texts, spelt, plain)
        return numbers_of(texts.cast(pa.float64()), _FLOAT)

    def _with_care(self, block: bytes) -> Parsed:
        """Skips blank lines and comments, and names what is wrong."""
        lines = io.StringIO(block.decode(errors="replace"), newline=None).readlines()
        found = records_of(lines, self._structure.delimiter)
        records = [record for record in found if not is_comment(record, self._structure.delimiter)]
        for record in records:
            self._check(record, lines)

        def texts(column: int) -> pa.Array:
            return strings([record.cells[column] for record in records])

        try:
            numbers = [self._numbers(texts(column), column) for column in self._numeric]
        except _BadCell as bad:
            raise self._not_a_number(records[bad.row], bad.column) from None
        return Parsed(numbers, None if self._ids is None else texts(self._ids))

    def _check(self, record: Record, lines: list[str]) -> None:
        (line, end, row), structure = record, self._structure
        width = structure.schema.width
        if end - line > 1 and not _closes_its_quotes(lines[line:end], structure.delimiter):
            raise LineError(line, " opens a quote that is not closed; correct that line")
        if structure.delimiter == "\t" and len(row) - row.count("") == width:
            row[:] = filter(None, row)  # a doubled tab, where no cell can be missing
        if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
            raise LineError(
                line,
                f" has {len(row)} fields, where the table has {width}; correct or remove that "
                "line, or check --delimiter",
            )
        for column in self._watched:
            if (cell := row[column].strip()) not in self._missing and cells.is_number(cell):
                raise LineError(
                    line,
                    f" has the first number in column {structure.schema.label(column)}; name the "
                    "columns to cluster with --columns, or leave this one out with --exclude",
                )

    def _not_a_number(self, record: Record, column: int) -> LineError:
        schema, cell = self._structure.schema, record.cells[column].strip()
        cause = "is not a number; correct it, name it in --na-values"
        if cells.POINT.fits(cell) or cells.COMMA.fits(cell):
            mark = self._style.decimal
            cause = f"lacks the table's decimal mark, {mark!r}; correct it, give --decimal"
        hint = "" if schema.names else ". If the file has a header, give its line with --header"
        return LineError(
            record.line,
            f", column {schema.label(column)}: {cell!r:.60} {cause}, or leave the column out "
            f"with --exclude{hint}",
        )


def _closes_its_quotes(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _single_spaced(block: bytes) -> bytes:
    """Lines with exactly one space between their fields."""
    text = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
    for side in (slice(None, -2), slice(2, None)):  # spaces after a blank, then those before one
        spare = (text[1:-1] == ord(" ")) & (text[side] <= ord(" "))
        if spare.any():
            text = text[np.concatenate(([True], ~spare, [True]))]
    return text.tobytes()
