"""k-means for one count, for the best of a range, or for the count that CLUBS‖ finds."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import closing, nullcontext

import numpy as np

from hpcluster.clubs.options import ClubsOptions
from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.kmeans.fit import check_count, fit_kmeans
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.seeding.parallel import centers_for, summary_of
from hpcluster.metrics import METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.selection import verdict
from hpcluster.selection.cuts import cut_centers
from hpcluster.selection.peaks import has_peaks
from hpcluster.selection.scores import score_labels
from hpcluster.selection.strays import MOST_GROUPS, Strays, find_strays
from hpcluster.selection.verdict import Verdict
from hpcluster.shard.shard import Shard

_SMALL_SHARE, _GROWN_SHARE = 0.1, 0.25  # of a neighbour's rows, before and after k-means


def fit_chosen(shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
    """Collective. As `fit_kmeans`, for the `options.counts` "auto" or a range such as "2:30"."""
    if options.counts == "auto":
        return _fit_from_clubs(shard, options, monitor)
    counts = range(int(options.counts.partition(":")[0]), options.n_clusters + 1)
    check_count(shard, counts[0])
    with monitor.phase("scoring"):
        strays = find_strays(shard, options.seed) if len(counts) > 1 else None
    if strays:
        model, choice = _fit_best_beside(strays, shard, options, counts, monitor)
    else:
        model, choice = _fit_best(shard, options, counts, monitor)
    if counts[0] == 1 and not choice.has_structure:
        model = fit_kmeans(shard, dataclasses.replace(options, n_clusters=1), monitor, "single")
        model.notes += [strays.describe()] if strays else []
        choice = choice._replace(k=1)
    choice.record_in(model, counts[-1])
    return model


def _fit_from_clubs(shard: Shard, options: KMeansOptions, monitor: Monitor) -> Model:
    from hpcluster.clubs.fit import fit_clubs

    def find() -> State:
        others = strays and closing(strays.far.others(shard, 0, options.seed))
        with others or nullcontext(shard) as rows:
            found = fit_clubs(rows, ClubsOptions(seed=options.seed), monitor)
            with monitor.phase("scoring"):
                peaks = has_peaks(rows, found.centers, int(found.sizes.argmax()), options)
        return {"centers": found.centers, "sizes": found.sizes, "structure": peaks}

    def fit(centers: np.ndarray) -> Model:
        k, name = len(centers), f"auto/{len(centers)}"
        if strays and (structure or k > 1):
            counts = range(k, k + MOST_GROUPS + 1)
            return strays.fit_beside(shard, centers, counts, options, monitor, name)
        given = dataclasses.replace(options, n_clusters=k, init=centers)
        return fit_kmeans(shard, given, monitor, name)

    check_count(shard, 1)
    with monitor.phase("scoring"):
        strays = find_strays(shard, options.seed)
    start = monitor.step("clubs", find, revision=2)
    with monitor.phase("scoring"):
        structure = bool(start["structure"] or (strays and strays.are_clusters(shard, options)))
    model = fit(centers := start["centers"])
    if structure and (lost := _have_moved_in(centers, start["sizes"], model)).any():
        model = fit(centers := centers[~lost])
        left_out = plural(int(lost.sum()), "small cluster")
        model.notes.append(f"left out {left_out} that k-means cannot keep from a large neighbour")
    model.attributes |= {"has_structure": structure, "chosen_k": len(centers)}
    model.notes.insert(0, verdict.finding_of_clubs(len(centers), structure))
    return model


def _have_moved_in(start: np.ndarray, sizes: np.ndarray, fitted: Model) -> np.ndarray:
    """Which centres began in a small cluster, and now share the rows of a far larger neighbour."""
    costs_at, hosts = Costs(start), []
    for own, center in enumerate(fitted.centers[: len(start)]):
        costs = costs_at.all(center[None])[0]
        costs[own] = np.inf
        hosts.append(costs.argmin())
    have_grown = fitted.sizes[: len(start)] > _GROWN_SHARE * fitted.sizes[hosts]
    return have_grown & (sizes < _SMALL_SHARE * sizes[hosts])


def _fit_best(
    shard: Shard, options: KMeansOptions, counts: range, monitor: Monitor, prefix: str = ""
) -> tuple[Model, Verdict]:
    """Collective. Checkpoint keys begin with `prefix`."""
    first = counts[0]
    counts = range(first, max(first, min(counts[-1], shard.survey.n_weighted - 1)) + 1)
    table = _score_counts(shard, options, counts, monitor, f"{prefix}selection")

    def fit(k: int, start: np.ndarray | None = None) -> Model:
        """With no `start`, the very result of asking for k. Its scores go into the table."""
        init, name = (options.init, "k") if start is None else (start, "cut")
        given = dataclasses.replace(options, n_clusters=k, init=init)
        model = fit_kmeans(shard, given, monitor, f"{prefix}kmeans/{name}{k}")
        table[k - first] = _scores_of(model, shard, options, monitor)
        return model

    def cut(model: Model, most: int) -> np.ndarray:
        with monitor.phase("scoring"):
            return cut_centers(shard, model.centers, most, options)

    # That fit may end in another optimum than the one that was scored, and lose its lead.
    model = fit(k := verdict.favourite(table))
    while (best := verdict.favourite(table)) != k:
        model = fit(k := best)
    with monitor.phase("scoring"):
        chance = verdict.silhouette_by_chance(shard, options, model.sizes)
        beats_chance = verdict.is_clear(table[k - first], chance)
        largest = int(model.sizes.argmax())
        structure = beats_chance and has_peaks(shard, model.centers, largest, options)
    while structure and len(start := cut(model, table[-1]["k"])) > k:
        model = fit(k := len(start))
        if len(cut(model, k + 1)) > k:  # the least inertia lies in cutting some other cluster
            model = fit(k, start)
    return model, Verdict(table, k, chance, beats_chance, structure, best)


def _fit_best_beside(
    strays: Strays, shard: Shard, options: KMeansOptions, counts: range, monitor: Monitor
) -> tuple[Model, Verdict]:
    """Collective. Choose k without the strays, whose own clusters count towards the range."""
    least = max(1, counts[0] - len(strays.centers))
    with closing(strays.far.others(shard, counts[-1], options.seed)) as ordinary:
        tried = range(max(least, min(counts[0], 2)), counts.stop)
        model, choice = _fit_best(ordinary, options, tried, monitor, "ordinary/")
        with monitor.phase("scoring"):
            stand_out = not choice.has_structure and strays.are_clusters(shard, options)
        if stand_out:
            fewest = dataclasses.replace(options, n_clusters=least)
            model = fit_kmeans(ordinary, fewest, monitor, "ordinary/fewest")
            choice = choice._replace(k=least, has_structure=True, only_far_clusters=True)
    name = f"strays/{choice.k}"
    return strays.fit_beside(shard, model.centers, counts, options, monitor, name), choice


def _score_counts(
    shard: Shard, options: KMeansOptions, counts: range, monitor: Monitor, name: str
) -> list[State]:
    """Collective. A row of scores for each count, as far as the distinct rows go."""
    check_count(shard, counts[0])
    quiet, key = monitor.quiet(), stream_key(options.seed, "selection")
    shares_summary = options.init == "parallel" and options.n_init == 1 and not shard.sparse
    if shares_summary:
        with monitor.phase("seeding"):
            points, weights = summary_of(shard, counts[-1], key, quiet, name)

    def attempt(k: int) -> State:
        given = dataclasses.replace(options, n_clusters=k)
        if shares_summary and k <= len(points):
            with monitor.phase("seeding"):
                metric = METRICS[options.metric]
                search = functools.partial(centers_for, shard, points, weights, k, metric, key)
                given = dataclasses.replace(given, init=shard.group.on_root(search))
        try:
            model = fit_kmeans(shard, given, quiet, f"{name}/{k}")
        except Shortfall:
            if k == counts[0]:
                raise
            return {}
        return _scores_of(model, shard, options, monitor)

    table = []
    for k in counts:
        if not (row := monitor.step(f"{name}/{k}", functools.partial(attempt, k))):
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
