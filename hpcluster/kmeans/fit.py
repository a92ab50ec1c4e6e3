"""A whole k-means fit: check, seed, iterate, and keep the best start."""

from __future__ import annotations

import time

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor, State
from hpcluster.kmeans.divided import open_lloyd
from hpcluster.kmeans.nearest import assign_rows
from hpcluster.kmeans.seeding.start import seed_centers
from hpcluster.kmeans.update.rules import check_combination
from hpcluster.model import Model
from hpcluster.options import Options
from hpcluster.preparation.preparer import LARGEST_VALUE
from hpcluster.shard.shard import Shard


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
    if period := int(best["period"]):
        model.notes.append(f"stopped in a cycle: the centres repeat every {period} iterations")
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
            "converged": lloyd.converged,
            "changed": np.array(changed, np.int64),
            "shifts": np.array(shifts, np.float64),
            "visited": np.array(lloyd.visited, np.int64),
        }

    def keep() -> None:
        both = {"centers": lloyd.centers, "labelled_by": lloyd.labelled_by}
        state = progress() | {key: lloyd.whole(own) for key, own in both.items() if own is not None}
        monitor.journal.keep(f"{name}/lloyd", state)

    with monitor.phase("iterating"), open_lloyd(shard, options, saved["centers"]) as lloyd:
        if shifts:
            converged, visited = bool(saved["converged"]), saved["visited"]
            lloyd.resume(saved["labelled_by"], len(shifts), converged, visited)
        del saved
        if divided := lloyd.n_parts > 1:
            teams = shard.group.size // lloyd.n_parts
            monitor.listener.note(f"split {teams}x{lloyd.n_parts}: the centres are divided")
        began = time.perf_counter()
        for iteration in lloyd.iterate():
            changed.append(iteration.n_changed)
            shifts.append(iteration.shift)
            monitor.listener.iteration(*iteration, time.perf_counter() - began)
            if not divided or monitor.journal.due():  # gathering centres takes time and memory
                keep()
            if not divided and not lloyd.converged:
                shard.rebalance(restart=iteration.number == 1)
            began = time.perf_counter()
        result = progress() | {"inertia": lloyd.finish(), "period": lloyd.period}
        result["sizes"] = lloyd.whole(lloyd.means.sizes)
        result["n_filled"] = np.count_nonzero(lloyd.whole(lloyd.means.weights))
        del lloyd.means  # room for the whole centres
        return result | {"centers": lloyd.whole(lloyd.centers)}


def check_count(shard: Shard, k: int) -> None:
    name, n_usable = shard.source.about.name, shard.survey.n_weighted
    if shard.n_samples and not n_usable:
        raise InputError(f"every weight of {name} is zero; there is nothing to cluster")
    if k > n_usable:
        kind = "rows" if n_usable == shard.source.n_samples else "usable rows of positive weight"
        remedy = f"choose at most {n_usable}" if n_usable else "there is nothing to cluster"
        raise InputError(
            f"n_clusters={k} exceeds the {n_usable} {kind} in {name} "
            f"(n_samples={n_usable}); {remedy}"
        )


def _check(shard: Shard, options: Options) -> None:
    k = options.n_clusters
    if 0 < shard.survey.largest < 1 / LARGEST_VALUE:
        raise InputError(
            f"no value of {shard.source.about.name} is larger than {shard.survey.largest:g}, "
            "so that squared distances would vanish; rescale it"
        )
    check_combination(shard, options)
    check_count(shard, k)
    if isinstance(options.init, str):
        return
    given = np.asarray(options.init, np.float64)
    if given.shape != (k, shard.n_features):
        raise InputError(
            f"the shape of the initial centers {given.shape} does not match the number of "
            f"clusters and features, {(k, shard.n_features)}; give one row for each cluster"
        )
    if not -LARGEST_VALUE <= given.min() <= given.max() <= LARGEST_VALUE:
        raise InputError("the initial centers hold NaN, infinity or a huge value; fix them")
