"""Clustering for data too big for one machine."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcluster.estimators import CLUBS, KMeans, PowerIterationClustering, load

__version__ = "0.2.0.dev0"
__all__ = ["CLUBS", "KMeans", "PowerIterationClustering", "load"]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that the commands never pay for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("hpcluster.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
