"""What the user may say about how to read an input."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path

_LISTS = ("columns", "exclude", "na_values", "feature_axis")


@dataclass(frozen=True)
class InputOptions:
    """Each list may also be given as the comma-separated text that the user typed."""

    dataset: str | None = None  # the matrix inside an HDF5 file
    columns: tuple[str, ...] = ()  # names, numbers from 0, or inclusive ranges such as 2-5
    exclude: tuple[str, ...] = ()
    weights: str | None = None  # a column, a dataset or a .npy file
    ids: str | None = None  # the column of identifiers, where it is not recognised by name
    na_values: tuple[str, ...] = ()  # further values that mean "missing"
    feature_axis: tuple[str, ...] = ()  # axis numbers or names, or "none"
    delimiter: str | None = None  # of a text table, like the next three; None is "find out"
    decimal: str | None = None
    header: str | None = None  # "none", or the header's line number from 1
    encoding: str | None = None
    text_field: str = "text"  # of JSON lines
    scratch: Path | str | None = None  # the folder for the converted copy of a non-HDF5 input
    cache_bytes: int = 1 << 29  # at most this much of partly read, decompressed chunks

    def __post_init__(self) -> None:
        for name in _LISTS:
            given = getattr(self, name)
            if isinstance(given, str | int):
                given = next(csv.reader([str(given)], skipinitialspace=True))
            items = () if given is None else tuple(str(item).strip() for item in given)
            object.__setattr__(self, name, items)
