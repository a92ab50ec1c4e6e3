"""Dense rows, read in place from the fields of a table."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Description, Place
from hpcluster.store.inputs.columns import Choice
from hpcluster.store.inputs.direct.arrays import RawArray
from hpcluster.store.inputs.direct.coding import Coding, numbers_of
from hpcluster.store.inputs.direct.fields import Field, mask_values
from hpcluster.store.inputs.direct.sources import STEP_BYTES, FileSource, StoredTable
from hpcluster.store.inputs.options import InputOptions

_MOST_BLANK_VALUES = 1 << 24

Columns = slice | np.ndarray


class StoredCodebook(NamedTuple):
    """All that decides which number each stored pattern of bits stands for."""

    stored: np.dtype
    coding: Coding | None
    markers: list[float]
    dtype: np.dtype

    @property
    def code_bytes(self) -> int:
        return self.stored.itemsize

    def values(self) -> np.ndarray:
        codes = np.arange(1 << 8 * self.code_bytes, dtype=f"u{self.code_bytes}")
        with np.errstate(invalid="ignore", over="ignore"):
            numbers = numbers_of(codes.view(self.stored), self.coding)
            return mask_values(numbers, self.markers, self.dtype)


class DenseSource(FileSource):
    def __init__(self, table: StoredTable, options: InputOptions, like: Description | None) -> None:
        self.n_samples, self.files = table.fields[0].view.n_rows, []
        # A few bytes can declare any size, and nothing but a fill value would be clustered.
        huge = self.n_samples * table.schema.width > _MOST_BLANK_VALUES
        if huge and like is None and all(item.view.array.is_blank() for item in table.fields):
            raise InputError(f"{table.schema.origin} was created but never written; write it again")
        self._picks = list(_picks_of(table, self._choose(table, options, like)))
        for item, _, _ in self._picks:
            if not item.numeric:
                raise InputError(f"{self.about.name} holds {item.stored}, not real numbers")
        self._views = list(dict.fromkeys(item.view for item, _, _ in self._picks))
        self._markers = options.na_numbers()
        types = [item.dtype() for item, _, _ in self._picks] + [np.float32] * bool(self._markers)
        self.dtype = np.result_type(*set(types))
        self.chunk_rows = max(1, *(view.chunk_rows for view in self._views))
        self.files += [path for view in self._views for path in view.array.files()]
        if any(item.bfloat16 for item, _, _ in self._picks):
            self.about.notes.append("the values of two bytes are read as bfloat16")
        first, place, _ = self._picks[0]
        self._whole = len(self._picks) == 1 and isinstance(place, slice)
        self._whole &= first.width == self.n_features and first.member is None
        self.may_hold_nan = any(_may_hold_nan(item) for item, _, _ in self._picks)
        self.may_hold_nan |= bool(self._markers)
        narrow = first.stored.itemsize < min(self.dtype.itemsize, 4) and not first.gapped
        if narrow and len(self._picks) == 1 and first.member is None:
            self.codebook = StoredCodebook(first.stored, first.coding, self._markers, self.dtype)
        if len(first.view.row_shape) > 1:
            self.about.image_shape = first.view.row_shape

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._whole:
            return np.ascontiguousarray(
                self._masked(self._picks[0][0].read(start, stop)), self.dtype
            )
        # Stored rows may be far wider than the chosen columns, so they come a few at a time.
        rows = np.empty((stop - start, self.n_features), self.dtype)
        step = max(1, STEP_BYTES // sum(view.row_bytes for view in self._views))
        for low in range(start, stop, step):
            high = min(low + step, stop)
            blocks = {view: view.read(low, high) for view in self._views}
            for item, places, targets in self._picks:
                values = item.decode(blocks[item.view], low)[:, places]
                rows[low - start : high - start, targets] = self._masked(values)
        return rows

    def read_codes(self, start: int, stop: int) -> np.ndarray:
        item, places, _ = self._picks[0]
        step = max(1, stop - start if self._whole else STEP_BYTES // item.view.row_bytes)
        pieces = []
        for low in range(start, max(stop, start + 1), step):
            stored = item.view.read(low, min(low + step, stop)).reshape(-1, item.width)
            pieces.append(np.ascontiguousarray(stored[:, places]).view(f"u{item.stored.itemsize}"))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def locate(self, start: int, stop: int) -> Place | None:
        item = self._picks[0][0]
        verbatim = item.stored == self.dtype and not (self._markers or item.coding)
        return self._place(start) if verbatim else None

    def locate_codes(self, start: int, stop: int) -> Place | None:
        return self._place(start)

    def _place(self, start: int) -> Place | None:
        view = self._picks[0][0].view
        array = view.array
        in_order = view.row_axes + view.feature_axes == tuple(range(len(array.shape)))
        if not (self._whole and in_order and isinstance(array, RawArray)):
            return None
        offset = array.offset + start * view.row_bytes
        place = Place(array.path, array.handles.descriptor(array.path), offset)
        return None if offset % array.dtype.base.itemsize else place

    def files_of(self, start: int, stop: int) -> list[Path]:
        own = [path for view in self._views for path in view.files(start, stop)]
        return own + self._companion_files(start, stop)

    def _masked(self, values: np.ndarray) -> np.ndarray:
        return mask_values(values, self._markers, self.dtype) if self._markers else values


def _may_hold_nan(item: Field) -> bool:
    return item.stored.kind not in "biu" or item.coding is not None or item.gapped


def _picks_of(table: StoredTable, choice: Choice) -> Iterator[tuple[Field, Columns, Columns]]:
    """Each field that is used, its chosen columns, and their places in a row."""
    width = table.schema.width
    if len(table.fields) == 1 and table.order is None and choice.keeps_all(width):
        yield table.fields[0], slice(0, width), slice(0, width)  # with no lists of a vast width
        return
    owners, places = table.locate(choice.features)
    for owner in np.unique(owners):
        mine = np.flatnonzero(owners == owner)
        yield table.fields[owner], _as_slice(places[mine]), _as_slice(mine)


def _as_slice(numbers: np.ndarray) -> Columns:
    """NumPy copies a slice much faster than the same list of columns."""
    adjacent = (np.diff(numbers) == 1).all()
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if adjacent else numbers
