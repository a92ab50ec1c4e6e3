"""CRC-32s of what a result holds.

They cover values, not the file's bytes, so a copy by h5repack passes, and so does a result to
which a user has added datasets. HDF5 itself has checksums on the file's structure.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcluster.store.results.values import to_json

MANIFEST = "checksums"  # the root attribute with all the checksums, and the group of the runs'
RUN_ROWS = 1 << 14  # a per-row dataset has a checksum for each run of this many rows
_PIECE_BYTES = 1 << 22
_ONES = 0xFFFFFFFF
_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # as a CRC holds them, with the lowest power on the left


class Outline(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]


def crc_of(stored: np.ndarray, start: int = 0) -> int:
    """Of an array as h5py reads it. Texts of varying length are joined by NUL."""
    if stored.dtype.kind == "O":
        return zlib.crc32(b"\0".join(stored.ravel().tolist()), start)
    return zlib.crc32(np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data, start)


def crc_of_outline(stored: np.ndarray | h5py.Dataset | Outline) -> int:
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


def share_of(pieces: Iterable[np.ndarray], n_bytes_after: int) -> int:
    """What consecutive pieces of some bytes add to the CRC of them all.

    A CRC is linear. That of the whole is the XOR of the CRC of as many zeros and of each part's
    CRC, taken from a zero register with zeros in place of the other parts.
    """
    crc = _ONES
    for piece in pieces:
        crc = crc_of(piece, crc)
    return _after_zeros(crc ^ _ONES, n_bytes_after)


def checksum_of_zeros(outline: Outline) -> int:
    """Of a dataset, before the shares of its values are added."""
    n_bytes = math.prod(outline.shape) * outline.dtype.itemsize
    return _after_zeros(crc_of_outline(outline) ^ _ONES, n_bytes) ^ _ONES


def _after_zeros(register: int, n_bytes: int) -> int:
    """Each zero byte multiplies it by x⁸, so repeated squaring spares going through them."""
    factor = _ONE >> 8
    while n_bytes:
        register = _times(register, factor) if n_bytes & 1 else register
        factor, n_bytes = _times(factor, factor), n_bytes >> 1
    return register


def _times(left: int, right: int) -> int:
    product = 0
    while left:
        product ^= right if left & _ONE else 0
        left, right = (left << 1) & _ONES, (right >> 1) ^ (_POLYNOMIAL if right & 1 else 0)
    return product


def shares_of_runs(first: int, stored: np.ndarray, n_rows: int) -> list[tuple[int, int]]:
    """For any rows from `first` on, each run that they touch and their share of its checksum."""
    shares, stop = [], first + len(stored)
    for run in range(first // RUN_ROWS, -(-stop // RUN_ROWS)):
        start, end = run * RUN_ROWS, min((run + 1) * RUN_ROWS, n_rows)
        piece = stored[max(start - first, 0) : end - first]
        shares.append((run, share_of([piece], max(end - stop, 0) * stored.itemsize)))
    return shares


def join_shares(shares: Iterable[tuple[int, int]], n_rows: int, row_bytes: int) -> np.ndarray:
    """The checksum of each run, from the shares of all the rows."""
    crcs = np.full(-(-n_rows // RUN_ROWS), zlib.crc32(bytes(RUN_ROWS * row_bytes)), np.uint32)
    if n_rows % RUN_ROWS:
        crcs[-1] = zlib.crc32(bytes(n_rows % RUN_ROWS * row_bytes))
    for run, share in shares:
        crcs[run] ^= share
    return crcs


def seal(file: h5py.File, runs: dict[str, np.ndarray], known: dict[str, int]) -> None:
    """Add the checksums of all that the file holds.

    `runs` has those of the per-row datasets, and `known` those of others that need not be read.
    The manifest names a dataset by its path, and an attribute as GROUP@NAME.
    """
    for name, crcs in runs.items():
        file[f"{MANIFEST}/{name}"] = np.asarray(crcs, "<u4")
    manifest = {}

    def add(path: str, item: h5py.Group | h5py.Dataset) -> None:
        for name, value in item.attrs.items():
            manifest[f"{path}@{name}"] = checksum_of_attribute(value)
        if isinstance(item, h5py.Dataset) and path not in runs:
            manifest[path] = known[path] if path in known else checksum_of_dataset(item)

    add("", file)
    file.visititems(add)
    file.attrs[MANIFEST] = json.dumps(manifest)
