"""Tabulate and plot one command's times on several numbers of ranks, from its --json summaries."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcluster.cli.arguments import add_output
from hpcluster.core.errors import InputError

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "SUMMARY.json... -o OUT.png [options]"
EXAMPLES = """\
hpcluster speedup ranks-1.json ranks-4.json ranks-16.json -o speedup.png
"""
_FORMATS = ("png", "svg", "pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "summaries", metavar="SUMMARY", nargs="+", type=Path, help="one for each run"
    )
    add_output(parser, "the plot, as .png, .svg or .pdf", required=True)


def run(job: Job) -> None:
    job.on_first_rank(_plot)


def _plot(job: Job) -> None:
    from hpcluster.core.extras import require

    output = job.claim_output("", *job.arguments.summaries)
    if (format_ := output.path.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"name the plot .png, .svg or .pdf, not {output.path.name}")
    runs = sorted(map(_read, job.arguments.summaries), key=lambda run: run["n_ranks"])
    first, lines = runs[0], [f"{'ranks':>6} {'seconds':>9} {'speed-up':>9} {'efficiency':>11}"]
    for run in runs:
        run["speedup"] = first["seconds"]["total"] / run["seconds"]["total"]
        run["efficiency"] = run["speedup"] * first["n_ranks"] / run["n_ranks"]
        figures = f"{run['seconds']['total']:9.2f} {run['speedup']:9.2f} {run['efficiency']:11.0%}"
        lines.append(f"{run['n_ranks']:6} {figures}")
    same = len({run["inertia"] for run in runs}) == 1
    lines.append("every run has the same inertia" if same else "these are not runs of one command")
    require("matplotlib", "report", "a plot")
    from hpcluster.report.speedup import speedup_plot

    output.write_bytes(speedup_plot(runs, format_))
    facts = {"runs": runs, "same_inertia": same, "output": output.path}
    job.conclude(facts, "\n".join([*lines, f"plot: {output.path}"]))


def _read(path: Path) -> dict[str, Any]:
    try:
        facts = json.loads(path.read_bytes())
        seconds = {phase: float(spent) for phase, spent in facts["seconds"].items()}
        if not (seconds["total"] > 0 and int(facts["n_ranks"]) > 0):
            raise ValueError("it has no time or no ranks")
        return {
            "n_ranks": int(facts["n_ranks"]),
            "seconds": seconds,
            "inertia": float(facts["inertia"]),
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not what a fit prints with --json ({error})") from error
