"""Consecutive rows, with what algorithms know about each of them."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from hpcluster.core.aligned import aligned_bytes
from hpcluster.exact import NO_WEIGHTS
from hpcluster.source import Rows

# What a block holds beside the algorithms' state, whose names have no dot.
ROWS, WEIGHTS, KEPT = ".rows", ".weights", ".kept"
_HUGE_PAGE = 2 << 20


def _lasting_bytes(n_bytes: int) -> np.ndarray:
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
    def lend(self, block: Block, name: str, write: bool) -> Any:
        """Bring something back from disk, until the end of the visit."""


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
        # May be emptied between passes. Numbers and strings in it follow the rows to another rank.
        self.cache: dict[str, Any] = {}
        self.held: dict[str, Any] = {}  # in memory now
        self.stored: dict[str, Any] = {}  # where on disk the rest is
        self.flat_names: set[str] = set()  # those made by `array`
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
        return self.state("labels", np.int32, -1)

    def state(self, name: str, dtype: Any, fill: Any = 0, width: int | None = None) -> np.ndarray:
        """An array with an entry for each row, which lasts until `Shard.drop_state`.

        It starts as `fill`, or unset if that is None.
        """
        values = self.get(name, write=True)
        if values is None:
            shape = (self.n_rows,) if width is None else (self.n_rows, width)
            values = self.held[name] = np.empty(shape, dtype)
            if fill is not None:
                values.fill(fill)
        return values

    def array(self, name: str, size: int, dtype: Any, write: bool = True) -> np.ndarray:
        """A flat array of a fixed size, aligned for vectors. It starts unset.

        It lasts until `Shard.drop_state`, or until the block moves and `cache` is emptied.
        If it lies on disk and no call in this visit asks to `write`, only the pages that are
        touched are read.
        """
        values = self.get(name, write=write)
        if values is None:
            values = self.held[name] = _lasting_bytes(size * np.dtype(dtype).itemsize).view(dtype)
            self.flat_names.add(name)
        return values

    def get(self, name: str, default: Any = None, write: bool = False) -> Any:
        if name in self.stored and self._lender:
            return self._lender.lend(self, name, write)
        value = self.held.get(name)
        if value is None and name in self.stored:  # another thread has just sent the rows to disk
            return self.get(name, default, write)
        return default if value is None else value

    def take(self, local: np.ndarray) -> Rows:
        """A copy of a few of the rows. Of a streamed block, only their pages are read."""
        rows = self.held.get(ROWS)
        return (self.stored[ROWS].load() if rows is None else rows).take(local, axis=0)

    def in_source_order(self, values: np.ndarray, fill: Any = -1) -> np.ndarray:
        """Per-row `values` spread over the span, with `fill` for the skipped rows."""
        if self.kept is None:
            return values
        spread = np.full((len(self.span), *values.shape[1:]), fill, values.dtype)
        spread[self.kept] = values
        return spread
