"""The published rules, with an ellipsoid whose radius grows with the number of axes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hpcluster.clubs.frame import find_frame
from hpcluster.clubs.labeling import points_in
from hpcluster.clubs.mixture import Mixture, assign, chi_squared_quantile
from hpcluster.clubs.paper_divide import BOX, Rows, calinski_harabasz, divide
from hpcluster.clubs.pieces import Pieces, diagonal_matrices
from hpcluster.clubs.progress import Progress
from hpcluster.clubs.sample import Draw, Sample
from hpcluster.clubs.space import Space
from hpcluster.clubs.tree import MERGED, History
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_COVERED = 0.999  # of a Gaussian, by its ellipsoid
_CORE = 0.2  # of each of a block's widths


class PaperRules:
    """Building them is collective. The sample gives only the grid; each phase reads all rows."""

    def __init__(self, shard: Shard, sample: Sample, space: Space) -> None:
        self.shard, self.group = shard, shard.group
        self.rows = Rows(shard, space, sample.mass * sample.total / sample.n_points)
        self.frame = find_frame(space.sample_of(sample))

    def divide(self) -> Progress:
        blocks, leaves = divide(self.rows, self.frame)
        return Progress(blocks, History(), leaves, self._ellipsoids(leaves))

    def adjust(self, progress: Progress) -> Progress:
        """Drop the blocks of noise, and give each row to the nearest ellipsoid that holds it."""
        leaves, blocks = progress.pieces, progress.blocks
        widths = (blocks.high - blocks.low)[leaves.numbers]
        cores = self._core_counts(progress, widths * _CORE / 2)
        self.shard.drop_state(BOX)
        noise = self.group.on_root(lambda: _noise_blocks(leaves.counts, widths, cores))
        progress = progress.dropping(noise)

        def points(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for places, rows, found in points_in(block, self.rows.space):
                yield found, self.rows.weights(block, places, len(rows))

        pieces = assign(self.shard, points, self.rows.unit, progress.mixture, 0.0, False).pieces
        pieces.numbers = progress.pieces.numbers
        progress.pieces = pieces
        return progress.dropping(pieces.counts <= 0)

    def merge(self, progress: Progress) -> Progress:
        history, pieces = self.group.on_root(lambda: _merge(progress.pieces, progress.history))
        return Progress(progress.blocks, history, pieces, self._ellipsoids(pieces))

    def refine(self, progress: Progress) -> Progress:
        """The pass that labels the rows is the published refinement."""
        return progress

    def outlier_rate(self, progress: Progress) -> float:
        return 0.0

    def rescue(self, progress: Progress, outliers: Draw, rate: float) -> Progress:
        return progress

    def _core_counts(self, progress: Progress, reaches: np.ndarray) -> np.ndarray:
        """Collective. Each leaf's rows that lie within `reaches` of its centroid on every axis."""
        leaves = progress.pieces

        def add(block: Block, counts: np.ndarray) -> None:
            for points, weights, slots in self.rows.within(block, progress.blocks, leaves.numbers):
                inside = (np.abs(points - leaves.means[slots]) <= reaches[slots]).all(axis=1)
                counts += np.bincount(slots, weights * inside, len(leaves)).astype(np.int64)

        return self.shard.sum(lambda: np.zeros(len(leaves), np.int64), add) / self.rows.unit

    def _ellipsoids(self, pieces: Pieces) -> Mixture:
        """With equal offsets, the densest piece is the nearest in its own standard deviations."""
        k, r = pieces.means.shape
        whiteners = diagonal_matrices(1 / np.sqrt(pieces.variances + self.frame.least_variance))
        clusters, level = np.arange(k, dtype=np.int32), -chi_squared_quantile(_COVERED, r) / 2
        return Mixture(pieces.means, whiteners, np.zeros(k, bool), np.zeros(k), clusters, level)


def _noise_blocks(counts: np.ndarray, widths: np.ndarray, cores: np.ndarray) -> np.ndarray:
    """The blocks below the first jump in density (all, if there is none) whose centre is thin."""
    densities = np.log(counts) - np.log(widths).sum(axis=1)
    ranked, suspect = np.sort(densities), np.ones(len(counts), bool)
    if len(counts) > 1:
        ratios = np.exp(np.diff(ranked) - np.diff(ranked).max())
        jumps = np.flatnonzero(ratios > ratios.mean() + ratios.std())
        suspect = densities <= ranked[jumps[0]] if len(jumps) else suspect
    return np.asarray(suspect & ((cores < 10) | (cores < 2 * counts * _CORE ** widths.shape[1])))


def _merge(pieces: Pieces, history: History) -> tuple[History, Pieces]:
    """Merge the cheapest pair while the index stays within 90% of its best; keep the best level."""
    if len(pieces) <= 2:
        return history, pieces
    n = float(pieces.counts.sum())
    total = _squares(pieces.pooled(np.zeros(len(pieces), int), 1))
    best = index = calinski_harabasz(total, _squares(pieces), len(pieces), n)
    best_level, merges = pieces, []
    while len(pieces) > 2 and index > 0.9 * best and (pair := _cheapest_pair(pieces)) is not None:
        merges.append(pieces.numbers[pair])
        pieces = pieces[np.delete(np.arange(len(pieces)), pair)] + pieces.merged(*pair[:, None])
        index = calinski_harabasz(total, _squares(pieces), len(pieces), n)
        if index > best:
            kept, other = np.transpose(merges)
            history.add(MERGED, kept, other, index - best)
            best, best_level, merges = index, pieces, []
    return history, best_level


def _squares(pieces: Pieces) -> float:
    return float((pieces.variances.sum(axis=1) * pieces.counts).sum())


def _cheapest_pair(pieces: Pieces) -> np.ndarray | None:
    """The pair that adds the least sum of squares, among those whose union stays compact."""
    first, second = np.triu_indices(len(pieces), 1)
    a, b, variances = pieces.counts[first, None], pieces.counts[second, None], pieces.variances
    added = a * b / (a + b) * np.square(pieces.means[first] - pieces.means[second])
    merged = (a * variances[first] + b * variances[second] + added) / (a + b)
    allowed = (merged <= 4 * np.square(np.sqrt(variances[first]) + np.sqrt(variances[second]))).all(
        axis=1
    )
    pair = np.where(allowed, added.sum(axis=1), np.inf).argmin()
    return np.array([first[pair], second[pair]]) if allowed.any() else None
