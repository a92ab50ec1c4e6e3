"""A bounded sample of the clustered rows, drawn within each cluster so that none is missed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpcluster.randomness import stream_key
from hpcluster.source import Rows, stack_rows

if TYPE_CHECKING:
    from hpcluster.shard import Block, Shard

_MOST_ROWS = 6000
_MOST_VALUES = 1 << 20
_LEAST_CHANCES = 12  # a cluster goes without a row once in 160,000 times


@dataclass
class Sample:
    numbers: np.ndarray  # (m,) rows of the input, ascending
    labels: np.ndarray
    rows: Rows  # as they were clustered: after scaling, and of length 1 under cosine
    ids: np.ndarray | None = None


def draw_sample(shard: Shard, sizes: np.ndarray) -> Sample:
    """Collective. Replicated, and the same on any number of ranks. Reads only the drawn rows."""
    from hpcluster.kernels.sampling import draw_by_label

    counts = np.append(sizes, shard.n_samples - sizes.sum())  # the outliers come last
    quotas = _quotas(shard, counts)
    chances = (quotas + 3 * np.sqrt(quotas) + _LEAST_CHANCES) / np.maximum(counts, 1)
    key = stream_key(shard.options.seed, "report")

    def draw(block: Block) -> np.ndarray:
        room = np.empty(block.n_rows, np.int64)
        local = room[: draw_by_label(key, block.first, block.labels, chances, room)]
        in_span = local if block.kept is None else np.flatnonzero(block.kept)[local]
        return np.stack((block.first + local, block.span.start + in_span, block.labels[local]), 1)

    mine = np.concatenate([np.empty((0, 3), np.int64), *shard.map(draw)])
    drawn = np.concatenate(shard.group.gather_all(mine))
    drawn = np.random.default_rng(key).permutation(drawn[np.argsort(drawn[:, 0])])
    drawn = drawn[np.argsort(drawn[:, 2], kind="stable")]
    place_in_cluster = np.arange(len(drawn)) - np.searchsorted(drawn[:, 2], drawn[:, 2])
    drawn = drawn[place_in_cluster < quotas[drawn[:, 2]]]
    numbers, in_source, labels = drawn[np.argsort(drawn[:, 0])].T
    return Sample(in_source, labels.astype(np.int32), _take(shard, numbers))


def _quotas(shard: Shard, counts: np.ndarray) -> np.ndarray:
    """In proportion to size, and at least a few rows for every cluster."""
    source = shard.source
    width = source.n_nonzero / source.n_samples if source.sparse else source.n_features
    budget = min(_MOST_ROWS, int(_MOST_VALUES / max(width, 1)))
    least = min(40, max(1, budget // (2 * len(counts))))
    return np.maximum(least, np.ceil(counts * (budget / max(counts.sum(), 1)))).astype(np.int64)


def _take(shard: Shard, numbers: np.ndarray) -> Rows:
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
