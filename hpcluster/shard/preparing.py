"""Fitting the steps of a preparation, each on the rows as the earlier ones leave them."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.kernels.preparation.packing import pack, unpack
from hpcluster.options.resources import Resources
from hpcluster.preparation import Preparation
from hpcluster.preparation.offsets import SAMPLED_ROWS, dense_offsets, far_offsets, may_lie_far
from hpcluster.preparation.steps.base import Arrays, Step
from hpcluster.preparation.survey import Survey
from hpcluster.shard.block import ROWS, Block, lasting_bytes
from hpcluster.shard.memory.needs import ALLOWANCE, Capacity, Needs, require_room
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows, Source

_OFFSETS = "column offsets"  # in a checkpoint


def fit_preparation(
    source: Source, group: Group, resources: Resources, preparation: Preparation, monitor: Monitor
) -> Preparation:
    """Collective. The same steps, having learnt from the rows or from a checkpoint."""
    resources = dataclasses.replace(resources, balance=False)
    steps = list(preparation.steps)

    def learn(number: int, key: str) -> Arrays:
        if source.weighted and preparation.is_invertible:
            monitor.journal.forget("")  # release 0.1.0 kept centres that were scaled unweighted
        step, earlier = steps[number], Preparation(preparation.options, steps=tuple(steps[:number]))
        given = source, group, resources, earlier, functools.partial(_learning_needs, step), monitor
        if step.before.sparse and not source.in_memory:
            shard: Shard = _PackedShard(*given, keeps_nothing=True, spills=False)
        else:
            shard = Shard(*given)
        try:
            return step.learn(shard, monitor, f"{key}/unfinished")
        finally:
            _release(shard)

    for number, step in enumerate(steps):
        if step.shapes() and not step.learnt:
            key = f"preparation step {number}"
            with monitor.phase("preparing"):
                learnt = monitor.step(key, functools.partial(learn, number, key))
            steps[number] = dataclasses.replace(step, learnt=learnt)
    return preparation._replace(steps=tuple(steps))


def without_offsets(shard: Shard, reopen: Callable[[Preparation], Shard]) -> Shard:
    """Collective. The shard, or if its rows have columns far from zero, one less those.

    A few evenly spaced rows decide, so that other rows are spared a pass.
    """
    preparation, n_rows = shard.preparation, shard.n_samples
    if preparation.unit_length or preparation.options.scale != "none":
        return shard
    if not shard.sparse and not (suspects := may_lie_far(shard.survey)).any():
        return shard
    count = min(n_rows, SAMPLED_ROWS)
    sample = shard.take_as_stored((2 * np.arange(count) + 1) * n_rows // (2 * max(count, 1)))
    offsets = far_offsets(sample) if isinstance(sample, Csr) else dense_offsets(sample, suspects)
    if offsets is None:
        return shard
    if (monitor := shard.monitor) and not preparation.steps and not monitor.recall(_OFFSETS):
        monitor.journal.forget("")  # release 0.1.0 kept centres that lie at the offsets
        monitor.keep(_OFFSETS, {"taken": True})
    _release(shard)
    return reopen(preparation.less_offsets(offsets, shard.source))


def check_memory(need: int, what: str, remedy: str, capacity: Capacity) -> None:
    """Collective. Refuse arrays that can neither fit nor go to disk."""
    if need > 2 * ALLOWANCE:  # a small job need not find its budget
        require_room(need, capacity.budget.n_bytes, what, f"choose {remedy}")


def check_steps_fit(capacity: Capacity) -> None:
    """Collective, and before any row is read."""
    for step in capacity.preparation.steps:
        need = max(capacity.group.gather_all(step.learning_bytes(capacity.n_threads)))
        check_memory(need, f"the step {step.text}", "fewer columns or threads", capacity)


def _learning_needs(step: Step, capacity: Capacity) -> Needs:
    n_threads = max(capacity.group.gather_all(capacity.n_threads))
    return Needs(model=step.learning_bytes(n_threads), state_per_row=0)


def _release(shard: Shard) -> None:
    """Blocks and their cache refer to each other, so their rows would outlive them for a while."""
    shard.close()
    for block in shard.blocks:
        block.drop(*block.held, *block.stored)


class _Packed(NamedTuple):
    """Sparse rows as `kernels.preparation.packing` holds them."""

    codes: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, rows: Csr) -> _Packed:
        codes = lasting_bytes(2 * len(rows.data)).reshape(-1, 2)
        columns, values = np.empty_like(rows.indices), np.empty_like(rows.data)
        n_columns, n_values = pack(rows, codes, columns, values)
        return cls(codes, columns[:n_columns].copy(), values[:n_values].copy(), rows.indptr)

    def rows(self, n_features: int) -> Csr:
        data, indices = (np.empty(len(self.codes), it.dtype) for it in (self.values, self.columns))
        rows = Csr(data, indices, self.indptr, (len(self.indptr) - 1, n_features))
        unpack(rows, self.codes, self.columns, self.values)
        return rows


class _PackedShard(Shard):
    """Keeps sparse rows as they were read, packed, and prepares them again at each pass.

    Counts then take a quarter of the memory. What exceeds the budget is read again.
    """

    def __init__(self, *arguments: Any, **how: Any) -> None:
        self._packed: dict[Block, _Packed] = {}
        self._n_bytes, self._lock = 0, threading.Lock()
        super().__init__(*arguments, **how)

    def close(self) -> None:
        super().close()
        self._packed.clear()

    def _read(self, block: Block) -> Survey:
        assert self.block_cache
        room = dataclasses.replace(self.block_cache.plan, keeps_nothing=False).room
        if self._n_bytes < room:
            packed = _Packed.of(block.get(ROWS))
            with self._lock:
                self._n_bytes += sum(part.nbytes for part in packed)
                if self._n_bytes <= room:
                    self._packed[block] = packed
        return super()._read(block)

    def _decode(self, block: Block) -> Rows:
        if (packed := self._packed.get(block)) is None:
            return super()._decode(block)
        return self.preparer.prepare(packed.rows(self.source.n_features), block.span).rows
