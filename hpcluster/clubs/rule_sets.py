"""The rule sets, by name. Each imports its rules only when it is built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from hpcluster.core.registry import Registry

if TYPE_CHECKING:
    from hpcluster.clubs.sample import PointSample
    from hpcluster.clubs.space import Space
    from hpcluster.clubs.state import Rules
    from hpcluster.shard.shard import Shard


class RuleSet(ABC):
    name: str

    @abstractmethod
    def build(self, shard: Shard, rows: PointSample, rate: float, space: Space) -> Rules:
        """Collective. `rows` is a sample of the shard in its own columns, drawn at `rate`."""


class Adaptive(RuleSet):
    name = "adaptive"

    def build(self, shard: Shard, rows: PointSample, rate: float, space: Space) -> Rules:
        from hpcluster.clubs.adaptive.rules import AdaptiveRules

        return AdaptiveRules(rows, rate, space)


class Paper(RuleSet):
    name = "paper"

    def build(self, shard: Shard, rows: PointSample, rate: float, space: Space) -> Rules:
        from hpcluster.clubs.paper.rules import PaperRules

        return PaperRules(shard, rows, space)


RULE_SETS: Registry[RuleSet] = Registry("rule set", Adaptive(), Paper())
