"""A bounded sample of the clustered rows, drawn within each cluster so that none is missed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcluster.core.randomness import stream_key
from hpcluster.source import Rows, stack_rows

if TYPE_CHECKING:
    from hpcluster.shard.shard import Block, Shard

_MOST_ROWS = 6000
_MOST_VALUES = 1 << 20
_LEAST_CHANCES = 12  # a cluster goes without a row once in 160,000 times


@dataclass
class Sample:
    numbers: np.ndarray  # (m,) rows of the input, ascending
    labels: np.ndarray
    rows: Rows  # as they were clustered: after scaling, and of length 1 under cosine
    ids: np.ndarray | None = None


class Drawn(NamedTuple):
    """Rows by cluster, and in random order within each."""

    labels: np.ndarray
    weights: np.ndarray
    rows: Rows


def draw_sample(shard: Shard, sizes: np.ndarray) -> Sample:
    """Collective. Replicated, and the same on any number of ranks. Reads only the drawn rows."""
    counts = np.append(sizes, shard.n_samples - sizes.sum())  # the outliers come last
    drawn = _draw(shard, counts, _quotas(shard, counts), stream_key(shard.options.seed, "report"))
    numbers, in_source, labels, _ = drawn[np.argsort(drawn[:, 0])].T
    return Sample(in_source, labels.astype(np.int32), take_rows(shard, numbers))


def draw_within(shard: Shard, sizes: np.ndarray, quotas: np.ndarray, key: int) -> Drawn:
    """Collective. Up to a quota of rows from each cluster, where no row is an outlier."""
    numbers, _, labels, weights = _draw(shard, sizes, quotas, key).T
    order = np.argsort(numbers)
    rows = take_rows(shard, numbers[order]).take(np.argsort(order), axis=0)
    return Drawn(labels.copy(), weights.copy().view(np.float64), rows)


def _draw(shard: Shard, counts: np.ndarray, quotas: np.ndarray, key: int) -> np.ndarray:
    """Collective. Each drawn row's global number, row of the source, label, and weight's bits."""
    from hpcluster.kernels.base.sampling import draw_by_label

    chances = (quotas + 3 * np.sqrt(quotas) + _LEAST_CHANCES) / np.maximum(counts, 1)

    def draw(block: Block) -> np.ndarray:
        room = np.empty(block.n_rows, np.int64)
        local = room[: draw_by_label(key, block.first, block.labels, chances, room)]
        in_span = local if block.kept is None else np.flatnonzero(block.kept)[local]
        weights = block.weights[local] if len(block.weights) else np.ones(len(local))
        facts = block.first + local, block.span.start + in_span, block.labels[local]
        return np.stack((*facts, weights.view(np.int64)), 1)

    mine = np.concatenate([np.empty((0, 4), np.int64), *shard.map(draw)])
    drawn = np.concatenate(shard.group.gather_all(mine))
    drawn = drawn[np.argsort(drawn[:, 0])[np.random.default_rng(key).permutation(len(drawn))]]
    drawn = drawn[np.argsort(drawn[:, 2], kind="stable")]
    place_in_cluster = np.arange(len(drawn)) - np.searchsorted(drawn[:, 2], drawn[:, 2])
    return drawn[place_in_cluster < quotas[drawn[:, 2]]]


def _quotas(shard: Shard, counts: np.ndarray) -> np.ndarray:
    """In proportion to size, and at least a few rows for every cluster."""
    source = shard.source
    width = source.n_nonzero / source.n_samples if source.sparse else source.n_features
    budget = min(_MOST_ROWS, int(_MOST_VALUES / max(width, 1)))
    least = min(40, max(1, budget // (2 * len(counts))))
    return np.maximum(least, np.ceil(counts * (budget / max(counts.sum(), 1)))).astype(np.int64)


def take_rows(shard: Shard, numbers: np.ndarray) -> Rows:
    """Collective. The rows with these ascending global numbers, in the shard's own form."""

    def pick(block: Block) -> tuple[int, Rows] | None:
        low, high = np.searchsorted(numbers, (block.first, block.first + block.n_rows))
        if low == high:
            return None
        return block.first, block.take(numbers[low:high] - block.first)

    gathered = shard.group.gather_all([found for found in shard.map(pick) if found])
    by_first = dict(found for listed in gathered for found in listed)
    parts: list = [by_first[first] for first in sorted(by_first)]
    if not parts:
        return np.empty((0, shard.n_features))
    return stack_rows(parts)
