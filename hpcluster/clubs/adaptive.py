"""The default rules: Gaussian pieces over even noise, fitted to a sample in a fixed schedule."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcluster.clubs import moves
from hpcluster.clubs.background import find_background
from hpcluster.clubs.divide import divide
from hpcluster.clubs.frame import Frame, find_frame, smoothed
from hpcluster.clubs.link import link
from hpcluster.clubs.mixture import REACH, Assignment, Mixture, assign
from hpcluster.clubs.pieces import Pieces, fit_shapes
from hpcluster.clubs.progress import Progress
from hpcluster.clubs.sample import UNIT, Draw, Sample
from hpcluster.clubs.space import Space
from hpcluster.clubs.tree import DROPPED, History
from hpcluster.shard.block import Block


class Move(enum.Enum):
    """What rank 0 does with the pieces after one pass over the sample."""

    UPDATE = enum.auto()
    MERGE_BOLDLY = enum.auto()
    MERGE = enum.auto()
    POOL = enum.auto()
    # A halving measures length against the typical piece, the frame, or the piece itself.
    HALVE_BY_TYPICAL = enum.auto()
    HALVE_BY_FRAME = enum.auto()
    HALVE_BY_OWN = enum.auto()


_NEED_OVERLAPS = Move.MERGE_BOLDLY, Move.MERGE, Move.POOL
_SETTLE = Move.UPDATE, Move.UPDATE, Move.MERGE, Move.MERGE
_ADJUST = Move.UPDATE, Move.UPDATE
_MERGE = *[Move.MERGE_BOLDLY] * 6, Move.MERGE, Move.POOL, Move.MERGE
_REFINE = (
    *(Move.HALVE_BY_TYPICAL, *_SETTLE),
    *(Move.HALVE_BY_FRAME, *_SETTLE),
    *(Move.HALVE_BY_OWN, *_SETTLE),
    *(Move.POOL, Move.MERGE, Move.UPDATE, Move.MERGE),
)

_FIRST_NOISE = 0.05
_CLEAR = math.log(10)  # a peak this far above the noise shows that the noise is real
_FEW_ROWS = 15  # a loose clump of fewer, in a large sample, is outliers
_LEAST_RESCUED = 8
_WIDEST_RESCUED = 2.5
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
        self.points, self.frame = points.draw.points, find_frame(points, outer)
        self.sample = smoothed(points, self.frame)
        self.noisy = True

    def divide(self) -> Progress:
        blocks, seeds = divide(self.sample, self.frame)
        blocks.size /= self.rate
        noise = _FIRST_NOISE * self.sample.total
        mixture = self.group.on_root(lambda: self._mixture(seeds, noise))
        return Progress(blocks, History(), seeds, mixture)

    def adjust(self, progress: Progress) -> Progress:
        return functools.reduce(self._step, _ADJUST, progress)

    def merge(self, progress: Progress) -> Progress:
        return functools.reduce(self._step, _MERGE, progress)

    def refine(self, progress: Progress) -> Progress:
        """Flat clusters that fill most of the frame pass for noise. So where nothing stands
        clear of the noise, the phases run again without it.
        """
        progress = self._refine(progress)
        if progress.mixture.offsets.max(initial=-np.inf) > progress.mixture.noise_level + _CLEAR:
            return progress
        self.noisy = False
        again = self._refine(self.merge(self.adjust(self.divide())))
        return again if again.mixture.n_clusters > max(progress.mixture.n_clusters, 1) else progress

    def outlier_rate(self, progress: Progress) -> float:
        mixture = progress.mixture
        seen = self.group.total(int(mixture.odd(*mixture.label(self.points)).sum()))
        most = (seen + 3 * math.sqrt(seen) + 5) / self.rate
        return min(1.0, min(_OUTLIER_VALUES / self.sample.width, _MOST_OUTLIERS) / most)

    def rescue(self, progress: Progress, outliers: Draw, rate: float) -> Progress:
        """Run the four phases on the odd rows, for clusters that the sample was too thin for."""
        sample, known = Sample(outliers, self.rows.parent, self.rows.seed), progress.mixture
        if sample.total < _LEAST_RESCUED:
            return progress
        rules = AdaptiveRules(sample, 1.0, None, self.frame)
        scale = (rules.sample.mass / rate) / (self.sample.mass / self.rate)

        def denser(extra: Progress, factor: float) -> Progress:
            level = math.log(factor / scale)
            return extra.dropping(
                self.group.on_root(lambda: _excess(extra.mixture, known) <= level)
            )

        extra = rules._refine(rules.merge(rules.adjust(denser(rules.divide(), 1.5))))
        extra = denser(extra, 2.0)
        extra = extra.dropping(~self.group.on_root(lambda: _stands_alone(extra, known)))
        extra.mixture = replace(extra.mixture, offsets=extra.mixture.offsets + math.log(scale))
        extra.pieces.counts *= scale
        extra.pieces.scatters *= scale
        extra.blocks.size /= rate
        return progress.joined_by(extra) if len(extra.pieces) else progress

    def _refine(self, progress: Progress) -> Progress:
        progress = functools.reduce(self._step, _REFINE, progress)
        if not len(progress.pieces):
            return progress
        pieces, mixture = progress.pieces, progress.mixture
        mixture.clusters[find_background(self.rows, self.points, pieces, mixture, self.frame)] = -1
        found = self._assign(progress, overlap=True)
        mixture.clusters = link(self.sample, mixture, found, progress.history)

        def strays() -> np.ndarray:
            sizes = np.bincount(mixture.clusters + 1, pieces.counts)[mixture.clusters + 1]
            peaks = mixture.offsets - np.log(pieces.counts)
            loose = peaks < np.average(peaks, weights=pieces.counts)
            return np.asarray(loose & (sizes < min(_FEW_ROWS, self.sample.total / 100)))

        return progress.dropping(self.group.on_root(strays))

    def _assign(self, progress: Progress, overlap: bool) -> Assignment:
        found = assign(self.sample.shard, _whole_block, UNIT, progress.mixture, REACH, overlap)
        found.pieces.numbers = progress.pieces.numbers
        return found

    def _step(self, progress: Progress, move: Move) -> Progress:
        """Collective. One pass over the sample, and rank 0's move."""
        if not len(progress.pieces):
            return progress
        found = self._assign(progress, overlap=move in _NEED_OVERLAPS)
        decided = self.group.on_root(lambda: self._move(progress, found, move))
        return Progress(progress.blocks, *decided)

    def _move(
        self, progress: Progress, found: Assignment, move: Move
    ) -> tuple[History, Pieces, Mixture]:
        history, least = progress.history, self.frame.least_variance
        alive = found.pieces.counts >= min(moves.LEAST_ROWS, self.sample.total / 4)
        history.add(DROPPED, -1, found.pieces.numbers[~alive])
        pieces, noise = found.pieces[alive], found.noise
        if move in _NEED_OVERLAPS:
            kept = np.append(alive, True)
            found = Assignment(pieces, noise, found.overlaps[np.ix_(kept, kept)])
        if move is Move.POOL:
            pieces = moves.pool(found, self.frame, history)
        elif move in _NEED_OVERLAPS:
            bold = move is Move.MERGE_BOLDLY
            pieces, noise = moves.merge_and_drop(found, self.frame, history, bold, self.noisy)
        elif move is not Move.UPDATE:
            variances = {
                Move.HALVE_BY_TYPICAL: pieces.typical_variance(least),
                Move.HALVE_BY_FRAME: np.square(self.frame.width),
                Move.HALVE_BY_OWN: pieces.variances + least,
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


def _excess(new: Mixture, known: Mixture) -> np.ndarray:
    """The log density of each new piece over the known mixture's, at its centre.

    On many axes any Gaussian towers over its own rows, so there their density is what counts.
    """
    tower = max(new.means.shape[1] / 2 - 1, 0)
    return np.asarray(new.offsets - tower - known.log_density(new.means))


def _stands_alone(extra: Progress, known: Mixture) -> np.ndarray:
    """Flags the pieces of new clusters, which have outliers between them and every known piece.

    The others are fringes of known clusters, which only seem to end where the outliers do.
    """
    new = extra.mixture
    real = extra.pieces.counts >= _LEAST_RESCUED
    if known.n_clusters:  # what is far wider than every cluster is the outliers' own spread
        widest = known.inverse_deviations()[known.clusters >= 0].min(axis=0)
        real &= np.median(widest / new.inverse_deviations(), axis=1) < _WIDEST_RESCUED
    clusters = np.where(real, new.clusters, -1)
    for piece in np.flatnonzero(clusters >= 0):
        towards = known.means[known.clusters >= 0] - new.means[piece]
        steps = np.einsum("ab,kb->ka", new.whiteners[piece], towards)
        lengths = np.sqrt(np.square(steps).sum(axis=1))
        probes = new.means[piece] + towards * (3 / np.maximum(lengths, 3))[:, None]
        if not known.odd(*known.label(probes)).all():
            clusters[clusters == clusters[piece]] = -1
    return np.asarray(clusters >= 0)
