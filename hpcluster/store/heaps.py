"""Keep the HDF5 library from looping for ever on a damaged global heap.

Strings and the mappings of virtual datasets lie in global heaps. The library walks a heap by
adding up the sizes of its objects, and never ends if damage has made one of them zero.
"""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any

_SIGNATURE = b"GCOL\x01\0\0\0"
# The layouts of the HDF5 file format specification, "Global Heap". The files of nearly all
# writers have lengths of 8 bytes, and shorter ones are padded to 8 with zeros.
_HEAP_HEADER = struct.Struct("<8sQ")  # signature, size
_OBJECT_HEADER = struct.Struct("<H6xQ")  # index, size
_ALIGNMENT = 8


class CheckedFile(io.FileIO):
    """A stream for `h5py.File`, which raises OSError instead of handing over a damaged heap."""

    def readinto(self, buffer: Any) -> int:
        offset, count = self.tell(), super().readinto(buffer) or 0
        check_read(self.fileno(), offset, memoryview(buffer)[:count])
        return count


class CheckedBytes(io.BytesIO):
    """The same for a file that is in memory."""

    def readinto(self, buffer: Any) -> int:
        offset, content = self.tell(), self.getvalue()
        _check(
            offset,
            content[offset : offset + _HEAP_HEADER.size],
            lambda n: content[offset : offset + n],
        )
        return super().readinto(buffer)


def check_read(descriptor: int, offset: int, content: memoryview) -> None:
    """Raise OSError if what was read from this offset is the start of a damaged heap."""

    def read(size: int) -> bytes:
        return os.pread(descriptor, min(size, os.fstat(descriptor).st_size), offset)

    _check(offset, bytes(content[: _HEAP_HEADER.size]), read)


def _check(offset: int, start: bytes, read: Callable[[int], bytes]) -> None:
    """`read` gives up to so many bytes from the offset, at which the file holds `start`."""
    if start.startswith(_SIGNATURE) and len(start) == _HEAP_HEADER.size:
        _, size = _HEAP_HEADER.unpack(start)
        if len(heap := read(size)) < size or not _is_sound(heap):
            raise OSError(f"the heap of strings at byte {offset:,} is damaged")


def heap_object(heap: bytes, wanted: int) -> bytes | None:
    """The content of the object with this index."""
    found = (heap[start : start + size] for index, start, size in _objects(heap) if index == wanted)
    return next(found, None)


def _is_sound(heap: bytes) -> bool:
    return all(
        start + size <= len(heap) if index else 0 < size <= len(heap) - start + _OBJECT_HEADER.size
        for index, start, size in _objects(heap)
    )


def _objects(heap: bytes) -> Iterator[tuple[int, int, int]]:
    """The index, start and size of each. Object 0 is free space, whose size includes its header."""
    position = _HEAP_HEADER.size
    while position + _OBJECT_HEADER.size <= len(heap):
        index, size = _OBJECT_HEADER.unpack_from(heap, position)
        yield index, position + _OBJECT_HEADER.size, size
        position += _OBJECT_HEADER.size + size + -size % _ALIGNMENT if index else size or len(heap)
