"""Tell a text table's header and data from the titles, comments and units around them."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import is_identifier
from hpcluster.store.inputs.formats.delimited.cells import counts_up, is_number, is_numeric
from hpcluster.store.inputs.formats.delimited.dialect import (
    COMMENT_MARKS,
    WHITESPACE,
    Record,
    is_marked,
)

_NAMES_FOLLOW = re.compile(r"[#%]+!?\s*(?:FIELDS|(?i:fields|columns|variables)\s*[:=])\s*")
_YEAR = re.compile("(19|20)[0-9][0-9]")
_NO_VALUE = re.compile(r"[<>≤≥].*|[-\u2013.*]+|n\.?[ad]\.?|bdl|missing|unknown", re.IGNORECASE)
_PLOT_MARKS = ("@", "@TYPE")  # that begin the settings in GROMACS's .xvg files
_MIN_AXIS_LENGTH = 5
_RARE = 0.1


@dataclass
class Comments:
    """Tells comments from rows whose label starts with the same mark, such as a hashtag."""

    delimiter: str
    width: int
    numeric: list[int]
    missing: set[str]

    @property
    def may_look_like_rows(self) -> bool:
        """Where rows start with a number, "#1 2" is one that has been commented out."""
        return self.delimiter == WHITESPACE and self.numeric[:1] == [0]

    def include(self, record: Record) -> bool:
        cells = record.cells
        if not is_marked(record, self.delimiter):
            # Prose with a comma in it.
            return len(cells) != self.width and cells[0].startswith(("# ", "% "))
        if self.delimiter != WHITESPACE or self.may_look_like_rows or len(cells) != self.width:
            return True
        values = [cells[column] for column in self.numeric if cells[column] not in self.missing]
        return not (values and all(map(is_number, values)))


class Top:
    """The first records of a table, some of which may be titles and headers."""

    def __init__(self, origin: str, records: list[Record], delimiter: str, missing: set[str]):
        self._origin, self._records, self._delimiter = origin, records, delimiter
        self._missing = missing
        self.notes: list[str] = []
        plain = [record for record in records if not is_marked(record, delimiter)]
        bulk = [record for record in plain if any(map(is_number, record.cells))]
        if not bulk and delimiter == WHITESPACE:  # every label may start with a comment's mark
            bulk = [r for r in records if r.cells[0][1:] and any(map(is_number, r.cells[1:]))]
        bulk = bulk or plain
        bulk = bulk[len(bulk) // 2 :]
        self._width = usual(len(record.cells) for record in bulk) if bulk else 0
        self._numeric = [c for c in range(self._width) if is_numeric(self.present(bulk, c))]
        self.comments = Comments(delimiter, self._width, self._numeric, missing)
        self.rows = [record for record in records if not self.comments.include(record)]
        while (
            self.rows
            and self.rows[0].cells[0] in COMMENT_MARKS
            and is_marked(self.rows[0], delimiter)
        ):
            del self.rows[0]  # above the data, "# 10 3" is a comment whatever it looks like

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
            self.notes.append(
                f"the numbers in line {self.rows[first].line + 1} of {self._origin} are taken as "
                "the names of its columns; if they are data, say --header none"
            )
            return self.rows[first], self.rows[first + 1 :]
        headers = [
            index
            for index, (row, below) in enumerate(itertools.pairwise(self.rows[: first + 1]))
            if self._is_header(row) and (row.end == below.line or len(row.cells) >= self._width)
        ]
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
        best = max(run, key=lambda index: len(set(self.rows[index].cells[1:]) - {""}))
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
        if self._delimiter == WHITESPACE and len(record.cells) > self._width > 1:
            return False
        if self._delimiter == WHITESPACE and record.cells[0] in _PLOT_MARKS:
            return False
        found = self._in_numeric(record)
        names = [cell for cell in found if cell and not is_number(cell) and cell != "?"]
        if not set(names) - self._missing:
            return False
        if any(map(is_number, found)):  # a name may be a number, but then no column lacks one
            return len(names) > 1 and all(record.cells[1 : n_filled(record.cells)])
        n_absent = len(found) - len(names)
        return 2 * len(names) > len(found) or n_absent == (record.cells[0] == "") + (
            len(record.cells) == self._width - 1 > 1
        )

    def _holds_units(self, record: Record) -> bool:
        filled = [cell for cell in self._in_numeric(record) if cell and cell not in self._missing]
        labels = (cell for c, cell in enumerate(record.cells) if c not in self._numeric)
        if all(map(_NO_VALUE.fullmatch, filled)) and re.search(r"\w", "".join(labels)):
            return False
        return len(filled) > 1 and not any(is_number(cell) or cell[0] in "?#" for cell in filled)

    def _has_numbers_for_names(self, first: int) -> bool:
        """pandas names columns 0, 1, 2 and so on, and people name them by years or wavelengths."""
        row, below = self.rows[first].cells, self.rows[first + 1 :]
        if first and self._is_header(self.rows[first - 1]):
            return False
        numbers = [cell for cell in row if is_number(cell)]
        others = [self._in_numeric(record) for record in below[:100]]
        if row[0] and is_identifier(row[0]):  # "id,400,410", unless ID is Idaho
            return all(map(str.isdecimal, numbers)) or _is_axis(numbers) or self._ask(first)
        from_zero = numbers[:1] == ["0"] and counts_up(numbers)
        if from_zero and row[0] == "" and all(record.cells[0] for record in below):
            return True
        if len(numbers) < 2 or self._delimiter == WHITESPACE:
            return False
        if any(_is_axis(found) for found in others):
            return False
        values = [cell for found in others for cell in found]
        if from_zero:
            return _is_axis(numbers) or not any(map(str.isdecimal, values))
        labelled = not is_number(row[0])
        if not _are_years(numbers):
            return labelled and _is_axis(numbers)
        share = sum(bool(_YEAR.fullmatch(cell)) for cell in values) / len(values)
        if share >= 1 / 2:
            return False
        return (share < _RARE and (labelled or len(numbers) >= _MIN_AXIS_LENGTH)) or self._ask(
            first
        )

    def _ask(self, first: int) -> NoReturn:
        line = self.rows[first].line + 1
        raise InputError(
            f"line {line} of {self._origin} may be the names of the columns, or a row of data; "
            f"say --header {line} or --header none"
        )

    def _commented_header(self, first: Record) -> Record | None:
        """NumPy writes the names as the last comment, and PLUMED as "#! FIELDS time x y"."""
        above = (record for record in reversed(self._records) if record.line < first.line)
        for record in above:
            announced = _NAMES_FOLLOW.match(" ".join(record.cells))
            if announced or (record.end == first.line and record.cells[0].startswith(("#", "%"))):
                names = self._without_mark(record.cells)
                prose = not announced and any(is_number(name) or ":" in name for name in names)
                if len(names) == self._width and not prose:
                    record.cells[:] = names
                    return record
        return None

    def _without_mark(self, cells: list[str]) -> list[str]:
        if self._delimiter == WHITESPACE and (announced := _NAMES_FOLLOW.match(" ".join(cells))):
            return " ".join(cells)[announced.end() :].split()
        first = _NAMES_FOLLOW.sub("", cells[0]).lstrip("#% ")
        return [first, *cells[1:]] if first else cells[1:]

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
        announced = _NAMES_FOLLOW.match(" ".join(header.cells))
        cells = self._without_mark(header.cells) if announced else header.cells
        names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in cells] or [""]
        if self._delimiter == WHITESPACE and n_fields == 1:
            names = [" ".join(names)]
        names[0] = names[0].removeprefix("\ufeff").removeprefix("# ")
        if names[0] == "#":
            names[:1] = [] if len(names) > n_fields else [""]
        width = max(n_filled(record.cells) for record in body if len(record.cells) == n_fields)
        if len(names) == width - 1:  # R gives its row names no name
            labels = [record.cells[0] for record in body]
            if len(set(labels)) == len(labels) and (counts_up(labels) or not is_numeric(labels)):
                return ["", *names]
        if len(names) < width:
            raise self._too_few_names(header)
        if n_filled(names) > n_fields:
            raise InputError(
                f"line {header.line + 1} of {self._origin} has {n_filled(names)} names, but the "
                f"rows below it have {n_fields} fields; correct it, or say --header none"
            )
        return names


def usual(widths: Iterable[int]) -> int:
    return Counter(widths).most_common(1)[0][0]


def n_filled(row: list[str]) -> int:
    """The cells up to the last that is not empty."""
    return len(row) - sum(1 for _ in itertools.takewhile("".__eq__, reversed(row)))


def _are_years(values: list[str]) -> bool:
    years = all(map(_YEAR.fullmatch, values))
    return years and values == sorted(set(values))


def _is_axis(values: list[str]) -> bool:
    """Rising years, or five or more numbers that rise in even steps."""
    if len(values) < _MIN_AXIS_LENGTH or not all(
        re.fullmatch(r"[0-9]+(\.[0-9]+)?", value) for value in values
    ):
        return _are_years(values)
    steps = {round(float(high) - float(low), 9) for low, high in itertools.pairwise(values)}
    return _are_years(values) or (len(steps) == 1 and min(steps) > 0)
