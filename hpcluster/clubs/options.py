"""The options of CLUBS‖."""

from __future__ import annotations

from dataclasses import dataclass

from hpcluster.clubs.rule_sets import RULE_SETS
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.fields import at_least, count, option


@dataclass(frozen=True, eq=False, kw_only=True)
class ClubsOptions(AlgorithmOptions):
    rules: str = option(
        "adaptive",
        "'paper' is the published rule set (default: {default})",
        choices=RULE_SETS,
    )
    min_cluster_size: int | None = option(
        None,
        "smaller clusters join a neighbour or the noise (default: found from the data)",
        flags=("--min-size",),
        metavar="N",
        parse=count,
        whole=at_least(1),
    )
