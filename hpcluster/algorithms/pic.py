"""Power iteration clustering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpcluster.algorithms.base import Algorithm, Labeler
from hpcluster.core.errors import InputError
from hpcluster.metrics import METRICS, Metric

if TYPE_CHECKING:
    from hpcluster.core.monitor import Monitor
    from hpcluster.core.parallel import Group
    from hpcluster.model import Model
    from hpcluster.options.preparation import PreparationOptions
    from hpcluster.options.resources import Resources
    from hpcluster.pic.labeling import PicModel
    from hpcluster.pic.options import PicOptions
    from hpcluster.report.canvas import Chart
    from hpcluster.result import Result
    from hpcluster.shard.memory.needs import Capacity, Needs
    from hpcluster.shard.shard import Shard
    from hpcluster.source import Source


class PowerIteration(Algorithm["PicOptions", "PicModel"]):
    """Power iteration clustering: K clusters of any shape, from points or from a graph."""

    name, title = "pic", "Power iteration"
    summary = "power iteration clustering: clusters of any shape, from points or a graph"
    usage = "INPUT [INPUT ...] -k K [options]"
    examples = """\
hpcluster pic moons.csv -k 2
mpirun -n 16 hpcluster pic points.h5 -k 32 -o result.h5
hpcluster pic edges.csv -k 10 --affinity edges
"""
    needs_input = True

    @property
    def options_class(self) -> type[PicOptions]:
        from hpcluster.pic.options import PicOptions

        return PicOptions

    def defaults_for(self, source: Source, options: PicOptions) -> dict[str, Any]:
        return {"metric": "cosine"} if source.about.documents and not options.takes_graph else {}

    def metric(self, options: PicOptions) -> Metric:
        return METRICS[options.metric]

    def check(
        self, source: Source, options: PicOptions, preparation: PreparationOptions, group: Group
    ) -> None:
        if options.takes_graph and (options.metric, preparation.scale) != ("euclidean", "none"):
            raise InputError("a metric and a scale apply to points, not to a graph; leave them out")
        prepares = source.original is not source or source.original.masked
        if options.takes_graph and prepares:
            raise InputError(
                "steps, column weights and a mask apply to points, not to a graph; leave them out"
            )

    def clustered(
        self,
        source: Source,
        options: PicOptions,
        resources: Resources,
        group: Group,
        monitor: Monitor,
    ) -> Source:
        from hpcluster.pic.graph import as_graph
        from hpcluster.shard.memory.limits import find_budget

        if not options.takes_graph:
            return source
        budget = find_budget(group, resources.memory).n_bytes
        return as_graph(source, options.affinity, group, budget, monitor)

    def needs(self, options: PicOptions, capacity: Capacity) -> Needs:
        from hpcluster.pic.memory import pic_needs

        return pic_needs(options, capacity)

    def fit(self, shard: Shard, options: PicOptions, monitor: Monitor) -> Model:
        from hpcluster.pic.fit import fit_pic

        return fit_pic(shard, options, monitor)

    def unpack(self, model: Model) -> PicModel:
        from hpcluster.pic.labeling import PicModel

        return PicModel.of(
            model.arrays, len(model.centers), model.centers.shape[1], METRICS[model.metric]
        )

    def labelled(
        self, source: Source, result: Result, resources: Resources, group: Group, monitor: Monitor
    ) -> Source:
        options = self.options_class(affinity=result.options.get("affinity", "landmarks"))
        if result.about.fingerprint and source.about.is_same_data(result.about.fingerprint):
            return self.clustered(source, options, resources, group, monitor)
        if options.affinity == "edges":
            raise InputError(
                "this result holds the clusters of one list of edges, and cannot label another; "
                "run pic on all the edges together"
            )
        return source

    def labeler(self, parts: PicModel, shard: Shard, scores: bool) -> Labeler:
        return parts.labeler(shard, scores)

    def has_scores(self, parts: PicModel) -> bool:
        return parts.landmarks is not None

    def charts(self, result: Result) -> Sequence[Chart | None]:
        from hpcluster.report import charts

        return [charts.spectrum_chart(result)]
