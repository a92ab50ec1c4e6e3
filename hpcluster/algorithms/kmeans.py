"""k-means, for one number of clusters or the best of several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpcluster.algorithms.base import Algorithm, Labeler
from hpcluster.core.errors import InputError
from hpcluster.kmeans.split.names import check_columns, possible_parts
from hpcluster.metrics import METRICS, Metric

if TYPE_CHECKING:
    import numpy as np

    from hpcluster.core.monitor import Monitor
    from hpcluster.core.parallel import Group
    from hpcluster.kmeans.options import KMeansOptions
    from hpcluster.model import Model
    from hpcluster.options.preparation import PreparationOptions
    from hpcluster.report.canvas import Chart
    from hpcluster.result import Result
    from hpcluster.shard.memory.needs import Capacity, Needs
    from hpcluster.shard.shard import Shard
    from hpcluster.source import Source


class KMeans(Algorithm["KMeansOptions", "tuple[np.ndarray, Metric]"]):
    """Divide the rows into K clusters with k-means. Run it alone, or under mpirun or srun."""

    name, title, summary = "kmeans", "k-means", "k-means, seeded by k-means||"
    usage = "[INPUT ...] -k K [options]"
    examples = """\
hpcluster kmeans                                  cluster a generated sample; writes no file
hpcluster kmeans customers.csv -k 5 --scale standard
hpcluster kmeans points.h5 -k 2:30                choose the number of clusters
mpirun -n 16 hpcluster kmeans points.h5 -k 100 -o result.h5
hpcluster kmeans points.h5 --init result.h5 --tol 0 -o final.h5
"""

    @property
    def options_class(self) -> type[KMeansOptions]:
        from hpcluster.kmeans.options import KMeansOptions

        return KMeansOptions

    def read_options(
        self, typed: dict[str, Any], has_input: bool, group: Group
    ) -> tuple[KMeansOptions, tuple[str, ...]]:
        from hpcluster.kmeans.options import SEEDINGS, KMeansOptions

        start = typed.get("init", KMeansOptions.init)
        if start in SEEDINGS:
            if has_input and "n_clusters" not in typed:
                raise InputError(
                    "say how many clusters with -k: a count, a range such as 2:30, or auto"
                )
            return KMeansOptions(**typed), ()
        from hpcluster.store.inputs.centers import read_centers

        given = group.on_root(lambda: read_centers(start, SEEDINGS))
        if typed.get("n_clusters", len(given)) != len(given):
            raise InputError(f"{start} holds {len(given)} centres; leave out -k, or make it match")
        typed = typed | {"n_clusters": len(given), "init": given}
        return KMeansOptions(**typed), (start,)

    def defaults_for(self, source: Source, options: KMeansOptions) -> dict[str, Any]:
        return {"metric": "cosine"} if source.about.documents else {}

    def metric(self, options: KMeansOptions) -> Metric:
        return METRICS[options.metric]

    def check(
        self, source: Source, options: KMeansOptions, preparation: PreparationOptions, group: Group
    ) -> None:
        from hpcluster.kmeans.fit import check_centers
        from hpcluster.kmeans.search.kinds import SEARCHES

        name = source.about.name
        possible_parts(options.split, group.size)
        check_columns(options.split, options.metric, source.sparse)
        if source.sparse and not SEARCHES[options.search].takes_sparse_rows:
            others = ", ".join(it.name for it in SEARCHES.values() if it.takes_sparse_rows)
            raise InputError(
                f"search={options.search!r} needs dense rows, and {name} is sparse; "
                f"choose from {others}"
            )
        if options.counts and not isinstance(options.init, str):
            raise InputError("given centres fix the number of clusters; give one n_clusters")
        if source.sparse and options.counts == "auto":
            raise InputError(
                f"k='auto' needs dense rows, and {name} is sparse; give a range such as 2:30"
            )
        if options.has_given_centers:
            check_centers(options.init, options.n_clusters, source.original)

    def needs(self, options: KMeansOptions, capacity: Capacity) -> Needs:
        from hpcluster.kmeans.memory import fit_needs

        needs = fit_needs(options, capacity)
        if options.counts:
            from hpcluster.selection.memory import selection_needs

            needs = selection_needs(needs, options.n_clusters, capacity)
        if options.counts == "auto":
            from hpcluster.clubs.memory import clubs_needs

            return needs.or_else(clubs_needs(capacity))
        return needs

    def fit(self, shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
        from dataclasses import replace

        from hpcluster.kmeans.far_rows import note_on_far_clusters
        from hpcluster.kmeans.fit import check_centers, fit_kmeans

        def in_shard_units(centers: np.ndarray) -> np.ndarray:
            check_centers(centers, options.n_clusters, shard.source)
            return shard.preparation.centers_of(centers)

        if options.counts:
            from hpcluster.selection.fit import fit_chosen

            return fit_chosen(shard, options, monitor)
        if callable(init := options.init):
            options = replace(options, init=lambda: in_shard_units(init()))
        elif options.has_given_centers:
            options = replace(options, init=in_shard_units(init))
        model = fit_kmeans(shard, options, monitor)
        if note := note_on_far_clusters(shard, model, options.seed):
            model.notes.append(note)
        return model

    def later_stages(self, options: KMeansOptions) -> KMeansOptions:
        from dataclasses import replace

        return replace(
            options, init="random", counts="", n_init=1, max_iter=10, tol=0.0, split="auto"
        )

    def unpack(self, model: Model) -> tuple[np.ndarray, Metric]:
        return model.centers, METRICS[model.metric]

    def labeler(self, parts: tuple[np.ndarray, Metric], shard: Shard, scores: bool) -> Labeler:
        from hpcluster.kmeans.nearest import nearest_labeler

        return nearest_labeler(shard, *parts)

    def facts(self, model: Model) -> dict[str, Any]:
        scores = model.arrays_under("selection/")
        return {"selection": scores} if scores else {}

    def charts(self, result: Result) -> Sequence[Chart | None]:
        from hpcluster.report import charts

        return charts.selection_chart(result), charts.convergence_chart(result)
