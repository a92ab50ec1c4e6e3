"""k-means for one count, for the best of a range, or for the count that CLUBS‖ finds."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from hpcluster.clubs.options import ClubsOptions
from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.fit import check_count, fit_kmeans
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.seeding.parallel import summary_of
from hpcluster.kmeans.seeding.summary import best_centers
from hpcluster.metrics import METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.selection import verdict
from hpcluster.selection.scores import score_labels
from hpcluster.shard.shard import Shard


def fit_chosen(shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
    """Collective. As `fit_kmeans`, for the `options.counts` "auto" or a range such as "2:30"."""
    if options.counts == "auto":
        return _fit_from_clubs(shard, options, monitor)
    return _fit_best(shard, options, monitor)


def _fit_from_clubs(shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
    from hpcluster.clubs.fit import fit_clubs

    def find() -> State:
        found = fit_clubs(shard, ClubsOptions(seed=options.seed), monitor)
        return {"centers": found.centers, "structure": found.attributes["has_structure"]}

    start = monitor.step("clubs", find)
    k, structure = len(start["centers"]), bool(start["structure"])
    given = dataclasses.replace(options, n_clusters=k, init=start["centers"])
    model = fit_kmeans(shard, given, monitor)
    model.attributes["has_structure"] = structure
    finding = f"k = {k} and the start come from CLUBS||"
    model.notes.append(finding if structure else "CLUBS|| finds no clear structure")
    return model


def _fit_best(shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
    first = int(options.counts.partition(":")[0])
    counts = range(first, max(first, min(options.n_clusters, shard.survey.n_weighted - 1)) + 1)
    table = _score_counts(shard, options, counts, monitor)

    # The favourite is fitted again, so that it is the very result of asking for that k.
    k = verdict.favourite(table)
    model = fit_kmeans(shard, dataclasses.replace(options, n_clusters=k), monitor)
    table[k - first] = _scores_of(model, shard, options, monitor)
    with monitor.phase("scoring"):
        chance = verdict.silhouette_by_chance(shard, options, model.sizes)
    structure = verdict.is_clear(table[k - first], chance)
    if first == 1 and not structure:
        model = fit_kmeans(shard, dataclasses.replace(options, n_clusters=1), monitor, "single")

    columns = {name: np.array([row[name] for row in table]) for name in table[0]}
    elbow = verdict.elbow(columns)
    model.attributes |= {"has_structure": structure, "elbow": elbow, "silhouette_by_chance": chance}
    model.arrays |= {f"selection/{name}": values for name, values in columns.items()}
    model.notes.append(verdict.describe(columns, len(model.centers), elbow, structure, chance))
    if table[-1]["k"] < options.n_clusters:
        model.notes.append(f"there are too few distinct rows to score k above {table[-1]['k']}")
    return model


def _score_counts(
    shard: Shard, options: KMeansOptions, counts: range, monitor: Monitor
) -> list[State]:
    """Collective. A row of scores for each count, as far as the distinct rows go."""
    check_count(shard, counts[0])
    quiet, key = monitor.quiet(), stream_key(options.seed, "selection")
    shares_summary = options.init == "parallel" and options.n_init == 1 and not shard.sparse
    if shares_summary:
        with monitor.phase("seeding"):
            points, weights = summary_of(shard, counts[-1], key, quiet, "selection")

    def attempt(k: int) -> State:
        given = dataclasses.replace(options, n_clusters=k)
        if shares_summary and k <= len(points):
            with monitor.phase("seeding"):
                search = functools.partial(best_centers, points, weights, k, key, shard.n_samples)
                given = dataclasses.replace(given, init=shard.group.on_root(search))
        try:
            model = fit_kmeans(shard, given, quiet, f"selection/{k}")
        except Shortfall:
            if k == counts[0]:
                raise
            return {}
        return _scores_of(model, shard, options, monitor)

    table = []
    for k in counts:
        if not (row := monitor.step(f"selection/{k}", functools.partial(attempt, k))):
            break
        table.append(row)
        found = f"inertia {row['inertia']:.7g}, silhouette {row['silhouette']:.3f}"
        monitor.listener.note(f"k = {k}: {found}")
    return table


def _scores_of(model: Model, shard: Shard, options: KMeansOptions, monitor: Monitor) -> State:
    k, key = len(model.centers), stream_key(options.seed, "silhouette")
    with monitor.phase("scoring"):
        scores = score_labels(shard, k, METRICS[options.metric], key)
    return {"k": k, "inertia": model.inertia, **scores}
