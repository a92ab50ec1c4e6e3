"""The pages of a TIFF file as one array, whose chunks are its strips or tiles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import Box, RawArray, StoredArray, extent
from hpcluster.store.inputs.direct.chunks import ChunkedArray, chunk_counts
from hpcluster.store.inputs.direct.handles import Handles, damage_named


def _decoder(path: Path, page_number: int) -> Callable[..., Any]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page: Any = file.pages[page_number].keyframe
        return partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)


@dataclass(eq=False)
class _Segments(ChunkedArray):
    first_page: int  # all are encoded as this one is
    offsets: np.ndarray  # (pages, segments of a page)
    lengths: np.ndarray
    fill: float  # of a segment that is left out

    def load(self, cell: Box) -> np.ndarray:
        index = tuple(side.start // n for side, n in zip(cell, self.chunks, strict=True))
        number = int(np.ravel_multi_index(index, chunk_counts(self.shape, self.chunks)))
        page, segment = divmod(number, self.offsets.shape[1])
        if not self.lengths[page, segment]:
            return np.full(extent(cell), self.fill, self.dtype)
        stored = bytearray(self.lengths[page, segment])
        file = self.handles.descriptor(self.path)
        file.read_into(memoryview(stored), int(self.offsets[page, segment]))
        with damage_named(self.path):
            values = self.handles.opened(_decoder, self.path, self.first_page)(stored, segment)[0]
            # Tiles are padded to their full size, and the last strip is not.
            return values.reshape(self.chunks if values.size == prod(self.chunks) else extent(cell))


class MaskedArray(StoredArray):
    """An image whose pixels are missing where its mask is 0. `axes` are those of y and x."""

    def __init__(self, image: StoredArray, mask: StoredArray, axes: tuple[int, ...]) -> None:
        super().__init__(image.handles, image.path, image.shape, image.dtype)
        self._image, self._mask, self._axes = image, mask, axes

    def read(self, box: Box) -> np.ndarray:
        return self._image.read(box)

    def chunk_length(self, axis: int) -> int:
        return self._image.chunk_length(axis)

    def has_gaps(self) -> bool:
        return True

    def gaps(self, box: Box) -> np.ndarray:
        hidden = self._mask.read(tuple(box[axis] for axis in self._axes)) == 0
        others = tuple(axis for axis in range(len(box)) if axis not in self._axes)
        return np.broadcast_to(np.expand_dims(hidden, others), extent(box))


def stacked_pages(images: list[Any], path: Path, handles: Handles) -> tuple[StoredArray, str]:
    """Series of one shape as an array, with tifffile's letter for each of its axes."""
    first, page = images[0], images[0].keyframe
    n_pages, n_own = first.size // page.size, len(page.shape)
    outer = list(zip(first.axes[:-n_own], first.shape[:-n_own], strict=True))
    if first.shape[-n_own:] != page.shape:
        outer = [("I", n_pages)]
    outer = [(letter, size) for letter, size in (("I", len(images)), *outer) if size > 1]
    shape = (*(size for _, size in outer), *page.shape)
    own = first.axes[-n_own:] if first.shape[-n_own:] == page.shape else page.axes
    letters = "".join(letter for letter, _ in outer) + own

    array: StoredArray
    if len(images) == 1 and page.dtype != bool and first.dataoffset is not None:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        array = RawArray(handles, path, shape, dtype, first.dataoffset)
        needed = first.dataoffset + first.nbytes
    else:
        pages = [item for image in images for item in image.pages]
        if len(pages) < n_pages or any(it is None or it.parent is not page.parent for it in pages):
            raise InputError(
                f"some pages of {path} are missing or lie in other files; save it as one file"
            )
        offsets = np.array([item.dataoffsets for item in pages], np.int64)
        lengths = np.array([item.databytecounts for item in pages], np.int64)
        chunks = (*[1] * len(outer), *_segment_shape(page))
        if offsets.size != prod(chunk_counts(shape, chunks)):
            raise InputError(f"{path} is damaged: its strips or tiles do not cover the image")
        array = _Segments(
            handles, path, shape, page.dtype, chunks, page.index, offsets, lengths, page.nodata
        )
        needed = int((offsets + lengths).max())
    if (size := path.stat().st_size) < needed:
        raise InputError(f"{path} is cut short: {size:,} of {needed:,} bytes; copy it again")
    return array, letters


def _segment_shape(page: Any) -> list[int]:
    lengths = {"Z": 1, "Y": min(page.rowsperstrip, page.imagelength), "X": page.imagewidth}
    if page.is_tiled:
        lengths = {"Z": page.tiledepth, "Y": page.tilelength, "X": page.tilewidth}
    lengths["S"] = page.shaped[-1]  # 1 where each band has segments of its own
    return [lengths[letter] for letter in page.axes]
