"""What a metric tells the algorithms."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from hpcluster.core.errors import InputError
from hpcluster.kernels.base import cost_codes

if TYPE_CHECKING:
    import numpy as np

    from hpcluster.source import Source


class CenterRule(enum.Enum):
    """How the rows of a cluster give its centre."""

    MEAN = enum.auto()
    MEDIAN = enum.auto()


class Metric(ABC):
    """A distance. Its *cost* is what a row adds to the inertia, such as the squared distance."""

    name: str
    code: int  # of its cost, from `kernels.base.cost_codes`
    center_rule = CenterRule.MEAN
    unit_length = False  # rows and centres are scaled to length 1
    inertia_per_cost = 1.0
    cost_is_square = True  # of the distance that users know
    takes_sparse_rows = False
    suits_grid = True  # a box of rows can be settled from its corners
    can_cycle = False  # its centre rule may raise the cost, so that Lloyd may never settle
    # A row whose cost is under this share of the cost from its centre to a point is nearer to
    # its centre than to that point.
    closeness: float

    @property
    def is_euclidean(self) -> bool:
        """Whether its cost is the squared Euclidean distance, of rows as it prepares them."""
        return self.code == cost_codes.EUCLIDEAN

    @abstractmethod
    def move_bounds(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """For each centre, the most that its move can change any row's distance to it."""

    def distances(self, costs: np.ndarray) -> np.ndarray:
        """Costs as users know distances."""
        return costs**0.5 if self.cost_is_square else costs * self.inertia_per_cost

    def check(self, source: Source) -> None:
        """Refuse rows that this metric cannot measure."""
        if source.sparse and not self.takes_sparse_rows:
            raise InputError(
                f"metric={self.name!r} needs dense rows, and {source.about.name} is sparse; "
                "make the rows dense, or fit with euclidean or cosine"
            )
