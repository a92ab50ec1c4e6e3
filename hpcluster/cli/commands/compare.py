"""Score how far a result agrees with another, or with known classes.

B is a result, or any input whose column or dataset --labels holds a class for each row.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcluster.cli import arguments
from hpcluster.core.wording import plural, shortened

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "A B... [--labels NAME] [options]"
EXAMPLES = """\
hpcluster compare points.kmeans.h5 points.clubs.h5
hpcluster compare cells.kmeans.h5 cells.h5ad --labels cell_type
mpirun -n 8 hpcluster compare result.h5 parts/ --labels species --json
"""
_SHOWN = 10  # pairs, in each list of the summary
_SCORES = {
    "ari": "adjusted Rand index",
    "nmi": "normalised mutual information",
    "homogeneity": "homogeneity",
    "completeness": "completeness",
    "accuracy": "share of rows in matched pairs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", metavar="A", help="a result file")
    parser.add_argument("inputs", metavar="B", nargs="+", help="a result, or an input's files")
    add = arguments.section(parser, "comparison").add_argument
    add("--labels", metavar="NAME", default=None, help="the column or dataset of B's classes")
    flag: dict[str, Any] = {"action": "store_true", "default": False}
    add("--clustered-only", **flag, help="leave out the rows that A or B labels -1")
    add("--by-position", **flag, help="pair rows in order, whatever their identifiers")
    arguments.add_summary(parser)
    arguments.add_reading(parser)
    arguments.add_memory(parser)


def run(job: Job) -> None:
    import dataclasses
    import functools
    from contextlib import ExitStack

    from hpcluster.comparison.compare import compare
    from hpcluster.comparison.pairing import paired
    from hpcluster.store.inputs.classes import classes_of, open_classes
    from hpcluster.store.inputs.open import InputOptions, open_input
    from hpcluster.store.results import open_result

    asked, group, monitor = job.arguments, job.group, job.monitor
    budget, paths = job.budget(), list(map(Path, asked.inputs))
    options = arguments.build(InputOptions, asked).within(budget)
    with ExitStack() as closing:
        with group.together():
            result = closing.enter_context(open_result(asked.result))
            ours = classes_of(result, monitor)
        if asked.by_position:
            ours = dataclasses.replace(ours, read_ids=None, shape=None)
        how: dict[str, Any] = {
            "listener": monitor.listener,
            "interruptible": job.signals.interrupting,
        }
        open_b = functools.partial(open_input, paths, group=group, **how)
        opening = open_classes(
            paths, asked.labels, options, open_b, group, monitor, bool(ours.read_ids)
        )
        theirs = paired(ours, closing.enter_context(opening), group, monitor, budget.n_bytes)
        facts = compare(result, theirs, group, monitor, budget.n_bytes, asked.clustered_only)
    facts = {"a": ours.name, "b": theirs.name, "notes": [theirs.note] * bool(theirs.note)} | facts
    job.conclude(facts, _text_of(facts))


def _text_of(facts: dict[str, Any]) -> str:
    a, b = (f"{shortened(facts[it], 200)} ({facts[f'n_clusters_{it}']:,} labels)" for it in "ab")
    lines = [
        f"compare: {plural(facts['n_samples'], 'row')} of A = {a} and B = {b}",
        *facts["notes"],
    ]
    if facts["n_left_out"]:
        lines.append(f"left out: {plural(facts['n_left_out'], 'row')} with no class or no label")
    lines += [f"{title + ':':<32}{facts[name]:7.4f}" for name, title in _SCORES.items()]
    matching = sorted(facts["matching"], key=lambda pair: -pair["rows"])
    title = "best matching" if facts["matching_is_best"] else "matching (greedy, for its size)"
    if len(matching) > _SHOWN:
        title += f", the {_SHOWN} largest of {len(matching):,} pairs"
    lines += [f"{title}:", *_table(matching)]
    if facts["disagreements"]:
        lines += ["largest disagreements:", *_table(facts["disagreements"])]
    return "\n".join(lines)


def _table(pairs: list[dict[str, Any]]) -> list[str]:
    from hpcluster.cli.summary import aligned

    table = [["A", "B", "rows", "of A's", "of B's"]]
    for pair in pairs[:_SHOWN]:
        shares = (f"{pair['rows'] / pair[size]:.1%}" for size in ("size_a", "size_b"))
        table.append([str(pair["a"]), shortened(str(pair["b"]), 40), f"{pair['rows']:,}", *shares])
    return ["  " + line for line in aligned(table)]
