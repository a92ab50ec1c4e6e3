"""Run by test_balance.py on three ranks."""

import time

import numpy as np
import pytest
from reference import open_shard

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener, Monitor
from hpcluster.core.parallel import Group, world
from hpcluster.kmeans import memory as needs
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.shard import balance
from hpcluster.shard.memory import disk, plan
from hpcluster.source import ArraySource

group = world()
plan._MOST_BLOCK_ROWS, needs._ROWS_PER_CLUSTER = 700, 1
plan.MemoryPlan.room = property(lambda self: self.budget.n_bytes)
N = 9000
ROWS = np.random.default_rng(0).random((N, 5), np.float32)
ROWS[::53, 2] = ROWS[2900:3700, 0] = np.nan
WEIGHTS = np.arange(N) % 3 / 2
OPTIONS = {
    "n_clusters": 8,
    "tol": 0,
    "max_iter": 12,
    "n_init": 2,
    "missing": "skip",
    "n_threads": 1,
}


class Everywhere(ArraySource):
    in_memory = False

    def __init__(self, rows=ROWS, weights=WEIGHTS):
        super().__init__(rows, weights)
        self.own_rows = None


def bits(shard, monitor=None):
    model = fit_kmeans(shard, shard.options, monitor)
    mine = shard.map(lambda block: block.in_source_order(block.labels).tobytes())
    labels = b"".join(part for parts in shard.group.gather_all(mine) for part in parts)
    return model.centers.tobytes(), model.inertia, model.n_iter, labels


def forced():
    """After every iteration the boundaries jump anywhere, which leaves ranks empty too."""
    expected = bits(open_shard(ArraySource(ROWS, WEIGHTS), Group(), **OPTIONS))
    random = np.random.default_rng(1)

    def anywhere(*_):
        return [0, *sorted(np.clip(random.integers(-2000, N + 2000, 2), 0, N).tolist()), N]

    for memory, search in (None, "bounds"), (1, "bounds"), (60_000, "grid"):
        shard = open_shard(Everywhere(), group, **OPTIONS, memory=memory, search=search)
        shard.balancer.boundaries = anywhere
        assert bits(shard) == expected
        shard.close()


def measured():
    """Rank 0 takes four times as long over the same work, so it should end with a ninth."""
    shard = open_shard(Everywhere(), group, **OPTIONS)
    clock = [0.0]  # in place of the real ones, which a busy machine would disturb

    def visit(block):
        clock[0] += len(block.span) * 1e-4

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "thread_time", lambda: clock[0])
        patch.setattr(time, "perf_counter", lambda: clock[0] * (1 if group.rank else 4))
        shard.balancer = balance.Balancer(group, 1, 1e-6)
        shard.balancer._least_pace = 1
        for iteration in range(20):
            shard.map(visit)
            shard.rebalance(restart=not iteration)
    counts = group.gather_all(sum(len(block.span) for block in shard.blocks))
    assert np.allclose(counts, [1000, 4000, 4000], atol=50), counts
    assert shard.balancer.n_moves == 1


def failure():
    """The receiver's disk fills in the middle of a move."""
    shard = open_shard(Everywhere(), group, **OPTIONS, memory=1)
    shard.map(lambda block: block.labels.sum())

    def refuse(*_):
        raise OSError(28, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="no space left"):
        if group.rank == 1:
            patch.setattr(disk.os, "pwrite", refuse)
        shard.move_rows([0, 700, 8400, N])


class Meter(Listener):
    def __init__(self):
        self.readings = []

    def iteration(self, *_):
        self.readings.append((group.n_messages, group.n_bytes))


def traffic():
    """A hundred times the rows, and no more messages or bytes in any iteration."""
    plan._MOST_BLOCK_ROWS, most = 1 << 14, []
    for n_rows in 3000, 300_000:
        # Whole numbers, since the width of a sum follows the range of the values.
        rows, meter = np.random.default_rng(2).integers(99, size=(n_rows, 5)).astype("f4"), Meter()
        options = {"init": rows[:8], "tol": 0, "max_iter": 6, "n_threads": 1, "balance": False}
        shard = open_shard(Everywhere(rows, None), group, **options)
        fit_kmeans(shard, shard.options, Monitor(meter))
        most.append(np.diff(meter.readings, axis=0).max(axis=0))
    assert (most[0] > 0).all() and (most[1] <= most[0]).all(), most


for check in forced, measured, failure, traffic:
    check()
    if group.rank == 0:
        print(check.__name__, flush=True)
