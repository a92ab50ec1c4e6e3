"""A whole k-means fit: check, seed, iterate, and keep the best start."""

from __future__ import annotations

import time

import numpy as np

from hpcluster.errors import InputError
from hpcluster.kmeans.lloyd import Lloyd
from hpcluster.kmeans.nearest import assign_rows
from hpcluster.kmeans.rules import check_combination
from hpcluster.kmeans.seeding import seed_centers
from hpcluster.model import Model
from hpcluster.monitor import Monitor, State
from hpcluster.options import Options
from hpcluster.preparation import LARGEST_VALUE
from hpcluster.shard import Shard


class TooFewDistinctRows(InputError):
    """Some clusters cannot have rows. `model` is the fit with those left empty."""

    def __init__(self, model: Model, name: str, n_distinct: int) -> None:
        super().__init__(
            f"{name} has only {n_distinct} distinct rows, fewer than the {len(model.centers)} "
            f"clusters asked for; choose at most {n_distinct}"
        )
        self.model, self.n_distinct = model, n_distinct


def fit_kmeans(
    shard: Shard, options: Options, monitor: Monitor | None = None, name: str = "kmeans"
) -> Model:
    """Collective. Leaves each row's label in its block. Checkpoint keys begin with `name`."""
    monitor = monitor or Monitor()
    _check(shard, options)
    n_starts = options.n_init if isinstance(options.init, str) else 1
    best: State = {}
    labelled: list[int] = []  # the starts that this run has labelled the rows for

    def run(start: int) -> State:
        labelled.append(start)
        return _run_start(shard, options, start, monitor, f"{name}/{start}")

    for start in range(n_starts):
        result = monitor.step(f"{name}/{start}", lambda: run(start))  # noqa: B023
        if n_starts > 1:
            monitor.listener.note(
                f"start {start + 1} of {n_starts}: inertia {result['inertia']:.7g}"
            )
        if not best or result["inertia"] < best["inertia"]:
            best, best_start = result, start
    if labelled[-1:] != [best_start]:
        with monitor.phase("iterating"):
            assign_rows(shard, best["centers"], options.metric)
    model = Model(
        "kmeans",
        best["centers"],
        best["sizes"],
        float(best["inertia"]),
        len(best["shifts"]),
        bool(best["converged"]),
        options.metric,
        arrays={"history/changed": best["changed"], "history/shift": best["shifts"]},
    )
    if best["n_filled"] < options.n_clusters:
        raise TooFewDistinctRows(model, shard.source.about.name, int(best["n_filled"]))
    return model


def _run_start(shard: Shard, options: Options, start: int, monitor: Monitor, name: str) -> State:
    saved = monitor.journal.recall(f"{name}/lloyd")
    if saved is None:
        with monitor.phase("seeding"):
            step = f"{name}/seeding"
            saved = monitor.step(
                step, lambda: {"centers": seed_centers(shard, options, start, monitor, step)}
            )
    changed, shifts = list(saved.get("changed", ())), list(saved.get("shifts", ()))

    def progress() -> State:
        return {
            "centers": lloyd.centers,
            "converged": lloyd.converged,
            "changed": np.array(changed, np.int64),
            "shifts": np.array(shifts, np.float64),
        }

    with monitor.phase("iterating"), Lloyd(shard, options, saved["centers"]) as lloyd:
        if shifts:
            lloyd.resume(saved["labelled_by"], len(shifts), bool(saved["converged"]))
        began = time.perf_counter()
        for iteration in lloyd.iterate():
            changed.append(iteration.n_changed)
            shifts.append(iteration.shift)
            monitor.listener.iteration(*iteration, time.perf_counter() - began)
            monitor.journal.keep(f"{name}/lloyd", progress() | {"labelled_by": lloyd.labelled_by})
            if not lloyd.converged:
                shard.rebalance(restart=iteration.number == 1)
            began = time.perf_counter()
        inertia = lloyd.finish()
    n_filled = np.count_nonzero(lloyd.means.weights)
    return progress() | {"inertia": inertia, "sizes": lloyd.means.sizes, "n_filled": n_filled}


def _check(shard: Shard, options: Options) -> None:
    k, name, n_usable = options.n_clusters, shard.source.about.name, shard.survey.n_weighted
    if shard.n_samples and not n_usable:
        raise InputError(f"every weight of {name} is zero; there is nothing to cluster")
    check_combination(shard, options)
    if k > n_usable:
        kind = "rows" if n_usable == shard.source.n_samples else "usable rows of positive weight"
        remedy = f"choose at most {n_usable}" if n_usable else "there is nothing to cluster"
        raise InputError(
            f"n_clusters={k} exceeds the {n_usable} {kind} in {name} "
            f"(n_samples={n_usable}); {remedy}"
        )
    if isinstance(options.init, str):
        return
    given = np.asarray(options.init, np.float64)
    if given.shape != (k, shard.n_features):
        raise InputError(
            f"the shape of the initial centers {given.shape} does not match the number of "
            f"clusters and features, {(k, shard.n_features)}; give one row for each cluster"
        )
    if not (np.abs(given) <= LARGEST_VALUE).all():
        raise InputError("the initial centers hold NaN, infinity or a huge value; fix them")
