"""Decides, after each visit, which of a block's arrays stay in memory and which go to disk."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.heap import trim_heap
from hpcluster.core.threads import pool
from hpcluster.preparation.scaling import row_divisors
from hpcluster.shard.block import KEPT, ROWS, WEIGHTS, Block, Key
from hpcluster.shard.memory.disk import InputFile, Mapped, ScratchFile, Spilled, Stored
from hpcluster.shard.memory.narrow import CODES, LENGTHS, Widened, widening
from hpcluster.shard.memory.plan import MemoryPlan
from hpcluster.source import Source

_TRIM_BYTES = 1 << 23
_MOST_MAPPED_FILES = 200  # a folder may hold more parts than a process may open


class _Account:
    """What the cache knows of one block."""

    def __init__(self) -> None:
        self.charged: dict[Key, int] = {}  # the bytes of each entry that stays in memory
        self.lent: dict[Key, Any] = {}  # those that are here for the visit only
        self.borrowed: set[Key] = set()  # those of them that may be written to
        self.ahead: dict[Key, Future] = {}  # being read for the coming visit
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
        # The entry that holds the rows between visits, and for codes, how they are widened.
        self._key = CODES if plan.narrow else ROWS
        codebook = source.codebook if plan.narrow else None
        self._widening = widening(codebook.values()) if codebook else None
        self.n_bytes_held = 0
        self.n_blocks_read = 0  # streamed blocks whose rows a visit asked for
        self._n_threads = n_threads
        self._accounts: dict[Block, _Account] = defaultdict(_Account)
        self._resident: dict[Block, None] = {}  # whose rows can make way for state
        self._scratch: dict[Key, ScratchFile] = {}
        self._scratch_is_full = False
        self._inputs: dict[Path, InputFile] = {}
        self._state_bytes = self._untrimmed = 0
        self._lock = threading.RLock()
        self._reader = pool(n_threads, "read")
        self._following: dict[Block, Block] = {}
        self._unfinished: set[Future] = set()
        self._awaiting: set[_Account] = set()
        self._pass, self._ahead_lock = 0, threading.Lock()

    def order(self, blocks: list[Block]) -> None:
        """The order of visits, from which it knows what to read ahead."""
        self._following = dict(zip(blocks, blocks[self._n_threads :], strict=False))

    def unread(self, block: Block) -> None:
        """Make `block.rows` the source's rows, as they are before any check."""
        self.drop(block, ROWS, CODES, LENGTHS, WEIGHTS, KEPT)
        start, stop = block.span.start, block.span.stop
        mapped = self._mapped_input(block) if self.plan.streamed else None
        read = self._source.read_codes if self.plan.narrow else self._source.read
        block.stored[self._key] = mapped or Stored(lambda: read(start, stop))
        if self._widening is not None:
            block.stored[ROWS] = Widened(block, self._widening)

    def admit(self, block: Block, rows: Any) -> None:
        """Take a block's checked rows in place of the source's, during the visit that read them."""
        account, key = self._accounts[block], self._key
        raw, read = block.stored.pop(key), account.lent.pop(ROWS)
        unchanged = rows is read
        if self.plan.narrow:
            unchanged = block.kept is None
            kept = slice(None) if unchanged else block.kept
            rows = account.lent.pop(CODES)[kept]
            if self.plan.unit_length:
                block.held[LENGTHS] = row_divisors(read[kept])
        account.in_input = unchanged and self.plan.in_place
        n_bytes = rows.nbytes
        with self._lock:
            # Room is left for the state to come, which would only push these rows out again.
            later = max(0, self.plan.state - self._state_bytes) if self.plan.streamed else 0
            stays = self.n_bytes_held + n_bytes + later <= self.plan.room
            self.n_bytes_held += n_bytes * stays
        if stays:
            block.held[key] = rows.copy() if unchanged and isinstance(raw, Mapped) else rows
            with self._lock:
                account.charged[key], self._resident[block] = n_bytes, None
        else:
            block.stored[key] = self._store_rows(block, rows)

    def around(self, visit: Callable[[Block, Any], None]) -> Callable[[Block, Any], None]:
        def kept_visit(block: Block, accumulator: Any) -> None:
            self.begin(block)
            visit(block, accumulator)
            self.end(block)

        return kept_visit

    def begin(self, block: Block) -> None:
        """A visit begins."""
        self._accounts[block].last_pass = self._pass

    def lend(self, block: Block, key: Key, write: bool) -> Any:
        account, stored = self._accounts[block], block.stored[key]
        if key in account.lent and (key in account.borrowed or not write):
            return account.lent[key]
        following = self._following.get(block)
        with self._ahead_lock:
            if following and self.plan.streamed:
                self._read_ahead(following, key)
            prepared = account.ahead.pop(key, None)
        value = prepared.result() if prepared else None
        if write:
            value = stored.borrow()
            account.borrowed.add(key)
        elif value is None:
            value = stored.load()
        self.n_blocks_read += key is self._key
        account.lent[key] = value
        return value

    def end(self, block: Block) -> None:
        """A visit has ended: take back what was lent, and find a place for what is new."""
        account = self._accounts[block]
        account.ahead.clear()
        account.lent.clear()
        while account.borrowed:
            block.stored[account.borrowed.pop()].put_back()
        for key in list(block.held):
            if key not in account.charged and key is not self._key:
                self._place(block, key)

    def end_pass(self) -> None:
        """Raises if the pass may have seen a mapped input change."""
        self._await_reads()
        for file in self._inputs.values():
            file.check()
        if self._scratch_is_full and ROWS in self._scratch:
            self._give_up_copies()

    def _await_reads(self) -> None:
        self._pass += 1
        while self._awaiting:
            self._awaiting.pop().ahead.clear()
        if self._unfinished:
            wait(list(self._unfinished))

    def drop(self, block: Block, *keys: Key) -> None:
        account = self._accounts[block]
        for key in keys:
            for table in block.held, block.notes, account.lent:
                table.pop(key, None)
            if stored := block.stored.pop(key, None):
                stored.free()
            account.borrowed.discard(key)
            self._refund(block, key)

    def remove(self, block: Block) -> None:
        """The block has left this rank."""
        self.drop(block, *block.held, *block.stored)
        del self._accounts[block]

    def drop_everywhere(self, blocks: list[Block], *keys: Key) -> None:
        """This also gives back their disk space."""
        for block in blocks:
            self.drop(block, *keys)
        for key in self._scratch.keys() & keys:
            self._scratch.pop(key).close()

    def close(self) -> None:
        self._await_reads()
        self.drop_everywhere([], *self._scratch)
        while self._inputs:
            self._inputs.popitem()[1].close()

    def _read_ahead(self, block: Block, key: Key) -> None:
        """What one visit has asked for, the next will probably want too."""
        account, stored = self._accounts[block], block.stored.get(key)
        if stored and account.last_pass != self._pass and stored.is_slow():
            future = account.ahead[key] = self._reader.submit(stored.prepare)
            self._awaiting.add(account)
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)

    def _place(self, block: Block, key: Key) -> None:
        account, n_bytes = self._accounts[block], block.held[key].nbytes
        with self._lock:
            while self.n_bytes_held + n_bytes > self.plan.room and self._resident:
                self._evict_rows(next(reversed(self._resident)))
            if self.n_bytes_held + n_bytes <= self.plan.room:
                account.charged[key] = n_bytes
                self.n_bytes_held += n_bytes
                self._state_bytes += n_bytes
                return
        block.stored[key] = Spilled(self._scratch_file(key), block.held[key])
        del block.held[key]

    def _evict_rows(self, block: Block) -> None:
        """Safe while another thread visits the block, which keeps its own reference."""
        rows = block.held[self._key]
        block.stored[self._key] = self._store_rows(block, rows)
        del block.held[self._key], rows
        self._refund(block, self._key)

    def _refund(self, block: Block, key: Key) -> None:
        with self._lock:
            n_bytes = self._accounts[block].charged.pop(key, 0)
            self.n_bytes_held -= n_bytes
            if key is self._key:
                self._resident.pop(block, None)
            else:
                self._state_bytes -= n_bytes
            self._untrimmed += n_bytes
            if self._untrimmed > _TRIM_BYTES and self._is_tight():
                self._untrimmed = 0
                trim_heap()

    def _is_tight(self) -> bool:
        return self.n_bytes_held + 2 * self._untrimmed > self.plan.room or self.plan.streamed

    def _store_rows(self, block: Block, rows: Any) -> Stored:
        if self._accounts[block].in_input and (mapped := self._mapped_input(block)):
            return mapped
        if self.plan.copied and not self._scratch_is_full:
            try:
                return Spilled(self._scratch_file(ROWS), rows)
            except InputError:  # such as a quota, which the free space did not show
                self._scratch_is_full = True
        return self._read_again(block)

    def _give_up_copies(self) -> None:
        """Between passes. Their disk space is better spent on the state and the result."""
        for block in self._accounts:
            if isinstance(block.stored.get(self._key), Spilled):
                block.stored[self._key] = self._read_again(block)
        self._scratch.pop(ROWS).close()

    def _read_again(self, block: Block) -> Stored:
        return Stored(partial(self._kept_codes if self.plan.narrow else self._decode, block))

    def _kept_codes(self, block: Block) -> np.ndarray:
        codes = self._source.read_codes(block.span.start, block.span.stop)
        if block.n_rows == len(codes):
            return codes
        kept = block.held.get(KEPT)  # not lent, since this may run ahead of the visit
        return codes[block.stored[KEPT].load() if kept is None else kept]

    def _mapped_input(self, block: Block) -> Mapped | None:
        source = self._source
        locate, dtype = source.locate, source.dtype
        if self.plan.narrow and source.codebook:
            locate, dtype = source.locate_codes, np.dtype(f"u{source.codebook.code_bytes}")
        if (place := locate(block.span.start, block.span.stop)) is None:
            return None
        (path, _, offset), shape = place, (len(block.span), source.n_features)
        with self._lock:
            if path not in self._inputs:
                if len(self._inputs) == _MOST_MAPPED_FILES:
                    return None
                self._inputs[path] = InputFile(place)
        n_bytes = shape[0] * shape[1] * dtype.itemsize
        file = self._inputs[path]
        return Mapped(file, offset, n_bytes, lambda raw: raw.view(dtype).reshape(shape))

    def _scratch_file(self, key: Key) -> ScratchFile:
        with self._lock:
            if key not in self._scratch:
                self._scratch[key] = ScratchFile(self.plan.scratch)
            return self._scratch[key]
