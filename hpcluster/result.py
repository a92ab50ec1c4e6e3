"""A model with all that is needed to use, explain and repeat it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from hpcluster.core.monitor import Monitor
    from hpcluster.core.parallel import Group
    from hpcluster.model import Model
    from hpcluster.source import Description, Rows


@dataclass
class Sample:
    """The few rows that a result keeps for its report."""

    numbers: np.ndarray  # (m,) rows of the input, ascending
    labels: np.ndarray
    rows: Rows  # as they were clustered: after scaling, and of length 1 under cosine
    ids: np.ndarray | None = None


@dataclass
class Result:
    """All of a result but its per-row datasets, which may be too large to load."""

    model: Model
    about: Description
    n_samples: int  # rows of the input, the skipped ones included
    n_skipped: int = 0
    scaling: tuple[np.ndarray, np.ndarray] | None = None  # offset and spread
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    input_options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    command: str = ""
    seconds: dict[str, np.ndarray] = field(default_factory=dict)  # by phase, then by rank
    sample: Sample | None = None

    @property
    def centers(self) -> np.ndarray:
        """In the input's units."""
        return self.in_input_units(self.model.centers)

    @property
    def n_outliers(self) -> int:
        return self.n_samples - self.n_skipped - int(self.model.sizes.sum())

    def in_input_units(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.scaling is None else rows * self.scaling[1] + self.scaling[0]


def seconds_by_rank(group: Group, monitor: Monitor) -> dict[str, np.ndarray]:
    """Collective. Each phase's seconds on each rank. Communicating is a part of the others."""
    ranks = group.gather_all({**monitor.seconds, "communicating": group.seconds})
    phases = dict.fromkeys(phase for seconds in ranks for phase in seconds)
    return {phase: np.array([seconds.get(phase, 0.0) for seconds in ranks]) for phase in phases}
