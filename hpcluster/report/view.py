"""Figures of the rows themselves: the two-dimensional view, and the segmented picture."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hpcluster.core.wording import plural, shortened
from hpcluster.metrics import METRICS
from hpcluster.report import profiles
from hpcluster.report.canvas import GREY, INK, Chart, new_figure, palette
from hpcluster.result import Result
from hpcluster.source import Csr, as_matrix
from hpcluster.store.results import ResultFile

_MOST_COLUMNS = 600
_MOST_NUMBERED = 50


def view_chart(result: Result) -> Chart:
    n_clusters, n_features = result.model.centers.shape
    sample = result.sample
    labels = np.empty(0, int) if sample is None else sample.labels
    columns = np.sort(profiles.largest(profiles.variance_between(result), _MOST_COLUMNS))
    rows = np.empty((0, len(columns)))
    if sample is not None:
        picked = as_matrix(sample.rows)[:, columns]
        rows = (picked.toarray() if isinstance(sample.rows, Csr) else picked).astype(float)
    if n_features > 2:
        centers = result.model.centers[:, columns] * _lengths(result)[:, None]
        points, centers, plane = _project(rows, centers)
        every_name = profiles.column_names(result)
        names = [_axis_name(axis, [every_name[at] for at in columns]) for axis in plane.T]
        how = "projected on the plane in which the centres spread most"
    else:
        points, centers = result.in_input_units(rows), result.centers
        names, how = profiles.column_names(result), "in the input's units"
    if n_features == 1:
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(labels))
        points = np.column_stack((points, labels + jitter))
        centers, names = np.column_stack((centers, range(n_clusters))), [*names, "cluster"]

    figure, axes = new_figure(6.2)
    draw_rows(axes, points, labels, n_clusters)
    colors = palette(n_clusters)[:-1]
    if n_clusters > _MOST_NUMBERED:
        size = min(20, 2 + 8000 / n_clusters)
        axes.scatter(*centers.T, s=size, c=INK, marker="+", lw=0.6, rasterized=n_clusters > 1000)
    else:
        axes.scatter(*centers.T, s=210, c="white", edgecolors=colors, lw=1.8, alpha=0.92, zorder=3)
        for at, center in enumerate(centers):
            axes.text(
                *center, str(at), ha="center", va="center_baseline", size=8, color=INK, clip_on=True
            )
    axes.set(xlabel=shortened(names[0], 100), ylabel=shortened(names[1], 100))
    marks = "Crosses" if n_clusters > _MOST_NUMBERED else "Numbers"
    caption = f"{marks} mark the centres."
    if sample is None:
        caption = f"The centres, {how}. This result holds no sample of the rows."
    else:
        some = "All" if len(labels) == result.n_samples else "A sample of"
        caption = f"{some} {plural(len(labels), 'row')}, {how}. {caption}"
    if (labels < 0).any():
        caption += " Outliers are grey."
    if n_far := _zoom(axes, points):
        caption += f" The frame leaves out {plural(n_far, 'far row')}."
    return Chart("view", "The clusters", caption, figure)


def draw_rows(axes: Any, points: np.ndarray, labels: np.ndarray, n_clusters: int) -> None:
    size = float(np.clip(12_000 / max(len(points), 1), 6, 30))
    inside = labels >= 0
    style = {"s": size, "lw": 0, "rasterized": True}
    axes.scatter(*points[~inside].T, color=GREY, alpha=0.6, **style)
    axes.scatter(*points[inside].T, c=palette(n_clusters)[labels[inside]], alpha=0.75, **style)


def _lengths(result: Result) -> np.ndarray:
    """What shortens each centre to lie among its rows, if it is only a direction."""
    sample, centers = result.sample, result.model.centers
    if sample is None or not METRICS[result.model.metric].unit_length:
        return np.ones(len(centers))
    cosines = 1 - profiles.squared_distances(sample, centers) / 2
    counts = np.bincount(sample.labels, minlength=len(centers))
    return np.bincount(sample.labels, cosines, len(centers)) / np.maximum(counts, 1)


def _zoom(axes: Any, points: np.ndarray) -> int:
    """Keep a few far rows from squeezing the rest into a dot. Returns how many are left out."""
    if len(points) < 200:
        return 0
    low, high = np.quantile(points, (0.01, 0.99), axis=0)
    width = high - low
    far = ((points < low - 5 * width) | (points > high + 5 * width)).any(axis=1)
    if not far.any() or not width.all():
        return 0
    low, high = points[~far].min(axis=0) - width / 20, points[~far].max(axis=0) + width / 20
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return int(far.sum())


def _project(rows: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, ...]:
    middle = centers.mean(axis=0)
    rows, centers = rows - middle, centers - middle
    # The rows' own spread supplies the axes that one or two centres cannot.
    scatter = centers.T @ centers / len(centers) + 0.01 * rows.T @ rows / max(len(rows), 1)
    plane = np.linalg.eigh(scatter / (scatter.max() or 1.0)).eigenvectors[:, :-3:-1]
    plane = plane * np.sign(plane[np.abs(plane).argmax(axis=0), (0, 1)])
    return rows @ plane, centers @ plane, plane


def _axis_name(loadings: np.ndarray, names: list[str]) -> str:
    """Such as "0.81 income − 0.52 age …"."""
    terms = [
        f"{'−' if loadings[at] < 0 else '+'} {abs(loadings[at]):.2f} {shortened(names[at], 22)}"
        for at in profiles.largest(np.abs(loadings), 3)
    ]
    return " ".join(terms).removeprefix("+ ") + " …" * (len(names) > len(terms))


def read_picture(file: ResultFile, shape: tuple[int, ...], side: int = 700) -> np.ndarray | None:
    """The labels of an image, or of a volume's middle slice, thinned to at most `side` pixels."""
    if len(shape) < 2:
        return None
    height, width = shape[-2:]
    step = math.ceil(max(height, width) / side)
    first = math.prod(shape[:-2]) // 2 * height * width
    starts = range(first, first + height * width, step * width)
    return np.array([file.rows("labels", start, start + width)[::step].copy() for start in starts])


def picture_chart(result: Result, labels: np.ndarray) -> Chart:
    """`labels` is the picture, or every few pixels of it."""
    centers = result.centers
    has_colors = centers.shape[1] <= 4
    tall = min(1.5, labels.shape[0] / labels.shape[1])
    figure, panels = new_figure(max(1.0, (4.7 if has_colors else 6) * tall) + 0.3, 1 + has_colors)
    panels = np.atleast_1d(panels)
    panels[-1].imshow(palette(len(centers))[labels])
    panels[-1].set_title("by cluster")
    if has_colors:
        colors = centers[:, :3] if centers.shape[1] >= 3 else centers[:, [0, 0, 0]]
        low, high = min(colors.min(), 0), colors.max()
        white = 255 if low == 0 and 1 < high <= 255 else high
        panels[0].imshow(np.vstack(((colors - low) / (white - low or 1), GREY))[labels])
        panels[0].set_title("in the colours of the centres")
    for panel in panels:
        panel.set_axis_off()
    shape = result.about.image_shape or ()
    caption = " × ".join(f"{side:,}" for side in shape) + " pixels"
    middle = ", of which this is the middle slice" if math.prod(shape[:-2]) > 1 else ""
    return Chart("picture", "The segmented picture", f"{caption}{middle}.", figure)
