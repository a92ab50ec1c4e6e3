"""CRC-32s of what a result holds.

They cover values, not the file's bytes, so a copy by h5repack passes, and so does a result to
which a user has added datasets. HDF5 itself has checksums on the file's structure.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np

from hpcluster.store.results.values import to_json

MANIFEST = "checksums"  # the root attribute with all the checksums, and the group of the runs'
RUN_ROWS = 1 << 14  # a per-row dataset has a checksum for each run of this many rows
_PIECE_BYTES = 1 << 22
_ONES = 0xFFFFFFFF


def crc_of(stored: np.ndarray, start: int = 0) -> int:
    """Of an array as h5py reads it. Texts of varying length are joined by NUL."""
    if stored.dtype.kind == "O":
        return zlib.crc32(b"\0".join(stored.ravel().tolist()), start)
    return zlib.crc32(np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data, start)


def crc_of_outline(stored: np.ndarray | h5py.Dataset) -> int:
    """Of the type and the shape, with which a dataset's checksum begins."""
    return zlib.crc32(f"{stored.dtype.str} {stored.shape}".encode())


def checksum_of_dataset(stored: np.ndarray | h5py.Dataset) -> int:
    """Of its type, shape and values. A large matrix is read in pieces."""
    crc = crc_of_outline(stored)
    if stored.dtype.kind == "O" or stored.nbytes <= _PIECE_BYTES:
        return crc_of(stored[...], crc)
    step = max(1, len(stored) * _PIECE_BYTES // stored.nbytes)
    for start in range(0, len(stored), step):
        crc = crc_of(stored[start : start + step], crc)
    return crc


def checksum_of_attribute(value: Any) -> int:
    return zlib.crc32(to_json(value).encode())


def checksums_of_runs(stored: np.ndarray) -> list[int]:
    """Of rows that begin where a run does."""
    return [crc_of(stored[at : at + RUN_ROWS]) for at in range(0, len(stored), RUN_ROWS)]


def shares_of_runs(first: int, stored: np.ndarray, n_rows: int) -> list[tuple[int, int]]:
    """For any rows from `first` on, each run that they touch and their share of its checksum.

    A CRC is linear. That of a run is the XOR of the CRC of as many zeros and of each part's CRC,
    taken from a zero register with zeros in place of the other parts. So no rank needs whole runs.
    """
    shares, stop = [], first + len(stored)
    for run in range(first // RUN_ROWS, -(-stop // RUN_ROWS)):
        start, end = run * RUN_ROWS, min((run + 1) * RUN_ROWS, n_rows)
        crc = crc_of(stored[max(start - first, 0) : end - first], _ONES)
        zeros = bytes(max(end - stop, 0) * stored.itemsize)
        shares.append((run, zlib.crc32(zeros, crc) ^ _ONES))
    return shares


def join_shares(shares: Iterable[tuple[int, int]], n_rows: int, row_bytes: int) -> np.ndarray:
    """The checksum of each run, from the shares of all the rows."""
    crcs = np.full(-(-n_rows // RUN_ROWS), zlib.crc32(bytes(RUN_ROWS * row_bytes)), np.uint32)
    if n_rows % RUN_ROWS:
        crcs[-1] = zlib.crc32(bytes(n_rows % RUN_ROWS * row_bytes))
    for run, share in shares:
        crcs[run] ^= share
    return crcs


def seal(file: h5py.File, runs: dict[str, np.ndarray]) -> None:
    """Add the checksums of all that the file holds. `runs` has those of the per-row datasets.

    The manifest names a dataset by its path, and an attribute as GROUP@NAME.
    """
    for name, crcs in runs.items():
        file[f"{MANIFEST}/{name}"] = np.asarray(crcs, "<u4")
    manifest = {}

    def add(path: str, item: h5py.Group | h5py.Dataset) -> None:
        for name, value in item.attrs.items():
            manifest[f"{path}@{name}"] = checksum_of_attribute(value)
        if isinstance(item, h5py.Dataset) and path not in runs:
            manifest[path] = checksum_of_dataset(item)

    add("", file)
    file.visititems(add)
    file.attrs[MANIFEST] = json.dumps(manifest)
