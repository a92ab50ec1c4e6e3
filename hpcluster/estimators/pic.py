"""`hpcluster.PowerIterationClustering`."""

from __future__ import annotations

from hpcluster.estimators.base import Clusterer


class PowerIterationClustering(Clusterer):
    _algorithm = "pic"
