"""k-means for one count, for the best of a range, or for the count that CLUBS‖ finds."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from hpcluster.errors import InputError
from hpcluster.kmeans.fit import TooFewDistinctRows, fit_kmeans
from hpcluster.kmeans.nearest import assign_rows
from hpcluster.metrics import METRICS
from hpcluster.model import Model
from hpcluster.monitor import Listener, Monitor, State
from hpcluster.options import Options
from hpcluster.randomness import stream_key
from hpcluster.selection import verdict
from hpcluster.selection.scores import SCORES, score_labels
from hpcluster.shard import Shard

_MODEL_FIELDS = ("centers", "sizes", "inertia", "n_iter", "converged")


def fit_chosen(shard: Shard, options: Options, monitor: Monitor) -> Model:
    """Collective. As `fit_kmeans`, for the `options.counts` "auto" or a range such as "2:30"."""
    if not isinstance(options.init, str):
        raise InputError("given centres fix the number of clusters; leave out the range, or them")
    if options.counts == "auto":
        return _fit_from_clubs(shard, options, monitor)
    return _fit_best(shard, options, monitor)


def _fit_from_clubs(shard: Shard, options: Options, monitor: Monitor) -> Model:
    from hpcluster.clubs.fit import fit_clubs

    if shard.sparse:
        raise InputError(
            f"k='auto' needs dense rows, and {shard.source.about.name} is sparse; "
            "give a range such as 2:30"
        )

    def find() -> State:
        found = fit_clubs(shard, options, monitor)
        return {"centers": found.centers, "structure": found.attributes["has_structure"]}

    start = monitor.step("clubs", find)
    k, structure = len(start["centers"]), bool(start["structure"])
    given = dataclasses.replace(options, n_clusters=k, init=start["centers"])
    model = fit_kmeans(shard, given, monitor)
    model.attributes["has_structure"] = structure
    finding = f"k = {k} and the start come from CLUBS||"
    model.notes.append(finding if structure else "CLUBS|| finds no clear structure")
    return model


def _fit_best(shard: Shard, options: Options, monitor: Monitor) -> Model:
    first, metric = int(options.counts.partition(":")[0]), METRICS[options.metric]
    last = max(first, min(options.n_clusters, shard.survey.n_weighted - 1))
    quiet = Monitor(Listener(), monitor.journal)
    quiet.seconds = monitor.seconds
    table: list[State] = []
    best: State = {}
    single: State = {}  # the answer where there is no structure, if the range has k = 1

    def attempt(k: int) -> State:
        name = f"selection/{k}"
        try:
            model = fit_kmeans(shard, dataclasses.replace(options, n_clusters=k), quiet, name)
        except TooFewDistinctRows:
            if k == first:
                raise
            return {}
        with monitor.phase("scoring"):
            scores = score_labels(shard, k, metric, stream_key(options.seed, "silhouette"))
        row: State = {"k": k, "inertia": model.inertia, **scores}
        if k == 1 or verdict.favourite([*table, row]) == k:  # only these could be the answer
            row |= {name: getattr(model, name) for name in _MODEL_FIELDS} | model.arrays
            row["notes"] = model.notes
        return row

    for k in range(first, last + 1):
        if not (row := monitor.step(f"selection/{k}", functools.partial(attempt, k))):
            break
        best = row if "centers" in row else best
        table.append({name: row[name] for name in ("k", "inertia", *SCORES)})
        single = row if k == 1 else single
        monitor.listener.note(
            f"k = {k}: inertia {row['inertia']:.7g}, silhouette {row['silhouette']:.3f}"
        )

    with monitor.phase("scoring"):
        assign_rows(shard, best["centers"], options.metric)
        chance = verdict.silhouette_by_chance(shard, options, best["sizes"])
        structure = verdict.is_clear(best, chance)
        if single and not structure:
            best = single
            assign_rows(shard, best["centers"], options.metric)
    columns = {name: np.array([row[name] for row in table]) for name in table[0]}
    elbow = verdict.elbow(columns)
    model = Model(
        "kmeans",
        best["centers"],
        best["sizes"],
        float(best["inertia"]),
        int(best["n_iter"]),
        bool(best["converged"]),
        options.metric,
        {"has_structure": structure, "elbow": elbow, "silhouette_by_chance": chance},
        {name: values for name, values in best.items() if name.startswith("history/")},
        [*best["notes"], verdict.describe(columns, int(best["k"]), elbow, structure, chance)],
    )
    model.arrays |= {f"selection/{name}": values for name, values in columns.items()}
    if table[-1]["k"] < options.n_clusters:
        model.notes.append(f"there are too few distinct rows to score k above {table[-1]['k']}")
    return model
