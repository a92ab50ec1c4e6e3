"""What the user may say about how to read an input."""

from __future__ import annotations

import csv
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hpcluster.core.errors import InputError

if TYPE_CHECKING:
    from hpcluster.shard.memory.limits import Budget

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
_LISTS = ("columns", "exclude", "na_values", "feature_axis")


@dataclass(frozen=True)
class InputOptions:
    """Each list may also be given as the comma-separated text that the user typed."""

    dataset: str | None = None  # the matrix inside an HDF5 file
    columns: tuple[str, ...] = ()  # names, numbers from 0, or inclusive ranges such as 2-5
    exclude: tuple[str, ...] = ()
    weights: str | None = None  # a column, a dataset or a .npy file
    mask: str | None = None  # likewise; rows, or columns, where it is 0 or missing are left out
    column_weights: str | None = None  # a dataset or a .npy file
    ids: str | None = None  # the column of identifiers, where it is not recognised by name
    na_values: tuple[str, ...] = ()  # further values that mean "missing"
    feature_axis: tuple[str, ...] = ()  # axis numbers or names, or "none"
    delimiter: str | None = None  # of a text table, like the next three; None is "find out"
    decimal: str | None = None
    header: str | None = None  # "none", or the header's line number from 1
    encoding: str | None = None
    text_field: str = "text"  # of JSON lines
    scratch: Path | str | None = None  # the folder for the converted copy of a non-HDF5 input
    dry_run: bool = False  # describe an input that needs converting, and leave it unread
    n_threads: int | None = field(default=None, compare=False)  # that a rank parses text with
    cache_bytes: int = 1 << 29  # at most this much of partly read, decompressed chunks
    budget: int = field(default=1 << 50, compare=False)  # a rank's memory, in bytes

    def __post_init__(self) -> None:
        for name in _LISTS:
            given = getattr(self, name)
            if isinstance(given, str | int):
                given = next(csv.reader([str(given)], skipinitialspace=True))
            items = () if given is None else tuple(str(item).strip() for item in given)
            object.__setattr__(self, name, items)
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise InputError(f"--delimiter {delimiter!r} must be one character, tab or space")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} must be '.' or ','")
        if self.header is not None:
            header = str(self.header).lower()
            if header != "none" and not (header.isdecimal() and int(header) > 0):
                raise InputError(f"--header {header!r} must be none, or a line number from 1")
            object.__setattr__(self, "header", header)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"--encoding: {error}; try utf-8, utf-16 or cp1252") from error

    def within(self, budget: Budget) -> InputOptions:
        return replace(self, cache_bytes=budget.chunk_cache, budget=budget.n_bytes)

    def na_numbers(self) -> list[float]:
        """The markers of missing values that are numbers, such as -200."""
        numbers = []
        for marker in self.na_values:
            with suppress(ValueError):
                numbers.append(float(marker.replace(",", ".")))
        return numbers
