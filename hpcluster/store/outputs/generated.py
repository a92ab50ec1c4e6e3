"""Write the generated workload, with its truth, as HDF5."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcluster.core.monitor import Monitor
from hpcluster.core.threads import pool
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.outputs.output import Output, disk_errors
from hpcluster.store.outputs.slabs import Piece, Slab, fill_slabs
from hpcluster.store.workload import Workload

_TILES_PER_PART = 16


def write_workload(output: Output, workload: Workload, n_threads: int, monitor: Monitor) -> None:
    """Collective. The same bytes on any number of ranks and threads."""
    group, n, d = output.group, workload.n_samples, workload.n_features
    output.require_space(4 * n * (d + 1))
    size = workload.chunk_rows * _TILES_PER_PART
    every = range(0, n, size)
    starts = every[
        len(every) * group.rank // group.size : len(every) * (group.rank + 1) // group.size
    ]
    done = itertools.count(1)

    def lay_out(path: Path) -> list[Slab]:
        with disk_errors(output.path), writing_hdf5(path) as file:
            file.attrs.update(seed=workload.seed, noise=workload.noise)
            slabs = [
                Slab.reserve(file, "data", (n, d), "<f4"),
                Slab.reserve(file, "labels", (n,), "<i4"),
            ]
            # As attributes, which hold 64 kB each, so that /data stays the only matrix.
            if workload.centers.nbytes < 60_000:
                file.attrs.update(centers=workload.centers, sigmas=workload.sigmas)
            return slabs

    def piece_of(start: int) -> Piece:
        monitor.journal.check()
        arrays = workload.rows_and_labels(start, min(start + size, n))
        monitor.listener.advance("generating", next(done), len(starts))
        return start, arrays

    def visit_parts(visit: Callable[[int], Any]) -> list[Any]:
        with group.together():
            return list(pool(n_threads).map(visit, starts))

    with output.writing() as partial:
        slabs = group.on_root(lambda: lay_out(partial))
        fill_slabs(output, partial, slabs, starts, visit_parts, piece_of)
