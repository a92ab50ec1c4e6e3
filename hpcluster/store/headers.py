"""Keep the HDF5 library from two kinds of damage that it does not notice in time.

It fills as much memory as a text claims to need. And it decodes a virtual dataset's
mapping before it compares the checksum, so that a damaged one crashes it. The layouts are those
of the HDF5 file format specification, "Data Object Headers".
"""

from __future__ import annotations

import functools
import io
import os
import struct
from collections.abc import Iterator
from typing import IO

import h5py
import numpy as np

from hpcluster.store.heaps import heap_object

_LAYOUT, _ATTRIBUTE, _CONTINUATION = 0x08, 0x0C, 0x10  # the types of messages
_VIRTUAL = 3  # a class of layout
_VARYING_LENGTH = 9  # a class of data type
_SHARED = 0x02  # the flag of a message that lies elsewhere
_TIMES, _THRESHOLDS, _ORDERED = 0x20, 0x10, 0x04  # the flags of a header of version 2
_LONGEST_PREFIX = 34
_REFERENCE = np.dtype([("length", "<u4"), ("place", "V12")])  # to a value of varying length
_WORD = 0xFFFFFFFF


class Headers:
    """Those of an open file, whose bytes `stream` gives."""

    def __init__(self, file: h5py.File, stream: IO[bytes] | io.RawIOBase) -> None:
        settings = file.id.get_create_plist()
        self._stream, self._base = stream, settings.get_userblock()
        self._n_bytes = stream.seek(0, os.SEEK_END)
        self._is_usual = settings.get_sizes() == (8, 8)  # the bytes of an address and a length

    def check(self, address: int) -> None:
        """Raise OSError if the object at this address is not safe to open."""
        try:
            for kind, content in self._messages(address) if self._is_usual else ():
                if kind == _ATTRIBUTE and _claimed_length(content) > self._n_bytes:
                    raise OSError("an attribute has an impossible length")
                if kind == _LAYOUT and content[0] >= 4 and content[1] == _VIRTUAL:
                    self._check_mapping(*struct.unpack_from("<QI", content, 2))
        except (struct.error, IndexError) as error:
            raise OSError(f"the header at byte {address:,} is damaged") from error

    def check_texts(self, dataset: h5py.Dataset, rows: slice) -> None:
        """Raise OSError if these texts of a contiguous dataset claim more than the file holds."""
        if self._is_usual and (offset := dataset.id.get_offset()) is not None:
            start, stop, _ = rows.indices(dataset.size)
            size = _REFERENCE.itemsize
            stored = self._read(offset - self._base + start * size, (stop - start) * size)
            if _total_length(stored) > self._n_bytes:
                raise OSError(f"{dataset.name} has texts of an impossible length")

    def _check_mapping(self, address: int, index: int) -> None:
        if index == 0:  # it maps nothing
            return
        (size,) = struct.unpack("<8xQ", self._read(address, 16))
        mapping = heap_object(self._read(address, size), index)
        if not mapping or lookup3(mapping[:-4]) != int.from_bytes(mapping[-4:], "little"):
            raise OSError("the mapping of a virtual dataset does not match its checksum")

    def _messages(self, address: int) -> Iterator[tuple[int, bytes]]:
        prefix = self._read(address, _LONGEST_PREFIX)
        if is_new := prefix.startswith(b"OHDR"):
            flags = prefix[5]
            at = 6 + 16 * bool(flags & _TIMES) + 4 * bool(flags & _THRESHOLDS)
            end = at + (1 << (flags & 3))
            blocks = [(address + end, int.from_bytes(prefix[at:end], "little"))]
            head = struct.Struct("<BHB2x" if flags & _ORDERED else "<BHB")
        else:
            blocks = [(address + 16, struct.unpack_from("<8xI", prefix)[0])]
            head = struct.Struct("<HHB3x")
        for start, size in blocks:  # which grow as continuations are met
            block, at = self._read(start, size), 0
            while at + head.size <= len(block):
                kind, length, flags = head.unpack_from(block, at)
                at += head.size + length
                content = block[at - length : at]
                if kind == _CONTINUATION:
                    start, size = struct.unpack_from("<QQ", content)
                    # In version 2 it has a signature and a checksum.
                    if (further := (start + 4 * is_new, size - 8 * is_new)) not in blocks:
                        blocks.append(further)
                elif not flags & _SHARED:
                    yield kind, content

    def _read(self, address: int, size: int) -> bytes:
        start = min(self._base + address, self._n_bytes)
        self._stream.seek(start)
        return self._stream.read(max(0, min(size, self._n_bytes - start)))


def _claimed_length(attribute: bytes) -> int:
    """Of all its values together, if they are of varying length, and otherwise 0."""
    version, flags, *sizes = struct.unpack_from("<BBHHH", attribute)
    name, kind, space = (size + -size % 8 * (version == 1) for size in sizes)
    start = 8 + (version >= 3) + name
    if (version > 1 and flags) or attribute[start] & 0x0F != _VARYING_LENGTH:
        return 0
    return _total_length(attribute[start + kind + space :])


def _total_length(references: bytes) -> int:
    count = len(references) // _REFERENCE.itemsize
    return int(np.frombuffer(references, _REFERENCE, count)["length"].sum())


@functools.lru_cache(4)  # a search opens one dataset several times
def lookup3(content: bytes) -> int:
    """Bob Jenkins's hash of that name, which is HDF5's checksum."""

    def rotated(word: int, by: int) -> int:
        return (word << by | word >> 32 - by) & _WORD

    a = b = c = 0xDEADBEEF + len(content) & _WORD
    n_blocks = -(-len(content) // 12)
    blocks = struct.iter_unpack("<III", content.ljust(12 * n_blocks, b"\0"))
    for number, (x, y, z) in enumerate(blocks, 1):
        a, b, c = a + x & _WORD, b + y & _WORD, c + z & _WORD
        if number < n_blocks:
            for by in 4, 6, 8, 16, 19, 4:
                a, b, c = b, c + b & _WORD, (a - c & _WORD) ^ rotated(c, by)
        else:
            for by in 14, 11, 25, 16, 4, 14, 24:
                a, b, c = b, (c ^ b) - rotated(b, by) & _WORD, a
            c = b
    return c
