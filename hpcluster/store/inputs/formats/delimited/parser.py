"""Parse whole lines of a text table: by Arrow where it can, and with more care where it cannot."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcluster.store.inputs.arrow import (
    WrongLength,
    lengths_of,
    matrix_of,
    numbers_of,
    split_vectors,
    strings,
)
from hpcluster.store.inputs.formats.delimited import cells, splitting
from hpcluster.store.inputs.formats.delimited.cells import POINT, NumberStyle
from hpcluster.store.inputs.formats.delimited.dialect import (
    WHITESPACE,
    LineError,
    Record,
    closes_its_quotes,
    records_of,
)
from hpcluster.store.inputs.formats.delimited.splitting import Cells
from hpcluster.store.inputs.formats.delimited.structure import Structure
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.vectors import Selection, side_by_side

_FLOAT = np.dtype(np.float64)
_MAX_NARROW_FIELDS = 2048
_BLANK_LINE = re.compile(rb"^[ \t\r]*$", re.MULTILINE)


class _BadCell(Exception):
    def __init__(self, row: int, field: int, text: str, cause: str = "") -> None:
        self.row, self.field, self.text, self.cause = row, field, text, cause


class Parsed(NamedTuple):
    rows: np.ndarray
    ids: pa.Array | None
    n_lines: int
    n_skipped: int = 0  # lines that are empty or comments
    first_skipped: int = 0


class Parser:
    """`watched` fields are taken to be empty, so a number in one is a fault."""

    def __init__(
        self,
        structure: Structure,
        selection: Selection,
        ids: int | None,
        watched: list[int],
        options: InputOptions,
    ) -> None:
        self._structure, self._selection = structure, selection
        self._ids, self._watched = ids, watched
        self._style = structure.number_style(selection.scalars, options.decimal)
        self._missing = cells.missing_spellings(options.na_values)
        self._with_symbols = np.array(list(map(structure.has_symbols, selection.scalars)), bool)
        self._empty = [*watched, *range(structure.schema.width, structure.n_fields)]
        self._used = list(dict.fromkeys([*selection.scalars, *selection.vectors]))
        self._used += [ids] if ids is not None and ids not in self._used else []

    def parse(self, block: bytes) -> Parsed:
        """`block` is UTF-8."""
        return self._by_arrow(block) or self._with_care(block)

    def _by_arrow(self, block: bytes) -> Parsed | None:
        """Only for lines that are each empty or a full row, with no fault."""
        comments, text = self._structure.comments, block
        quoted = comments is not None and b'"' in block
        if self._structure.delimiter == WHITESPACE:
            if quoted or (comments and comments.may_look_like_rows and b"#" in block):
                return None
            text = splitting.single_spaced(block)
        found = self._as_numbers(text) or self._as_texts(text)
        if found is None:
            return None
        rows, ids = found
        if np.isnan(rows[:, 0]).any() and np.isnan(rows).all(axis=1).any():
            return None  # such a row may be blank, rather than missing
        n_lines = splitting.count_lines(block)
        if n_lines == len(rows):
            return Parsed(rows, ids, n_lines)
        blank = _BLANK_LINE.search(block)
        if quoted or n_lines < len(rows) or not blank:  # an unclosed quote would swallow lines
            return None
        return Parsed(rows, ids, n_lines, n_lines - len(rows), block.count(b"\n", 0, blank.start()))

    def _as_numbers(self, block: bytes) -> tuple[np.ndarray, pa.Array | None] | None:
        """The quickest way, for numbers in their plain spelling."""
        structure, scalars = self._structure, self._selection.scalars
        if (
            structure.n_fields > _MAX_NARROW_FIELDS
            or self._selection.vectors
            or self._ids in scalars
        ):
            return None
        types = dict.fromkeys(self._empty, pa.null()) | dict.fromkeys(scalars, pa.float64())
        types |= {} if self._ids is None else {self._ids: pa.string()}
        columns = splitting.typed_columns(
            block, structure, types, null_values=self._missing, decimal_point=self._style.decimal
        )
        if columns is None:
            return None
        numbers = side_by_side([numbers_of(columns[field], _FLOAT) for field in scalars], _FLOAT)
        return self._selection.rows(numbers, []), None if self._ids is None else columns[self._ids]

    def _as_texts(self, block: bytes) -> tuple[np.ndarray, pa.Array | None] | None:
        if self._structure.n_fields > _MAX_NARROW_FIELDS:
            found = splitting.wide_cells(block, self._structure)
        else:
            found = splitting.narrow_cells(block, self._structure, self._used + self._empty)
        if found is None or pc.is_in(found.of(self._empty), strings(self._missing)).false_count:
            return None
        with suppress(_BadCell):
            return self._convert(found)
        return None

    def _with_care(self, block: bytes) -> Parsed:
        """Skips blank lines and comments, and names what is wrong."""
        structure, comments = self._structure, self._structure.comments
        lines = io.StringIO(block.decode(), newline=None).readlines()
        found = records_of(lines, structure.delimiter, quoted=comments is not None)
        records, skipped = [], np.ones(len(lines), bool)
        for record in found:
            if comments and comments.include(record):
                if record.end - record.line > 1:
                    raise LineError(record.line, " is a comment with an open quote; close it")
                continue
            self._check(record, lines)
            records.append(record)
            skipped[record.line : record.end] = False
        rows = [record.cells for record in records]
        try:
            numbers, ids = self._convert(
                splitting.listed_cells(rows, self._used, structure.n_fields)
            )
        except _BadCell as bad:
            raise self._not_a_number(records[bad.row].line, bad) from None
        first = int(skipped.argmax()) if len(lines) else 0
        return Parsed(numbers, ids, len(lines), int(skipped.sum()), first)

    def _convert(self, found: Cells) -> tuple[np.ndarray, pa.Array | None]:
        scalars = np.array(self._selection.scalars, np.int64)
        numbers = np.empty((found.n_rows, len(scalars)))
        for symbols in np.unique(self._with_symbols):
            places = np.flatnonzero(self._with_symbols == symbols)
            texts = found.of(scalars[places].tolist())
            bare = pc.replace_substring_regex(texts, cells.SYMBOLS, "") if symbols else texts
            values = self._numbers(bare, self._style)
            if isinstance(values, int):
                row, place = divmod(values, len(places))
                raise _BadCell(row, int(scalars[places[place]]), texts[values].as_py())
            numbers[:, places] = values.reshape(-1, len(places))
        vectors = [self._vectors(found.of([field]), field) for field in self._selection.vectors]
        rows = self._selection.rows(numbers if len(scalars) else None, vectors)
        return rows, None if self._ids is None else found.of([self._ids])

    def _numbers(self, texts: pa.Array, style: NumberStyle) -> np.ndarray | int:
        """Numbers in any spelling of this style, or else the place of the first that is none."""
        texts = self._null_if_missing(texts)
        if style == POINT:
            with suppress(pa.ArrowInvalid):
                texts[:16].cast(pa.float64())  # a failing cast is slow, as it goes on to the end
                return numbers_of(texts.cast(pa.float64()), _FLOAT)
        texts = pc.replace_substring_regex(texts, cells.ACCOUNTED, cells.UNACCOUNTED)
        sound = pc.match_substring_regex(texts, style.pattern)
        if sound.false_count:
            return sound.to_pylist().index(False)
        texts = pc.replace_substring_regex(texts, style.grouping, "")
        for spelt, plain in ((",", "."), ("\u2212", "-"), ("d", "e"), ("D", "e")):
            texts = pc.replace_substring(texts, spelt, plain)
        return numbers_of(texts.cast(pa.float64()), _FLOAT)

    def _null_if_missing(self, texts: pa.Array) -> pa.Array:
        texts = pc.utf8_trim_whitespace(texts)
        absent = pc.is_in(texts, strings(self._missing))
        return (
            pc.if_else(absent, pa.nulls(len(texts), pa.string()), texts)
            if absent.true_count
            else texts
        )

    def _vectors(self, texts: pa.Array, field: int) -> np.ndarray:
        lists, length = split_vectors(self._null_if_missing(texts)), self._structure.vectors[field]
        values = self._numbers(lists.flatten(), POINT)
        if isinstance(values, int):
            row = int(np.searchsorted(np.cumsum(lengths_of(lists)), values, side="right"))
            text = lists.flatten()[values].as_py().strip()
            cause = "stands for values that NumPy left out; save the vectors with .tolist()"
            raise _BadCell(row, field, text, cause if text == "..." else "")
        try:
            return matrix_of(lists, values, length)
        except WrongLength as wrong:
            cause = f"has {wrong.length} values, where the others have {length}; correct it"
            raise _BadCell(wrong.row, field, texts[wrong.row].as_py(), cause) from None

    def _check(self, record: Record, lines: list[str]) -> None:
        (line, end, row), structure = record, self._structure
        width = structure.schema.width
        if end - line > 1 and not closes_its_quotes(lines[line:end], structure.delimiter):
            raise LineError(line, " opens a quote that is not closed; correct that line")
        if structure.delimiter == "\t" and len(row) - row.count("") == width:
            row[:] = filter(None, row)  # a doubled tab, where no cell can be missing
        if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
            raise LineError(
                line,
                f" has {len(row)} fields, where the table has {width}; correct or remove that "
                "line, or check --delimiter",
            )
        for field in self._watched:
            if (cell := row[field].strip()) not in self._missing and cells.is_number(cell):
                raise LineError(
                    line,
                    f" has the first number in column {structure.schema.label(field)}; name the "
                    "columns to cluster with --columns, or leave this one out with --exclude",
                )

    def _not_a_number(self, line: int, bad: _BadCell) -> LineError:
        schema, cell = self._structure.schema, bad.text.strip()
        cause = bad.cause or "is not a number; correct it, name it in --na-values"
        if cells.POINT.fits(cell) or cells.COMMA.fits(cell):
            mark = self._style.decimal
            cause = f"lacks the table's decimal mark, {mark!r}; correct it, give --decimal"
        hint = "" if schema.names else ". If the file has a header, give its line with --header"
        return LineError(
            line,
            f", column {schema.label(bad.field)}: {cell!r:.60} {cause}, or leave the column out "
            f"with --exclude{hint}",
        )
