"""Datasets with an entry for each row, which every rank fills for its own rows.

The h5py wheel has no MPI-IO. So rank 0 lays the file out and closes it, and the ranks write raw
bytes into the space that it reserved.
"""

from __future__ import annotations

import fcntl
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from hpcluster.store.outputs.output import Output, disk_errors

Part = TypeVar("Part")
# The number of a first row, and for each slab the values from that row on.
Piece = tuple[int, Sequence[np.ndarray]]

_PARTS_PER_MESSAGE = 8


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

    def write(piece: Piece) -> None:
        with disk_errors(output.path):
            _write(partial, slabs, piece)

    if not group.total(not os.access(partial, os.W_OK)):
        visit_parts(lambda part: write(piece_of(part)))
        with group.together(), disk_errors(output.path), partial.open("r+b") as file:
            os.fsync(file.fileno())
        return
    # Some node does not share rank 0's disk, so all goes through rank 0, a little at a time.
    for start in range(0, max(group.gather_all(len(parts))), _PARTS_PER_MESSAGE):
        now = parts[start : start + _PARTS_PER_MESSAGE]
        mine = visit_parts(lambda part, now=now: piece_of(part) if part in now else None)  # type: ignore[misc]
        for sender in range(group.size):
            if sender and group.rank == sender:
                group.send(mine, 0)
            pieces = [] if group.rank else group.receive(sender) if sender else mine
            with group.together():
                for piece in filter(None, pieces):
                    write(piece)


def _write(path: Path, slabs: Sequence[Slab], piece: Piece) -> None:
    first, arrays = piece
    with path.open("r+b") as file:
        for slab, array in zip(slabs, arrays, strict=True):
            values = np.ascontiguousarray(array, slab.dtype)
            offset = slab.offset + first * slab.row_bytes
            # Without a lock an NFS client writes whole pages, over its neighbour's rows.
            with suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, values.nbytes, offset)
            file.seek(offset)
            file.write(values.data)
