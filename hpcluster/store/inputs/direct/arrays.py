"""Stored arrays of any number of axes, read a box at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from hpcluster.store.inputs.direct.handles import Handles

Box = tuple[slice, ...]


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def overlap(first: Box, second: Box) -> Box:
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    stops = [min(a.stop, b.stop) for a, b in zip(first, second, strict=True)]
    return tuple(slice(low, max(low, high)) for low, high in zip(starts, stops, strict=True))


def within(inner: Box, outer: Box) -> Box:
    """`inner`, counted from the corner of `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


def as_bytes(values: np.ndarray) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


@dataclass(eq=False)
class StoredArray(ABC):
    handles: Handles
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """A new array. Not collective, and safe in several threads."""

    def chunk_length(self, axis: int) -> int:
        return 1

    def has_gaps(self) -> bool:
        """Whether some values were never written."""
        return False

    def gaps(self, box: Box) -> np.ndarray:
        return np.zeros(extent(box), bool)

    def is_blank(self) -> bool:
        """Whether no value was ever written."""
        return False

    def files(self, box: Box | None = None) -> list[Path]:
        """Those that hold the box, or else all."""
        return [self.path]

    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)


@dataclass(eq=False)
class RawArray(StoredArray):
    """Values that lie in C order in a file, read without any library's lock."""

    offset: int

    def read(self, box: Box) -> np.ndarray:
        if not self.shape:  # a single value
            return replace(self, shape=(1,)).read((slice(0, 1),)).reshape(())
        lengths = extent(box)
        values = np.empty(lengths, self.dtype)
        if values.size == 0:
            return values
        # The axes after the last one that the box cuts are whole, so each run is contiguous.
        cut = max((a for a, length in enumerate(lengths) if length != self.shape[a]), default=0)
        strides = [prod(self.shape[a + 1 :]) * self.dtype.itemsize for a in range(cut + 1)]
        offsets = np.array([self.offset + box[cut].start * strides[cut]])
        for side, stride in zip(box[:cut], strides, strict=False):
            offsets = np.add.outer(offsets, np.arange(side.start, side.stop) * stride).ravel()
        file, buffer = self.handles.descriptor(self.path), as_bytes(values)
        run = lengths[cut] * strides[cut]
        for index, offset in enumerate(offsets.tolist()):
            file.read_into(buffer[index * run : (index + 1) * run], offset)
        return values


@dataclass(eq=False)
class MemoryArray(StoredArray):
    """A few values that were computed from the file."""

    values: np.ndarray
    made_from: StoredArray | None = None  # whose `path` may be a folder of files

    def read(self, box: Box) -> np.ndarray:
        return self.values[box].copy()

    def files(self, box: Box | None = None) -> list[Path]:
        return self.made_from.files() if self.made_from else [self.path]


class BroadcastArray(StoredArray):
    """An array repeated along further axes, which follow its own."""

    def __init__(self, inner: StoredArray, sizes: tuple[int, ...]) -> None:
        super().__init__(inner.handles, inner.path, inner.shape + sizes, inner.dtype)
        self._inner, self._n_own = inner, len(inner.shape)

    def read(self, box: Box) -> np.ndarray:
        return self._repeated(self._inner.read(box[: self._n_own]), box)

    def has_gaps(self) -> bool:
        return self._inner.has_gaps()

    def gaps(self, box: Box) -> np.ndarray:
        return self._repeated(self._inner.gaps(box[: self._n_own]), box)

    def files(self, box: Box | None = None) -> list[Path]:
        return self._inner.files(box and box[: self._n_own])

    def _repeated(self, values: np.ndarray, box: Box) -> np.ndarray:
        new_axes = tuple(range(self._n_own, len(box)))
        return np.broadcast_to(np.expand_dims(values, new_axes), extent(box)).copy()
