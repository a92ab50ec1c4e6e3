"""Columns that Hive, Spark and Arrow store as the names of folders, as in year=2020/."""

from __future__ import annotations

import itertools
from pathlib import Path
from urllib.parse import unquote


def partition_folders(path: Path) -> list[Path]:
    """The folders of the form name=value that lie directly above a file, from the nearest."""
    return list(itertools.takewhile(lambda it: "=" in it.name[1:], path.absolute().parents))


def partition_values(path: Path) -> dict[str, str]:
    pairs = (folder.name.split("=", 1) for folder in reversed(partition_folders(path)))
    return {unquote(name): unquote(value) for name, value in pairs}
