"""Where a text table's header and data are, and what its columns hold, from its first lines."""

from __future__ import annotations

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
    COMMENT_MARKS,
    find_delimiter,
    records_of,
)
from hpcluster.store.inputs.formats.delimited.header import Top, n_filled, usual
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES, encoding_of, open_text

_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 17
_MIN_SAMPLE_LINES = 12
_MAX_LINE = 1 << 26


@dataclass
class Structure:
    encoding: str
    delimiter: str
    n_skipped: int  # the lines above the data
    n_fields: int  # in a usual line, with any empty ones at its end
    schema: Schema
    columns: list[list[str]]  # the first cells of each column, without the missing ones
    unsure: list[int]  # columns that the first lines leave out, but that may hold numbers later
    notes: list[str] = field(default_factory=list)
    estimate: int = 0  # of the rows, unless the file is compressed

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
    sample = Top(str(path), records, delimiter, set(cells.missing_spellings(options.na_values)))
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
        if kind := _kind(name, values, column):
            schema.kinds[column] = kind
    vague = (c for c in schema.kinds if not re.search(r"\w", "".join(columns[c])))
    structure = Structure(encoding, delimiter, body[0].line, n_fields, schema, columns, [])
    structure.unsure = (
        [] if complete else [c for c in vague if schema.kinds[c] is not Kind.IDENTIFIER]
    )
    if path.suffix.lower() not in COMPRESSED_SUFFIXES:
        structure.estimate = (
            path.stat().st_size * len(body) // len("".join(lines).encode(encoding, "replace"))
        )
    if skipped := [r.line + 1 for r in records if r.line < body[0].line and r is not header]:
        span = f"line {skipped[0]}" if len(skipped) == 1 else f"{len(skipped)} lines"
        structure.notes.append(f"skipped {span} above the data of {path}")
    if header is None:
        structure.notes.append(f"{path} has no header, so its columns are numbered from 0")
        if len(body) > 9 and not options.columns and not options.exclude and counts_up(columns[0]):
            structure.notes.append("column 0 only counts the rows; leave it out with --exclude 0")
    return structure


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
