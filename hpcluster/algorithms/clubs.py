"""CLUBS‖."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpcluster.algorithms.base import Algorithm, Labeler

if TYPE_CHECKING:
    from hpcluster.clubs.model import ClubsModel
    from hpcluster.clubs.options import ClubsOptions
    from hpcluster.core.monitor import Monitor
    from hpcluster.model import Model
    from hpcluster.report.canvas import Chart
    from hpcluster.result import Result
    from hpcluster.shard.memory.needs import Capacity, Needs
    from hpcluster.shard.shard import Shard


class Clubs(Algorithm["ClubsOptions", "ClubsModel"]):
    """Find the clusters and the outliers with CLUBS||. It needs no parameter."""

    name, title = "clubs", "CLUBS‖"
    summary = "CLUBS||: find the clusters and the outliers, with no parameter"
    examples = """\
hpcluster clubs                                   cluster a generated sample; writes no file
mpirun -n 16 hpcluster clubs points.h5 -o result.h5
hpcluster clubs points.h5 --rules paper
"""
    iterates = False
    score_name = "outlier_scores"

    @property
    def options_class(self) -> type[ClubsOptions]:
        from hpcluster.clubs.options import ClubsOptions

        return ClubsOptions

    def needs(self, options: ClubsOptions, capacity: Capacity) -> Needs:
        from hpcluster.clubs.memory import clubs_needs

        return clubs_needs(capacity)

    def fit(self, shard: Shard, options: ClubsOptions, monitor: Monitor) -> Model:
        from hpcluster.clubs.fit import fit_clubs

        return fit_clubs(shard, options, monitor)

    def unpack(self, model: Model) -> ClubsModel:
        from hpcluster.clubs.model import ClubsModel

        return ClubsModel.checked(model)

    def labeler(self, parts: ClubsModel, shard: Shard, scores: bool) -> Labeler:
        return lambda block: parts.label(block, scores)

    def charts(self, result: Result) -> Sequence[Chart | None]:
        from hpcluster.report import clubs_charts

        return clubs_charts.blocks_chart(result), clubs_charts.tree_chart(result)
