"""Choosing rows from all ranks, the same ones however the rows are divided."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.exact import NO_WEIGHTS, Bins
from hpcluster.kernels.base.draw import race, thin
from hpcluster.kernels.base.hashing import uniforms_at
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

Choice = tuple[np.ndarray, np.ndarray]  # places in a block, ascending, and their weights

_LONGEST = 1e300  # a row of no mass never finishes
_MOST_CHANCE = 8  # a row with a greater chance of being kept wastes the others' draws
_MOST_EXPONENT = 1000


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

    def merged(self, other: Finishers) -> Finishers:
        both = copy.copy(self)
        both.enter(other.numbers, other.times)
        return both


def earliest(
    shard: Shard, count: int, enter: Callable[[Block, Finishers], None], group: Group
) -> np.ndarray:
    """Collective. The global numbers of up to `count` rows, in the order in which they finish."""
    with nullcontext() if group is shard.group else group.apart():
        mine, *others = shard.fold(lambda: Finishers(count), enter)
    return group.combine(functools.reduce(Finishers.merged, others, mine), Finishers.merged).numbers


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

    return earliest(shard, count, enter, shard.group)


def random_rows(shard: Shard, count: int, key: int) -> np.ndarray:
    """Collective. The global numbers of rows drawn by their weight alone."""
    return draw(shard, count, key, lambda block: NO_WEIGHTS)


def costliest(
    shard: Shard, count: int, costs: Callable[[Block], np.ndarray], among: Group | None = None
) -> np.ndarray:
    """Collective. The rows of greatest cost, among those whose cost and weight are not zero.

    `among` is a larger group than the shard's, all of whose ranks take part.
    """

    def enter(block: Block, finishers: Finishers) -> None:
        times = -costs(block)
        if len(block.weights):
            times[block.weights == 0] = 0
        limit = min(finishers.limit, -math.ulp(0))
        if finishers.limit == _LONGEST and len(times) > count:
            limit = min(limit, np.partition(times, count - 1)[count - 1])
        rows = np.flatnonzero(times <= limit)
        finishers.enter(rows + block.first, times[rows])

    return earliest(shard, count, enter, among or shard.group)


def pick(block: Block, key: int, rate: float | np.ndarray, places: np.ndarray) -> np.ndarray:
    """The places in `block` that are drawn at this rate, or each at its own. No zero weight is."""
    places = places[uniforms_at(key, block.first + places) < rate]
    return places[block.weights[places] > 0] if len(block.weights) else places


def total_weight(shard: Shard) -> float:
    """Collective."""
    if not shard.weighted:
        return float(shard.n_samples)
    bins = shard.sum(Bins.zeros, lambda block, bins: Bins.add(bins, block.weights))
    return float(Bins.to_floats(bins)[0])


def thinning(
    shard: Shard, count: int | None, key: int, costs: Callable[[Block], np.ndarray] | None = None
) -> Callable[[Block], Choice]:
    """Collective. What keeps about `count` of all rows, with weights that make sums unbiased.

    Rows are drawn by weight. If there are `costs`, half are drawn by their cost instead, so that a
    small cluster far from the others is not missed. With no `count`, every row is kept.
    """

    def add_costs(block: Block, bins: np.ndarray) -> None:
        assert costs
        Bins.add(bins, masses := _weighted(block, costs))
        largest.append(masses.max(initial=0))

    largest = [0.0]
    if count is None:
        per_cost, per_weight, costs = 0.0, np.inf, None
    elif costs is None:
        per_cost, per_weight = 0.0, count / total_weight(shard)
    else:
        cost = Bins.to_floats(shard.sum(Bins.zeros, add_costs))[0]
        per_cost, per_weight = count / 2 / cost if cost else 0.0, count / 2 / total_weight(shard)
        if per_cost * shard.group.max(np.array([max(largest)]))[0] > _MOST_CHANCE:
            per_cost = max(per_cost, _rate_for(shard, count / 2, costs))

    def choose(block: Block) -> Choice:
        own = np.ones(block.n_rows) if costs is None else costs(block)
        return thin(key, block.first, own, block.weights, per_cost, per_weight)

    return choose


def _weighted(block: Block, costs: Callable[[Block], np.ndarray]) -> np.ndarray:
    return costs(block) * block.weights if len(block.weights) else costs(block)


def _rate_for(shard: Shard, count: float, costs: Callable[[Block], np.ndarray]) -> float:
    """Collective. The chance per cost that keeps nearly `count` rows, since no chance exceeds 1.

    Otherwise one huge stray would use up all the draws, and hide every other far row.
    """
    exponents = np.arange(-_MOST_EXPONENT, _MOST_EXPONENT + 1)

    def add(block: Block, counts: np.ndarray) -> None:
        masses = _weighted(block, costs)
        found = np.frexp(masses[masses > 0])[1].clip(-_MOST_EXPONENT, _MOST_EXPONENT)
        counts += np.bincount(found + _MOST_EXPONENT, minlength=len(counts))

    counts = shard.sum(lambda: np.zeros(len(exponents), np.int64), add)
    exponents, counts = exponents[counts > 0], counts[counts > 0]
    for sure in range(exponents[0] - 1, exponents[-1]):
        if np.ldexp(counts, np.minimum(exponents - sure, 0)).sum() <= count:
            return math.ldexp(1.0, -sure)
    return 0.0
