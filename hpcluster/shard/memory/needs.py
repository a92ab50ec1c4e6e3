"""How an algorithm declares the memory that it takes beside the rows."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from hpcluster.core.parallel import Group
from hpcluster.options.resources import Resources
from hpcluster.preparation import Preparation
from hpcluster.shard.memory.limits import MB, Budget, find_budget
from hpcluster.source import Source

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


class Capacity:
    """What a job has to work with. Building one is collective."""

    def __init__(
        self, source: Source, group: Group, resources: Resources, preparation: Preparation
    ) -> None:
        self.source, self.group = source, group
        self.resources, self.preparation = resources, preparation
        self.n_threads = resources.n_threads or group.share_of_cores()

    @cached_property
    def budget(self) -> Budget:
        """Collective at its first use. Finding it takes as long as a small fit does."""
        return find_budget(self.group, self.resources.memory)

    @property
    def row_bytes(self) -> int:
        """Of a row with its weight, as it is clustered."""
        source = self.source
        value_bytes = self.preparation.dtype_of(source).itemsize + 4 * source.sparse
        return source.values_per_row * value_bytes + 8 * source.sparse + 8 * source.weighted
