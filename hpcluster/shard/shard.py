"""A rank's rows, as blocks that an algorithm visits again and again."""

from __future__ import annotations

import dataclasses
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.core.threads import run_together
from hpcluster.options.resources import Resources
from hpcluster.preparation import Preparation
from hpcluster.preparation.preparer import Preparer
from hpcluster.preparation.survey import Survey
from hpcluster.shard.balance import Balancer
from hpcluster.shard.block import KEPT, ROWS, WEIGHTS, Block, Key
from hpcluster.shard.exchange import exchange
from hpcluster.shard.memory import plan as planning
from hpcluster.shard.memory.block_cache import BlockCache
from hpcluster.shard.memory.needs import Capacity, Needs
from hpcluster.source import Rows, Source, densify, no_rows, stack_rows

T = TypeVar("T")

_TAKEN_VALUES = 1 << 20  # at a time, since gathering makes several copies
_SPARE_BYTES = 8 << 30  # for the state of rows that are the caller's, unless --memory is given
_AS_THEY_ARE = Preparation()


class Shard:
    """This rank's share of a source. Building one is collective, and reads and checks its rows.

    Rows that are in memory already stay there. Others are kept within `resources.memory`, less
    what the algorithm `needs`, and may move between ranks; `close` such a shard to free its
    scratch files. One that `keeps_nothing` reads its rows at every pass, and one that never
    `spills` them makes them anew from the source.

    The steps of the `preparation` have been fitted. `n_features`, `sparse` and `dtype` describe
    the rows after them, as does `capacity.source`, while `source` is the input as it is read.
    """

    def __init__(
        self,
        source: Source,
        group: Group,
        resources: Resources,
        preparation: Preparation = _AS_THEY_ARE,
        needs: Callable[[Capacity], Needs] = lambda _: Needs(),
        monitor: Monitor | None = None,
        keeps_nothing: bool = False,
        spills: bool = True,
    ) -> None:
        self.source, self.group, self.preparation = source, group, preparation
        self.weighted, self.dtype = source.weighted, preparation.dtype_of(source)
        self.capacity = Capacity(source, group, resources, preparation)
        self.n_features, self.sparse = self.capacity.source.n_features, self.capacity.source.sparse
        self.preparer = Preparer(source, preparation)
        self.n_threads, self.needs = self.capacity.n_threads, needs(self.capacity)
        self.resources, self.monitor = resources, monitor
        self.block_cache: BlockCache | None = None
        self.balancer: Balancer | None = None
        rows = planning.own_rows(source, group.rank, group.size)
        if source.in_memory:
            size = planning.block_rows(source, len(rows), self.n_threads, self.needs.block_rows)
        else:
            plan = planning.plan_memory(self.capacity, self.needs)
            plan = dataclasses.replace(
                plan, keeps_nothing=keeps_nothing, copied=plan.copied and spills
            )
            self.block_cache = BlockCache(plan, source, self.n_threads, self._decode)
            size = plan.block_rows
            if monitor and plan.streamed and not keeps_nothing:
                monitor.listener.note(plan.describe())
        self.blocks = [Block(span, self.block_cache) for span in planning.spans(rows, size)]
        seconds_per_row = self._load()
        if source.own_rows is None and group.size > 1 and resources.balance:
            self.balancer = Balancer(group, self.n_threads, seconds_per_row)

    def derived(
        self, source: Source, group: Group | None = None, unit_length: bool = False, **how: Any
    ) -> Shard:
        """Collective. A shard of rows that were made from these, with the same resources.

        `how` are further arguments of `Shard`.
        """
        resources = dataclasses.replace(self.resources, n_threads=self.n_threads)
        how.setdefault("needs", lambda _: Needs(block_rows=self.needs.block_rows))
        preparation = Preparation(unit_length=unit_length)
        return Shard(source, group or self.group, resources, preparation, **how)

    def close(self) -> None:
        if self.block_cache:
            self.block_cache.close()

    @property
    def n_samples(self) -> int:
        """Rows on all ranks, less the skipped ones."""
        return self.survey.n_rows

    @property
    def n_local_rows(self) -> int:
        """Those of `n_samples` that this rank holds now."""
        return sum(block.n_rows for block in self.blocks)

    @property
    def n_varying(self) -> int:
        """The columns that are not known to be constant. Choices that decide a result count only
        these, so that adding a constant column changes nothing.
        """
        if self.sparse:
            return self.n_features
        return max(1, int(np.count_nonzero(self.survey.low < self.survey.high)))

    @property
    def n_skipped(self) -> int:
        return self.source.n_samples - self.n_samples

    @property
    def streamed(self) -> bool:
        """Whether some rows are read again at each pass. Replicated."""
        return self.block_cache is not None and self.block_cache.plan.streamed

    def spare_bytes_per_row(self) -> float:
        """What a search may spend on each local row, beyond its label."""
        if self.block_cache:
            return self.block_cache.plan.spare_bytes_per_row()
        return (self.resources.memory or _SPARE_BYTES) / max(1, self.n_local_rows) - 4

    def heed_signals(self) -> None:
        """Raises `Stopped` if a signal has come. A visit that takes long calls it now and then."""
        if self.monitor:
            self.monitor.journal.check()

    def fold(self, start: Callable[[], T], visit: Callable[[Block, T], None]) -> list[T]:
        """Collective. Visit every local block, in any order; returns each thread's accumulator.

        `visit` holds no collective call. If it fails on one rank, or a signal has come, all raise.
        """
        began, n_threads = time.perf_counter(), min(self.n_threads, len(self.blocks))
        if self.block_cache:
            visit = self.block_cache.around(visit)
        if self.balancer:
            visit = self.balancer.timed(visit)
        journal = self.monitor and self.monitor.journal
        advance = self.monitor and self.monitor.pass_over(len(self.blocks))
        waiting = deque([*self.blocks, *[None] * max(1, n_threads)])

        def work() -> T:
            accumulator = start()
            while block := waiting.popleft():
                if journal and advance:
                    journal.check()
                    advance()
                visit(block, accumulator)
            return accumulator

        with self.group.together():
            try:
                tasks = [work] * n_threads
                accumulators = run_together(tasks, self.n_threads) if n_threads > 1 else [work()]
            finally:
                if self.block_cache:
                    self.block_cache.end_pass()
            if self.balancer:
                self.balancer.add_pass(time.perf_counter() - began)
        return accumulators

    def map(self, visit: Callable[[Block], T]) -> list[T]:
        """Collective. The local blocks' results, in row order."""
        results: dict[Block, T] = {}
        self.fold(lambda: None, lambda block, _: results.__setitem__(block, visit(block)))
        return [results[block] for block in self.blocks]

    def sum(
        self, start: Callable[[], np.ndarray], visit: Callable[[Block, np.ndarray], None]
    ) -> np.ndarray:
        """Collective. `fold` into integer arrays, added over threads and ranks. Replicated."""
        total, *others = self.fold(start, visit)
        for other in others:
            total += other
        return self.group.sum(total)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Collective. The rows with these global numbers, as a replicated float64 matrix."""
        taken = np.empty((len(numbers), self.n_features))
        step = max(_TAKEN_VALUES // self.n_features, len(numbers) // 16) + 1
        for start in range(0, len(numbers), step):
            part = slice(start, start + step)
            taken[part] = densify(self.take_as_stored(numbers[part]))
        return taken

    def take_as_stored(self, numbers: np.ndarray) -> Rows:
        """Collective. As `take`, but the rows keep their type, and stay sparse if they are."""

        def pick(block: Block) -> tuple[np.ndarray, Rows] | None:
            local = numbers - block.first
            places = np.flatnonzero((local >= 0) & (local < block.n_rows))
            return (places, block.take(local[places])) if len(places) else None

        mine = [part for part in self.map(pick) if part]
        if not self.sparse:
            taken, own = np.empty((len(numbers), self.n_features), self.dtype), [np.empty(0, int)]
            for places, rows in mine:
                taken[places] = rows
                own.append(places)
            self.group.share(np.concatenate(own), taken)
            return taken
        by_rank = self.group.gather_all(mine)
        if not (parts := [part for parts in by_rank for part in parts]):
            return no_rows(self.n_features, self.dtype, self.sparse)
        order = np.argsort(np.concatenate([places for places, _ in parts]))
        return stack_rows([rows for _, rows in parts]).take(order, axis=0)

    def drop_state(self, *keys: Key) -> None:
        if self.block_cache:
            return self.block_cache.drop_everywhere(self.blocks, *keys)
        for block in self.blocks:
            block.drop(*keys)

    def rebalance(self, restart: bool = False) -> None:
        """Collective, after each of a run of like passes; `restart` at the first of them.

        Moves rows between ranks when that pays, which replaces `blocks`.
        """
        if not self.balancer:
            return
        if restart:
            self.balancer.restart()
        if boundaries := self.balancer.boundaries(self.blocks, self.source.n_samples):
            self.move_rows(boundaries)

    def move_rows(self, boundaries: list[int]) -> None:
        """Collective. Rank r takes the source's rows from boundaries[r] to boundaries[r + 1]."""
        assert self.block_cache  # a caller's own rows cannot be read by another rank
        self.blocks, arrived = exchange(self.group, self.block_cache, self.blocks, boundaries)
        self.block_cache.order(self.blocks)
        self.map(lambda block: self._read(block) if block in arrived else None)
        if self.balancer:
            self.balancer.restart()

    def _load(self) -> float:
        """Collective. Read, check and prepare every block, and number the rows that remain.

        Returns the seconds that a row took, on the quickest block: the others may have compiled.
        """
        problems: dict[int, InputError] = {}
        rates = []
        if self.block_cache:
            self.block_cache.order(self.blocks)
            for block in self.blocks:
                self.block_cache.unread(block)

        def read(block: Block) -> Survey | None:
            if problems and block.span.start > min(problems):
                return None
            began = time.perf_counter()
            try:
                survey = self._read(block)
            except InputError as problem:  # threads race, and the first row is to be named
                problems[block.span.start] = problem
                return None
            rates.append((time.perf_counter() - began) / len(block.span))
            return survey

        surveys = [survey for survey in self.map(read) if survey and survey.n_rows]
        with self.group.together():
            if problems:
                raise problems[min(problems)]
        surveys = self.group.combine(united(surveys), lambda left, right: united(left + right))
        width = 1 if self.sparse else self.n_features
        self.survey = Survey.union(surveys or [Survey(np.zeros(width), np.zeros(width), 1.0)])
        first = self.group.total_before(self.n_local_rows)
        for block in self.blocks:
            block.first, first = first, first + block.n_rows
        return min(rates, default=0.0) / self.n_threads

    def _read(self, block: Block) -> Survey:
        raw = (
            block.rows if self.block_cache else self.source.read(block.span.start, block.span.stop)
        )
        rows, weights, kept, survey = self.preparer.prepare(raw, block.span)
        block.n_rows = rows.shape[0]
        found: dict[Key, Any] = {WEIGHTS: weights if len(weights) else None, KEPT: kept}
        for key, values in found.items():
            if values is not None:
                block.held[key] = values
        if self.block_cache:
            self.block_cache.admit(block, rows)
        else:
            block.held[ROWS] = rows
        return survey

    def _decode(self, block: Block) -> Rows:
        span = block.span
        return self.preparer.prepare(self.source.read(span.start, span.stop), span).rows


def united(surveys: list[Survey]) -> list[Survey]:
    return [Survey.union(surveys)] if surveys else []
