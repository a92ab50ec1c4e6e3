"""The default rules: Gaussian pieces over even noise, fitted to a sample in a fixed schedule."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from hpcluster.clubs import moves
from hpcluster.clubs.background import find_background
from hpcluster.clubs.divide import divide
from hpcluster.clubs.link import link
from hpcluster.clubs.mixture import REACH, Assignment, Mixture, assign
from hpcluster.clubs.pieces import Pieces, fit_shapes
from hpcluster.clubs.progress import Progress
from hpcluster.clubs.sample import UNIT, Draw, Frame, Sample
from hpcluster.clubs.space import Space
from hpcluster.clubs.tree import DROPPED, History
from hpcluster.shard import Block

# One pass over the sample each; then the pieces are updated, merged, or halved. A halving
# measures length against the frame, the typical piece, or the piece itself.
UPDATE, MERGE, BY_FRAME, BY_TYPICAL, BY_OWN = "umfto"
_ADJUST = "uu"
_MERGE = "ccccccmm"
LAM = 0.5
_REFINE = "tuumm" "fuumm" "ouumm" "umum"  # fmt: skip

_FIRST_NOISE = 0.05
_CLEAR = math.log(10)
_WELL_SAMPLED = 40  # a smaller cluster is left to `rescue`, which sees more of its rows
_OUTLIER_VALUES = 1 << 21
_MOST_OUTLIERS = 1 << 18


class AdaptiveRules:
    """Building them is collective. `rows` is the sample in its own columns, drawn at `rate`.

    In a search among outliers, `rows` is on the space's axes already, and `outer` is the frame.
    """

    def __init__(
        self, rows: Sample, rate: float, space: Space | None, outer: Frame | None = None
    ) -> None:
        self.rows, self.rate, self.group = rows, rate, rows.group
        points = space.sample_of(rows) if space else rows
        self.points, self.frame = points.draw.points, points.frame(outer)
        self.sample = points.smoothed(self.frame)
        self.noisy = True

    def divide(self) -> Progress:
        blocks, seeds = divide(self.sample, self.frame)
        blocks.size /= self.rate
        noise = _FIRST_NOISE * self.sample.total
        return Progress(
            blocks, History(), seeds, self.group.on_root(lambda: self._mixture(seeds, noise))
        )

    def adjust(self, progress: Progress) -> Progress:
        return functools.reduce(self._step, _ADJUST, progress)

    def merge(self, progress: Progress) -> Progress:
        return functools.reduce(self._step, _MERGE, progress)

    def refine(self, progress: Progress) -> Progress:
        """Flat clusters that fill most of the frame pass for noise, so where noise leaves little
        standing out, the phases run again without it.
        """
        progress = self._refine(progress)
        if progress.mixture.offsets.max(initial=-np.inf) > progress.mixture.noise_level + _CLEAR:
            return progress
        self.noisy = False
        again = self._refine(self.merge(self.adjust(self.divide())))
        return again if again.mixture.n_clusters > max(progress.mixture.n_clusters, 1) else progress

    def _refine(self, progress: Progress) -> Progress:
        progress = functools.reduce(self._step, _REFINE, progress)
        if not len(progress.pieces):
            return progress
        pieces, mixture, history = progress.pieces, progress.mixture, progress.history
        mixture.clusters[find_background(self.rows, self.points, pieces, mixture, self.frame)] = -1
        found = self._assign(progress, overlap=True)
        mixture.clusters = link(self.sample, mixture, found, history).astype(np.int32)
        progress.history = self.group.broadcast(history)
        sizes = np.bincount(mixture.clusters + 1, pieces.counts)[mixture.clusters + 1]
        return progress.keeping((sizes >= _WELL_SAMPLED) | (self.rate > 0.25))

    def outlier_rate(self, progress: Progress) -> float:
        seen = self.group.total(int((progress.mixture.label(self.points)[0] < 0).sum()))
        most = (seen + 3 * math.sqrt(seen) + 5) / self.rate
        return min(1.0, min(_OUTLIER_VALUES / self.sample.width, _MOST_OUTLIERS) / most)

    def rescue(self, progress: Progress, outliers: Draw, rate: float) -> Progress:
        """Run the four phases again, on the outliers, for clusters that the sample missed."""
        sample = Sample(outliers, self.rows.parent)
        if sample.total < 3 * moves.LEAST_ROWS:
            return progress
        rules = AdaptiveRules(sample, 1.0, None, self.frame)
        extra = rules._refine(rules.merge(rules.adjust(rules.divide())))
        scale = (rules.sample.mass / rate) / (self.sample.mass / self.rate)
        extra.mixture.offsets += math.log(scale)
        extra = extra.keeping(self.group.on_root(lambda: _stands_alone(extra, progress.mixture)))
        extra.pieces.counts *= scale
        extra.pieces.scatters *= scale
        extra.blocks.size /= rate
        return progress.joined_by(extra) if len(extra.pieces) else progress

    def _assign(self, progress: Progress, overlap: bool) -> Assignment:
        found = assign(self.sample.shard, _whole_block, UNIT, progress.mixture, REACH, overlap)
        found.pieces.numbers = progress.pieces.numbers
        return found

    def _step(self, progress: Progress, move: str) -> Progress:
        """Collective. One pass over the sample, and rank 0's move."""
        if not len(progress.pieces):
            return progress
        found = self._assign(progress, overlap=move in "mc")
        decided = self.group.on_root(lambda: self._move(progress, found, move))
        return Progress(progress.blocks, *decided)

    def _move(
        self, progress: Progress, found: Assignment, move: str
    ) -> tuple[History, Pieces, Mixture]:
        history, least = progress.history, self.frame.least_variance
        alive = found.pieces.counts >= moves.LEAST_ROWS
        history.add(DROPPED, -1, found.pieces.numbers[~alive])
        pieces, noise = found.pieces[alive], found.noise
        if move in "mc":
            kept = np.append(alive, True)
            found = Assignment(pieces, noise, found.overlaps[np.ix_(kept, kept)])
            pieces, noise = moves.merge_and_drop(
                found, self.frame, history, 1 if move == "m" else LAM, self.noisy
            )
        elif move != UPDATE:
            variances = {
                BY_FRAME: np.square(self.frame.width),
                BY_TYPICAL: pieces.typical_variance(least),
                BY_OWN: pieces.variances + least,
            }
            pieces = moves.halve(pieces, np.sqrt(variances[move]), history, len(progress.blocks))
        return history, pieces, self._mixture(pieces, noise)

    def _mixture(self, pieces: Pieces, noise: float) -> Mixture:
        least = self.frame.least_variance
        shapes = fit_shapes(pieces, pieces.typical_variance(least), least)
        offsets = np.log(pieces.counts) + shapes.log_peaks
        clusters = np.arange(len(pieces), dtype=np.int32)
        level = math.log(max(noise * self.noisy, 0.1)) - self.frame.log_volume
        return Mixture(pieces.means, shapes.whiteners, shapes.full, offsets, clusters, level)


def _whole_block(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield block.rows, block.weights


def _stands_alone(extra: Progress, known: Mixture) -> np.ndarray:
    """Flags the pieces of new clusters, as opposed to ripples in the noise or a cluster's fringe.

    A new cluster is twice as dense as what was known at its centre, and has outliers between it
    and every known piece.
    """
    new = extra.mixture
    dense = new.offsets > known.log_density(new.means) + math.log(2)
    clusters = np.where(dense, new.clusters, -1)
    for piece in np.flatnonzero(clusters >= 0):
        towards = known.means[known.clusters >= 0] - new.means[piece]
        lengths = np.sqrt(
            np.square(np.einsum("ab,kb->ka", new.whiteners[piece], towards)).sum(axis=1)
        )
        probes = new.means[piece] + towards * (3 / np.maximum(lengths, 3))[:, None]
        if (known.label(probes)[0] >= 0).any():
            clusters[clusters == clusters[piece]] = -1
    return np.asarray(clusters >= 0)
