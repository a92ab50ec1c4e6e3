"""How an algorithm declares the memory that it takes beside the rows."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.options.resources import Resources
from hpcluster.shard.memory.limits import MB, Budget, find_budget, size_text
from hpcluster.source import Source

if TYPE_CHECKING:  # commands that only read a result load no compiler
    from hpcluster.preparation import Preparation

ALLOWANCE = 24 * MB  # of working arrays, which a budget of any size permits


class Needs(NamedTuple):
    """Bytes on each rank."""

    model: int = 0  # centres and sums, or whatever else is replicated
    samples: int = 0  # rows that are drawn, and their copies
    state_per_row: int = 4  # may go to disk; a label takes 4
    block_rows: int = 0  # blocks shorter than this are slow

    def or_else(self, other: Needs) -> Needs:
        """Enough for either of two steps that follow each other."""
        return Needs(*map(max, self, other))


def require_room(need: int, budget: int, what: str, remedy: str = "") -> None:
    """Refuse what can neither fit in a rank's budget nor go to disk."""
    if need > budget + 2 * ALLOWANCE:
        raise InputError(
            f"{what} needs about {size_text(need)} of memory on each rank, which has "
            f"{size_text(budget)}; {remedy and remedy + ', or '}allow more with --memory"
        )


class Capacity:
    """What a job has to work with. Building one is collective.

    Its `source` has the shape of the rows as they are clustered, which a preparation may change.
    """

    def __init__(
        self, source: Source, group: Group, resources: Resources, preparation: Preparation
    ) -> None:
        self.source, self.group = preparation.outline(source), group
        self.resources, self.preparation = resources, preparation
        self.n_threads = resources.n_threads or group.share_of_cores()

    @cached_property
    def budget(self) -> Budget:
        """Collective at its first use. Finding it takes as long as a small fit does."""
        return find_budget(self.group, self.resources.memory)

    @property
    def row_bytes(self) -> int:
        """Of a row with its weight, as it is clustered."""
        return bytes_per_row(self.source, self.preparation.dtype_of(self.source))


def bytes_per_row(source: Source, dtype: np.dtype) -> int:
    value_bytes = dtype.itemsize + 4 * source.sparse
    return source.values_per_row * value_bytes + 8 * source.sparse + 8 * source.weighted
