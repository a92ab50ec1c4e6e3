"""Each cluster's mean row in the input's own columns, where the preparation cannot be undone."""

from __future__ import annotations

import math
import threading

import numpy as np

from hpcluster.exact import FixedPoint
from hpcluster.kernels.preparation.columns import add_powers
from hpcluster.preparation import Preparation
from hpcluster.preparation.entries import as_entries
from hpcluster.preparation.moments import unit_format
from hpcluster.preparation.steps.angle import circle_points
from hpcluster.preparation.survey import Survey
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard, united
from hpcluster.source import Rows

BYTES_PER_MEAN = 32  # its sum in two or three limbs, and itself


def mean_rows(shard: Shard, k: int) -> dict[str, np.ndarray]:
    """Collective, and reads the input once more. Replicated.

    Returns the (k, d) weighted "means", and the "deviations" of the columns over all clustered
    rows. Angles have circular means. A cluster of no weight has the mean of all the others.
    """
    read = shard.group.combine(shard.preparer.as_read, lambda left, right: united(left + right))[0]
    tally, lock = _Tally(shard, read, k), threading.Lock()

    def add(block: Block) -> None:
        rows = shard.source.read(block.span.start, block.span.stop)
        if (kept := block.kept) is not None:
            rows = rows.take(np.flatnonzero(kept), axis=0)
        with lock:  # a tally for each thread could take more memory than the fit did
            tally.add(rows, block.weights, block.labels)

    shard.map(add)
    for limbs in tally.limbs:
        shard.group.sum(limbs)
    return tally.results()


def _periods(preparation: Preparation) -> dict[int, float]:
    """The input's columns that a step takes as angles, before any other has changed them."""
    periods: dict[int, float] = {}
    changed: set[int] = set()
    for step in preparation.steps:
        origins = step.before.listed_origins()
        found = {int(origins[at]): period for at, period in step.periods().items()}
        periods |= {at: period for at, period in found.items() if at >= 0 and at not in changed}
        changed.update(origins[step.chosen()].tolist())
    return periods


class _Tally:
    """Exact sums by cluster: of the rows, their weights and their angles; and of all squares."""

    def __init__(self, shard: Shard, read: Survey, k: int) -> None:
        survey, d = shard.survey, shard.source.n_features
        periods = _periods(shard.preparation)
        self._angles, self._periods = np.array(list(periods), int), np.array([*periods.values()])
        self._low, self._high = read.low, read.high
        if shard.source.sparse:  # whose one bound covers only the stored values
            self._low, self._high = (
                np.full(d, min(read.low[0], 0)),
                np.full(d, max(read.high[0], 0)),
            )
        self._origin = np.zeros(d) if shard.source.sparse else self._low
        self._width = np.where(self._high > self._low, self._high - self._low, 1.0)
        resolution = min(read.resolution, read.largest or 1.0) * survey.weight_resolution
        self._exact = FixedPoint(read.largest * survey.largest_weight, resolution, survey.n_rows)
        self._unit = unit_format(survey)
        self.limbs = (
            self._exact.zeros(k, d),
            self._unit.zeros(1, d),
            self._unit.zeros(k, 1 + 2 * len(periods)),
        )

    def add(self, rows: Rows, weights: np.ndarray, labels: np.ndarray) -> None:
        sums, squares, others = self.limbs
        entries, d = as_entries(rows), rows.shape[1]
        add_powers(sums, entries, weights, labels, np.zeros(d), np.ones(d), 1, self._exact.magic)
        as_one = np.minimum(labels, 0)
        add_powers(
            squares, entries, weights, as_one, self._origin, self._width, 2, self._unit.magic
        )
        terms = np.ones((len(labels), others.shape[2]))
        if len(self._angles):
            terms[:, 1:] = circle_points(rows, self._angles, self._periods)
        self._unit.add(others, terms, weights, labels)

    def results(self) -> dict[str, np.ndarray]:
        means = self._exact.to_floats(self.limbs[0])
        squares, others = map(self._unit.to_floats, self.limbs[1:])
        weights, total = others[:, :1], math.fsum(others[:, 0]) or 1.0
        overall = (means.sum(axis=0) / total).clip(self._low, self._high)
        means /= np.where(weights > 0, weights, 1)
        means.clip(self._low, self._high, out=means)  # so that a constant is its own mean
        means[weights[:, 0] == 0] = overall
        variances = squares[0] / total - np.square((overall - self._origin) / self._width)
        for at, (column, period) in enumerate(zip(self._angles, self._periods, strict=True)):
            cosines, sines = others[:, 1 + 2 * at], others[:, 2 + 2 * at]
            turns = np.array(list(map(math.atan2, sines, cosines))) / math.tau
            if self._low[column] >= 0:  # as the input counts them: from 0, or from -period / 2
                turns = turns % 1 % 1  # the first can round up to 1
            means[:, column] = turns * period
        return {"means": means, "deviations": self._width * np.sqrt(np.maximum(variances, 0))}
