"""Search for wide rows, each of which keeps a lower bound on its distance to every centre."""

from __future__ import annotations

import threading

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.core.costs import ElkanCycles
from hpcluster.kernels.base.simd import LANES
from hpcluster.kernels.search import elkan
from hpcluster.kernels.search.elkan import DRIFT, FAR, Centers
from hpcluster.kernels.search.packing import BYTES_ARE_FAST
from hpcluster.kernels.search.panel import LARGEST_LENGTH
from hpcluster.kernels.search.rounding import SQUARE, Coded, encode
from hpcluster.kernels.search.shortlists import SCAN, take_winners
from hpcluster.kernels.search.strips import UNSIGNED
from hpcluster.kmeans.search.codes import BYTES, PAIRS, PER_WORD, in_strips, padded
from hpcluster.kmeans.search.filtering import Filter
from hpcluster.kmeans.search.full import FullSearch, Moves, listed_moves, scratch
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.shard import Shard

_WORD = BYTES if BYTES_ARE_FAST else PAIRS
_CODED = (  # as in `Coded`
    Key("rounded rows", _WORD, Lifetime.CACHE),
    Key("notes on rounded rows", np.float32, Lifetime.CACHE),
    Key("what rounding took off rows", _WORD, Lifetime.CACHE),
    Key("fine notes on rounded rows", np.float64, Lifetime.CACHE),
)
_BOUNDS = Key("lower bounds", np.uint16, Lifetime.CACHE)
_EPOCH = Key("epoch of the lower bounds", lifetime=Lifetime.CACHE)

# A bound counts in units this much coarser than the frame's. Rows then lie within FAR / 2 of each
# other, and within FAR of any centre that is no further from the origin than _FURTHEST.
_COARSER, _FURTHEST = 4, 0.6 * FAR
assert 2 * LARGEST_LENGTH / _COARSER + _FURTHEST < 0.97 * FAR
# A row with more than this share of the centres as rivals meets them all. That is about four times
# as quick for each, and renews the bounds that would soon have run out.
_MOST_RIVALS = 1 / 12
_FREE_TIES, _TIES_PER_CENTER = 3, 1 / 24  # for a row; any more take longer than the tiles do


def keeps(shard: Shard, k: int, n_passes: int) -> bool:
    """Whether codes and bounds are kept between passes."""
    n_bytes = 8 * _words_in_code(shard.n_features) + 32 + 2 * padded(k, SCAN)
    return n_passes > 1 and n_bytes <= shard.spare_bytes_per_row()


def cycles(d: int, k: int, tile_cycles: float | None) -> float:
    """For a row in an average pass, given what the tiles would take; or else in a single pass."""
    n_words, each = _words_in_code(d), ElkanCycles()
    least = each.row + each.per_center * k
    if tile_cycles is None:
        return least + each.round_per_column * d + each.per_product * k * n_words
    return least + each.per_word * n_words + each.of_tiles * tile_cycles * n_words / d


def _words_in_code(d: int) -> int:
    return padded(-(-d // PER_WORD[_WORD]), LANES)


class ElkanSearch(Filter):
    """Unless it `keeps` codes and bounds, every row meets every centre.

    It gives way to the other search for good if codes are too coarse for these rows and centres.
    """

    kept = *_CODED, _BOUNDS, _EPOCH

    def __init__(self, other: FullSearch, centers: np.ndarray, n_passes: int) -> None:
        super().__init__(other)
        (k, d), survey = centers.shape, self.shard.survey
        self._keeps, self._width = keeps(self.shard, k, n_passes), padded(k, SCAN)
        self._widths = _words_in_code(d), 4, _words_in_code(d), 2
        self._origin, self._scale = np.zeros_like(other.frame.origin), other.frame.scale / _COARSER
        self._origin[:d] = centers.mean(axis=0).clip(survey.low, survey.high)
        self._exact, self._drifts, self._epoch = centers, np.zeros(k), 0
        self._has_given_way, self._lock = False, threading.Lock()

    def aim(self, centers: np.ndarray) -> None:
        previous, self._exact = self._exact, centers
        if self._has_given_way:
            return self._other.aim(centers)
        k, coded = len(centers), self._new_codes(len(centers))
        encode(centers, self._origin.astype(np.float64), self._scale, coded)
        if not coded.notes[:, SQUARE].max() < _FURTHEST**2:
            return self._give_way()
        moves = self._other.metric.move_bounds(previous, centers)
        self._drifts += moves * (self._scale * 1.000001)
        if self._drifts.max() > FAR / 2:
            self._drifts, self._epoch = np.zeros(k), self._epoch + 1
        strips = in_strips(coded.codes, SCAN)
        if _WORD is BYTES:
            coded.codes[:] ^= UNSIGNED
            coded.rests[:] ^= UNSIGNED
        coded.notes[:, DRIFT] = self._drifts
        columns, drifts = np.zeros((4, self._width), np.float32), np.zeros(self._width, np.uint16)
        columns[:, :k], columns[SQUARE, k:] = coded.notes.T, np.inf
        drifts[:k] = np.ceil(self._drifts + 0.01)  # above their roundings to float32 too
        self._centers = Centers(centers, coded, strips, columns, drifts)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        if self._has_given_way or not block.n_rows:
            block.drop(*self.kept)
            return self._other.relabel(block, labels)
        n, k, rows = block.n_rows, len(self._exact), block.rows
        lists, winners, n_tied = scratch.reserve(n), labels.copy(), 0
        epoch, bounds = block.notes.get(_EPOCH), np.empty((1, self._width), np.uint16)
        step = self.slab_rows(k, self._keeps)
        if self._keeps:
            arrays = [
                block.array(key, n * width, epoch is None).reshape(n, -1)
                for key, width in zip(_CODED, self._widths, strict=True)
            ]
            all_bounds = block.array(_BOUNDS, n * self._width).reshape(n, -1)
        else:
            arrays = list(self._new_codes(min(step, n)))
        for start in range(0, n, step):
            self.shard.heed_signals()
            slab = slice(start, min(start + step, n))
            crowded = lists.every[: slab.stop - start]
            place = slab if self._keeps else slice(len(crowded))
            coded = Coded(*(array[place] for array in arrays))
            bounds = all_bounds[slab] if self._keeps else bounds
            if epoch is None:
                encode(rows[slab], self._origin, self._scale, coded)
            given = rows[slab], coded, self._centers, bounds
            if epoch == self._epoch:
                most = int(_MOST_RIVALS * k) + 4
                n_crowded, count = elkan.meet_some(*given, most, winners[slab], lists.todo)
                crowded, n_tied = lists.todo[:n_crowded], n_tied + count
            n_tied += elkan.meet_all(*given, crowded, winners[slab])
        if self._keeps:
            block.notes[_EPOCH] = self._epoch
        if n_tied > max(n, 1000) * (_FREE_TIES + _TIES_PER_CENTER * k):
            self._give_way()
        return listed_moves(take_winners(labels, winners, lists.changes))

    def _new_codes(self, count: int) -> Coded:
        kinds = zip(_CODED, self._widths, strict=True)
        return Coded(*(aligned_zeros((count, width), key.dtype) for key, width in kinds))

    def _give_way(self) -> None:
        with self._lock:
            if not self._has_given_way:
                self._other.aim(self._exact)
                self._has_given_way = True
