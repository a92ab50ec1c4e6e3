"""The steps of preparation. Each is one class, and one entry of `STEPS` or of `SCALES`."""

from hpcluster.core.registry import Registry
from hpcluster.preparation.steps.angle import Angle
from hpcluster.preparation.steps.base import Columns, Step
from hpcluster.preparation.steps.pca import Pca
from hpcluster.preparation.steps.scales import Affine, ColumnWeights, Dense, Robust, Scale, Standard
from hpcluster.preparation.steps.values import Arcsinh, Log1p, Normalize

__all__ = [
    "SCALES",
    "STEPS",
    "Affine",
    "ColumnWeights",
    "Columns",
    "Dense",
    "Scale",
    "Standard",
    "Step",
]

STEPS: Registry[type[Step]] = Registry("prepare", Log1p, Arcsinh, Normalize, Pca, Angle)
SCALES: Registry[type[Scale]] = Registry("scale", Standard, Robust)
