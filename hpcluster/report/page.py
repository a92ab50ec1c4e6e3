"""Assemble the page. The template escapes everything, so users' text stays text."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.colors import to_hex

from hpcluster.core.wording import number, plural, printable, shortened
from hpcluster.report import canvas, charts, profiles, view
from hpcluster.report.canvas import Chart
from hpcluster.result import Result
from hpcluster.store.results import open_result

_MOST_LISTED = 2000


class Method(Protocol):
    """What a report asks of the algorithm that made the result."""

    title: str
    iterates: bool

    def charts(self, result: Result) -> Sequence[Chart | None]: ...


@contextmanager
def drawn_charts(result: Result, path: Path, method: Method) -> Iterator[list[Chart]]:
    """Every figure that this result has the data for. Save them inside the section."""
    with matplotlib.style.context(["default", canvas.STYLE]):
        with open_result(path) as file:
            picture = view.read_picture(file, result.about.image_shape or ())
        drawn = [
            None if picture is None else view.picture_chart(result, picture),
            view.view_chart(result.as_clustered()),
            charts.sizes_chart(result),
            charts.profiles_chart(result.as_read()),
            *method.charts(result.as_clustered()),
            charts.time_chart(result),
        ]
        yield [chart for chart in drawn if chart]


def render_page(result: Result, drawn: list[Chart], method: Method) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcluster.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "shortened": shortened, "printable": printable}
    environment.filters["encoded"] = lambda chart: base64.b64encode(chart.to_bytes("svg")).decode()
    model = result.model
    figures = {
        "rows": f"{result.n_samples:,}",
        "terms" if result.about.documents else "columns": f"{result.n_features:,}",
        "clusters": f"{len(model.centers):,}",
        "outliers": result.n_outliers and f"{result.n_outliers:,}",
        "skipped rows": result.n_skipped and f"{result.n_skipped:,}",
        "inertia": f"{model.inertia:,.0f}" if 1e4 < model.inertia < 1e9 else f"{model.inertia:.5g}",
        "iterations": method.iterates and f"{model.n_iter:,}",
    }
    name = Path(result.about.name.rpartition(" in ")[2]).name or result.about.name
    first = sum(chart.name in ("picture", "view") for chart in drawn)
    return environment.get_template("page.html").render(
        result=result,
        algorithm=method.title,
        title=f"{plural(len(model.centers), 'cluster')} in {name}",
        figures={name: value for name, value in figures.items() if value},
        first_charts=drawn[:first],
        later_charts=drawn[first:],
        clusters=_clusters(result),
        options={name: it for name, it in result.options.items() if it is not None},
    )


def _clusters(result: Result) -> list[dict[str, Any]]:
    """The table's rows, from the largest cluster down."""
    typical, result = profiles.typical_rows(result), result.as_read()
    model, names = result.model, profiles.column_names(result)
    colors = canvas.palette(len(model.centers))
    listed = profiles.largest(model.sizes, _MOST_LISTED)
    if result.about.documents:
        terms = profiles.top_terms(result, 10)
        traits = [[{"name": term} for term in terms[at]] for at in listed]
    else:
        usual, spread = profiles.overall_center(result), profiles.standard_deviations(result)
        traits = []
        for center in model.centers[listed]:
            scores, values = (center - usual) / spread, result.in_input_units(center)
            marked = [at for at in profiles.largest(np.abs(scores), 4) if abs(scores[at]) > 0.25]
            traits.append(
                [{"name": names[at], "value": values[at], "high": scores[at] > 0} for at in marked]
            )
    return [
        {
            "label": at,
            "color": to_hex(colors[at]),
            "size": f"{model.sizes[at]:,}",
            "share": f"{model.sizes[at] / result.n_samples:.{1 if len(listed) < 100 else 2}%}",
            "traits": its_traits,
            "typical": typical[at],
        }
        for at, its_traits in zip(listed, traits, strict=True)
    ]
