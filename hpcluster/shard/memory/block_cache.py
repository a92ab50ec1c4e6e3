"""Decides, after each visit, which of a block's arrays stay in memory and which go to disk."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.shard.block import KEPT, ROWS, WEIGHTS, Block
from hpcluster.shard.memory.disk import InputFile, Mapped, ScratchFile, Spilled, Stored
from hpcluster.shard.memory.plan import MemoryPlan
from hpcluster.source import Source

_SMALL_BYTES = 256  # a cache entry this small is a token, which keeps its identity
_TRIM_BYTES = 1 << 23
_MOST_MAPPED_FILES = 200  # a folder may hold more parts than a process may open


class _Account:
    """What the cache knows of one block."""

    def __init__(self) -> None:
        self.charged: dict[str, int] = {}  # the bytes of each entry that stays in memory
        self.lent: dict[str, Any] = {}  # those that are here for the visit only
        self.borrowed: set[str] = set()  # those of them that may be written to
        self.cached: set[str] = set()  # the names that belong to `Block.cache`
        self.ahead: dict[str, Future] = {}  # being read for the coming visit
        self.last_pass = -1
        self.in_input = False  # the rows are the input's own bytes


class BlockCache:
    """State has first claim on the plan's room, since it must be written as well as read.

    `decode` makes a block's rows anew from the source. Any thread may visit a block.
    """

    def __init__(
        self, plan: MemoryPlan, source: Source, n_threads: int, decode: Callable[[Block], Any]
    ) -> None:
        self.plan, self._source, self._decode = plan, source, decode
        self.n_bytes_held = 0
        self.n_blocks_read = 0  # streamed blocks whose rows a visit asked for
        self._n_threads = n_threads
        self._accounts: dict[Block, _Account] = defaultdict(_Account)
        self._resident: dict[Block, None] = {}  # whose rows can make way for state
        self._scratch: dict[str, ScratchFile] = {}
        self._inputs: dict[Path, InputFile] = {}
        self._state_bytes = self._untrimmed = 0
        self._lock = threading.RLock()
        self._reader = ThreadPoolExecutor(n_threads, "hpcluster-read")
        self._following: dict[Block, Block] = {}
        self._unfinished: set[Future] = set()
        self._awaiting: set[_Account] = set()
        self._pass, self._ahead_lock = 0, threading.Lock()

    def order(self, blocks: list[Block]) -> None:
        """The order of visits, from which it knows what to read ahead."""
        self._following = dict(zip(blocks, blocks[self._n_threads :], strict=False))

    def unread(self, block: Block) -> None:
        """Make `block.rows` the source's rows, as they are before any check."""
        self.drop(block, ROWS, WEIGHTS, KEPT)
        start, stop = block.span.start, block.span.stop
        mapped = self._mapped_input(block) if self.plan.streamed else None
        block.stored[ROWS] = mapped or Stored(lambda: self._source.read(start, stop))

    def admit(self, block: Block, rows: Any) -> None:
        """Take a block's checked rows in place of the source's, during the visit that read them."""
        account, raw = self._accounts[block], block.stored.pop(ROWS)
        unchanged = rows is account.lent.pop(ROWS)
        account.in_input = unchanged and self.plan.in_place
        n_bytes = rows.nbytes
        with self._lock:
            # Room is left for the state to come, which would only push these rows out again.
            later = max(0, self.plan.state - self._state_bytes) if self.plan.streamed else 0
            stays = self.n_bytes_held + n_bytes + later <= self.plan.room
            self.n_bytes_held += n_bytes * stays
        if stays:
            block.held[ROWS] = rows.copy() if unchanged and isinstance(raw, Mapped) else rows
            with self._lock:
                account.charged[ROWS], self._resident[block] = n_bytes, None
        else:
            block.stored[ROWS] = self._store_rows(block, rows)

    def around(self, visit: Callable[[Block, Any], None]) -> Callable[[Block, Any], None]:
        def kept_visit(block: Block, accumulator: Any) -> None:
            self.begin(block)
            visit(block, accumulator)
            self.end(block)

        return kept_visit

    def begin(self, block: Block) -> None:
        """A visit begins."""
        account = self._accounts[block]
        account.last_pass = self._pass
        if block.stored and account.cached:
            for name in account.cached & block.stored.keys():
                self.lend(block, name, True)

    def lend(self, block: Block, name: str, write: bool) -> Any:
        account, stored = self._accounts[block], block.stored[name]
        if name in account.lent and (name in account.borrowed or not write):
            return account.lent[name]
        following = self._following.get(block)
        with self._ahead_lock:
            if following and self.plan.streamed:
                self._read_ahead(following, name)
            prepared = account.ahead.pop(name, None)
        value = prepared.result() if prepared else None
        if write:
            value = stored.borrow()
            account.borrowed.add(name)
        elif value is None:
            value = stored.load()
        self.n_blocks_read += name == ROWS
        account.lent[name] = value
        if name in account.cached:
            block.cache[name] = value
        return value

    def end(self, block: Block) -> None:
        """A visit has ended: take back what was lent, and find a place for what is new."""
        account = self._accounts[block]
        account.ahead.clear()
        while account.lent:
            name, value = account.lent.popitem()
            if name in account.cached and block.cache.get(name) is not value:
                block.stored.pop(name).free()  # the visit replaced or removed it
            elif name in account.borrowed:
                block.cache.pop(name, None)
                block.stored[name].put_back()
        account.borrowed.clear()
        for table in block.held, block.cache:
            for name in list(table):
                if name not in account.charged and name != ROWS:
                    self._place(block, table, name)

    def end_pass(self) -> None:
        self._pass += 1
        while self._awaiting:
            self._awaiting.pop().ahead.clear()
        if self._unfinished:
            wait(list(self._unfinished))

    def drop(self, block: Block, *names: str) -> None:
        account = self._accounts[block]
        for name in names:
            for table in block.held, block.cache, account.lent:
                table.pop(name, None)
            if stored := block.stored.pop(name, None):
                stored.free()
            for names_of_kind in account.cached, account.borrowed, block.flat_names:
                names_of_kind.discard(name)
            self._refund(block, name)

    def remove(self, block: Block) -> None:
        """The block has left this rank."""
        self.drop(block, *block.held, *block.stored, *block.cache)
        del self._accounts[block]

    def drop_everywhere(self, blocks: list[Block], *names: str) -> None:
        """This also gives back their disk space."""
        for block in blocks:
            self.drop(block, *names)
        for name in self._scratch.keys() & names:
            self._scratch.pop(name).close()

    def close(self) -> None:
        self._reader.shutdown()
        self.drop_everywhere([], *self._scratch)
        while self._inputs:
            self._inputs.popitem()[1].close()

    def _read_ahead(self, block: Block, name: str) -> None:
        """What one visit has asked for, the next will probably want too."""
        account, stored = self._accounts[block], block.stored.get(name)
        if stored and account.last_pass != self._pass and stored.is_slow():
            future = account.ahead[name] = self._reader.submit(stored.prepare)
            self._awaiting.add(account)
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)

    def _place(self, block: Block, table: dict[str, Any], name: str) -> None:
        account, n_bytes = self._accounts[block], _bytes_of(table[name])
        if table is block.cache:
            account.cached.add(name)
        with self._lock:
            while self.n_bytes_held + n_bytes > self.plan.room and self._resident:
                self._evict_rows(next(reversed(self._resident)))
            token = table is block.cache and n_bytes <= _SMALL_BYTES
            if token or self.n_bytes_held + n_bytes <= self.plan.room:
                account.charged[name] = n_bytes
                self.n_bytes_held += n_bytes
                self._state_bytes += n_bytes
                return
        block.stored[name] = Spilled(self._scratch_file(name), table[name])
        del table[name]

    def _evict_rows(self, block: Block) -> None:
        """Safe while another thread visits the block, which keeps its own reference."""
        rows = block.held[ROWS]
        block.stored[ROWS] = self._store_rows(block, rows)
        del block.held[ROWS], rows
        self._refund(block, ROWS)

    def _refund(self, block: Block, name: str) -> None:
        with self._lock:
            n_bytes = self._accounts[block].charged.pop(name, 0)
            self.n_bytes_held -= n_bytes
            if name == ROWS:
                self._resident.pop(block, None)
            else:
                self._state_bytes -= n_bytes
            self._untrimmed += n_bytes
            if self._untrimmed > _TRIM_BYTES and self._is_tight():
                self._untrimmed = 0
                _trim_heap()

    def _is_tight(self) -> bool:
        return self.n_bytes_held + 2 * self._untrimmed > self.plan.room or self.plan.streamed

    def _store_rows(self, block: Block, rows: Any) -> Stored:
        if self._accounts[block].in_input and (mapped := self._mapped_input(block)):
            return mapped
        if self.plan.copied:
            return Spilled(self._scratch_file(ROWS), rows)
        return Stored(lambda: self._decode(block))

    def _mapped_input(self, block: Block) -> Mapped | None:
        source = self._source
        if (place := source.locate(block.span.start, block.span.stop)) is None:
            return None
        (path, _, offset), shape = place, (len(block.span), source.n_features)
        with self._lock:
            if path not in self._inputs:
                if len(self._inputs) == _MOST_MAPPED_FILES:
                    return None
                self._inputs[path] = InputFile(place)
        n_bytes = shape[0] * shape[1] * source.dtype.itemsize
        file = self._inputs[path]
        return Mapped(file, offset, n_bytes, lambda raw: raw.view(source.dtype).reshape(shape))

    def _scratch_file(self, name: str) -> ScratchFile:
        with self._lock:
            if name not in self._scratch:
                self._scratch[name] = ScratchFile(self.plan.scratch)
            return self._scratch[name]


def _bytes_of(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes_of, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _trim_heap() -> None:
    """glibc keeps freed arrays for the thread that made them, where no other can use them."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
