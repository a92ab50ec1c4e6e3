"""The algorithms as the pipeline sees them. Each is one file, and one entry of `ALGORITHMS`.

These modules import their algorithms only when a method needs them, so that `--help` is quick.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hpcluster.algorithms.base import Algorithm
from hpcluster.algorithms.clubs import Clubs
from hpcluster.algorithms.kmeans import KMeans
from hpcluster.algorithms.pic import PowerIteration
from hpcluster.core.errors import InputError
from hpcluster.core.registry import Registry

if TYPE_CHECKING:
    from hpcluster.result import Result

__all__ = ["ALGORITHMS", "Algorithm", "algorithm_of"]

ALGORITHMS: Registry[Algorithm] = Registry("algorithm", KMeans(), PowerIteration(), Clubs())


def algorithm_of(result: Result) -> Algorithm:
    if (name := result.model.algorithm) not in ALGORITHMS:
        raise InputError(f"this version cannot use a result of {name}; upgrade hpcluster")
    return ALGORITHMS[name]
