"""Where a text table's header and data are, and what its columns hold, from its first lines."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hpcluster.errors import InputError
from hpcluster.store.columns import Kind, Schema, is_identifier
from hpcluster.store.converted import cells
from hpcluster.store.converted.cells import COMMA, POINT, NumberStyle, is_number
from hpcluster.store.converted.dialect import (
    COMMENT_MARKS,
    WHITESPACE,
    Record,
    find_delimiter,
    is_comment,
    records_of,
)
from hpcluster.store.input_options import InputOptions
from hpcluster.store.text import encoding_of, open_text

_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 17
_MIN_SAMPLE_LINES = 12
_MAX_LINE = 1 << 26


@dataclass
class Layout:
    encoding: str
    delimiter: str
    n_skipped: int  # the lines above the data
    n_fields: int  # in a usual line, with any empty ones at its end
    schema: Schema
    columns: list[list[str]]  # the first cells of each column, without the missing ones
    unsure: list[int]  # columns that the first lines leave out, but that may hold numbers later
    notes: list[str] = field(default_factory=list)

    def has_symbols(self, column: int) -> bool:
        """Whether the column's numbers carry a currency or per cent sign."""
        sample = self.columns[column]
        return 2 * len(re.findall(cells.SYMBOLS, "".join(sample))) > len(sample)

    def number_style(self, used: list[int], decimal: str | None) -> NumberStyle:
        if decimal is not None:
            return NumberStyle(decimal)
        marked = [
            (column, cells.without_symbols(cell) if symbols else cell)
            for column, symbols in zip(used, map(self.has_symbols, used), strict=True)
            for cell in self.columns[column]
            if "," in cell or "." in cell
        ]
        if self.delimiter != ";" and not any("," in cell for _, cell in marked):
            return POINT
        votes = Counter((POINT.fits(cell), COMMA.fits(cell)) for _, cell in marked)
        if votes[True, False] or votes[False, True]:
            return POINT if votes[True, False] >= votes[False, True] else COMMA
        if not votes[True, True]:
            return COMMA if self.delimiter == ";" else POINT
        column, cell = next(item for item in marked if POINT.fits(item[1]))
        raise InputError(
            f"{cell!r} in column {self.schema.label(column)} of {self.schema.origin} may have a "
            "decimal mark or a thousands mark; say which is decimal: --decimal . or --decimal ,"
        )


def find_layout(path: Path, options: InputOptions) -> Layout | None:
    """None where the file has no row of data."""
    encoding = encoding_of(path, options.encoding)
    lines, complete = _first_lines(path, encoding, options)
    delimiter = options.delimiter or find_delimiter(lines, options.decimal, str(path))
    records = [
        record._replace(cells=[cell.strip() for cell in record.cells])
        for record in records_of(lines, delimiter)
    ]
    if not complete and len(records) > 2 and records[-1].end - records[-1].line > 1:
        records.pop()  # it may be cut inside quotes
    sample = _Sample(str(path), records, delimiter, set(cells.missing_spellings(options.na_values)))
    if not sample.rows:
        return None
    header, body = sample.split(options.header)
    if not body:
        return None
    n_fields = _usual(len(record.cells) for record in body)
    names = None if header is None else sample.names(header, body, n_fields)
    width = max(_n_filled(record.cells) for record in body if len(record.cells) == n_fields)
    width = max(width, min(n_fields, _n_filled(names or [])))
    if not complete and names is None:
        width = n_fields
    columns = [sample.present(body, column) for column in range(width)]
    schema = Schema(str(path), width, names and [*names, *[""] * width][:width])
    for column, values in enumerate(columns):
        name = schema.names[column] if schema.names else None
        if kind := _kind(name, values, column):
            schema.kinds[column] = kind
    vague = (c for c in schema.kinds if not re.search(r"\w", "".join(columns[c])))
    layout = Layout(encoding, delimiter, body[0].line, n_fields, schema, columns, [])
    layout.unsure = [] if complete else [c for c in vague if schema.kinds[c] is not Kind.IDENTIFIER]
    if skipped := [r.line + 1 for r in records if r.line < body[0].line and r is not header]:
        span = f"line {skipped[0]}" if len(skipped) == 1 else f"{len(skipped)} lines"
        layout.notes.append(f"skipped {span} above the data of {path}")
    if header is None:
        layout.notes.append(f"{path} has no header, so its columns are numbered from 0")
        if len(body) > 9 and not options.columns and not options.exclude and _counts_up(columns[0]):
            layout.notes.append("column 0 only counts the rows; leave it out with --exclude 0")
    return layout


def _first_lines(path: Path, encoding: str, options: InputOptions) -> tuple[list[str], bool]:
    """A sample, and whether it is the whole file."""
    lines: list[str] = []
    above = int(options.header) if options.header and options.header != "none" else 0
    n_rows = size = 0
    with open_text(path, encoding) as file:
        while line := file.readline(_MAX_LINE):
            if len(line) == _MAX_LINE:
                raise InputError(f"line {len(lines) + 1} of {path} is over the limit of 64 MB")
            lines.append(line)
            if len(lines) > above and not line.startswith(COMMENT_MARKS) and line.strip():
                n_rows, size = n_rows + 1, size + len(line)
            if n_rows >= _SAMPLE_LINES or (
                size > _SAMPLE_CHARACTERS and n_rows >= _MIN_SAMPLE_LINES
            ):
                return lines, not file.read(1)
    return lines or [""], True


class _Sample:
    """The first records of a table, some of which may be titles and headers."""

    def __init__(self, origin: str, records: list[Record], delimiter: str, missing: set[str]):
        self._origin, self._records, self._delimiter = origin, records, delimiter
        self._missing = missing
        self.rows = [record for record in records if not is_comment(record, delimiter)]
        bulk = self.rows[len(self.rows) // 2 :]
        self._width = _usual(len(record.cells) for record in bulk) if bulk else 0
        self._numeric = [c for c in range(self._width) if _is_numeric(self.present(bulk, c))]

    def present(self, records: list[Record], column: int) -> list[str]:
        found = (record.cells[column] for record in records if column < len(record.cells))
        return [cell for cell in found if cell not in self._missing]

    def split(self, asked: str | None) -> tuple[Record | None, list[Record]]:
        """The header, and the records of data."""
        if asked is not None and asked != "none":
            header = next((r for r in self._records if r.line == int(asked) - 1), None)
            if header is None:
                raise InputError(
                    f"--header {asked}: that line of {self._origin} is empty or absent"
                )
            return header, [record for record in self.rows if record.line > header.line]
        if not self._numeric:
            return self.rows[0], self.rows[1:]
        first = next((index for index, row in enumerate(self.rows) if self._is_data(row)), 0)
        if asked is None and first + 1 < len(self.rows) and self._has_numbers_for_names(first):
            return self.rows[first], self.rows[first + 1 :]
        headers = [index for index in range(first) if self._is_header(self.rows[index])]
        if asked is None and headers:
            return self._split_at_header(headers, first)
        while first and self._is_partial(self.rows[first - 1]):
            first -= 1
        if asked is None:
            self._check_two_halves(first)
        return None if asked else self._commented_header(self.rows[first]), self.rows[first:]

    def _split_at_header(self, headers: list[int], first: int) -> tuple[Record, list[Record]]:
        # Of adjacent candidates the others are group names above it, or units below.
        run = headers[-1:]
        while run[0] - 1 in headers and self.rows[run[0] - 1].end == self.rows[run[0]].line:
            run.insert(0, run[0] - 1)
        best = max(run, key=lambda index: len(set(self.rows[index].cells) - {""}))
        start = best + 1
        while start < first and self._holds_units(self.rows[start]):
            start += 1
        return self.rows[best], self.rows[start:]

    def _in_numeric(self, record: Record) -> list[str]:
        return [record.cells[c] if c < len(record.cells) else "" for c in self._numeric]

    def _is_data(self, record: Record) -> bool:
        found = self._in_numeric(record)
        return 2 * sum(map(is_number, found)) > len(found)

    def _is_partial(self, record: Record) -> bool:
        """A row of data in which many cells are bad or missing."""
        filled = [cell for cell in self._in_numeric(record) if cell]
        known = any(is_number(cell) or cell in self._missing for cell in filled)
        only_numbers = all(map(is_number, filter(None, record.cells)))
        return only_numbers or (known and len(record.cells) == self._width)

    def _is_header(self, record: Record) -> bool:
        if self._delimiter == WHITESPACE and len(record.cells) > self._width:
            return False
        found = self._in_numeric(record)
        names = [cell for cell in found if cell and not is_number(cell) and cell != "?"]
        if not set(names) - self._missing:
            return False
        if any(map(is_number, found)):  # a name may be a number, but then no column lacks one
            return len(names) > 1 and all(record.cells[1 : _n_filled(record.cells)])
        n_absent = len(found) - len(names)
        return 2 * len(names) > len(found) or n_absent == (record.cells[0] == "") + (
            len(record.cells) == self._width - 1 > 1
        )

    def _holds_units(self, record: Record) -> bool:
        filled = [cell for cell in self._in_numeric(record) if cell and cell not in self._missing]
        return len(filled) > 1 and not any(is_number(cell) or cell == "?" for cell in filled)

    def _has_numbers_for_names(self, first: int) -> bool:
        """pandas names columns 0, 1, 2 and so on, and people name them by years."""
        row, below = self.rows[first].cells, self.rows[first + 1 :]
        if first and self._is_header(self.rows[first - 1]):
            return False
        numbers = [cell for cell in row if is_number(cell)]
        if not _counts_up(numbers) or not re.fullmatch(r"0|1|(19|20)\d\d", numbers[0]):
            return False
        unnamed_index = row[0] == "" and all(record.cells[0] for record in below)
        if unnamed_index or is_identifier(row[0] or "-"):
            return True
        if len(numbers) < 2 or self._delimiter == WHITESPACE:
            return False
        if len(numbers[0]) == 4:
            return not any(_counts_up(self._in_numeric(record)) for record in below)
        others = (cell for record in below for cell in self._in_numeric(record))
        return numbers[0] == "0" and (len(numbers) > 5 or not any(map(str.isdecimal, others)))

    def _commented_header(self, first: Record) -> Record | None:
        """NumPy's savetxt writes the names as a comment."""
        above = [record for record in self._records if record.end == first.line]
        if not above or not above[0].cells[0].startswith(("#", "%")):
            return None
        names = [above[0].cells[0].lstrip("#% "), *above[0].cells[1:]]
        names = names if names[0] else names[1:]
        if len(names) != self._width or any(is_number(name) or ":" in name for name in names):
            return None
        above[0].cells[:] = names
        return above[0]

    def _check_two_halves(self, first: int) -> None:
        """One column of numbers with decimal commas looks like two under a title."""
        if first and self._delimiter == "," and self._width == 2:
            title, rows = self.rows[first - 1], self.rows[first:]
            whole = all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows)
            if whole and len(title.cells) == 1 and title.end == rows[0].line:
                raise self._too_few_names(title)

    def _too_few_names(self, header: Record) -> InputError:
        return InputError(
            f"line {header.line + 1} of {self._origin} has {len(header.cells)} names, but the rows "
            f"below it have {self._width} fields; correct it, or say --decimal , or --header none"
        )

    def names(self, header: Record, body: list[Record], n_fields: int) -> list[str]:
        names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in header.cells]
        names[0] = names[0].removeprefix("\ufeff").removeprefix("# ")
        if names[0] == "#":
            names[:1] = [] if len(names) > n_fields else [""]
        n_filled = max(_n_filled(record.cells) for record in body if len(record.cells) == n_fields)
        if len(names) == n_filled - 1:  # R gives its row names no name
            labels = [record.cells[0] for record in body]
            if len(set(labels)) == len(labels) and (_counts_up(labels) or not _is_numeric(labels)):
                return ["", *names]
        if len(names) < n_filled:
            raise self._too_few_names(header)
        if _n_filled(names) > n_fields:
            raise InputError(
                f"line {header.line + 1} of {self._origin} has {_n_filled(names)} names, but the "
                f"rows below it have {n_fields} fields; correct it, or say --header none"
            )
        return names


def _usual(widths: Iterable[int]) -> int:
    return Counter(widths).most_common(1)[0][0]


def _n_filled(row: list[str]) -> int:
    """The cells up to the last that is not empty."""
    return len(row) - sum(1 for _ in itertools.takewhile("".__eq__, reversed(row)))


def _counts_up(values: list[str]) -> bool:
    if not values or not all(re.fullmatch("[0-9]{1,18}", value) for value in values):
        return False
    return all(int(high) == int(low) + 1 for low, high in itertools.pairwise(values))


def _is_numeric(values: list[str]) -> bool:
    """Numbers, with perhaps some bad cells or a marker such as ? among them."""
    texts = list(itertools.filterfalse(is_number, values))
    return len(texts) < len(values) and (2 * len(texts) <= len(values) or len(set(texts)) <= 2)


def _kind(name: str | None, values: list[str], column: int) -> Kind | None:
    if not values:
        return Kind.EMPTY
    if name is not None and (is_identifier(name) and (name or column == 0)):
        return Kind.IDENTIFIER
    # CUSTOMERID may be one, but HUMID is not; only the values can tell.
    if name and name.lower().endswith("id") and len(set(values)) == len(values) > 1:
        numbers = [int(value) for value in values if re.fullmatch("[0-9]{1,18}", value)]
        if len(numbers) == len(values) and (
            _counts_up(sorted(values, key=int)) or (len(values) > 19 and numbers == sorted(numbers))
        ):
            return Kind.IDENTIFIER
    return None if _is_numeric(values) else Kind.TEXT
