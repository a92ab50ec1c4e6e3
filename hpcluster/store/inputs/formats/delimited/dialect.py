"""A text table's separator, and its lines as records."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from hpcluster.core.extras import require
from hpcluster.store.inputs.formats.delimited.cells import is_number, missing_spellings

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
COMMENT_MARKS = ("#", "%", "```")
_DELIMITERS = ",;\t|"
_LABELLED = re.compile(r"[#%]\w[^,;|\s]{0,200}[,;|\s].*\d")
_VECTOR = re.compile(r"\[[-+.,\deE\s]+\]|\{[-+.,\deE\s]+\}")
_SNIFFED_LINES = 40
_SNIFFED_CHARACTERS = 20_000
_MAX_SNIFFED_CHARACTERS = 200_000

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))


class Record(NamedTuple):
    line: int  # the first of its lines, from 0
    end: int  # the line after its last
    cells: list[str]


class LineError(Exception):
    """What is wrong, and in which line of a block."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause


def records_of(lines: list[str], delimiter: str, quoted: bool = True) -> Iterator[Record]:
    """The records that are not blank. Their cells are not stripped."""
    if delimiter == WHITESPACE:
        lines = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
    quoting: Final = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    line = 0
    for cells in reader:
        end = reader.line_num
        if end - line > 1 and (rows := _swallowed_rows(lines[line:end], cells, delimiter)):
            yield from (Record(line + row.line, line + row.end, row.cells) for row in rows)
        elif any(map(str.strip, cells)):
            yield Record(line, end, cells)
        line = end


def _swallowed_rows(lines: list[str], cells: list[str], delimiter: str) -> list[Record]:
    """The lines of one record, if each is a whole row with numbers where that record has them.

    Many programs write text without escaping it, and two stray quotes then look like one cell.
    """
    counts = {column: n for column, cell in enumerate(cells) if (n := _n_numbers(cell))}
    if sum(counts.values()) < 2:  # a line of prose may well begin with one number
        return []
    rows, missing = list(records_of(lines, delimiter, quoted=False)), missing_spellings(())
    if len(rows) < 2 or any(len(row.cells) != len(cells) for row in rows):
        return []
    values = (row.cells[column] for row in rows for column in counts)
    return rows if all(_n_numbers(cell) or cell.strip() in missing for cell in values) else []


def _n_numbers(cell: str) -> int:
    cell = cell.strip()
    return len(re.split(r"[,\s]+", cell)) if _VECTOR.fullmatch(cell) else int(is_number(cell))


def is_marked(record: Record, delimiter: str) -> bool:
    """Whether it looks like a comment. A whole row may begin with such a mark too, as with #N/A."""
    alone = delimiter == WHITESPACE or not any(record.cells[1:])
    first = record.cells[0]
    if record.line == 0 and first.lower() == "sep=":
        return True
    return alone and first.startswith(COMMENT_MARKS) and not re.match(r"#[A-Z/0]+[!?A]$", first)


def may_be_row(line: str) -> bool:
    """Not a blank line or a plain comment. Labels such as #1001 have no space after the mark."""
    return bool(line.strip()) and (
        not line.startswith(COMMENT_MARKS) or bool(_LABELLED.match(line))
    )


def find_delimiter(lines: list[str], decimal: str | None, origin: str) -> str:
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
        return hint[1]
    body = _sniffed([_VECTOR.sub("0", line) for line in lines])
    text = "".join(body).replace("\0", "")
    candidates = [mark for mark in _DELIMITERS if mark in text]
    if decimal == "," and "," in candidates and '"' not in text:
        candidates.remove(",")
    if not candidates:
        return WHITESPACE
    clevercsv = require("clevercsv", "tables", f"reading the table {origin}")
    found = None
    if len(text) <= _MAX_SNIFFED_CHARACTERS:  # longer lines are slow to judge, and plain to see
        dialect = clevercsv.Detector().detect(text, delimiters=candidates)
        found = dialect.delimiter if dialect and dialect.delimiter in candidates else None
    if found == "\t" and _agreement(body, WHITESPACE) == 1 > _agreement(body, "\t"):
        return WHITESPACE  # tabs that pad, and do not only separate
    if found == "," and all(re.fullmatch(r"\s*([-+]?\d+(,\d+)?\s+){2,}", line) for line in body):
        return WHITESPACE  # between numbers with decimal commas
    if found is not None and _usual_width(body, found) > 1:
        return found
    return max([*candidates, WHITESPACE], key=lambda mark: _share_split(body, mark))


def _sniffed(lines: list[str]) -> list[str]:
    """The last few lines, which are past any title, from a point outside quotes."""
    if not any('"' in line for line in lines):
        lines = [line for line in lines if re.search(r"\d", line)] or lines
    unmarked = [line for line in lines if not line.startswith(COMMENT_MARKS)]
    all_marked = sum(bool(re.search(r"\d", line)) for line in unmarked) < 2
    quotes = itertools.accumulate((line.count('"') for line in lines), initial=0)
    body: list[str] = []
    size = 0
    for line, n_before in reversed(list(zip(lines, quotes, strict=False))):
        wanted = may_be_row(line) if all_marked else not line.startswith(COMMENT_MARKS)
        if wanted and line.strip(_DELIMITERS + " \n"):
            body.append(line if line.endswith("\n") else line + "\n")
            size += len(line)
            enough = len(body) >= _SNIFFED_LINES or (size > _SNIFFED_CHARACTERS and len(body) > 2)
            if enough and (n_before % 2 == 0 or len(body) > 4 * _SNIFFED_LINES):
                break
    return body[::-1]


def _widths(lines: list[str], delimiter: str) -> Counter[int]:
    return Counter(len(record.cells) for record in records_of(lines, delimiter)) or Counter([1])


def _usual_width(lines: list[str], delimiter: str) -> int:
    widths = _widths(lines, delimiter)
    return max(widths, key=lambda width: (widths[width], width))


def _agreement(lines: list[str], delimiter: str) -> float:
    widths = _widths(lines, delimiter)
    return max(widths.values()) / widths.total()


def _share_split(lines: list[str], delimiter: str) -> float:
    return _agreement(lines, delimiter) if _usual_width(lines, delimiter) > 1 else 0.0


def closes_its_quotes(lines: Iterable[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
