"""Emptying the clusters that are missed least, for cuts of others that gain more."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from hpcluster.kmeans.levels.halving import Halvings
from hpcluster.kmeans.levels.partition import Partition

_TRIED_SHARE = 0.5  # of the clusters, the costliest, whose cuts may take the place of others
# A trade that gains this many times as much as the usual cut parts clusters that lie apart. Those
# come to light a few at a time, so its gain counts several times.
_STRIKING, _TRADES_AHEAD = 2.0, 8


class Trades:
    """A plan, from `Partition.tallies`. Replicated, and collective throughout.

    Its `promise` is the share of the cost that it should save, and its `outlook` adds what the
    trades that it leads to may save.
    """

    def __init__(
        self,
        partition: Partition,
        costs: np.ndarray,
        losses: np.ndarray,
        rivals: np.ndarray,
        key: int,
    ) -> None:
        k = len(costs)
        least = max(np.sort(costs)[int((1 - _TRIED_SHARE) * k)], losses.min())
        self._halvings = Halvings(partition, costs >= least, key)
        gains = self._halvings.gains
        partition.clusters.publish()
        siblings, emptied = _pair_off(gains, costs, losses, rivals, partition.clusters.weights)
        self._siblings, self._emptied = siblings, emptied
        net, total = gains[siblings >= 0] - losses[siblings[siblings >= 0]], math.fsum(costs) or 1
        usual = np.sort(gains)[int((1 - _TRIED_SHARE / 2) * k)]
        self.promise = math.fsum(net) / total
        ahead = (_TRADES_AHEAD - 1) * math.fsum(net[net > _STRIKING * usual])
        self.outlook = self.promise + ahead / total

    def make(self) -> int:
        """Returns how many rows moved."""
        return self._halvings.cut(self._siblings, self._emptied)


def _pair_off(
    gains: np.ndarray,
    costs: np.ndarray,
    losses: np.ndarray,
    rivals: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each cluster, the one that is emptied for its cut or -1, and whether it is emptied."""
    k, worthy = len(gains), np.flatnonzero(gains > 0)
    cuts = iter(worthy[np.argsort(-gains[worthy], kind="stable")].tolist())
    spare = np.flatnonzero(losses < gains.max())
    spare = spare[np.argsort(losses[spare], kind="stable")]
    facts = (
        spare,
        rivals[spare],
        costs[spare],
        losses[spare],
        weights[spare],
        weights[rivals[spare]],
    )
    siblings, emptied, needed = np.full(k, -1), set[int](), set[int]()
    coming = defaultdict[int, float](float)
    for cluster, rival, cost, loss, weight, room in zip(
        *(it.tolist() for it in facts), strict=True
    ):
        # Two centres that share their rows are each missed little, but one must stay.
        if cluster in needed or (rival in emptied and cost > 0):
            continue
        # A heavy cluster would take over a light rival at little cost, but only one can.
        if coming[rival] and coming[rival] + weight > room:
            continue
        cut = next((it for it in cuts if it not in emptied and it != cluster), None)
        if cut is None or gains[cut] <= loss:
            break
        emptied.add(cluster)
        needed.update((rival, cut))
        siblings[cut] = cluster
        coming[rival] += weight
    return siblings, np.isin(np.arange(k), siblings)
