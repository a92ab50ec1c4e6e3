"""Every choice that a user can make about a fit, with its default and its limits."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.layout import check_split

POWER_STEPS = 20_000  # `max_iter` of power iteration
CHOICES = {
    "init": ("parallel", "k-means++", "random", "maxmin"),
    "metric": ("euclidean", "cosine", "manhattan", "msd"),
    "search": ("auto", "full", "bounds", "grid"),
    "missing": ("error", "skip"),
    "scale": ("none", "standard"),
    "rules": ("adaptive", "paper"),
    "affinity": ("landmarks", "precomputed", "edges"),
    "device": ("cpu", "cuda"),
}
_LEAST_COUNTS = {
    "n_clusters": 1,
    "n_landmarks": 1,
    "n_init": 1,
    "max_iter": 0,
    "seed": 0,
    "n_threads": 1,
    "memory": 1,
}


@dataclass(frozen=True, eq=False)
class Options:
    """Built by the commands and the estimators alike. It imports nothing heavy."""

    n_clusters: int = 8
    counts: str = ""  # "auto", or a range that ends at `n_clusters`; see `cluster_options`
    init: Any = "parallel"  # a name, or (k, d) centres in the shard's units
    metric: str = "euclidean"
    seed: int = 0
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    theta: float = 0.0  # of maxmin seeding
    missing: str = "error"
    scale: str = "none"
    rules: str = "adaptive"
    affinity: str = "landmarks"
    n_landmarks: int | None = None
    # These never change the answer.
    search: str = "auto"
    split: str = "auto"
    device: str = "cpu"
    n_threads: int | None = None  # None: the rank's share of the cores
    memory: int | None = None  # bytes per rank; None: from the job's limit
    scratch: str | None = None
    balance: bool = True  # move rows from slow ranks to quick ones

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if (name != "init" or isinstance(value, str)) and value not in choices:
                raise InputError(f"{name}={value!r} is unknown; choose from {', '.join(choices)}")
        for name, least in _LEAST_COUNTS.items():
            value = getattr(self, name)
            if value is None and name in ("n_landmarks", "n_threads", "memory"):
                continue
            if not isinstance(value, int | Integral) or value < least:
                raise InputError(f"{name}={value!r} must be a whole number of at least {least}")
        if self.seed >= 2**63:
            raise InputError(f"seed={self.seed} is too large; choose one below 2**63")
        if not isinstance(self.tol, float | Real) or not 0 <= self.tol < math.inf:
            raise InputError(f"tol={self.tol!r} must be a finite number of at least 0")
        if not isinstance(self.theta, float | Real) or not 0 <= self.theta <= 1:
            raise InputError(f"theta={self.theta!r} must be a number from 0 to 1")
        check_split(self.split)
        if self.device == "cuda":
            raise InputError("GPU support is not available; leave out --device cuda")


def cluster_options(wanted: Any) -> dict[str, Any]:
    """The fields for a count, "auto", an inclusive range such as "2:30", or a `range`."""
    if isinstance(wanted, range) and wanted.step == 1:
        wanted = f"{wanted.start}:{wanted.stop - 1}"
    if not isinstance(wanted, str | range):
        return {"n_clusters": wanted}
    if wanted == "auto":
        return {"n_clusters": 1, "counts": wanted}
    ends = re.fullmatch(r"(\d{1,9}):(\d{1,9})", str(wanted))
    if not ends or not 1 <= int(ends[1]) <= int(ends[2]):
        raise InputError(
            f"n_clusters={wanted!r} is not understood; give a count, 'auto', or a rising range "
            "of counts such as 2:30"
        )
    return {"n_clusters": int(ends[2]), "counts": wanted}
