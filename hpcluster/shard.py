"""A rank's rows, as blocks that an algorithm visits again and again."""

from __future__ import annotations

import functools
import math
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from hpcluster import preparation
from hpcluster.errors import InputError
from hpcluster.exact import MAX_ROWS, NO_WEIGHTS, FixedPoint
from hpcluster.options import Options
from hpcluster.parallel import Group
from hpcluster.preparation import Scaling, Survey
from hpcluster.source import Rows, Source, densify

T = TypeVar("T")

_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_ROWS = 1 << 18
_LEAST_SHARED_VALUES = 1 << 15  # less is not worth handing to a thread


class Block:
    """Consecutive rows, their weights and their per-row state.

    Skipped rows are left out, and do not count in `first`: an algorithm never meets them.
    Touch `rows` only when it is needed, since a streamed block then has to be read.
    """

    def __init__(self, span: range) -> None:
        self.span = span  # in the source
        self.kept: np.ndarray | None = None  # which rows of the span are here, unless all are
        self.first = span.start  # the global number of the first row
        self.n_rows = len(span)
        self.rows: Any = None  # (n_rows, d) float32, float64 or uint8, or a Csr
        self.weights = NO_WEIGHTS  # empty where all are 1
        self.cache: dict[str, Any] = {}  # may be emptied between passes
        self._state: dict[str, np.ndarray] = {}

    def state(self, name: str, dtype: Any, fill: Any = 0, width: int | None = None) -> np.ndarray:
        """An array with an entry for each row, which lasts until `Shard.drop_state`.

        It starts as `fill`, or unset if that is None.
        """
        if name not in self._state:
            shape = (self.n_rows,) if width is None else (self.n_rows, width)
            self._state[name] = np.empty(shape, dtype)
            if fill is not None:
                self._state[name].fill(fill)
        return self._state[name]

    @property
    def labels(self) -> np.ndarray:
        return self.state("labels", np.int32, -1)

    def take(self, local: np.ndarray) -> Rows:
        """A copy of a few of the rows."""
        return self.rows.take(local, axis=0)

    def in_source_order(self, values: np.ndarray, fill: Any = -1) -> np.ndarray:
        """Per-row `values` spread over the span, with `fill` for the skipped rows."""
        if self.kept is None:
            return values
        spread = np.full((len(self.span), *values.shape[1:]), fill, values.dtype)
        spread[self.kept] = values
        return spread


@functools.cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, "hpcluster")


class Shard:
    """This rank's share of a source. Building one is collective, and reads and checks its rows.

    `scaling` is a saved model's; without it, `options.scale` says whether to fit one.
    """

    def __init__(
        self, source: Source, group: Group, options: Options, scaling: Scaling | None = None
    ) -> None:
        if source.n_samples > MAX_ROWS:
            raise InputError(f"{source.about.name} has more than {MAX_ROWS:,} rows; sample it")
        self.source, self.group, self.options, self.scaling = source, group, options, scaling
        self.n_features, self.sparse, self.weighted = (
            source.n_features,
            source.sparse,
            source.weighted,
        )
        self.n_threads = options.n_threads or group.share_of_cores()
        self.blocks = [Block(span) for span in self._spans()]
        if scaling is None and options.scale == "standard":
            self._load(unit_length=False)
            self.scaling = self._standard_scaling()
        self._load(unit_length=options.metric == "cosine")
        prepared = self.scaling is not None or options.metric == "cosine"
        self.dtype = np.dtype(np.float64) if prepared else source.dtype

    @property
    def n_samples(self) -> int:
        """Rows on all ranks, less the skipped ones."""
        return self.survey.n_rows

    @property
    def n_skipped(self) -> int:
        return self.source.n_samples - self.n_samples

    def spare_bytes_per_row(self) -> float:
        """What a search may spend on each local row, beyond its label."""
        return ((self.options.memory or 8 << 30) / max(1, sum(b.n_rows for b in self.blocks))) - 4

    def fold(self, start: Callable[[], T], visit: Callable[[Block, T], None]) -> list[T]:
        """Collective. Visit every local block, in any order; returns each thread's accumulator.

        `visit` holds no collective call. If it fails on one rank, all raise.
        """
        n_threads = min(self.n_threads, len(self.blocks))
        waiting: queue.SimpleQueue[Block] = queue.SimpleQueue()
        for block in self.blocks:
            waiting.put(block)

        def work() -> T:
            accumulator = start()
            with suppress(queue.Empty):
                while True:
                    visit(waiting.get_nowait(), accumulator)
            return accumulator

        with self.group.together():
            others = [_pool(self.n_threads - 1).submit(work) for _ in range(n_threads - 1)]
            try:
                mine = work()
            finally:
                theirs = [other.result() for other in others]
        return [mine, *theirs]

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

        def pick(block: Block) -> tuple[np.ndarray, Rows] | None:
            local = numbers - block.first
            places = np.flatnonzero((local >= 0) & (local < block.n_rows))
            return (places, block.rows.take(local[places], axis=0)) if len(places) else None

        taken = np.empty((len(numbers), self.n_features))
        for parts in self.group.gather_all([part for part in self.map(pick) if part]):
            for places, rows in parts:
                taken[places] = densify(rows)
        return taken

    def drop_state(self, *names: str) -> None:
        for block in self.blocks:
            for name in names:
                block._state.pop(name, None)
                block.cache.pop(name, None)

    def _spans(self) -> list[range]:
        source, group = self.source, self.group
        n, chunk = source.n_samples, source.chunk_rows
        rows = source.own_rows
        if rows is None:
            step = chunk if n >= 4 * chunk * group.size else 1
            n_steps = math.ceil(n / step)
            ends = [min(n, n_steps * (group.rank + side) // group.size * step) for side in (0, 1)]
            rows = range(*ends)
        n_values = max(1, source.n_nonzero // max(n, 1)) if source.sparse else source.n_features
        size = min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // (n_values * source.dtype.itemsize))
        if self.n_threads > 1:
            shared = math.ceil(len(rows) / (4 * self.n_threads))
            size = min(size, max(shared, _LEAST_SHARED_VALUES // n_values))
        size = math.ceil(max(size, 64) / chunk) * chunk
        starts = [rows.start, *range(rows.start - rows.start % size + size, rows.stop, size)]
        return list(map(range, starts, [*starts[1:], rows.stop])) if rows else []

    def _load(self, unit_length: bool) -> None:
        """Collective. Read, check and prepare every block, and number the rows that remain."""
        problems: dict[int, InputError] = {}

        def read(block: Block) -> Survey | None:
            try:
                return self._read(block, unit_length)
            except InputError as problem:  # threads race, and the first row is to be named
                problems[block.span.start] = problem
                return None

        surveys = [survey for survey in self.map(read) if survey and survey.n_rows]
        with self.group.together():
            if problems:
                raise problems[min(problems)]
        by_rank = self.group.gather_all([Survey.union(surveys)] if surveys else [])
        surveys = [survey for listed in by_rank for survey in listed]
        width = 1 if self.sparse else self.n_features
        self.survey = Survey.union(surveys or [Survey(np.zeros(width), np.zeros(width), 1.0)])
        first = sum(survey.n_rows for listed in by_rank[: self.group.rank] for survey in listed)
        for block in self.blocks:
            block.first, first = first, first + block.n_rows

    def _read(self, block: Block, unit_length: bool) -> Survey:
        start, stop = block.span.start, block.span.stop
        rows, weights = self.source.read(start, stop), self.source.read_weights(start, stop)
        if weights is None:
            weights = NO_WEIGHTS
        skip = self.options.missing == "skip"
        kept = np.isfinite(weights) if skip and len(weights) else None
        if len(weights):
            weights = weights if kept is None else np.where(kept, weights, 0)
            preparation.check_weights(weights, start)
        survey = Survey.of(rows, weights)
        if math.isnan(survey.resolution):
            missing = ~np.isfinite(preparation.values_of(rows))
            if not skip:
                raise InputError(
                    f"{self._cell(rows, missing, start)} is NaN, infinity or missing; "
                    "fix it, or label such rows -1 with --missing skip"
                )
            kept = _both(kept, ~preparation.rows_where(rows, missing))
        with np.errstate(invalid="ignore", over="ignore"):
            if self.scaling is not None:
                rows = self.scaling.apply(rows)
            if unit_length:
                kept = _both(kept, preparation.rows_where(rows, preparation.values_of(rows) != 0))
                rows = preparation.to_unit_length(rows)
        block.kept = None if kept is None or kept.all() else kept
        if block.kept is not None:
            rows = rows.take(np.flatnonzero(block.kept), axis=0)
            weights = weights[block.kept] if len(weights) else weights
        if block.kept is not None or self.scaling is not None or unit_length:
            survey = Survey.of(rows, weights)
        if survey.n_rows and not survey.largest <= preparation.LARGEST_VALUE:
            raise InputError(
                f"{self.source.about.name} holds a value of size {survey.largest:g} in rows "
                f"{start} to {stop - 1}, whose square cannot be summed; rescale or remove it"
            )
        block.rows, block.weights, block.n_rows = rows, weights, rows.shape[0]
        return survey

    def _cell(self, rows: Rows, flagged: np.ndarray, start: int) -> str:
        row, column = preparation.first_flagged(rows, flagged)
        about = self.source.about
        named = f" ({about.columns[column]})" if about.columns else ""
        return f"row {start + row}, column {column}{named} of {about.name} (counted from 0)"

    def _standard_scaling(self) -> Scaling:
        """Collective. Unweighted column means and standard deviations; a constant has 1."""
        if self.sparse:
            raise InputError("--scale standard would make sparse rows dense; leave it out")
        n, d, survey = max(self.n_samples, 1), self.n_features, self.survey
        width = np.where(survey.high > survey.low, survey.high - survey.low, 1.0)
        unit = FixedPoint(1.0, 2.0**-100, n)

        def mean_of(values: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            limbs = self.sum(lambda: unit.zeros(1, d), lambda b, s: unit.add(s, values(b.rows)))
            return unit.to_floats(limbs)[0] / n

        mean = survey.low + width * mean_of(lambda rows: (rows - survey.low) / width)
        spread = width * np.sqrt(mean_of(lambda rows: np.square((rows - mean) / width)))
        return Scaling(mean, np.where(spread > 0, spread, 1.0))


def _both(kept: np.ndarray | None, also: np.ndarray) -> np.ndarray:
    return also if kept is None else kept & also
