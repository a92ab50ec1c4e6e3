"""k-medians' centres: exact weighted medians, from histograms that the ranks add up.

A pass over the rows counts the mass below a window around each median, and lists the few values
inside. Histograms of those narrow the window to one value. The windows are guesses, from the last
medians or from a sample: a wrong one costs another pass, and never changes the answer.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.kernels.base.simd import LANES
from hpcluster.kernels.kmeans import medians
from hpcluster.kernels.kmeans.medians import ABOVE, BELOW, FOUND, INSIDE, Histogram, Hits
from hpcluster.kmeans.update.means import Means
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_STRIDE = 16  # rows for each one in a sample
_LISTED = 1 << 16  # hits between two calls of the kernel
_MOST_KEPT = 1 << 23  # hits on a rank; with more, the rows are read again instead
_MOST_BINS = 1 << 16  # in all, unless the cells are so many that each has the least
_MOST_CELLS = 1 << 17  # searched together
_PLAIN_ROUNDS = 5


class Medians(Means):
    """`Means`, but its centres are medians."""

    def __init__(self, shard: Shard, metric: Metric, k: int) -> None:
        super().__init__(shard, metric, k)
        # How far values spread around each median, for a unit of the cluster's share of mass.
        self._spreads = np.tile(shard.survey.high - shard.survey.low, (k, 1))
        self._steps = np.zeros_like(self._spreads)  # each median's last move
        self._known = np.zeros(k, bool)

    def centers(self, previous: np.ndarray) -> np.ndarray:
        stale = self._stale & (self.weights > 0)
        self._stale.fill(False)
        centers, sizes = previous.copy(), np.maximum(self.sizes, 1)
        # A row that comes or goes shifts a median by half a place, and most shifts cancel.
        # Among few columns they cancel less, and a wide window costs little.
        drift = self.traffic * (1 / 8 + 1 / math.sqrt(centers.shape[1]))
        shares = (drift + 2 * np.sqrt(self.traffic) + 4) / sizes
        shares[~self._known] = np.inf
        sampling_error = 1.5 * np.sqrt(_STRIDE / sizes)
        sampled = stale & (sampling_error + 1 / _STRIDE < np.minimum(shares, 0.4))
        step = max(1, _MOST_CELLS // centers.shape[1])
        for chosen, stride in (sampled, _STRIDE), (stale, 1):
            numbers = np.flatnonzero(chosen)
            for some in (numbers[at : at + step] for at in range(0, len(numbers), step)):
                search = _Search(self, self._shard, some, stride)
                share = shares[some] + (stride > 1) * sampling_error[some]
                centers[some], self._spreads[some] = search.run(
                    centers[some], self._spreads[some], self._steps[some], share
                )
            shares[chosen], self._steps[chosen] = sampling_error[chosen], 0
        self._steps[self._known] = (centers - previous)[self._known]
        self._known |= stale
        return centers


class _Search:
    """Collective. The medians of the numbered clusters, among every `stride`th row."""

    def __init__(self, means: Means, shard: Shard, numbers: np.ndarray, stride: int) -> None:
        self._shard, self._numbers, self._stride = shard, numbers, stride
        self._k, self._d, self._n_labels = len(numbers), shard.n_features, len(means.sizes)
        self._width = -(-self._d // LANES) * LANES
        self._exponents = 61 - np.frexp(means.weights)[1]  # a cluster's weight fills an int64
        self._dtype = np.float64 if shard.dtype == np.float64 else np.float32
        self._n_rounds, totals = 0, means.sizes
        if stride > 1 or shard.weighted:
            totals = shard.sum(lambda: np.zeros_like(means.sizes), self._add_masses)
        self._sizes, self._totals = means.sizes[numbers] / stride, totals[numbers]

    def run(
        self, centers: np.ndarray, spreads: np.ndarray, steps: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update `centers` and `spreads`, and return them.

        It looks first within a share of each cluster's mass, and one more step ahead.
        """
        survey, d = self._shard.survey, self._d
        self._centers, self._spreads = centers.reshape(-1), spreads.reshape(-1)
        cells = np.flatnonzero(np.repeat(self._totals > 0, d)).astype(np.int32)
        share, ahead = shares[cells // d], steps.reshape(-1)[cells]
        reach = np.where(share < 0.5, self._spreads[cells] * np.minimum(share, 1), np.inf)
        ranges = np.stack((np.minimum(ahead, 0) - reach, np.maximum(ahead, 0) + reach), 1)
        ranges += self._centers[cells, None]
        self._n_passes = 0
        while len(cells):
            ends = survey.low[cells % d, None], survey.high[cells % d, None]
            ranges = np.clip(ranges, *ends).astype(self._dtype).astype(np.float64)
            self._n_passes += 1
            cells, ranges = self._pass(cells, ranges)
        return centers, spreads

    def _add_masses(self, block: Block, totals: np.ndarray) -> None:
        labels = block.labels[:: self._stride]
        if self._shard.weighted:
            np.add.at(totals, labels, self._masses(block)[:: self._stride])
        else:
            totals += np.bincount(labels, minlength=len(totals))

    def _padded(self, cells: np.ndarray) -> np.ndarray:
        """Cells as the kernels number them."""
        return cells + cells // self._d * (self._width - self._d)

    def _masses(self, block: Block) -> np.ndarray:
        if not self._shard.weighted:
            return np.empty(0, np.int32)
        return np.rint(np.ldexp(block.weights, self._exponents[block.labels])).astype(np.int64)

    def _pass(self, cells: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One pass over the rows, and rounds on its hits. Returns the cells that need another."""
        pivots = self._centers[cells].clip(*ranges.T).astype(self._dtype)
        round_ = self._round(cells, ranges, 2048)
        histogram, (under, tied), kept = self._scan(cells, ranges, pivots, round_)
        ties = Hits(self._padded(cells)[tied > 0], pivots[tied > 0], tied[tied > 0])
        again: list[tuple[np.ndarray, np.ndarray]] = []
        first = True
        while True:
            group, totals = self._shard.group, self._totals[cells // self._d]
            group.sum(histogram.masses), group.max(histogram.ends)
            round_.add(histogram, ties)
            widths = np.diff(round_.ranges[:-1, :2])[:, 0]
            verdicts, seen = medians.narrow(histogram, totals, under, round_.ranges)
            ranges = round_.ranges[:-1, :2]
            self._learn_spreads(cells, widths, (seen - tied) / totals, first)
            self._centers[cells[verdicts == FOUND]] = ranges[verdicts == FOUND, 0]
            for verdict, end, sign in (BELOW, 0, -1), (ABOVE, 1, 1):
                missed = np.flatnonzero(verdicts == verdict)
                shortfall = np.abs(under[missed] / totals[missed] - 0.5)
                shortfall = 4 * shortfall + 1 / 256 + 16 / self._sizes[cells[missed] // self._d]
                reach = self._spreads[cells[missed]] * shortfall if self._n_passes < 3 else np.inf
                ranges[missed, end] += sign * reach
                again.append((cells[missed], ranges[missed]))
            inside = verdicts == INSIDE
            cells, ranges, under = cells[inside], ranges[inside], under[inside]
            if kept is None or not len(cells):
                cells, ranges = map(np.concatenate, zip(*again, (cells, ranges), strict=True))
                return cells, ranges
            round_, tied, first = self._round(cells, ranges, 32), 0, False
            histogram = round_.histogram()
            ties, *kept = map(round_.inside, (ties, *kept))
            for hits in kept:
                round_.add(histogram, hits)

    def _learn_spreads(
        self, cells: np.ndarray, widths: np.ndarray, shares: np.ndarray, first: bool
    ) -> None:
        one_row = 1 / self._sizes[cells // self._d]
        sound = (widths > 0) & (first | (shares > np.maximum(8 * one_row, 1 / 64)))
        spreads = widths / np.maximum(shares, 2 * one_row)
        self._spreads[cells[sound]] = np.minimum(spreads, 1e150)[sound]

    def _round(self, cells: np.ndarray, ranges: np.ndarray, most_bins: int) -> _Round:
        self._n_rounds += 1
        n_bins = min(most_bins, _MOST_BINS // len(cells), int(self._sizes.max()))
        by_ordinal = self._n_rounds > _PLAIN_ROUNDS and self._n_rounds % 2 == 0
        return _Round(
            self._padded(cells), ranges, self._k * self._width, max(8, n_bins), by_ordinal
        )

    def _scan(
        self, cells: np.ndarray, ranges: np.ndarray, pivots: np.ndarray, round_: _Round
    ) -> tuple[Histogram, np.ndarray, list[Hits] | None]:
        """This rank's histogram; the masses below and at the pivots; and all hits, if they fit."""
        shard, k, n_vectors = self._shard, self._k, self._width // LANES
        vectors, lanes = np.divmod(self._padded(cells), LANES)
        windows = aligned_zeros((k, n_vectors, 3, LANES), self._dtype)
        windows.fill(np.nan)
        for line, values in enumerate((*ranges.T, pivots)):
            windows.reshape(-1)[(3 * vectors + line) * LANES + lanes] = values
        used = np.bincount(vectors, minlength=k * n_vectors).reshape(k, n_vectors) > 0
        wanted = np.zeros((self._n_labels, n_vectors + 2), np.int32)
        lists = np.arange(k), used.sum(axis=1), np.argsort(~used, axis=1, kind="stable")
        wanted[self._numbers] = np.column_stack(lists)
        most_kept = _MOST_KEPT // (16 if shard.streamed else 1) // shard.n_threads
        size = _LISTED + medians.least_room(self._d)

        def start() -> _Scan:
            masses = np.empty(size * shard.weighted, np.int64)
            space = Hits(np.empty(size, np.int32), np.empty(size, self._dtype), masses)
            return _Scan(round_.histogram(), windows.size // 3 * 2, space)

        def visit(block: Block, tally: _Scan) -> None:
            masses, row = self._masses(block), 0
            counts = aligned_zeros((k, n_vectors, 2, LANES), masses.dtype)
            given = self._stride, block.labels, masses, wanted, windows, counts, tally.space
            while row < block.n_rows:
                count, row = medians.scan(block.rows, row, *given)
                hits = Hits(*(array[:count] for array in tally.space))
                round_.add(tally.histogram, hits)
                tally.n_hits += count
                tally.kept += [Hits(*map(np.copy, hits))] if tally.n_hits <= most_kept else []
            tally.counts += counts.reshape(-1)

        tally, *others = shard.fold(start, visit)
        for other in others:
            tally.absorb(other)
        overflowed = shard.group.total(tally.n_hits > most_kept)
        counts = tally.counts[(2 * vectors + np.array([[0], [1]])) * LANES + lanes]
        return tally.histogram, shard.group.sum(counts), None if overflowed else tally.kept


class _Round:
    """The cells that one histogram has slots for. Other cells share a last slot, which is empty."""

    def __init__(
        self, cells: np.ndarray, ranges: np.ndarray, n_cells: int, n_bins: int, by_ordinal: bool
    ) -> None:
        self._slot_of = np.full(n_cells, len(cells), np.int32)
        self._slot_of[cells] = np.arange(len(cells))
        self._shape, self._by_ordinal = (len(cells), n_bins), by_ordinal
        self.ranges = np.full((len(cells) + 1, 3), np.nan)
        self.ranges[:-1, :2] = ranges
        self.ranges[:-1, 2] = n_bins / np.maximum(ranges[:, 1] - ranges[:, 0], 1e-300)

    def histogram(self) -> Histogram:
        return Histogram(np.zeros(self._shape, np.int64), np.full((*self._shape, 2), -np.inf))

    def add(self, histogram: Histogram, hits: Hits) -> None:
        medians.add_hits(histogram, hits, self._slot_of, self.ranges, self._by_ordinal)

    def inside(self, hits: Hits) -> Hits:
        """The hits that still matter. Those given are overwritten."""
        count = medians.keep_hits(hits, self._slot_of, self.ranges)
        return Hits(*(array[:count] for array in hits))


class _Scan:
    """What one thread has seen in a pass."""

    def __init__(self, histogram: Histogram, n_counts: int, space: Hits) -> None:
        self.histogram, self.counts = histogram, np.zeros(n_counts, np.int64)
        self.kept: list[Hits] = []
        self.space, self.n_hits = space, 0

    def absorb(self, other: _Scan) -> None:
        np.add(self.histogram.masses, other.histogram.masses, out=self.histogram.masses)
        np.maximum(self.histogram.ends, other.histogram.ends, out=self.histogram.ends)
        self.counts += other.counts
        self.kept += other.kept
        self.n_hits = max(self.n_hits, other.n_hits)
