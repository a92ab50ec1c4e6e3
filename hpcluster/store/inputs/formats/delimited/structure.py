"""Where a text table's header and data are, and what its columns hold, from its first lines."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import Kind, Schema, is_identifier
from hpcluster.store.inputs.formats.delimited import cells
from hpcluster.store.inputs.formats.delimited.cells import (
    COMMA,
    POINT,
    NumberStyle,
    counts_up,
    is_numeric,
)
from hpcluster.store.inputs.formats.delimited.dialect import (
    Record,
    find_delimiter,
    may_be_row,
    records_of,
)
from hpcluster.store.inputs.formats.delimited.header import Comments, Top, n_filled, usual
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import encoding_of, open_text
from hpcluster.store.inputs.vectors import common_length

_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 17
_MIN_SAMPLE_LINES = 12
MAX_LINE_BYTES = 1 << 26


@dataclass
class Structure:
    encoding: str
    delimiter: str
    n_skipped: int  # the lines above the data
    n_fields: int  # in a usual line, with any empty ones at its end
    schema: Schema  # a column for each field
    columns: list[list[str]]  # the first cells of each field, without the missing ones
    comments: Comments | None  # None for a format that has neither comments nor quotes
    unsure: list[int] = field(default_factory=list)  # left out, but may hold numbers later
    vectors: dict[int, int] = field(default_factory=dict)  # the fields that spell them: how long
    notes: list[str] = field(default_factory=list)
    n_titles: int = 0  # the lines above the data that are neither blank nor the header
    row_bytes: float = 1.0  # on average
    n_sampled_bytes: int = 0  # at most
    multiline: bool = False  # whether cells hold line breaks
    n_rows: int | None = None  # where the file states it

    def has_symbols(self, column: int) -> bool:
        """Whether the column's numbers carry a currency or per cent sign."""
        sample = self.columns[column]
        return 2 * len(re.findall(cells.SYMBOLS, "".join(sample))) > len(sample)

    def number_style(self, used: list[int], decimal: str | None) -> NumberStyle:
        """The table's decimal mark. Numbers such as 1,234 are never guessed at."""
        if decimal is not None:
            return NumberStyle(decimal)
        columns = {
            c: list(map(cells.without_symbols, self.columns[c]))
            if self.has_symbols(c)
            else self.columns[c]
            for c in used
        }
        marked = {c: [cell for cell in columns[c] if "," in cell or "." in cell] for c in used}
        unclear = [c for c in used if marked[c] and all(map(cells.fits_both, marked[c]))]
        if self.delimiter != ";" and not any("," in "".join(found) for found in marked.values()):
            style = POINT
        else:
            clear = [cell for c in used if c not in unclear for cell in marked[c]]
            lead = sum(map(POINT.fits, clear)) - sum(map(COMMA.fits, clear))
            if lead == 0 and unclear:
                raise self._unclear(unclear[0], marked[unclear[0]][0])
            style = POINT if lead > 0 or (lead == 0 and self.delimiter != ";") else COMMA
        for column in unclear:
            # Among numbers like 965, the mark in 1,360 is hardly a decimal one.
            hundreds = any(re.fullmatch("-?[1-9][0-9]{2}", cell) for cell in columns[column])
            if hundreds and style.decimal in marked[column][0]:
                plain = [cell for cell in columns[column] if cell.lstrip("-").isdecimal()]
                if 10 * len(plain) > len(columns[column]):
                    raise self._unclear(column, marked[column][0])
        return style

    def _unclear(self, column: int, cell: str) -> InputError:
        return InputError(
            f"{cell!r} in column {self.schema.label(column)} of {self.schema.origin} may have a "
            "decimal mark or a thousands mark; say which is decimal: --decimal . or --decimal ,"
        )


def find_structure(path: Path, options: InputOptions) -> Structure | None:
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
    missing = set(cells.missing_spellings(options.na_values))
    vectors = _hide_vectors(records, missing | {"[]", "{}"})
    _sign_negatives(records)
    sample = Top(str(path), records, delimiter, missing)
    if not sample.rows:
        return None
    header, body = sample.split(options.header)
    if not body:
        return None
    n_fields = usual(len(record.cells) for record in body)
    names = None if header is None else sample.names(header, body, n_fields)
    width = max(n_filled(record.cells) for record in body if len(record.cells) == n_fields)
    width = max(width, min(n_fields, n_filled(names or [])))
    if not complete and names is None:
        width = n_fields
    columns = [sample.present(body, column) for column in range(width)]
    schema = Schema(str(path), width, names and [*names, *[""] * width][:width])
    for column, values in enumerate(columns):
        name = schema.names[column] if schema.names else None
        if kind := Kind.TEXT if column in vectors else _kind(name, values, column):
            schema.kinds[column] = kind
    structure = Structure(
        encoding, delimiter, body[0].line, n_fields, schema, columns, sample.comments
    )
    if not complete:
        vague = (c for c in schema.kinds if not re.search(r"\w", "".join(columns[c])))
        structure.unsure = [c for c in vague if schema.kinds[c] is not Kind.IDENTIFIER]
    structure.vectors = {column: length for column, length in vectors.items() if column < width}
    structure.n_sampled_bytes = len("".join(lines).encode()) + len(lines)
    structure.row_bytes = len("".join(lines[body[0].line :])) / len(body)
    structure.multiline = any(record.end - record.line > 1 for record in body)
    structure.n_titles = sum(r.line < body[0].line and r is not header for r in records)
    structure.notes = sample.notes
    if header is None:
        structure.notes.append(f"{path} has no header, so its columns are numbered from 0")
    if codecs.lookup(encoding).name[:3] != "utf" and not options.encoding:
        structure.notes.append(f"{path} is read as {encoding}; --encoding names another")
    return structure


def _hide_vectors(records: list[Record], missing: set[str]) -> dict[int, int]:
    """The lengths of the columns of vectors. Their cells become numbers, which show where the
    header ends.
    """
    lengths, lower = {}, records[len(records) // 2 :]
    opening = {c for r in lower for c, cell in enumerate(r.cells) if cell.startswith(("[", "{"))}
    for column in opening:
        found = (record.cells[column] for record in lower if column < len(record.cells))
        if length := common_length(cell for cell in found if cell not in missing):
            lengths[column] = length
            for record in records:
                if "".join(record.cells[column : column + 1]).startswith(("[", "{")):
                    record.cells[column] = "0.5"
    return lengths


def _sign_negatives(records: list[Record]) -> None:
    """Write (5.8) and 5.8- as -5.8, in the columns that hold plain numbers too."""
    accounted = re.compile(cells.ACCOUNTED)
    records = [it for it in records if not _numbers_the_columns(it.cells)]
    marked = {c for r in records for c, it in enumerate(r.cells) if it.endswith((")", "-"))}
    for column in marked:
        rows = [record.cells for record in records if column < len(record.cells)]
        if any(cells.is_number(row[column]) for row in rows):
            for row in rows:
                if cells.is_number(signed := accounted.sub(cells.UNACCOUNTED, row[column])):
                    row[column] = signed


def _numbers_the_columns(row: list[str]) -> bool:
    """As (1), (2), (3) does in a printed table's head."""
    return (
        len(row) > 1
        and counts_up([cell[1:-1] for cell in row[len(row) > 2 :]])
        and row[-1][0] == "("
    )


def _first_lines(path: Path, encoding: str, options: InputOptions) -> tuple[list[str], bool]:
    """A sample, and whether it is the whole file."""
    lines: list[str] = []
    above = int(options.header) if options.header and options.header != "none" else 0
    n_rows = size = 0
    with open_text(path, encoding) as file:
        while line := file.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"line {len(lines) + 1} of {path} is over the limit of 64 MB")
            lines.append(line)
            if len(lines) > above and may_be_row(line):
                n_rows, size = n_rows + 1, size + len(line)
            if n_rows >= _SAMPLE_LINES or (
                size > _SAMPLE_CHARACTERS and n_rows >= _MIN_SAMPLE_LINES
            ):
                return lines, not file.read(1)
    return lines or [""], True


def _kind(name: str | None, values: list[str], column: int) -> Kind | None:
    if not values:
        return Kind.EMPTY
    if name is not None and (is_identifier(name) and (name or column == 0)):
        return Kind.IDENTIFIER
    # CUSTOMERID may be one, but HUMID is not; only the values can tell.
    if name and name.lower().endswith("id") and len(set(values)) == len(values) > 1:
        numbers = [int(value) for value in values if re.fullmatch("[0-9]{1,18}", value)]
        if len(numbers) == len(values) and (
            counts_up(sorted(values, key=int)) or (len(values) > 19 and numbers == sorted(numbers))
        ):
            return Kind.IDENTIFIER
    return None if is_numeric(values) else Kind.TEXT
