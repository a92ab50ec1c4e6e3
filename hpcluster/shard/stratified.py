"""Bounded samples of labelled rows, drawn within each cluster so that small ones are not missed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.core.randomness import stream_key
from hpcluster.kernels.base.draw import draw_by_label
from hpcluster.result import Sample
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Rows

_MOST_ROWS = 6000
_MOST_VALUES = 1 << 20
_SURE_CLUSTERS = 1000  # so many all have rows in the report's sample, however wide those are
_LEAST_CHANCES = 12  # a cluster goes without a row once in 160,000 times


class Drawn(NamedTuple):
    """Rows by cluster, and in random order within each."""

    labels: np.ndarray
    weights: np.ndarray
    rows: Rows


def draw_sample(shard: Shard, sizes: np.ndarray, seed: int) -> Sample:
    """Collective. Replicated, and the same on any number of ranks. Reads only the drawn rows."""
    counts = np.append(sizes, shard.n_samples - sizes.sum())  # the outliers come last
    drawn = _draw(shard, counts, _quotas(shard, counts), stream_key(seed, "report"))
    numbers, in_source, labels, _ = drawn[np.argsort(drawn[:, 0])].T
    return Sample(in_source, labels.astype(np.int32), shard.take_as_stored(numbers))


def draw_within(shard: Shard, sizes: np.ndarray, quotas: np.ndarray, key: int) -> Drawn:
    """Collective. Up to a quota of rows from each cluster, where no row is an outlier."""
    numbers, _, labels, weights = _draw(shard, sizes, quotas, key).T
    rows = shard.take_as_stored(numbers)
    return Drawn(labels.copy(), weights.copy().view(np.float64), rows)


def _draw(shard: Shard, counts: np.ndarray, quotas: np.ndarray, key: int) -> np.ndarray:
    """Collective. Each drawn row's global number, row of the source, label, and weight's bits."""
    chances = (quotas + 3 * np.sqrt(quotas) + _LEAST_CHANCES) / np.maximum(counts, 1)
    chances[quotas == 0] = 0

    def draw(block: Block) -> np.ndarray:
        room = np.empty(block.n_rows, np.int64)
        local = room[: draw_by_label(key, block.first, block.labels, chances, room)]
        in_span = local if block.kept is None else np.flatnonzero(block.kept)[local]
        weights = block.weights[local] if len(block.weights) else np.ones(len(local))
        facts = block.first + local, block.span.start + in_span, block.labels[local]
        return np.stack((*facts, weights.view(np.int64)), 1)

    mine = np.concatenate([np.empty((0, 4), np.int64), *shard.map(draw)])
    (drawn,) = shard.group.gather_rows(mine)  # in the order of their numbers
    shuffled, n = np.random.default_rng(key).permutation(len(drawn)), len(drawn)
    labels, order = np.divmod(np.sort(drawn[shuffled, 2] * n + np.arange(n)), max(n, 1))
    place_in_cluster = np.arange(n) - np.searchsorted(labels, labels)
    return drawn[shuffled[order[place_in_cluster < quotas[labels]]]]


def _quotas(shard: Shard, counts: np.ndarray) -> np.ndarray:
    """In proportion to size, with a few rows for every cluster unless there are very many."""
    source = shard.capacity.source
    width = source.n_nonzero / source.n_samples if source.sparse else source.n_features
    budget = min(_MOST_ROWS, int(_MOST_VALUES / max(width, 1)))
    least = min(40, max(1, budget // (2 * len(counts))))
    quotas = np.maximum(least, np.ceil(counts * (budget / max(counts.sum(), 1)))).astype(np.int64)
    step = -(-(len(counts) - 1) // max(budget, _SURE_CLUSTERS))
    quotas[np.flatnonzero(np.arange(len(counts) - 1) % step)] = 0
    return quotas
