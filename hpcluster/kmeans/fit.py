"""A whole k-means fit: check, seed, iterate, and keep the best start."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from hpcluster.core.errors import InputError, Stopped
from hpcluster.core.monitor import Monitor, State
from hpcluster.kmeans.levels.partition import CLUSTER
from hpcluster.kmeans.lloyd import Lloyd
from hpcluster.kmeans.nearest import nearest_labeler
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.seeding.start import seed_start
from hpcluster.kmeans.split.choice import open_split
from hpcluster.kmeans.split.labelling import LabellingSplit
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.metrics import METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.preparation.preparer import LARGEST_VALUE
from hpcluster.shard.shard import Shard
from hpcluster.source import Source


def fit_kmeans(
    shard: Shard, options: KMeansOptions, monitor: Monitor | None = None, name: str = "kmeans"
) -> Model:
    """Collective. Leaves each row's label in its block. Checkpoint keys begin with `name`."""
    monitor = monitor or Monitor()
    _check(shard, options)
    n_starts = 1 if options.has_given_centers else options.n_init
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
            shard.map(nearest_labeler(shard, best["centers"], METRICS[options.metric]))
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
    if (n_filled := int(best["n_filled"])) < options.n_clusters:
        finding = f"{shard.source.about.name} has only {n_filled} distinct rows"
        raise Shortfall(finding, n_filled, options.n_clusters, lambda: model)
    return model


def fit_anyway(
    shard: Shard, options: KMeansOptions, monitor: Monitor | None = None, name: str = "kmeans"
) -> Model:
    """Collective. As `fit_kmeans`, but clusters are left empty if the distinct rows are too few."""
    try:
        return fit_kmeans(shard, options, monitor, name)
    except Shortfall as shortfall:
        return shortfall.fit_anyway()


def _run_start(
    shard: Shard, options: KMeansOptions, start: int, monitor: Monitor, name: str
) -> State:
    saved = monitor.recall(f"{name}/lloyd")
    if saved is None:
        with monitor.phase("seeding"):
            step = f"{name}/seeding"
            saved = monitor.step(step, lambda: seed_start(shard, options, start, monitor, step))
    changed, shifts = list(saved.get("changed", ())), list(saved.get("shifts", ()))
    least_gain, is_settled = saved.get("least_gain"), saved.get("settled", False)
    opened: Callable[..., RowSplit] = open_split
    if is_settled and options.split in ("auto", "rows"):
        opened = LabellingSplit
    else:
        shard.drop_state(CLUSTER)

    def progress() -> State:
        return {
            "converged": lloyd.converged,
            "changed": np.array(changed, np.int64),
            "shifts": np.array(shifts, np.float64),
            "visited": np.array(lloyd.visited, np.int64),
        }

    def snapshot() -> State:
        own = {"centers": lloyd.centers, "labelled_by": lloyd.labelled_by}
        return progress() | own | {"least_gain": least_gain, "tolerance": lloyd.tolerance}

    with monitor.phase("iterating"), opened(shard, options, saved["centers"]) as split:
        lloyd = Lloyd(split, saved["centers"], least_gain)
        lloyd.n_iter, lloyd.converged = len(shifts), bool(is_settled)
        if "labelled_by" in saved:
            lloyd.tolerance = saved.get("tolerance")
            converged, visited = bool(saved["converged"]), saved["visited"]
            lloyd.resume(saved["labelled_by"], len(shifts), converged, visited)
        del saved
        if split.description:
            monitor.listener.note(split.description)
        monitor.listener.expect_iterations(options.max_iter)
        began = time.perf_counter()
        with _keeping(split, monitor, f"{name}/lloyd") as keep:
            for iteration in lloyd.iterate():
                changed.append(iteration.n_changed)
                shifts.append(iteration.shift)
                monitor.listener.iteration(*iteration, time.perf_counter() - began)
                keep(snapshot())
                if split.holds_all_centers and not lloyd.converged:
                    shard.rebalance(restart=iteration.number == 1)
                began = time.perf_counter()
            result = progress() | {"inertia": lloyd.finish(), "period": lloyd.period}
        result["sizes"] = split.whole(split.means.sizes)
        result["n_filled"] = np.count_nonzero(split.whole(split.means.weights))
        del split.means  # room for the whole centres
        return result | {"centers": split.whole_centers(lloyd.centers)}


@contextmanager
def _keeping(split: RowSplit, monitor: Monitor, key: str) -> Iterator[Callable[[State], None]]:
    """Collective. What keeps Lloyd's state after an iteration, given this rank's own centres.

    Gathering divided centres takes time and memory, so it waits for a checkpoint or a signal.
    """
    waiting: list[State] = []

    def gather_and_keep(state: State) -> None:
        whole = {name: split.whole_centers(state[name]) for name in ("centers", "labelled_by")}
        monitor.keep(key, state | whole)

    def keep(state: State) -> None:
        waiting.clear()
        if split.holds_all_centers or monitor.journal.due():
            gather_and_keep(state)
        elif monitor.journal.remembers:
            waiting.append(state)

    try:
        yield keep
    except Stopped:
        if waiting:
            gather_and_keep(waiting.pop())
        raise
    finally:
        waiting.clear()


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


def _check(shard: Shard, options: KMeansOptions) -> None:
    if 0 < shard.survey.largest < 1 / LARGEST_VALUE:
        raise InputError(
            f"no value of {shard.source.about.name} is larger than {shard.survey.largest:g}, "
            "so that squared distances would vanish; rescale it"
        )
    check_count(shard, options.n_clusters)


def check_centers(given: np.ndarray, k: int, source: Source) -> None:
    """Refuse starting centres that do not suit the input."""
    if given.ndim == 2 and given.shape[1] != source.n_features:
        raise InputError(
            f"the shape of the initial centers {given.shape} does not match the number of "
            f"features: they have {given.shape[1]} columns, but {source.about.name} has "
            f"{source.n_features}"
        )
    if given.shape != (k, source.n_features):
        raise InputError(
            f"the shape of the initial centers {given.shape} does not match the number of "
            f"clusters and features, {(k, source.n_features)}; give one row for each cluster"
        )
    if not -LARGEST_VALUE <= given.min() <= given.max() <= LARGEST_VALUE:
        raise InputError("the initial centers hold NaN, infinity or a huge value; fix them")
