"""The one way to fit a model and the one way to apply it, for the commands and the estimators."""

from hpcluster.pipeline.applying import apply, open_rows, plan_apply, with_centers
from hpcluster.pipeline.fitting import Settings, fit, plan_fit
from hpcluster.pipeline.labelled import Labelled

__all__ = [
    "Labelled",
    "Settings",
    "apply",
    "fit",
    "open_rows",
    "plan_apply",
    "plan_fit",
    "with_centers",
]
