"""The distances. Each is one file, and one entry of `METRICS`. Nothing heavy is imported."""

from hpcluster.core.registry import Registry
from hpcluster.metrics.base import CenterRule, Metric
from hpcluster.metrics.cosine import Cosine
from hpcluster.metrics.euclidean import Euclidean
from hpcluster.metrics.manhattan import Manhattan
from hpcluster.metrics.msd import MorphologicalSimilarity

__all__ = ["EUCLIDEAN", "METRICS", "CenterRule", "Metric"]

EUCLIDEAN = Euclidean()
METRICS: Registry[Metric] = Registry(
    "metric", EUCLIDEAN, Cosine(), Manhattan(), MorphologicalSimilarity()
)
