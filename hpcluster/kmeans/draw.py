"""Choosing a few rows from all ranks, the same ones however the rows are divided."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hpcluster.kernels.base.draw import race
from hpcluster.shard.shard import Block, Shard

_LONGEST = 1e300  # a row of no mass never finishes


class Finishers:
    """The `count` earliest of the rows entered so far; ties go to the lowest number."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.limit = _LONGEST  # no later time can be among them
        self.numbers, self.times = np.empty(0, np.int64), np.empty(0)

    def enter(self, numbers: np.ndarray, times: np.ndarray) -> None:
        numbers, times = (
            np.concatenate((self.numbers, numbers)),
            np.concatenate((self.times, times)),
        )
        order = np.lexsort((numbers, times))[: self.count]
        self.numbers, self.times = numbers[order], times[order]
        if len(order) == self.count:
            self.limit = self.times[-1]


def earliest(shard: Shard, count: int, enter: Callable[[Block, Finishers], None]) -> np.ndarray:
    """Collective. The global numbers of up to `count` rows, in the order in which they finish."""
    mine, *others = shard.fold(lambda: Finishers(count), enter)
    for other in others:
        mine.enter(other.numbers, other.times)
    group = shard.group
    if group.size == 1:
        return mine.numbers
    # Once each rank has its share of the count in, later rows need not be sent.
    share = math.ceil(count / group.size)
    cut = group.max(np.array([mine.times[share - 1] if len(mine.times) >= share else np.inf]))
    sent = mine.times <= cut[0]
    parts = group.gather_all((mine.numbers[sent], mine.times[sent]))
    winners = Finishers(count)
    winners.enter(*map(np.concatenate, zip(*parts, strict=True)))
    return winners.numbers


def draw(shard: Shard, count: int, key: int, masses: Callable[[Block], np.ndarray]) -> np.ndarray:
    """Collective. Rows drawn without replacement in proportion to mass × weight.

    Empty `masses` are all equal. Fewer rows come back only if no more have any mass.
    """

    def enter(block: Block, finishers: Finishers) -> None:
        rates, row = masses(block), 0
        numbers, times = np.empty(2 * count + 256, np.int64), np.empty(2 * count + 256)
        while row < block.n_rows:
            n_listed, row = race(
                key, block.first, row, block.n_rows, rates, block.weights, finishers.limit,
                numbers, times,
            )  # fmt: skip
            if n_listed:
                finishers.enter(numbers[:n_listed], times[:n_listed])

    return earliest(shard, count, enter)


def costliest(shard: Shard, count: int, costs: Callable[[Block], np.ndarray]) -> np.ndarray:
    """Collective. The rows of greatest cost, among those whose cost and weight are not zero."""

    def enter(block: Block, finishers: Finishers) -> None:
        times = -costs(block)
        if len(block.weights):
            times[block.weights == 0] = 0
        limit = min(finishers.limit, -math.ulp(0))
        if finishers.limit == _LONGEST and len(times) > count:
            limit = min(limit, np.partition(times, count - 1)[count - 1])
        rows = np.flatnonzero(times <= limit)
        finishers.enter(rows + block.first, times[rows])

    return earliest(shard, count, enter)
