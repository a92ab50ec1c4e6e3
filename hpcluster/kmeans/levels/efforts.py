"""How hard the default fit works. Nothing heavy is imported."""

from __future__ import annotations

from typing import NamedTuple

from hpcluster.core.registry import Registry


class Effort(NamedTuple):
    name: str
    rows_per_cluster: int  # that take part while the clusters grow
    growing_probes: int  # neighbourhoods that a row meets at first, in a round of growth
    probes: int  # and in a round of refinement
    n_passes: int  # of that round, in which the row then meets only its best few
    least_round_gain: float  # the share of the inertia that a round must save, to be repeated
    least_iteration_gain: float  # likewise for an exact iteration


EFFORTS = Registry(
    "effort",
    Effort("quick", 24, 5, 8, 2, 0.04, 2e-3),
    Effort("normal", 32, 6, 12, 4, 0.004, 2e-5),
)
