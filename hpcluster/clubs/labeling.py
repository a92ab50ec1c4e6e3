"""The pass that labels every row, for a fit and for new rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.sample import Draw, draw_of
from hpcluster.clubs.space import Space
from hpcluster.core.randomness import stream_key
from hpcluster.exact import Bins
from hpcluster.kernels.clubs import rows as clubs_rows
from hpcluster.kmeans.update.means import mean_rows
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, densify

_BATCH_VALUES = 1 << 16  # a batch and its points stay in the cache


class ClusterTotals(NamedTuple):
    """The clusters as all the rows make them. Replicated, but for `outliers`."""

    sizes: np.ndarray
    centers: np.ndarray
    inertia: float
    outliers: Draw


def batch_rows(block: Block) -> int:
    return max(64, _BATCH_VALUES // block.rows.shape[1])


def points_in(block: Block, space: Space) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """A block in batches: their places, their dense rows, and their points until the next."""
    rows, size = block.rows, batch_rows(block)
    scratch = np.empty((min(size, block.n_rows), len(space.columns)))
    for start in range(0, block.n_rows, size):
        stop = min(start + size, block.n_rows)
        dense = densify(rows.span(start, stop)) if isinstance(rows, Csr) else rows[start:stop]
        yield slice(start, stop), dense, space.points_of(dense, scratch[: stop - start])


def label_and_total(
    shard: Shard,
    space: Space,
    mixture: Mixture,
    guesses: np.ndarray,
    seed: int,
    outlier_rate: float = 0.0,
) -> ClusterTotals:
    """Collective. Label every row, sum up the clusters and sample the odd rows, in one pass.

    `guesses` are rows near the centres; squares are summed about them, so that little cancels.
    """
    k, d = guesses.shape
    row_format, weight_format = shard.survey.row_format(), shard.survey.weight_format()
    layout = [row_format.zeros(k, d), weight_format.zeros(k, 1), Bins.zeros(), np.zeros(k)]
    ends = np.cumsum([part.size for part in layout])
    key = stream_key(seed, "clubs outliers")
    drawn: list[Draw] = []

    def parts_of(flat: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(flat, ends[:-1]), layout, strict=True)
        return [part.reshape(like.shape) for part, like in parts]

    def visit(block: Block, flat: np.ndarray) -> None:
        row_sums, weight_sums, squares, sizes = parts_of(flat)
        odd = np.empty(block.n_rows, bool)
        for places, rows, points in points_in(block, space):
            (labels, scores), weights = mixture.label(points, False), block.weights[places]
            odd[places] = mixture.odd(labels, scores)
            block.labels[places] = labels
            row_format.add(row_sums, rows, weights, labels)
            clubs_rows.add_squares(rows, weights, labels, guesses, squares, sizes)
        if shard.weighted:
            weight_format.add(weight_sums, block.weights[:, None], labels=block.labels)
        if outlier_rate:
            chosen = pick(block, key, outlier_rate, np.flatnonzero(odd))
            drawn.append(draw_of(block, chosen, space.points_of(block.take(chosen))))

    flat = shard.sum(lambda: np.zeros(ends[-1], np.int64), visit)
    row_sums, weight_sums, squares, sizes = parts_of(flat)
    masses = weight_format.to_floats(weight_sums) if shard.weighted else sizes[:, None]
    centers, filled = guesses.copy(), masses[:, 0] > 0
    centers[filled] = mean_rows(row_format.to_floats(row_sums)[filled], masses[filled, 0], shard)
    inertia = Bins.to_floats(squares)[0] - (masses * np.square(centers - guesses)).sum()
    return ClusterTotals(sizes, centers, max(float(inertia), 0.0), Draw.join(drawn, space.width))
