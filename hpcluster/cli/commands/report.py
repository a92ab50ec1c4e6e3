"""Make one self-contained page about a result. It needs the result file alone."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from hpcluster.algorithms import algorithm_of
from hpcluster.cli.arguments import add_memory, add_output, add_result, section

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "RESULT [-o OUT.html] [options]"
EXAMPLES = """\
hpcluster report points.kmeans.h5                 writes points.kmeans.html
hpcluster report result.h5 -o report.html --figures figures --format pdf
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add_output(parser, "the page (default: the result's name with .html, in the current folder)")
    add = section(parser, "figures").add_argument
    add("--figures", metavar="DIR", type=Path, default=None, help="also save each figure here")
    add("--format", choices=("png", "svg", "pdf"), default="png", help="theirs (default: png)")
    add_memory(parser)


def run(job: Job) -> None:
    job.on_first_rank(_report)


def _report(job: Job) -> None:
    from hpcluster.core.errors import InputError
    from hpcluster.core.extras import require
    from hpcluster.shard.memory.needs import require_room
    from hpcluster.store.outputs.formats import writer_for
    from hpcluster.store.outputs.output import Output, disk_errors
    from hpcluster.store.results import open_result

    asked = job.arguments
    page = job.claim_output(".html", asked.result)
    if page.path.suffix.lower() in (".png", ".svg", ".pdf"):
        raise InputError("the report is HTML; save its figures with --figures DIR and --format")
    if writer_for(page.path):
        raise InputError(f"the report is HTML; for {page.path}, use hpcluster export")
    for library in "matplotlib", "jinja2":
        require(library, "report", "a report")
    from hpcluster.report.page import bytes_needed, drawn_charts, render_page

    with ExitStack() as stack:
        file = stack.enter_context(open_result(asked.result))
        require_room(bytes_needed(file), job.budget().n_bytes, f"the report on {asked.result}")
        result = file.result()
        algorithm, monitor = algorithm_of(result), job.monitor
        charts = stack.enter_context(drawn_charts(result, file, algorithm, monitor))
        figures = {}
        if asked.figures:
            with disk_errors(asked.figures):
                asked.figures.mkdir(parents=True, exist_ok=True)
            for chart in charts:
                path = asked.figures / f"{chart.name}.{asked.format}"
                figures[Output(path, overwrite=asked.overwrite, inputs=[asked.result])] = chart
        text = render_page(result, charts, algorithm, monitor)
        saved = monitor.paced("saving figures", list(figures.values()))
        contents = [chart.to_bytes(asked.format) for chart in saved]
    page.write_bytes(text.encode(errors="backslashreplace"))
    for output, content in zip(figures, contents, strict=True):
        output.write_bytes(content)
    facts = {"output": page.path, "figures": [output.path for output in figures]}
    also = f", and {len(figures)} figures in {asked.figures}" if figures else ""
    job.conclude(facts, f"report: wrote {page.path}{also}")
