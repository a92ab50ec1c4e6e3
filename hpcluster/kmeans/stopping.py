"""When Lloyd's centres have moved little enough."""

from __future__ import annotations

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.shard.block import Block

DEFAULT_TOL = 1e-4  # scikit-learn's
_BULK = 0.9  # of the weight; the centres that hold it say how far out an ordinary row may lie
_STRAY = 100.0  # a squared distance this many times theirs is a stray's


def least_shift(split: RowSplit, centers: np.ndarray, tol: float | None) -> float:
    """Collective. The sum of squared moves at which to stop: `tol` times the columns' variance.

    That is scikit-learn's rule, in which one stray value can stop the fit at once. So with no
    `tol` given, a stray counts only as much as a row at the far edge of the others does.
    """
    means = split.means
    if tol is not None:
        mean = means.overall_mean()
        return (
            tol
            and tol
            * Costs(mean).total(split.shard, labelled=False)
            / means.total_weight()
            / mean.size
        )
    weights = split.whole(means.weights)

    def by_distance(anchor: np.ndarray, share: float) -> tuple[int, float]:
        """The centre within which this share of the weight lies, and its squared distance."""
        squares = split.whole(split.squares_from(anchor, centers))
        order = np.argsort(squares, kind="stable")
        running = np.cumsum(weights[order])
        number = order[np.searchsorted(running, share * running[-1])]
        return int(number), squares[number]

    # Even if a stray has dragged the first centre away, one at the median distance is ordinary.
    anchor = split.center(centers, by_distance(split.center(centers, 0), 0.5)[0])
    reach, mean = by_distance(anchor, _BULK)[1], means.overall_mean()
    costs_at, most = Costs(mean if Costs(anchor).own(mean)[0] <= reach else anchor), _STRAY * reach

    def add(block: Block, bins: np.ndarray) -> None:
        Bins.add(bins, np.minimum(costs_at.own(block.rows), most), block.weights)

    scatter = Bins.to_floats(split.shard.sum(Bins.zeros, add))[0]
    return float(DEFAULT_TOL * scatter / means.total_weight() / split.shard.n_varying)
