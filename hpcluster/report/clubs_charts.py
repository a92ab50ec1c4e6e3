"""Figures of how CLUBS‖ cut the space, and of what became of its components."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection

from hpcluster.core.wording import plural, shortened
from hpcluster.report import profiles
from hpcluster.report.canvas import INK, Chart, new_figure, palette
from hpcluster.report.view import draw_rows
from hpcluster.result import Result
from hpcluster.source import Csr

_EVENTS = ("merged", "halved", "dropped as noise", "linked")


def _rectangles(low: np.ndarray, high: np.ndarray, **style: Any) -> PolyCollection:
    corners = np.stack((low, high), axis=1)
    return PolyCollection(list(corners[:, [[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]), **style)


def blocks_chart(result: Result) -> Chart | None:
    arrays, sample = result.model.arrays, result.sample
    if "clubs/blocks/low" not in arrays or arrays["clubs/space/axes"].size:
        return None  # boxes on principal axes have no place among the input's columns
    columns, cut_on = arrays["clubs/space/columns"], arrays["clubs/blocks/axis"]
    if len(columns) < 2:
        return None
    leaves = cut_on < 0
    rows_cut = np.bincount(cut_on[~leaves], arrays["clubs/blocks/size"][~leaves], len(columns))
    shown = np.sort(profiles.largest(rows_cut, 2))
    pair, n_clusters = columns[shown], len(result.model.centers)

    def in_units(points: np.ndarray) -> np.ndarray:
        scaling = result.scaling
        return points if scaling is None else points * scaling[1][pair] + scaling[0][pair]

    figure, axes = new_figure(6.2)
    if sample is not None and not isinstance(sample.rows, Csr):
        draw_rows(axes, in_units(sample.rows[:, pair]), sample.labels, n_clusters)
    low, high = (
        in_units(arrays[f"clubs/blocks/{end}"][leaves][:, shown]) for end in ("low", "high")
    )
    faint = float(np.clip(150 / len(low), 0.25, 0.7))
    axes.add_collection(
        _rectangles(low, high, facecolors="none", edgecolors=INK, lw=0.5, alpha=faint)
    )
    axes.autoscale_view()
    names = profiles.column_names(result)
    axes.set(xlabel=shortened(names[pair[0]], 60), ylabel=shortened(names[pair[1]], 60))
    caption = f"The {plural(len(low), 'block')} that the divisive phase left"
    if len(columns) > 2:
        caption += ", seen along the two columns that it cut most, where they overlap"
    return Chart("blocks", "CLUBS‖'s blocks", caption + ".", figure)


def tree_chart(result: Result) -> Chart | None:
    arrays = result.model.arrays
    if "clubs/blocks/parent" not in arrays:
        return None
    parents, sizes = arrays["clubs/blocks/parent"], arrays["clubs/blocks/size"].astype(float)
    leaves = arrays["clubs/blocks/axis"] < 0
    # A parent comes before its children, which share its width by their sizes. The last entry
    # stands above the roots, of which a search among the outliers adds a second.
    count = len(parents) + 1
    in_children = np.bincount(parents % count, sizes, count)
    left, width, depth, used = np.zeros(count), np.ones(count), np.full(count, -1), np.zeros(count)
    for block, parent in enumerate(parents):
        width[block] = width[parent] * sizes[block] / (in_children[parent] or 1)
        left[block], depth[block] = left[parent] + used[parent], depth[parent] + 1
        used[parent] += width[block]
    left, width, depth = left[:-1], width[:-1], depth[:-1]
    floor = depth.max() + 1
    low = np.column_stack((left, depth))
    high = np.column_stack((left + width, np.where(leaves, floor, depth + 1)))
    colors = palette(len(result.model.centers))[arrays["clubs/blocks/cluster"]]
    colors[~leaves] = (0.83, 0.87, 0.91)
    figure, axes = new_figure(min(4.5, 1.2 + 0.35 * floor))
    edge = np.clip(width * 100, 0.1, 1.2)
    axes.add_collection(_rectangles(low, high, facecolors=colors, edgecolors="white", lw=edge))
    axes.set(xlim=(0, 1), ylim=(floor, 0), xlabel="share of the rows", ylabel="cuts")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.get_major_locator().set_params(integer=True)
    counts = np.bincount(arrays["clubs/history/kind"].astype(int), minlength=len(_EVENTS))
    events = ", ".join(f"{n:,} {name}" for name, n in zip(_EVENTS, counts, strict=False) if n)
    caption = (
        "Each bar is a block, cut into those below it. A final block has the colour of the "
        "cluster that it was merged into, or is grey if it was noise."
    )
    return Chart("tree", "CLUBS‖'s tree", caption + (events and f" Components: {events}."), figure)
