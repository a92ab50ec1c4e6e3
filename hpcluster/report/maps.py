"""Figures on the input's own grid: the labels as a map or along time, and the centres."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hpcluster.core.wording import number, plural, shortened
from hpcluster.report import profiles
from hpcluster.report.canvas import WIDTH, Chart, new_figure, palette
from hpcluster.report.coordinates import Axis, axes_of
from hpcluster.report.profiles import Profile
from hpcluster.result import Result
from hpcluster.store.outputs.export import grid_of
from hpcluster.store.outputs.formats.variables import on_cells
from hpcluster.store.results import ResultFile

_NO_LABEL = (0.93, 0.94, 0.95)
_MOST_PIXELS = 900  # along a side
_MOST_SLICES = 4
_MOST_SHOWN = 24  # clusters in a legend, on a time line, or as pictures
_MOST_CURVES = 12
_TIME_BINS, _ROWS_PER_BIN = 1500, 1 << 14
_LEAST_SIDE = 4  # a shorter axis holds channels or variables, and is no side of a picture


def labels_chart(result: Result, file: ResultFile) -> Chart | None:
    grid = grid_of(result.about, result.n_samples)
    axes = [axis for axis in axes_of(grid, grid.row_dims) if len(axis.values) > 1]
    if len(axes) > 1:
        return _map_chart(result, file, axes)
    if axes and axes[0].has_coordinate and axes[0].is_ordered:
        return _sequence_chart(result, file, axes[0])
    return None


def read_plane(file: ResultFile, plane: int, height: int, width: int, step: int) -> np.ndarray:
    """The labels of one plane of the grid, at every `step`th row and column."""
    starts = range(plane * height * width, (plane + 1) * height * width, step * width)
    return np.array([file.rows("labels", start, start + width)[::step].copy() for start in starts])


def _map_chart(result: Result, file: ResultFile, axes: list[Axis]) -> Chart:
    shape = [len(axis.values) for axis in axes]
    n_planes, (height, width), centers = math.prod(shape[:-2]), shape[-2:], result.centers
    step, n_shown = math.ceil(max(height, width) / _MOST_PIXELS), min(n_planes, _MOST_SLICES)
    sides = [axis.ordered() for axis in axes[-2:]]
    sides = [axis._replace(values=axis.values[::step]) for axis in sides]
    colors = np.vstack((palette(len(centers))[:-1], _NO_LABEL))
    panels = []
    for plane in (np.arange(n_shown) * 2 + 1) * n_planes // (2 * n_shown):
        where = zip(axes, np.unravel_index(plane, shape[:-2]) if axes[2:] else (), strict=False)
        labels = read_plane(file, int(plane), height, width, step)
        panels.append((", ".join(axis.name_of(int(at)) for axis, at in where), colors[labels]))
    is_map = any(axis.has_coordinate for axis in sides)
    if not is_map and n_planes == 1 and centers.shape[1] in (1, 3, 4):
        own = np.vstack((_as_colors(centers[:, :3] * np.ones(3)), _NO_LABEL))
        panels = [("in the colours of the centres", own[labels]), ("by cluster", colors[labels])]
    n_columns = min(len(panels), 2)
    figure, cells = _panels(len(panels), n_columns, sides, 0.9, tallest=6.5 / n_columns**0.5)
    for cell, (title, picture) in zip(cells, panels, strict=False):
        _draw(cell, picture, sides)
        cell.set_title(shortened(title, 60))
    caption = " × ".join(f"{size:,}" for size in shape) + (" cells" if is_map else " pixels")
    caption += f" ({shortened(', '.join(axis.name for axis in axes), 100)})."
    if n_planes > n_shown:
        caption += f" These are {n_shown} of the {n_planes:,} slices."
    caption += _add_legend(figure, result, colors)
    return Chart("picture", "The map" if is_map else "The segmented picture", caption, figure)


def _add_legend(figure: Figure, result: Result, colors: np.ndarray) -> str:
    """Returns what the caption should say of it."""
    sizes, entries = result.model.sizes, []
    for at in np.sort(profiles.largest(sizes, _MOST_SHOWN)):
        value = f" at {number(result.centers[at, 0])}" if result.n_features == 1 else ""
        text = f"{at}{value} ({sizes[at] / result.n_samples:.1%})"
        entries.append(Patch(facecolor=colors[at], label=text))
    if n_without := result.n_skipped + result.n_outliers:
        text = f"no label ({n_without / result.n_samples:.1%})"
        entries.append(Patch(facecolor=_NO_LABEL, edgecolor="#9aa5b1", lw=0.5, label=text))
    n_columns = 5 if result.n_features == 1 else 7
    figure.legend(handles=entries, loc="outside lower center", ncols=n_columns, columnspacing=1.2)
    which = "each cluster" if len(sizes) <= _MOST_SHOWN else f"the {_MOST_SHOWN} largest clusters"
    return f" The legend gives the share of {which}."


def _sequence_chart(result: Result, file: ResultFile, axis: Axis) -> Chart:
    sizes, n_rows = result.model.sizes, result.n_samples
    shown = np.sort(profiles.largest(sizes, _MOST_SHOWN))
    edges = np.linspace(0, n_rows, min(n_rows, _TIME_BINS) + 1).astype(int)
    shares = np.empty((len(shown), len(edges) - 1))
    for at, start in enumerate(edges[:-1].tolist()):
        labels = file.rows("labels", start, min(int(edges[at + 1]), start + _ROWS_PER_BIN))
        shares[:, at] = (labels == shown[:, None]).mean(axis=1)
    figure, cell = new_figure(0.9 + 0.3 * len(shown))
    places = _edges(_plotted(axis))[edges]
    for lane, (share, color) in enumerate(zip(shares, palette(len(sizes))[shown], strict=True)):
        style = {"fill": True, "color": color, "lw": 0}
        cell.stairs(lane + 0.4 - 0.8 * share, places, baseline=lane + 0.4, **style)
    cell.set_yticks(range(len(shown)), shown)
    cell.set(ylabel="cluster", ylim=(len(shown) - 0.5, -0.5), xlim=sorted(places[[0, -1]]))
    _label(cell.xaxis, axis)
    caption = f"The cluster of each of the {n_rows:,} rows."
    if n_rows > _TIME_BINS:
        caption = f"Each cluster's share of the rows, in {_TIME_BINS:,} intervals."
    if len(shown) < len(sizes):
        caption += f" These are the {len(shown)} largest clusters."
    return Chart("sequence", f"Along {shortened(axis.name, 40)}", caption, figure)


def centers_chart(profile: Profile) -> Chart | None:
    """The centres as maps, pictures or curves, where a row of the input is one."""
    result, grid = profile.result, profile.result.about.grid
    if grid is None or not profiles.is_on_grid(result):
        return None
    axes, sizes = axes_of(grid, grid.column_dims), result.model.sizes
    long = [at for at, axis in enumerate(axes) if len(axis.values) >= _LEAST_SIDE]
    has_colors = len(long) > 2 and len(axes[-1].values) == _LEAST_SIDE  # RGBA
    long = long[-3:-1] if has_colors else long[-2:]
    if not long or (len(long) == 1 and not axes[long[0]].has_coordinate):
        return None
    shown = np.sort(profiles.largest(sizes, _MOST_SHOWN if len(long) == 2 else _MOST_CURVES))
    rows = result.in_input_units(np.vstack((result.model.centers[shown], profile.mean)))
    cells = on_cells(rows, grid.places, tuple(grid.column_dims.values()))
    sides, others = (
        [axes[at].ordered() for at in long],
        [it for it in range(len(axes)) if it not in long],
    )
    cells = np.moveaxis(cells, np.add(long, 1).tolist(), range(1, len(long) + 1))
    cells = cells.reshape(*cells.shape[: len(long) + 1], -1)
    is_map = any(axis.has_coordinate for axis in sides)
    in_color = not is_map and cells.shape[-1] in (3, 4)
    caption = "Each cluster's centre" + " less the mean of all rows" * (is_map and len(long) == 2)
    if cells.shape[-1] > 1 and not in_color:
        caption += ", at " + shortened(", ".join(axes[at].name_of(0) for at in others), 100)
    if len(shown) < len(sizes):
        caption += f", for the {plural(len(shown), 'largest cluster')}"
    titles = [f"{at} ({sizes[at] / result.n_samples:.1%})" for at in shown]
    if len(long) == 1:
        figure = _curves(cells[:-1, :, 0], sides[0], titles, palette(len(sizes))[shown])
    elif is_map:
        figure = _small_maps(cells[:-1, ..., 0] - cells[-1, ..., 0], sides, titles)
    else:
        pictures = cells[:-1, ..., :3] if in_color else cells[:-1, ..., [0, 0, 0]]
        figure = _small_pictures(_as_colors(pictures), sides, titles)
    return Chart(
        "centers", "The centres", caption + ". Its share of the rows is in brackets.", figure
    )


def _curves(curves: np.ndarray, axis: Axis, titles: list[str], colors: np.ndarray) -> Figure:
    figure, cell = new_figure(3.8)
    step = math.ceil(len(axis.values) / _TIME_BINS)
    for curve, title, color in zip(curves, titles, colors, strict=True):
        cell.plot(_plotted(axis)[::step], curve[::step], color=color, lw=1.1, label=title)
    _label(cell.xaxis, axis)
    figure.legend(loc="outside right upper")
    return figure


def _small_maps(anomalies: np.ndarray, sides: list[Axis], titles: list[str]) -> Figure:
    n_columns = min(len(titles), 2 if len(titles) <= 4 else 3 if len(titles) <= 9 else 4)
    figure, cells = _panels(len(titles), n_columns, sides, 0.3, tallest=3.5)
    reach = np.abs(np.nan_to_num(anomalies)).max() or 1.0
    for at, (cell, anomaly, title) in enumerate(zip(cells, anomalies, titles, strict=False)):
        image = _draw(cell, anomaly, sides, cmap="RdBu_r", vmin=-reach, vmax=reach)
        cell.set(title=title, facecolor="#cbd2d9")
        if at + n_columns < len(titles):
            cell.set(xlabel="", xticklabels=[])
        if at % n_columns:
            cell.set(ylabel="", yticklabels=[])
    figure.colorbar(image, ax=cells, shrink=0.7, pad=0.015, aspect=30)
    return figure


def _small_pictures(pictures: np.ndarray, sides: list[Axis], titles: list[str]) -> Figure:
    figure, cells = _panels(len(titles), min(max(len(titles), 4), 8), sides, 0, tallest=2.5)
    for cell, picture, title in zip(cells, pictures, titles, strict=False):
        _draw(cell, picture, sides)
        cell.set_title(title, size=9)
    return figure


def _as_colors(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. Values that may be bytes keep their brightness."""
    values = np.nan_to_num(values)
    low, high = min(values.min(), 0), values.max()
    white = 255 if low == 0 and 1 < high <= 255 else high
    return (values - low) / (white - low or 1)


def _upright(sides: list[Axis]) -> list[Axis]:
    """The vertical axis, and then the horizontal one."""
    return sides[::-1] if sides[1].is_latitude else sides


def _true_aspect(sides: list[Axis]) -> float | None:
    """Height over width, if the two axes are in like units and the picture is no thin strip."""
    down, across = _upright(sides)
    if down.units != across.units and not (down.is_latitude and across.units == "°E"):
        return None
    aspect = np.ptp(_edges(_plotted(down))) / np.ptp(_edges(_plotted(across)))
    return float(aspect) if 1 / 8 < aspect < 8 else None


def _panels(
    count: int, n_columns: int, sides: list[Axis], margin: float, tallest: float
) -> tuple[Figure, list]:
    """`margin` and `tallest`, the most for one panel, are in inches."""
    n_rows = math.ceil(count / n_columns)
    height = min(tallest, 0.88 * WIDTH / n_columns * (_true_aspect(sides) or 0.6))
    figure = Figure((WIDTH, n_rows * (height + 0.35) + margin), layout="constrained")
    cells = figure.subplots(n_rows, n_columns, squeeze=False).ravel().tolist()
    for unused in cells[count:]:
        unused.set_axis_off()
    return figure, cells


def _draw(cell: Any, picture: np.ndarray, sides: list[Axis], **style: Any) -> Any:
    """A picture of values or colours, whose two axes are the `sides`."""
    down, across = _upright(sides)
    picture = picture if down is sides[0] else picture.swapaxes(0, 1)
    y, x = _edges(_plotted(down)), _edges(_plotted(across))
    if all(np.allclose(np.diff(edges), edges[1] - edges[0], 0.01, 0) for edges in (x, y)):
        image = cell.imshow(picture, extent=(x[0], x[-1], y[-1], y[0]), **style)
    else:
        image = cell.pcolormesh(x, y, picture, rasterized=True, **style)
    cell.set(xlim=sorted(x[[0, -1]]), ylim=sorted(y[[0, -1]], reverse=down.points_down))
    cell.set_aspect("equal" if _true_aspect(sides) else "auto")
    _label(cell.xaxis, across)
    _label(cell.yaxis, down)
    if not (down.has_coordinate or across.has_coordinate):
        cell.set_axis_off()
    return image


def _plotted(axis: Axis) -> np.ndarray:
    return dates.date2num(axis.values) if axis.values.dtype.kind == "M" else axis.values * 1.0


def _edges(middles: np.ndarray) -> np.ndarray:
    if len(middles) == 1:
        return middles + np.array([-0.5, 0.5])
    inner = (middles[1:] + middles[:-1]) / 2
    return np.concatenate(([2 * middles[0] - inner[0]], inner, [2 * middles[-1] - inner[-1]]))


def _label(line: Any, axis: Axis) -> None:
    line.set_label_text(axis.title)
    if axis.values.dtype.kind == "M":
        line.set_major_locator(locator := dates.AutoDateLocator())
        line.set_major_formatter(dates.ConciseDateFormatter(locator))
