"""Datasets with an entry for each row, which every rank fills for its own rows.

The h5py wheel has no MPI-IO. So rank 0 lays the file out and closes it, and the ranks write raw
bytes into the space that it reserved.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.locks import try_lock
from hpcluster.core.parallel import Group
from hpcluster.store.outputs.output import Output, disk_errors

Part = TypeVar("Part")
# The number of a first row, and for each slab the values from that row on.
Piece = tuple[int, Sequence[np.ndarray]]

_PARTS_PER_MESSAGE = 8
_BYTES_PER_WRITE = 1 << 22  # and so the most that is read back at once


class Slab(NamedTuple):
    offset: int
    dtype: np.dtype
    row_bytes: int

    @classmethod
    def reserve(cls, file: h5py.File, name: str, shape: tuple[int, ...], dtype: Any) -> Slab:
        """Create a contiguous dataset without writing to it."""
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        dataset = file.create_dataset(name, shape, dtype, dcpl=layout, fill_time="never")
        row_bytes = dataset.dtype.itemsize * math.prod(shape[1:])
        return cls(dataset.id.get_offset(), dataset.dtype, row_bytes)


def fill_slabs(
    output: Output,
    partial: Path,
    slabs: Sequence[Slab],
    parts: Sequence[Part],
    visit_parts: Callable[[Callable[[Part], Any]], list[Any]],
    piece_of: Callable[[Part], Piece],
) -> None:
    """Collective. Write the piece of each local part; `visit_parts` is a collective map."""
    group = output.group
    if not group.total(not os.access(partial, os.W_OK)):
        writer = _Writer(output, partial, slabs)
        with writer.opened():
            visit_parts(lambda part: writer.write(piece_of(part)))
        if group.size == 1 or writer.all_arrived():
            return
    # Some node does not share rank 0's disk, or the nodes' writes damaged each other.
    writer = _Writer(output, partial, slabs)
    with writer.opened(here=group.rank == 0):
        for start in range(0, int(group.max(np.array([len(parts)]))[0]), _PARTS_PER_MESSAGE):
            now = parts[start : start + _PARTS_PER_MESSAGE]
            mine = visit_parts(lambda part, now=now: piece_of(part) if part in now else None)  # type: ignore[misc]
            _write_on_root(group, writer, [piece for piece in mine if piece])
    if not writer.all_arrived():
        raise InputError(
            f"cannot write {output.path}: its file system gives back other bytes than were "
            "written; choose another place with -o"
        )


class _Writer:
    """One rank's writes. All its threads use one descriptor, since a close drops the locks."""

    def __init__(self, output: Output, path: Path, slabs: Sequence[Slab]) -> None:
        self._output, self._path, self._slabs = output, path, slabs
        self._written: list[tuple[int, int, int]] = []  # offset, length and checksum

    @contextmanager
    def opened(self, here: bool = True) -> Iterator[None]:
        """Collective. After the section, all ranks have flushed and closed the file."""
        with ExitStack() as closing:
            with self._together():
                if here:
                    self._file = closing.enter_context(self._path.open("r+b", buffering=0))
            yield
            with self._together(), closing:
                if here:
                    os.fsync(self._file.fileno())

    def write(self, piece: Piece) -> None:
        first, arrays = piece
        for slab, array in zip(self._slabs, arrays, strict=True):
            data = np.ascontiguousarray(array, slab.dtype).reshape(-1).view(np.uint8)
            if len(data):
                with disk_errors(self._output.path):
                    self._write_at(slab.offset + first * slab.row_bytes, data)

    def all_arrived(self) -> bool:
        """Collective. Whether every rank reads back what it wrote.

        An NFS client that opens a file anew drops its cached pages if another has changed it.
        """
        intact = True
        with self._together():
            if self._written:
                with self._path.open("rb") as file:
                    intact = all(
                        _checksum(np.frombuffer(os.pread(file.fileno(), length, offset), np.uint8))
                        == checksum
                        for offset, length, checksum in self._written
                    )
        return not self._output.group.total(not intact)

    def _write_at(self, offset: int, data: np.ndarray) -> None:
        # Without a lock on the range an NFS client writes whole pages, over its neighbour's rows.
        try_lock(self._file, offset, len(data))
        while len(data):
            count = os.pwrite(self._file.fileno(), data[:_BYTES_PER_WRITE].data, offset)
            if self._output.group.size > 1:
                self._written.append((offset, count, _checksum(data[:count])))
            data, offset = data[count:], offset + count

    @contextmanager
    def _together(self) -> Iterator[None]:
        with self._output.group.together(), disk_errors(self._output.path):
            yield


def _write_on_root(group: Group, writer: _Writer, mine: list[Piece]) -> None:
    """Collective. Rank 0 writes every rank's pieces, and holds one rank's at a time."""
    failure = None
    if group.rank:
        group.send(mine, 0)
    else:
        for sender in range(group.size):
            pieces = group.receive(sender) if sender else mine
            try:
                for piece in pieces:
                    writer.write(piece)
            except InputError as error:  # the later senders are still waiting to be heard
                failure = error
    with group.together():
        if failure:
            raise failure


def _checksum(data: np.ndarray) -> int:
    """Stale pages hold zeros, which a plain sum finds several times faster than a CRC would."""
    n_whole = len(data) - len(data) % 4
    return int(data[:n_whole].view(np.uint32).sum(dtype=np.uint64)) + int(data[n_whole:].sum())
