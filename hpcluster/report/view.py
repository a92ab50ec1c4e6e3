"""The figure of the rows themselves, seen in two dimensions."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, StrMethodFormatter

from hpcluster.core.wording import plural, shortened
from hpcluster.metrics import METRICS
from hpcluster.report import profiles
from hpcluster.report.canvas import GREY, INK, WIDTH, Chart, new_figure, palette
from hpcluster.report.profiles import Profile
from hpcluster.result import Result, Sample
from hpcluster.source import Csr, as_matrix

MOST_COLUMNS = 600
_MOST_ROWS = 10_000
_MOST_NUMBERED, _MOST_MARKED = 50, 500  # centres; past the second, a projection shows no rows
MOST_CENTERS = 20_000
_LEAST_NAMED_SHARE = 0.15  # of an axis, that its three leading columns must make up


def view_chart(profile: Profile) -> Chart:
    result = profile.result
    n_clusters, n_features = result.model.centers.shape
    many = n_clusters > _MOST_MARKED and n_features > 3
    sample = None if many else _thinned(result.sample)
    labels = np.empty(0, int) if sample is None else sample.labels
    shown = np.arange(0, n_clusters, -(-n_clusters // MOST_CENTERS))
    columns = np.sort(profiles.largest(profile.between, MOST_COLUMNS))
    names, rows = profiles.column_names(result, columns), np.empty((0, len(columns)))
    if sample is not None:
        picked = as_matrix(sample.rows)[:, columns]
        rows = (picked.toarray() if isinstance(sample.rows, Csr) else picked).astype(float)
    centers = result.model.centers[np.ix_(shown, columns)]
    if n_features > 3:
        points, centers, plane = _project(rows, centers * _lengths(result, sample)[shown, None])
        names = [_axis_name(plane[:, at], names) or f"direction {at + 1}" for at in (0, 1)]
        how = "projected on the plane in which the centres spread most"
    else:
        points, centers = result.in_input_units(rows), result.in_input_units(centers)
        how = "along each pair of columns" if n_features == 3 else "in the input's units"
    if n_features == 1:
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(labels))
        points = np.column_stack((points, labels + jitter))
        centers, names = np.column_stack((centers, shown)), [*names, "cluster"]
    if many:
        return _centers_chart(result, centers, shown, names, how)

    figure, n_far = _scatter(points, labels, centers, names, profile)
    caption = f"The centres, {how}. This result holds no sample of the rows."
    if sample is not None:
        some = "All" if len(labels) == result.n_samples else "A sample of"
        caption = f"{some} {plural(len(labels), 'row')}, {how}."
        if n_clusters <= _MOST_MARKED:
            caption += (
                f" {'Crosses' if n_clusters > _MOST_NUMBERED else 'Numbers'} mark the centres."
            )
    if (labels < 0).any():
        caption += " Outliers are grey."
    if n_far:
        caption += f" The frame leaves out {plural(n_far, 'far row')}."
    return Chart("view", "The clusters", caption, figure)


def _scatter(
    points: np.ndarray, labels: np.ndarray, centers: np.ndarray, names: list[str], profile: Profile
) -> tuple[Figure, int]:
    """A panel for each pair of columns. Also returns how many rows the frames leave out."""
    n_clusters, explained = len(profile.result.model.centers), np.zeros(2)
    if len(names) == 2:
        figure, axes = new_figure(6.2)
        panels = [axes]
    else:
        explained = profile.between / np.square(profile.deviations)
        figure = Figure((WIDTH, 6.2), layout="constrained")
        panels = list(figure.subplot_mosaic("AB;AC", width_ratios=(2, 1)).values())
    low, high, n_far = _frame(points)
    # The largest panel goes to the columns that the clusters explain best.
    pairs = sorted(
        itertools.combinations(range(len(names)), 2), key=lambda it: -explained[it,].sum()
    )
    for axes, pair in zip(panels, pairs, strict=True):
        small = axes is not panels[0]
        draw_rows(axes, points[:, pair], labels, n_clusters, 0.4 if small else 1)
        if n_clusters <= _MOST_NUMBERED:
            _number(axes, centers[:, pair], palette(n_clusters)[:-1], small)
        elif n_clusters <= _MOST_MARKED or not len(points):
            size = min(30, 2 + 5000 / n_clusters) / (1 + small)
            axes.scatter(*centers[:, pair].T, s=size, c=INK, marker="+", lw=0.6, rasterized=True)
        x, y = pair
        axes.set(xlabel=shortened(names[x], 40 if small else 110))
        axes.set(ylabel=shortened(names[y], 40 if small else 100))
        if n_far:
            axes.set(xlim=(low[x], high[x]), ylim=(low[y], high[y]))
    return figure, n_far


def _centers_chart(
    result: Result, centers: np.ndarray, shown: np.ndarray, names: list[str], how: str
) -> Chart:
    """So many colours would tell nothing, so each dot is a cluster, shaded by its size."""
    sizes = np.maximum(result.model.sizes[shown], 1)
    figure, axes = new_figure(6.2)
    order, area = np.argsort(sizes, kind="stable"), np.clip(60_000 / len(shown), 4, 30)
    style = {"cmap": "viridis_r", "norm": "log", "lw": 0, "alpha": 0.8, "rasterized": True}
    dots = axes.scatter(*centers[order].T, s=area, c=sizes[order], **style)
    bar = figure.colorbar(dots, label="rows in the cluster", pad=0.015, aspect=35)
    bar.locator = LogLocator(subs=(1, 2, 5) if sizes.max() < 1000 * sizes.min() else (1,))
    bar.formatter = StrMethodFormatter("{x:,.0f}")
    bar.minorticks_off()
    axes.set(xlabel=shortened(names[0], 110), ylabel=shortened(names[1], 100))
    some = "All" if len(shown) == len(result.model.sizes) else "A sample of"
    return Chart("view", "The clusters", f"{some} {len(shown):,} centres, {how}.", figure)


def _number(axes: Any, places: np.ndarray, colors: np.ndarray, small: bool) -> None:
    area, size = (110, 6) if small else (210, 8)
    axes.scatter(*places.T, s=area, c="white", edgecolors=colors, lw=1.6, alpha=0.9, zorder=3)
    style = {"ha": "center", "va": "center_baseline", "size": size, "color": INK, "clip_on": True}
    for label, place in enumerate(places):
        axes.text(*place, str(label), in_layout=False, **style)


def draw_rows(
    axes: Any, points: np.ndarray, labels: np.ndarray, n_clusters: int, scale: float = 1
) -> None:
    size = scale * float(np.clip(12_000 / max(len(points), 1), 6, 30))
    inside = labels >= 0
    style = {"lw": 0, "rasterized": True}
    axes.scatter(*points[~inside].T, s=0.7 * size, color=GREY, alpha=0.5, **style)
    colors = palette(n_clusters)[labels[inside]]
    axes.scatter(*points[inside].T, s=size, c=colors, alpha=0.75, **style)


def _thinned(sample: Sample | None) -> Sample | None:
    if sample is None or len(sample.labels) <= _MOST_ROWS:
        return sample
    kept = np.sort(np.random.default_rng(0).choice(len(sample.labels), _MOST_ROWS, replace=False))
    rows = sample.rows.take(kept, axis=0)
    return dataclasses.replace(sample, labels=sample.labels[kept], rows=rows)


def _lengths(result: Result, sample: Sample | None) -> np.ndarray:
    """What shortens each centre to lie among its rows, if it is only a direction."""
    centers = result.model.centers
    if sample is None or not METRICS[result.model.metric].unit_length:
        return np.ones(len(centers))
    cosines = 1 - profiles.squared_distances(sample, centers) / 2
    counts = np.bincount(sample.labels + 1, minlength=len(centers) + 1)[1:]
    return np.bincount(sample.labels + 1, cosines, len(centers) + 1)[1:] / np.maximum(counts, 1)


def _frame(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Bounds that keep a few far rows from squeezing the rest into a dot, and how many they are."""
    if len(points) >= 200:
        low, high = np.quantile(points, (0.01, 0.99), axis=0)
        width = high - low
        far = ((points < low - 5 * width) | (points > high + 5 * width)).any(axis=1)
        if far.any() and width.all():
            near = points[~far]
            return near.min(axis=0) - width / 20, near.max(axis=0) + width / 20, int(far.sum())
    return np.empty(0), np.empty(0), 0


def _project(rows: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, ...]:
    middle = centers.mean(axis=0)
    rows, centers = rows - middle, centers - middle
    # The rows' own spread supplies the axes that one or two centres cannot.
    scatter = centers.T @ centers / len(centers) + 0.01 * rows.T @ rows / max(len(rows), 1)
    plane = np.linalg.eigh(scatter / (scatter.max() or 1.0)).eigenvectors[:, :-3:-1]
    plane = plane * np.sign(plane[np.abs(plane).argmax(axis=0), (0, 1)])
    return rows @ plane, centers @ plane, plane


def _axis_name(loadings: np.ndarray, names: list[str]) -> str:
    """Such as "0.81 income − 0.52 age …", or nothing if no few columns make up much of it."""
    leading = profiles.largest(np.abs(loadings), 3)
    if np.square(loadings[leading]).sum() < _LEAST_NAMED_SHARE:
        return ""
    terms = [
        f"{'−' if loadings[at] < 0 else '+'} {abs(loadings[at]):.2f} {shortened(names[at], 22)}"
        for at in leading
    ]
    return " ".join(terms).removeprefix("+ ") + " …" * (len(names) > len(terms))
