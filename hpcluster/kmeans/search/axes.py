"""Search for wide rows, whose sketches on principal axes rule out nearly all centres."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.core.blas import one_blas_thread
from hpcluster.core.costs import SketchCycles
from hpcluster.core.threads import in_parts
from hpcluster.kernels.search import axes
from hpcluster.kernels.search.axes import Points, Sketcher, Targets
from hpcluster.kernels.search.panel import LARGEST_LENGTH, Panel, pack_rows
from hpcluster.kernels.search.shortlists import SCAN
from hpcluster.kmeans.search.codes import (
    PAIRS,
    PER_WORD,
    coordinates_of,
    empty_codes,
    in_strips,
    padded,
)
from hpcluster.kmeans.search.filtering import Filter, sample_rows
from hpcluster.kmeans.search.full import FullSearch, Moves, listed_moves, scratch
from hpcluster.kmeans.search.sketching import BEST_CASE, FINE_CASE, Sketches, Trial
from hpcluster.shard.block import Block, Key, Lifetime

_PACKED = Key("sketched rows in 16 bits", PAIRS, Lifetime.CACHE)
_SKETCHES = {word: Key(f"sketches of {word.__name__}", word, Lifetime.CACHE) for word in PER_WORD}
_NOTES = Key("notes on sketches", np.float64, Lifetime.CACHE)
_MADE_BY = Key("sketcher", lifetime=Lifetime.CACHE)

_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 19, 1024
_LEAST_AXES, _FEW_AXES, _MANY_CENTER_VALUES = 16, 64, 1 << 22
_LEAST_CHANGE = 1.08  # a sketch must be so much quicker than the one in use
_CHOOSING_PASSES = 1, 2, 5  # starting centres are often rows, and unlike later ones
_ALIGNED_SHARE = 0.2  # of what sketches leave out, between a row and its nearest centre


class AxesSearch(Filter):
    kept = _PACKED, *_SKETCHES.values(), _NOTES, _MADE_BY

    def __init__(self, other: FullSearch, n_passes: int, bar: float) -> None:
        """Sketches are used if they take fewer than `bar` cycles for a row in a pass."""
        super().__init__(other)
        self._frame = other.frame
        self._n_passes, self._n_aimed, self._bar = n_passes, 0, bar
        self._n_words = len(self._frame.origin) // 2  # of a packed row
        self._trial: Trial | None = None
        self._sketcher: Sketcher | None = None
        self._targets: Targets | None = None
        self._sketches: Sketches | None = None

    def aim(self, centers: np.ndarray) -> None:
        self._other.aim(centers)
        if self._other.frame is not self._frame:
            self._frame.aim(centers)
        panel, self._targets = self._frame.view()[0], None
        if panel.longest > 2 * LARGEST_LENGTH:  # sketches of centres so far out could overflow
            return
        self._n_aimed += 1
        if self._n_aimed in _CHOOSING_PASSES:
            with one_blas_thread():
                self._choose(panel)
        if self._trial and self._sketcher:
            self._targets = self._targets_of(panel, self._trial, self._sketcher)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        trial, sketcher, targets = self._trial, self._sketcher, self._targets
        if not (trial and sketcher and targets and block.n_rows):
            return self._other.relabel(block, labels)
        k, panel = len(self._other.centers), self._frame.view()[0]
        changes, rows, n_changed = scratch.reserve(block.n_rows).changes, block.rows, 0
        kept = self._kept(block, trial, sketcher) if self._keeps(trial) else None
        step = self.slab_rows(k, kept is not None)
        for start in range(0, block.n_rows, step):
            self.shard.heed_signals()
            slab = slice(start, start + step)
            if kept:
                points = Points(*(array[slab] for array in kept))
            else:
                points = _sketched(self._packed(rows[slab]), 1.0, trial, sketcher)
            n_changed = axes.search_rows(
                rows, labels, start, points, panel, targets, changes, n_changed
            )
        return listed_moves(n_changed)

    def _packed(self, rows: np.ndarray, packed: np.ndarray | None = None) -> np.ndarray:
        frame = self._frame
        if packed is None:
            packed = empty_codes(len(rows), self._n_words, PAIRS)
        pack_rows(rows, frame.origin, frame.scale, packed)
        return packed

    def _keeps(self, trial: Trial) -> bool:
        n_bytes = 4 * (self._n_words + trial.width // PER_WORD[trial.word]) + 32
        return self._n_passes > 1 and n_bytes <= self.shard.spare_bytes_per_row()

    def _choose(self, panel: Panel) -> None:
        k, d = panel.exact.shape

        def cycles(trial: Trial) -> float:
            return trial.cycles(k, d, self._n_passes if self._keeps(trial) else 1)

        if not self._trial and (self._n_aimed > 1 or cycles(BEST_CASE) > self._bar):
            return
        given = panel.words[:k], panel.unit
        n_passes = self._n_passes if self._keeps(BEST_CASE) else 1
        if not self._sketches:
            # Finding many axes takes long, so see first whether a few leave much to gain, unless
            # the centres are so many that a further trial would take longer.
            least = math.inf
            if k * d < _MANY_CENTER_VALUES:
                self._sketches = self._sketches_up_to(min(_FEW_AXES, d // 2), _LEAST_SAMPLE_ROWS)
                least = min(map(cycles, self._sketches.trials(*given, 0)))
            if least > _LEAST_CHANGE * FINE_CASE.cycles(k, d, n_passes):
                count = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // d)
                # Long sketches take long to plan, and pay only where meeting a centre is dear.
                longest = d // 2 if k * d <= SketchCycles().cached_values else 2 * d // 3
                self._sketches = self._sketches_up_to(longest, count)
        assert self._sketches
        trials = list(self._sketches.trials(*given, self.shard.n_local_rows))
        best = min(trials, key=cycles)
        present = next((it for it in trials if self._trial and it[:3] == self._trial[:3]), None)
        if cycles(best) < (cycles(present) / _LEAST_CHANGE if present else self._bar):
            self.shard.drop_state(*_SKETCHES.values())
            self._trial, self._sketcher = best, self._sketches.sketcher(best)

    def _sketches_up_to(self, most_width: int, n_sampled: int) -> Sketches:
        packed = self._packed(sample_rows(self.shard, n_sampled))
        return Sketches(packed, max(most_width, _LEAST_AXES))

    def _kept(self, block: Block, trial: Trial, sketcher: Sketcher) -> Points:
        made_by, n = block.notes.get(_MADE_BY), block.n_rows
        packed = block.array(_PACKED, n * self._n_words, made_by is None).reshape(n, -1)
        width, is_stale = trial.width // PER_WORD[trial.word], made_by is not sketcher
        sketches = block.array(_SKETCHES[trial.word], n * width, is_stale).reshape(n, -1)
        points = Points(packed, sketches, block.array(_NOTES, 4 * n, is_stale).reshape(n, 4))
        step = self.slab_rows(1, are_kept=False)
        for slab in (slice(start, start + step) for start in range(0, n * is_stale, step)):
            if made_by is None:
                self._packed(block.rows[slab], packed[slab])
            axes.sketch(Points(*(array[slab] for array in points)), 1.0, sketcher)
        block.notes[_MADE_BY] = sketcher
        return points

    def _targets_of(self, panel: Panel, trial: Trial, sketcher: Sketcher) -> Targets:
        k = len(panel.exact)
        centers = _sketched(panel.words[:k], panel.unit, trial, sketcher, self.shard.n_threads)
        half_squares = np.zeros(padded(k, SCAN), np.int32)
        half_squares[:k] = centers.notes[:, axes.SKETCH_SQUARE] // 2
        handicaps = np.zeros(k, np.float32)
        if trial.projected:  # the bound takes the rests of a row and a centre to be aligned
            rests = coordinates_of(centers.sketches)[:, -1]
            usual = float(sketcher.origin[-1]) * sketcher.scale
            handicaps[:] = (1 - _ALIGNED_SHARE) * usual * rests
        squares, error = centers.notes[:, axes.SQUARE].copy(), centers.notes[:, axes.ERROR].max()
        strips = in_strips(centers.sketches, SCAN)
        return Targets(strips, half_squares, handicaps, squares, float(error), sketcher.scale)


def _sketched(
    packed: np.ndarray, unit: float, trial: Trial, sketcher: Sketcher, n_threads: int = 1
) -> Points:
    n, n_words = len(packed), trial.width // PER_WORD[trial.word]
    points = Points(packed, empty_codes(n, n_words, trial.word), np.empty((n, 4)))

    def fill(part: tuple[int, int]) -> None:
        axes.sketch(Points(*(array[slice(*part)] for array in points)), unit, sketcher)

    in_parts(fill, n, packed.shape[1], n_threads)
    return points
