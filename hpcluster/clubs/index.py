"""A tree over many components, so that labelling a row costs about the log of their number."""

from __future__ import annotations

import numpy as np

from hpcluster.clubs.kdtree import KdTree
from hpcluster.kernels.clubs import index as clubs_index
from hpcluster.kernels.clubs.assign import Gaussians

_LEAF_SIZE = 4
_SLACK = 0.01  # in each bound, for the rounding of float32


class ComponentIndex:
    """Of the `members` among the Gaussians. `factors` are the covariances' Cholesky factors."""

    def __init__(self, gaussians: Gaussians, members: np.ndarray, factors: np.ndarray) -> None:
        self.gaussians, self.members = gaussians, members
        if not len(members):
            return
        covariances = np.einsum("kac,kbc->kab", factors[members], factors[members])
        deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        # By Gershgorin's theorem, no direction's variance exceeds its correlations' greatest sum.
        correlations = np.abs(covariances) / (deviations[:, :, None] * deviations[:, None, :])
        deviations = deviations * np.sqrt(correlations.sum(axis=2).max(axis=1, keepdims=True))
        means, offsets = (
            it[members].astype(np.float64) for it in (gaussians.means, gaussians.offsets)
        )
        tree = KdTree.of(means / np.median(deviations, axis=0), _LEAF_SIZE)
        self.index = clubs_index.Index(
            members[tree.order],
            -tree.maxima(-means),
            tree.maxima(means),
            (1 - _SLACK) / tree.maxima(deviations),
            tree.maxima(offsets) + _SLACK,
        )

    def densest(self, points: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The highest log density at each point and its component; or the point's floor and -1."""
        best, nobody = floors.copy(), len(self.gaussians.offsets)
        owners = np.full(len(points), nobody)
        if len(self.members):
            clubs_index.find_densest(points, self.gaussians, self.index, best, owners)
        return best, np.where(owners == nobody, -1, owners)
