"""How numbers and missing values are spelt in a text table."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

_MISSING = ("", "NA", "N/A", "#N/A", "#NA", "<NA>", "NaN", "-NaN", "NULL", "None", "\\N")
_SPACES = " '\u00a0\u202f\u2009\u2019"  # between thousands
SYMBOLS = "[$€£¥%]"
# A negative number as accounts show it, such as (5.80) or 5.80-, and its plain spelling.
ACCOUNTED, UNACCOUNTED = r"^\(([^()]*[0-9][^()]*)\)$|^([^-]*[0-9])-$", r"-\1\2"


def missing_spellings(extra: tuple[str, ...]) -> list[str]:
    spellings = (*_MISSING, *extra)
    return sorted(
        {case(text) for text in spellings for case in (str, str.lower, str.upper, str.title)}
    )


@dataclass(frozen=True)
class NumberStyle:
    """A decimal mark. The other mark, or a space, may group the thousands."""

    decimal: str

    @property
    def grouping(self) -> str:
        return f"[{',' if self.decimal == '.' else '.'}{_SPACES}]"

    @property
    def pattern(self) -> str:
        """In the syntax that Python's and Arrow's regular expressions share."""
        whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{self.grouping}[0-9]{{3}})+)"
        mark, exponent = f"[{self.decimal}]", "(?:[eE][-+]?[0-9]+|[dD][-+][0-9]+)?"
        digits = f"(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+){exponent}"
        return f"^[-+\u2212]?(?:{digits}|[iI][nN][fF](?:inity|INITY)?)$"

    def fits(self, cell: str) -> bool:
        return _compiled(self)(cell) is not None


@cache
def _compiled(style: NumberStyle) -> Callable[[str], object]:
    return re.compile(style.pattern).match


POINT, COMMA = NumberStyle("."), NumberStyle(",")


def fits_both(cell: str) -> bool:
    return POINT.fits(cell) and COMMA.fits(cell)


def without_symbols(cell: str) -> str:
    """Spreadsheets save currency and per cent signs with the numbers that show them."""
    return re.sub(SYMBOLS, "", cell).strip()


def is_number(cell: str) -> bool:
    """In either style."""
    if POINT.fits(cell) or COMMA.fits(cell):
        return True
    bare = without_symbols(cell)
    return bare != cell and is_number(bare)


def counts_up(values: list[str]) -> bool:
    if not values or not all(re.fullmatch("[0-9]{1,18}", value) for value in values):
        return False
    return all(int(high) == int(low) + 1 for low, high in itertools.pairwise(values))


def is_numeric(values: list[str]) -> bool:
    """Numbers, with perhaps some bad cells or a marker such as ? among them."""
    texts = list(itertools.filterfalse(is_number, values))
    return len(texts) < len(values) and (2 * len(texts) <= len(values) or len(set(texts)) <= 2)
