"""Compare a result's labels with other labels, a piece at a time and on all ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcluster.comparison.codes import MISSING, Coder
from hpcluster.comparison.contingency import Cells, count_cells
from hpcluster.comparison.matching import best_matching
from hpcluster.comparison.scores import Sizes, scores_of, sizes_of
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.classes import Classes
from hpcluster.store.outputs.export import rows_at_once
from hpcluster.store.results import ResultFile

N_DISAGREEMENTS = 20
_CELL_BYTES = 280  # with the copies that merging and matching make
_LEAST_CELLS, _MOST_CELLS = 1 << 16, 1 << 22  # merging more would keep a signal waiting


def compare(
    result: ResultFile,
    classes: Classes,
    group: Group,
    monitor: Monitor,
    memory: int,
    clustered_only: bool = False,
) -> dict[str, Any]:
    """Collective. The scores, the matching and the disagreements, as `--json` prints them.

    The label -1 counts as a cluster, unless `clustered_only` leaves its rows out.
    """
    n_rows, most_cells = (
        result.n_samples,
        max(_LEAST_CELLS, min(memory // _CELL_BYTES, _MOST_CELLS)),
    )
    coder, step = Coder(classes.name, most_cells), rows_at_once(memory, 8 + classes.row_bytes)
    first, last = (n_rows * (group.rank + side) // group.size for side in (0, 1))

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(first, last, step):
            monitor.journal.check()
            monitor.listener.advance("comparing", start - first, last - first)
            stop = min(start + step, last)
            a, b = result.rows("labels", start, stop) + 1, coder.encode(classes.read(start, stop))
            if clustered_only or b.min() == MISSING:
                kept = (a > 0) & (b > 0) if clustered_only else b != MISSING
                a, b = a[kept], b[kept]
            yield a, b

    cell_sizes, n_cells, in_majority = Sizes(), 0, 0
    rows = columns = largest = Cells.empty()  # the first two have a code for a key
    n_codes = result.n_clusters + 1
    for cells in count_cells(
        pieces, n_codes, most_cells, group, lambda codes: coder.make_common(codes, group)
    ):
        cell_sizes += sizes_of(cells.counts)
        n_cells += len(cells.keys)
        row_starts = np.flatnonzero(np.diff(cells.a, prepend=-1))
        in_majority += int(np.maximum.reduceat(cells.counts, row_starts).sum())
        rows = Cells.merged(rows, Cells(cells.a, cells.counts))
        columns = Cells.merged(columns, Cells(cells.b, cells.counts))
        coder.check_count(len(columns.keys))
        largest = Cells.merged(largest, cells)
        if len(largest.keys) > most_cells:
            largest = largest.at(np.sort(np.argsort(-largest.counts, kind="stable")[:most_cells]))
    if not n_cells:
        raise InputError(f"no row has both a label and a class in {classes.name}; see --labels")

    def describe(cells: Cells) -> list[dict[str, Any]]:
        fields = {"a": (cells.a - 1).tolist(), "b": coder.decode(cells.b)}
        fields["rows"] = cells.counts.tolist()
        fields["size_a"] = rows.counts[np.searchsorted(rows.keys, cells.a)].tolist()
        fields["size_b"] = columns.counts[np.searchsorted(columns.keys, cells.b)].tolist()
        return [dict(zip(fields, it, strict=True)) for it in zip(*fields.values(), strict=True)]

    n_compared = int(rows.counts.sum())
    facts: dict[str, Any] = scores_of(cell_sizes, sizes_of(rows.counts), sizes_of(columns.counts))
    facts |= {"n_samples": n_compared, "n_left_out": n_rows - n_compared}
    facts |= {"n_clusters_a": len(rows.keys), "n_clusters_b": len(columns.keys)}
    facts |= group.on_root(lambda: _matched(largest, n_compared, describe, monitor), patient=True)
    facts["purity"] = in_majority / n_compared  # which no matching can exceed
    facts["matching_is_best"] &= n_cells == len(largest.keys)
    facts["matching_is_best"] |= facts["accuracy"] == facts["purity"]
    return facts


def _matched(
    cells: Cells, n_rows: int, describe: Callable[[Cells], list], monitor: Monitor
) -> dict[str, Any]:
    matched, exact = best_matching(cells.a, cells.b, cells.counts, monitor.journal.check)
    others = np.delete(np.arange(len(cells.keys)), matched)
    others = others[np.argsort(-cells.counts[others], kind="stable")[:N_DISAGREEMENTS]]
    return {
        "accuracy": int(cells.counts[matched].sum()) / n_rows,
        "matching_is_best": exact,
        "matching": describe(cells.at(matched)),
        "disagreements": describe(cells.at(others)),
    }
