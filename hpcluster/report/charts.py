"""Figures of a result's summaries: sizes, profiles, convergence, the choice of k, and time."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from hpcluster.core.wording import number, shortened
from hpcluster.report import profiles
from hpcluster.report.canvas import ACCENT, INK, Chart, new_figure, palette
from hpcluster.report.profiles import Profile
from hpcluster.result import Result

_MARK = "#d9822b"
_MOST_BARS, _MOST_STEPS, _MOST_DOTS = 50, 2000, 20_000
_PROFILE_CLUSTERS, _PROFILE_COLUMNS = 30, 30
_SCORES = {
    "inertia": "inertia: look for the elbow",
    "silhouette": "silhouette: higher is better",
    "calinski_harabasz": "Calinski-Harabasz: higher",
    "davies_bouldin": "Davies-Bouldin: lower",
}


def sizes_chart(result: Result) -> Chart:
    sizes = result.model.sizes
    figure, axes = new_figure(2.6)
    if len(sizes) <= _MOST_BARS:
        axes.bar(range(len(sizes)), sizes, color=palette(len(sizes))[:-1])
        axes.set(xlabel="cluster", xticks=range(len(sizes)))
    else:
        edges = np.linspace(0, len(sizes), min(len(sizes), _MOST_STEPS) + 1).astype(int)
        axes.stairs(np.sort(sizes)[::-1][edges[:-1]], edges, fill=True, color=ACCENT)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set(xlabel="clusters, from the largest to the smallest", xlim=(0, len(sizes)))
    axes.set_ylabel("rows")
    if sizes.max() > 200 * max(sizes.min(), 1):
        axes.set_yscale("symlog", linthresh=1)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    caption = (
        f"From {sizes.min():,} to {sizes.max():,} rows; the median is {np.median(sizes):,.0f}."
    )
    return Chart("sizes", "Sizes", caption, figure)


def radii_chart(result: Result) -> Chart | None:
    """For more clusters than the table can give an impression of."""
    sizes, measures = result.model.sizes, result.measures
    if measures is None or len(sizes) <= _MOST_BARS:
        return None
    figure, (spread, counts) = new_figure(3, 2)
    shown = np.flatnonzero(sizes)[:: -(-len(sizes) // _MOST_DOTS)]
    style = {"color": ACCENT, "lw": 0, "alpha": np.clip(2000 / len(shown), 0.15, 0.7)}
    spread.scatter(sizes[shown], measures.radii[shown], 9, rasterized=True, **style)
    spread.set(xlabel="rows in the cluster", ylabel="radius", ylim=(0, None))
    if sizes.max() > 100 * sizes[shown].min():
        spread.set_xscale("log")
        spread.minorticks_off()
    spread.xaxis.set_major_formatter("{x:,.0f}")
    radii = measures.radii[sizes > 0]
    counts.hist(radii, 50, range=(0, radii.max() or 1), color=ACCENT, histtype="stepfilled")
    counts.set(xlabel="radius", ylabel="clusters")
    caption = (
        "A cluster's radius is the mean distance from its rows to its centre; the median is "
        f"{number(np.median(radii), 3)}. The widest are clusters "
        f"{', '.join(map(str, profiles.largest(measures.radii, 3)))}."
    )
    return Chart("radii", "Radii", caption, figure)


def profiles_chart(profile: Profile) -> Chart | None:
    result, model = profile.result, profile.result.model
    if result.about.documents or len(model.centers) < 2 or not profile.has_telling_columns:
        return None
    clusters = np.sort(profiles.largest(model.sizes, _PROFILE_CLUSTERS))
    scores = profile.scores(clusters)
    columns = np.arange(scores.shape[1])
    if len(columns) > _PROFILE_COLUMNS:
        # Each cluster in turn names its most telling column, so that none goes without.
        favourites = [profiles.largest(np.abs(row), _PROFILE_COLUMNS) for row in scores]
        columns = np.array(list(dict.fromkeys(np.transpose(favourites).flat))[:_PROFILE_COLUMNS])
        columns = columns[np.argsort(np.abs(scores[:, columns]).argmax(axis=0), kind="stable")]
    scores, names = scores[:, columns].T, profiles.column_names(result, columns)
    figure, axes = new_figure(1.1 + 0.27 * max(len(columns), 3))
    image = axes.imshow(scores, cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto")
    axes.set_xticks(range(len(clusters)), clusters, rotation=90 * (clusters.max() > 99))
    axes.set_yticks(range(len(columns)), [shortened(name, 30) for name in names])
    axes.set_xlabel("cluster")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="deviations", pad=0.015, aspect=4 + len(columns))
    if len(clusters) <= 12 and scores.size <= 200:
        values = result.in_input_units(model.centers[clusters])[:, columns].T
        for (row, column), value in np.ndenumerate(values):
            color = "white" if abs(scores[row, column]) > 1.5 else INK
            text = number(value, 3)
            axes.text(
                column, row, text, ha="center", va="center", size=8, color=color, in_layout=False
            )
    caption = "Each centre against the mean of all rows, in standard deviations: red is above it."
    if profile.variances is None:
        caption += " This result holds no rows, so the deviations are those of the centres."
    if len(clusters) < len(model.centers):
        caption += f" These are the {len(clusters)} largest clusters."
    if len(columns) < len(profile.mean):
        caption += f" The {len(columns)} columns are those that mark the clusters most."
    return Chart("profiles", "Column profiles", caption, figure)


def convergence_chart(result: Result) -> Chart | None:
    titles = {"history/changed": "labels changed", "history/shift": "shift of the centres"}
    arrays = result.model.arrays
    curves = {title: arrays[name] for name, title in titles.items() if len(arrays.get(name, ()))}
    if not curves or result.model.n_iter < 2:
        return None
    figure, panels = new_figure(2.6, len(curves))
    for axes, (title, values) in zip(np.atleast_1d(panels), curves.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, ".-", color=ACCENT, clip_on=False)
        positive = values[np.isfinite(values) & (values > 0)]
        if len(positive) and positive.max() > 30 * positive.min():
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel="iteration", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    caption = "It converged." if result.model.converged else "It stopped before it had converged."
    return Chart("convergence", "Convergence", f"Iterations on all rows. {caption}", figure)


def spectrum_chart(result: Result) -> Chart | None:
    values = result.model.arrays.get("pic/eigenvalues")
    if values is None:
        return None
    figure, axes = new_figure(2.6)
    axes.plot(range(1, len(values) + 1), 1 - values, ".-", color=ACCENT, clip_on=False)
    axes.axvline(len(result.model.centers) + 0.5, color=_MARK, lw=1)
    axes.set(xlabel="mode", ylabel="1 − eigenvalue")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = (
        "How fast each of the walk's slowest modes fades. Those before the line made the clusters, "
        "so a jump at the line is a good sign."
    )
    return Chart("spectrum", "The walk's modes", caption, figure)


def selection_chart(result: Result) -> Chart | None:
    arrays = result.model.arrays
    chosen = result.model.attributes.get("chosen_k", len(result.model.centers))
    scores = [name for name in _SCORES if f"selection/{name}" in arrays]
    if not scores:
        return None
    figure, panels = new_figure(2.7, len(scores))
    for axes, name in zip(np.atleast_1d(panels), scores, strict=True):
        counts, values = arrays["selection/k"], arrays[f"selection/{name}"]
        axes.axvline(chosen, color=_MARK, lw=1)
        axes.plot(counts, values, ".-", color=ACCENT)
        if (error := arrays.get(f"selection/{name}_error")) is not None:
            axes.fill_between(counts, values - error, values + error, color=ACCENT, alpha=0.2, lw=0)
        axes.set(title=_SCORES[name], xlabel="k")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    caption = f"The line marks the k that was kept, {chosen}. The band is the sampling error."
    return Chart("selection", "Choosing k", caption, figure)


def time_chart(result: Result) -> Chart | None:
    phases = dict(result.seconds)
    communicating = phases.pop("communicating", None)
    if not phases:
        return None
    n_ranks = len(next(iter(phases.values())))
    figure, axes = new_figure(min(4.5, 1.3 + 0.22 * n_ranks))
    edges, left = np.arange(n_ranks + 1) - 0.5, np.zeros(n_ranks)
    for color, (phase, seconds) in zip(palette(len(phases)), phases.items(), strict=False):
        label = f"{phase} {seconds.max():.2f} s"
        style = {"fill": True, "orientation": "horizontal", "color": color, "label": label}
        axes.stairs(left + seconds, edges, baseline=left, **style)
        left = left + seconds
    caption = "The legend gives each phase's time on its slowest rank."
    if n_ranks > 1 and communicating is not None:
        axes.plot(communicating, range(n_ranks), ".", color=INK, label="communicating")
        caption += " A dot marks how much of a rank's time went to messages and waiting."
    if n_ranks <= 64:
        axes.hlines(edges, 0, left.max(), color="white", lw=2)
    axes.set(xlabel="seconds", ylabel="rank", xlim=(0, None), ylim=(n_ranks - 0.5, -0.5))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper center", ncols=6)
    return Chart("time", "Time by phase and rank", caption, figure)
