"""Text tables, parsed a block of lines at a time in several threads."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpcluster.errors import InputError
from hpcluster.source import Description
from hpcluster.store.columns import Choice, choose
from hpcluster.store.converted import cells
from hpcluster.store.converted.arrow import ids_of, numbers_of, strings
from hpcluster.store.converted.dialect import WHITESPACE, Record, is_comment, records_of
from hpcluster.store.converted.layout import Layout, find_layout
from hpcluster.store.converted.stream import Batch, Stream, in_threads
from hpcluster.store.direct.fields import mask_values
from hpcluster.store.input_options import InputOptions
from hpcluster.store.text import open_bytes, open_text

_BLOCK_BYTES = 1 << 22
_LINE_END = re.compile(rb"\r\n?|\n")
_TOTAL = re.compile(
    rb"""(?:^|(?<=[\r\n]))[\s",;|]*(?:grand )?(?:total[aes]?|totaal|sum(?:me?a?)?|gesamt\w*)\b"""
    rb"""[^\r\n]*[\s,;|]*\Z""",
    re.IGNORECASE,
)
_HEADER_HINT = ". If the file has a header, give its line with --header"
_FLOAT = np.dtype(np.float64)


class _LineError(Exception):
    """What is wrong, and in which line of a block."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def table_stream(path: Path, options: InputOptions, like: Description | None) -> Stream | None:
    layout = find_layout(path, options)
    if layout is None:
        return None
    choice = choose(layout.schema, options, like)
    choice.about.notes[:0] = layout.notes
    reader = _Reader(path, layout, choice, options)
    if options.columns or like is not None:
        layout.unsure.clear()
    for column in {*layout.schema.find(options.exclude, "--exclude"), choice.weights, choice.ids}:
        layout.unsure = [other for other in layout.unsure if other != column]
    return Stream(
        choice.about, len(choice.features), _FLOAT, reader.batches(), estimate=layout.estimate
    )


class _Reader:
    def __init__(self, path: Path, layout: Layout, choice: Choice, options: InputOptions) -> None:
        self._path, self._layout, self._choice = path, layout, choice
        self._numeric = choice.features.tolist() + [choice.weights] * (choice.weights is not None)
        self._style = layout.number_style(self._numeric, options.decimal)
        self._missing = cells.missing_spellings(options.na_values)
        self._markers = options.na_numbers()

    def batches(self) -> Iterator[Batch]:
        totals, n_done = np.zeros(len(self._choice.features)), 0
        try:
            for batch, sums, labelled_total in in_threads(self._parse, self._blocks()):
                n_done += 1
                if labelled_total and (np.isclose(sums, totals, 1e-3, 0) & (sums != 0)).any():
                    self._choice.about.notes.append(f"skipped the totals below {self._path}")
                else:
                    totals += sums
                    yield batch
        except _LineError as error:
            # Lines are counted only now, so that sound files do not pay for it.
            above = itertools.islice(self._blocks(), n_done)
            n_lines = sum(len(block.splitlines()) for block, _ in above)
            line = self._layout.n_skipped + n_lines + error.line + 1
            raise InputError(f"line {line} of {self._path}{error.cause}") from error

    def _pieces(self) -> Iterator[bytes]:
        """The file as UTF-8."""
        if codecs.lookup(self._layout.encoding).name == "utf-8":
            with open_bytes(self._path) as binary:
                yield from iter(lambda: binary.read(_BLOCK_BYTES), b"")
        else:
            with open_text(self._path, self._layout.encoding) as file:
                yield from iter(lambda: file.read(_BLOCK_BYTES).encode(), b"")

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Whole records of data, and whether they are a last line that is labelled a total."""
        n_to_skip, rest = self._layout.n_skipped, b""
        for piece in self._pieces():
            block = rest + piece
            cut = _last_record_start(block)
            block, rest = block[:cut], block[cut:]
            if n_to_skip:
                ends = list(itertools.islice(_LINE_END.finditer(block), n_to_skip))
                block, n_to_skip = block[ends[-1].end() if ends else 0 :], n_to_skip - len(ends)
            if block:
                yield block, False
        lines = rest.splitlines(keepends=True)[n_to_skip:]
        yield b"".join(lines), bool(lines and _TOTAL.match(b"".join(lines)))

    def _parse(self, item: tuple[bytes, bool]) -> tuple[Batch, np.ndarray, bool]:
        block, labelled_total = item
        numbers, ids = self._parse_plain(block) or self._parse_with_care(block)
        if self._markers:
            numbers = [mask_values(values, self._markers, _FLOAT) for values in numbers]
        weights = None if self._choice.weights is None else numbers.pop()
        rows = np.stack(numbers, axis=1, dtype=_FLOAT)
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->j", rows)
        batch = Batch(rows, weights, None if ids is None else ids_of(ids, str(self._path)))
        return batch, sums, labelled_total

    def _parse_plain(self, block: bytes) -> tuple[list[np.ndarray], pa.Array | None] | None:
        """Arrow's parser, which is fast but takes only regular rows of plain numbers."""
        layout, ids = self._layout, self._choice.ids
        if layout.delimiter == WHITESPACE:
            if b'"' in block or b"#" in block:
                return None
            block = _single_spaced(block)
        empty = [*layout.unsure, *range(layout.schema.width, layout.n_fields)]
        types = dict.fromkeys(empty, pa.null()) | dict.fromkeys(self._numeric, pa.float64())
        types |= {} if ids is None else {ids: pa.string()}
        if ids in self._numeric:
            return None
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(block),
                pa.csv.ReadOptions(
                    column_names=list(map(str, range(layout.n_fields))),
                    use_threads=False,
                    block_size=len(block) + 1,
                ),
                pa.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
                pa.csv.ConvertOptions(
                    column_types={str(column): kind for column, kind in types.items()},
                    include_columns=list(map(str, types)),
                    null_values=self._missing,
                    decimal_point=self._style.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = dict(zip(types, map(_whole, table.columns), strict=True))
        numbers = [numbers_of(columns[column], _FLOAT) for column in self._numeric]
        gappy = all(columns[column].null_count for column in self._numeric)
        if gappy and np.isnan(numbers).all(axis=0).any():
            return None  # such a row may be blank, rather than missing
        return numbers, None if ids is None else columns[ids]

    def _parse_with_care(self, block: bytes) -> tuple[list[np.ndarray], pa.Array | None]:
        """Takes what spreadsheets save, and names what is wrong."""
        layout, ids = self._layout, self._choice.ids
        lines = io.StringIO(block.decode(errors="replace"), newline=None)
        try:
            found = records_of(lines, layout.delimiter)
            records = [record for record in found if not is_comment(record, layout.delimiter)]
        except csv.Error as error:
            raise _LineError(0, f" or a later one cannot be parsed: {error}") from error
        width = layout.schema.width
        for line, _, row in records:
            if layout.delimiter == "\t" and len(row) - row.count("") == width:
                row[:] = filter(None, row)  # a doubled tab, where no cell can be missing
            if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                raise _LineError(
                    line,
                    f" has {len(row)} fields, where the table has {width}; correct or remove that "
                    "line, or check --delimiter",
                )
        for column in layout.unsure:
            self._check_still_empty(records, column)
        numbers = [self._numbers(records, column) for column in self._numeric]
        return numbers, None if ids is None else _texts(records, ids)

    def _numbers(self, records: list[Record], column: int) -> np.ndarray:
        texts = _texts(records, column)
        if self._layout.has_symbols(column):
            texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, cells.SYMBOLS, ""))
        absent = pc.is_in(texts, strings(self._missing))
        sound = pc.or_(absent, pc.match_substring_regex(texts, self._style.pattern))
        if sound.false_count:
            line, _, row = records[sound.to_pylist().index(False)]
            name, cell = self._layout.schema.label(column), row[column].strip()
            cause = "is not a number; correct it, name it in --na-values"
            if cells.POINT.fits(cell) or cells.COMMA.fits(cell):
                mark = self._style.decimal
                cause = f"lacks the table's decimal mark, {mark!r}; correct it, give --decimal"
            raise _LineError(
                line,
                f", column {name}: {cell!r:.60} {cause}, or leave the column out with --exclude"
                + ("" if self._layout.schema.names else _HEADER_HINT),
            )
        texts = pc.if_else(absent, pa.nulls(len(texts), pa.string()), texts)
        for pattern, plain in (
            (self._style.grouping, ""),
            (",", "."),
            ("\u2212", "-"),
            ("[dD]", "e"),
        ):
            texts = pc.replace_substring_regex(texts, pattern, plain)
        return numbers_of(texts.cast(pa.float64()), _FLOAT)

    def _check_still_empty(self, records: list[Record], column: int) -> None:
        for line, _, row in records:
            if (cell := row[column].strip()) not in self._missing and cells.is_number(cell):
                raise _LineError(
                    line,
                    f" has the first number in column {self._layout.schema.label(column)}; name "
                    "the columns to cluster with --columns, or leave this one out with --exclude",
                )


def _texts(records: list[Record], column: int) -> pa.Array:
    return strings([record.cells[column].strip() for record in records])


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def _last_record_start(block: bytes) -> int:
    """Where the last line with content starts, so that it may be completed or be a total."""
    end = len(block) - len(block[-4096:]) + len(block[-4096:].rstrip(b" \t\r\n,;|"))
    newline = b"\n" if b"\n" in block else b"\r"
    cut = nearest = block.rfind(newline, 0, end) + 1
    if b'"' not in block:
        return cut
    quotes = np.frombuffer(block, np.uint8) == ord('"')
    inside = np.count_nonzero(quotes[:cut]) % 2
    for _ in range(10_000):  # lines in one cell; past that, the odd quote is a stray one
        if not inside:
            return cut if cut or len(block) < 4 * _BLOCK_BYTES else nearest
        earlier = block.rfind(newline, 0, cut - 1) + 1
        inside, cut = (inside + block.count(b'"', earlier, cut)) % 2, earlier
    return nearest


def _single_spaced(block: bytes) -> bytes:
    """Lines with exactly one space between their fields."""
    text = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
    for side in (slice(None, -2), slice(2, None)):  # spaces after a blank, then those before one
        spare = (text[1:-1] == ord(" ")) & (text[side] <= ord(" "))
        if spare.any():
            text = text[np.concatenate(([True], ~spare, [True]))]
    return text.tobytes()
