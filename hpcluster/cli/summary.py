"""What a fit prints at its end: facts for --json, and the same as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.algorithms import Algorithm
from hpcluster.core.wording import duration, number, plural, printable
from hpcluster.metrics import METRICS
from hpcluster.report.profiles import column_names, top_terms
from hpcluster.result import Result

_MOST_CLUSTERS = 40
_MOST_COLUMNS = 8


def facts_of(result: Result) -> dict[str, Any]:
    model = result.model
    facts = {
        **model.attributes,
        "algorithm": model.algorithm,
        "input": result.about.name,
        "n_samples": result.n_samples,
        "n_features": result.n_features,
        "n_clusters": len(model.centers),
        "metric": model.metric,
        "seed": result.seed,
        "sizes": model.sizes,
        "n_outliers": result.n_outliers,
        "n_skipped": result.n_skipped,
        "inertia": model.inertia,
        "n_iter": model.n_iter,
        "converged": model.converged,
        "notes": [*result.about.notes, *model.notes],
        "seconds": {phase: float(by_rank.max()) for phase, by_rank in result.seconds.items()},
    }
    if result.about.documents:
        facts["top_terms"] = top_terms(result.as_read())
    elif result.about.columns:
        facts["columns"] = result.about.columns
    return facts


def text_of(result: Result, facts: dict[str, Any], algorithm: Algorithm) -> str:
    model, fitted = result.model, facts["command"] == algorithm.name
    shape = f"{plural(result.n_samples, 'row')} x {plural(facts['n_features'], 'column')}"
    found = plural(facts["n_clusters"], "cluster")
    lines = [
        f"{facts['command']}: {found} in {printable(facts['input'])} ({shape})",
        *_cluster_table(result, facts),
    ]
    if steps := result.options.get("prepare"):
        width = plural(model.centers.shape[1], "column")
        lines.append(f"prepared: {printable(steps)}, into {width}; the centres are mean input rows")
    if result.n_outliers:
        lines.append(f"outliers: {plural(result.n_outliers, 'row')}, labelled -1")
    if result.n_skipped:
        why = "a missing value" + (" or no direction" if METRICS[model.metric].unit_length else "")
        why += " or outside the mask" * bool(result.input_options.get("mask"))
        lines.append(f"skipped: {plural(result.n_skipped, 'row')} with {why}, labelled -1")
    lines.append(f"inertia: {model.inertia:.10g}")
    if fitted and algorithm.iterates:
        ending = "converged" if model.converged else "not converged"
        lines.append(f"iterations: {model.n_iter}, {ending}")
    if fitted:
        lines += model.notes
    seconds = dict(facts["seconds"])
    total = duration(seconds.pop("total"))
    phases = ", ".join(f"{phase} {spent:.2f}" for phase, spent in seconds.items())
    workers = f"{plural(facts['n_ranks'], 'rank')} x {plural(facts['n_threads'], 'thread')}"
    lines.append(f"time: {total} on {workers} ({phases})")
    lines.append(f"result: {facts['output'] or 'no file was written'}")
    return "\n".join(lines)


def aligned(table: list[list[str]]) -> list[str]:
    """A table's lines, with each column flush right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, cells, widths)) for cells in table]


def _cluster_table(result: Result, facts: dict[str, Any]) -> list[str]:
    sizes = result.model.sizes
    shown = np.arange(len(sizes))
    if len(sizes) > _MOST_CLUSTERS:
        shown = np.argsort(-sizes, kind="stable")[: _MOST_CLUSTERS // 2]
    table = [["cluster", "size", "share"]]
    table += [[str(at), f"{sizes[at]:,}", f"{sizes[at] / result.n_samples:.1%}"] for at in shown]
    if "top_terms" not in facts and facts["n_features"] <= _MOST_COLUMNS:
        table[0] += map(printable, column_names(result.as_read()))
        for cells, center in zip(table[1:], result.centers[shown], strict=True):
            cells += [number(value, 5) for value in center]
    lines = aligned(table)
    if "top_terms" in facts:
        terms = ["top terms", *(printable(" ".join(facts["top_terms"][at])) for at in shown)]
        lines = [f"{line}  {words}" for line, words in zip(lines, terms, strict=True)]
    if len(shown) < len(sizes):
        rest = len(sizes) - len(shown)
        lines.append(f"and {rest:,} smaller clusters, down to {plural(sizes.min(), 'row')}")
    return lines
