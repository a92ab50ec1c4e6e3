"""Consecutive rows, with what algorithms know about each of them."""

from __future__ import annotations

import enum
import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hpcluster.core.aligned import aligned_bytes
from hpcluster.exact import NO_WEIGHTS


class Lifetime(enum.Enum):
    """What becomes of an entry of a block when its rows move to another rank."""

    INPUT = enum.auto()  # it is read again from the source
    STATE = enum.auto()  # it has an entry for each row, and travels with the rows
    CACHE = enum.auto()  # it is dropped, and made again when it is needed


@dataclass(frozen=True, eq=False)
class Key:
    """Names one entry of every block. Define each once, at the top of the module that owns it."""

    name: str  # unique
    dtype: Any = None
    lifetime: Lifetime = Lifetime.STATE
    fill: Any = 0  # the first value of each row's state, or None to leave it unset

    def __post_init__(self) -> None:
        assert _KEYS.setdefault(self.name, self) is self, f"two keys are named {self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _key_named, (self.name,)  # so that it arrives on another rank as that rank's own


def _key_named(name: str) -> Key:
    return _KEYS[name]


_KEYS: dict[str, Key] = {}
ROWS, WEIGHTS, KEPT = (Key(name, lifetime=Lifetime.INPUT) for name in ("rows", "weights", "kept"))
LABELS = Key("labels", np.int32, fill=-1)
SCORES = Key("scores", np.float64)  # each row's distance or outlier score
_HUGE_PAGE = 2 << 20


def lasting_bytes(n_bytes: int) -> np.ndarray:
    """Large space starts on a huge page, since small pages take far longer to touch first."""
    if n_bytes < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return aligned_bytes(n_bytes)
    pages = mmap.mmap(-1, n_bytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    room = np.frombuffer(pages, np.uint8)
    start = -room.ctypes.data % _HUGE_PAGE
    with suppress(OSError):  # a kernel without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE, start, n_bytes)
    return room[start : start + n_bytes]


class Lender(Protocol):
    def lend(self, block: Block, key: Key, write: bool) -> Any:
        """Bring something back from disk, until the end of the visit."""

    def drop(self, block: Block, *keys: Key) -> None:
        """Forget these entries, wherever they lie."""


class Block:
    """Consecutive rows, their weights and their per-row state.

    Skipped rows are left out, and do not count in `first`: an algorithm never meets them.
    Touch `rows` only when it is needed, since a streamed block then has to be read. Any array
    here may go to disk when a visit ends, so ask for it again at each visit.
    """

    def __init__(self, span: range, lender: Lender | None = None) -> None:
        self.span = span  # in the source
        self.first = span.start  # the global number of the first row
        self.n_rows = len(span)
        self.held: dict[Key, Any] = {}  # the arrays that are in memory now
        self.stored: dict[Key, Any] = {}  # where on disk the rest are
        self.notes: dict[Key, Any] = {}  # small objects, which are dropped when the block moves
        self.seconds = 0.0  # of processor time in visits, while ranks are being balanced
        self._lender = lender

    @property
    def rows(self) -> Any:
        """(n_rows, d) float32, float64 or uint8, or a Csr. Never written to."""
        return self.get(ROWS)

    @property
    def weights(self) -> np.ndarray:
        """Empty where all are 1."""
        return self.get(WEIGHTS, NO_WEIGHTS)

    @property
    def kept(self) -> np.ndarray | None:
        """Which rows of the span are here, unless all are."""
        return self.get(KEPT)

    @property
    def labels(self) -> np.ndarray:
        return self.state(LABELS)

    def state(self, key: Key) -> np.ndarray:
        """An array with an entry for each row, which lasts until it is dropped."""
        values = self.get(key, write=True)
        if values is None:
            values = self.held[key] = np.empty(self.n_rows, key.dtype)
            if key.fill is not None:
                values.fill(key.fill)
        return values

    def array(self, key: Key, size: int, write: bool = True) -> np.ndarray:
        """A flat array of a fixed size, aligned for vectors, under a `CACHE` key. It starts unset.

        If it lies on disk and no call in this visit asks to `write`, only the pages that are
        touched are read.
        """
        values = self.get(key, write=write)
        if values is None:
            n_bytes = size * np.dtype(key.dtype).itemsize
            values = self.held[key] = lasting_bytes(n_bytes).view(key.dtype)
        return values

    def get(self, key: Key, default: Any = None, write: bool = False) -> Any:
        if key in self.stored and self._lender:
            return self._lender.lend(self, key, write)
        value = self.held.get(key)
        if value is None and key in self.stored:  # another thread has just sent the rows to disk
            return self.get(key, default, write)
        return default if value is None else value

    def drop(self, *keys: Key) -> None:
        if self._lender:
            self._lender.drop(self, *keys)
        for key in keys:
            self.held.pop(key, None)
            self.notes.pop(key, None)

    def take(self, local: np.ndarray, key: Key = ROWS) -> Any:
        """A copy of a few of the rows. Of a streamed block, only their pages are read."""
        rows = self.held.get(key)
        return self.stored[key].take(local) if rows is None else rows.take(local, axis=0)

    def in_source_order(self, values: np.ndarray, fill: Any = -1) -> np.ndarray:
        """Per-row `values` spread over the span, with `fill` for the skipped rows."""
        if self.kept is None:
            return values
        spread = np.full((len(self.span), *values.shape[1:]), fill, values.dtype)
        spread[self.kept] = values
        return spread
