"""Assemble the page. The template escapes everything, so users' text stays text."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import jinja2
import matplotlib.style
import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.wording import number, plural, printable, shortened
from hpcluster.metrics import EUCLIDEAN, METRICS
from hpcluster.report import canvas, charts, maps, table, view
from hpcluster.report.canvas import Chart
from hpcluster.report.profiles import Profile
from hpcluster.result import Result
from hpcluster.store.results import ResultFile

_BEFORE_THE_TABLE = ("picture", "sequence", "centers", "view")
_COPIES = 3


class Method(Protocol):
    """What a report asks of the algorithm that made the result."""

    title: str
    iterates: bool

    def charts(self, result: Result) -> Sequence[Chart | None]: ...


def bytes_needed(file: ResultFile) -> int:
    """For the result, and for copies of those of its centres that are listed or drawn."""
    held, width = file.result_bytes(), file.shape_of("centers")[-1]
    shown = max(table.MOST_LISTED * width, view.MOST_CENTERS * min(width, view.MOST_COLUMNS))
    return held + _COPIES * min(held, shown * np.dtype(float).itemsize)


@contextmanager
def drawn_charts(
    result: Result, file: ResultFile, method: Method, monitor: Monitor
) -> Iterator[list[Chart]]:
    """Every figure that this result has the data for. Save them inside the section."""
    as_read, as_clustered = Profile(result.as_read()), Profile(result.as_clustered())
    with matplotlib.style.context(["default", canvas.STYLE]):
        centers = maps.centers_chart(as_read)
        steps: list[Callable[[], Sequence[Chart | None]]] = [
            lambda: [maps.labels_chart(result, file), centers],
            lambda: [view.view_chart(as_clustered)],
            lambda: [charts.sizes_chart(result), charts.radii_chart(result)],
            lambda: [None if centers else charts.profiles_chart(as_read)],
            lambda: [*method.charts(as_clustered.result), charts.time_chart(result)],
        ]
        drawn = [chart for draw in monitor.paced("drawing", steps) for chart in draw()]
        yield [chart for chart in drawn if chart]


def render_page(result: Result, drawn: list[Chart], method: Method, monitor: Monitor) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcluster.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "shortened": shortened, "printable": printable}
    pictures = {chart.name: chart.to_bytes("svg") for chart in monitor.paced("rendering", drawn)}
    environment.filters["encoded"] = lambda chart: base64.b64encode(pictures[chart.name]).decode()
    model, profile = result.model, Profile(result.as_read())
    figures = {
        "rows": f"{result.n_samples:,}",
        "terms" if result.about.documents else "columns": f"{result.n_features:,}",
        "clusters": f"{len(model.centers):,}",
        "outliers": result.n_outliers and f"{result.n_outliers:,}",
        "skipped rows": result.n_skipped and f"{result.n_skipped:,}",
        "inertia": f"{model.inertia:,.0f}" if 1e4 < model.inertia < 1e9 else f"{model.inertia:.5g}",
        "variance explained": _explained(result),
        "iterations": method.iterates and f"{model.n_iter:,}",
    }
    name = Path(result.about.name.rpartition(" in ")[2]).name or result.about.name
    first = sum(chart.name in _BEFORE_THE_TABLE for chart in drawn)
    return environment.get_template("page.html").render(
        result=result,
        algorithm=method.title,
        prepared=_preparation_of(result),
        title=f"{plural(len(model.centers), 'cluster')} in {name}",
        figures={name: value for name, value in figures.items() if value},
        first_charts=drawn[:first],
        later_charts=drawn[first:],
        clusters=table.cluster_rows(result, profile, monitor),
        has_traits=result.about.documents or profile.has_telling_columns,
        options={name: it for name, it in result.options.items() if it not in (None, "")},
    )


def _explained(result: Result) -> str | None:
    """The share of the clustered rows' variance between the centres, if those are means."""
    if result.measures is None or METRICS[result.model.metric] is not EUCLIDEAN:
        return None
    between, total = Profile(result).between.sum(), np.square(result.measures.deviations).sum()
    return f"{between / total:.1%}" if 0 < between <= total * (1 + 1e-6) else None


def _preparation_of(result: Result) -> str:
    """Such as ", after log1p, on standardised columns"."""
    steps, scale = result.options.get("prepare"), result.options.get("scale", "none")
    steps = ",".join(map(str, steps)) if isinstance(steps, list) else steps
    scaled = {"none": "", "standard": ", on standardised columns"}
    return (f", after {steps}" if steps else "") + scaled.get(scale, f", on {scale} scales")
