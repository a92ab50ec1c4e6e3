"""Formats that are known but not read. Each is refused by name, with a way to convert it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.reader import Head, Reader, Request


def refused(
    name: str,
    remedy: str,
    *signatures: bytes,
    recognizes: Callable[[Head], bool] | None = None,
    is_store: Callable[[Path], bool] | None = None,
) -> Reader:
    """A reader that only refuses."""

    def refuse(path: Path, request: Request) -> NoReturn:
        raise InputError(f"{path} is {name}; {remedy}")

    return Reader(
        name=name,
        open=refuse,
        signatures=signatures,
        recognizes=recognizes,
        is_store=is_store,
        has_datasets=True,
    )


READERS = [
    refused(
        "a zip archive, such as a workbook or .npz", "save the data as CSV or .npy", b"PK\x03\x04"
    ),
    refused("an Excel workbook", "save the sheet as CSV", b"\xd0\xcf\x11\xe0"),
    refused("an older MATLAB file", "save it again with -v7.3", b"MATLAB 5.0"),
    refused("HDF4", "convert it with h4toh5", b"\x0e\x03\x13\x01"),
    refused("a Git LFS pointer", "fetch the data with git lfs pull", b"version https://git-lfs"),
]
