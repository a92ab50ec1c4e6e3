"""Figures of a result's summaries: sizes, profiles, convergence, the choice of k, and time."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from hpcluster.core.wording import number, shortened
from hpcluster.report import profiles
from hpcluster.report.canvas import ACCENT, INK, Chart, new_figure, palette
from hpcluster.result import Result

_MARK = "#d9822b"
_MOST_BARS = 50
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
        axes.stairs(np.sort(sizes)[::-1], fill=True, color=ACCENT)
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


def profiles_chart(result: Result) -> Chart | None:
    model = result.model
    if result.about.documents or len(model.centers) < 2:
        return None
    spread, names = profiles.standard_deviations(result), profiles.column_names(result)
    clusters = np.sort(profiles.largest(model.sizes, _PROFILE_CLUSTERS))
    explained = profiles.variance_between(result) / np.square(spread)
    columns = np.sort(profiles.largest(explained, _PROFILE_COLUMNS))
    scores = ((model.centers[clusters] - profiles.overall_center(result)) / spread)[:, columns].T
    figure, axes = new_figure(1.1 + 0.27 * max(len(columns), 3))
    image = axes.imshow(scores, cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto")
    axes.set_xticks(range(len(clusters)), clusters, rotation=90 * (clusters.max() > 99))
    axes.set_yticks(range(len(columns)), [shortened(names[at], 30) for at in columns])
    axes.set_xlabel("cluster")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="deviations", pad=0.015, aspect=4 + len(columns))
    if len(clusters) <= 12 and scores.size <= 200:
        values = result.centers[clusters][:, columns].T
        for (row, column), value in np.ndenumerate(values):
            color = "white" if abs(scores[row, column]) > 1.5 else INK
            text = number(value, 3)
            axes.text(
                column, row, text, ha="center", va="center", size=8, color=color, in_layout=False
            )
    caption = "Each centre against the mean of all rows, in standard deviations: red is above it."
    if len(clusters) < len(model.centers):
        caption += f" These are the {len(clusters)} largest clusters."
    if len(columns) < len(names):
        caption += f" These are the {len(columns)} columns that differ most between clusters."
    return Chart("profiles", "Column profiles", caption, figure)


def convergence_chart(result: Result) -> Chart | None:
    titles = {"history/changed": "labels changed", "history/shift": "shift of the centres"}
    arrays = result.model.arrays
    curves = {title: arrays[name] for name, title in titles.items() if len(arrays.get(name, ()))}
    if not curves:
        return None
    figure, panels = new_figure(2.6 if result.model.n_iter > 1 else 1.5, len(curves))
    for axes, (title, values) in zip(np.atleast_1d(panels), curves.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, ".-", color=ACCENT, clip_on=False)
        positive = values[np.isfinite(values) & (values > 0)]
        if len(positive) and positive.max() > 30 * positive.min():
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel="iteration", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    caption = "It converged." if result.model.converged else "It stopped before it had converged."
    if result.model.converged and result.model.n_iter == 1:
        caption = "The start was so close that the first one met the tolerance."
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
    arrays, chosen = result.model.arrays, len(result.model.centers)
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
