"""Fit the constants of hpcluster/core/costs.py to this machine, and print them beside the present.

    python -m benchmarks.core.costs

It runs k-means on one thread with each search, and times each block's visit in every pass. The
constants are then fitted by least squares on the logarithms of those times. A weak pull towards
the present values fixes the unit, and holds a constant that these passes do not determine.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.optimize import least_squares

from benchmarks.support.inputs import Case
from hpcluster.cli.main import run
from hpcluster.core.costs import MOVED_ROW_READINGS, TileCycles
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search.bounded import BoundedSearch
from hpcluster.kmeans.search.full import count_tiles
from hpcluster.kmeans.search.grid import GridSearch
from hpcluster.kmeans.search.schedule import Schedule, Step, TileCosts

SHAPES = ["1e6:2:16", "1e6:3:256", "1e6:4:64", "1e6:8:8", "5e5:16:64", "3e5:32:512", "1e5:256:4"]
N_ITER = 12
PULL = 0.02  # of a constant's logarithm, beside the root mean square of the times' logarithms


class Visit(NamedTuple):
    """One block in one pass."""

    case: Case
    n_tiles: int
    step: Step | None  # None for the grid
    work: tuple[float, float, float]  # as `Schedule.record` takes it
    seconds: float  # for each tile, with the update of the sums


def measure(case: Case, path: Path, search: str) -> tuple[list[Visit], float]:
    """The visits of one fit, and the seconds that reading took for each tile."""
    kind = GridSearch if search == "grid" else BoundedSearch
    relabel, record, starts, steps = kind.relabel, Schedule.record, [], {}

    def timed_relabel(self, block, labels):
        if block.n_rows and len(self.centers) == case.k:
            starts.append((time.thread_time(), block.first, count_tiles(block)))
        return relabel(self, block, labels)

    def noted_record(self, step, *work):
        steps[len(starts) - 1] = step, work
        record(self, step, *work)

    command = (
        f"kmeans {path} -k {case.k} --init random --tol 0 --max-iter {N_ITER} --search {search}"
    )
    with (
        mock.patch.object(kind, "relabel", timed_relabel),
        mock.patch.object(Schedule, "record", noted_record),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        flags = ["--threads", "1", "--json", "--quiet", "--no-sample", "--overwrite"]
        if run([*command.split(), *flags, "-o", str(path.with_suffix(".h5"))]):
            raise SystemExit(f"{command} failed")
    visits, n_passes = [], 0
    # A visit lasts until the next begins, so the last block of each pass is left out.
    for at, ((began, first, n_tiles), (ended, following, _)) in enumerate(
        itertools.pairwise(starts)
    ):
        n_passes += following <= first
        if following > first and (search != "grid" or n_passes):
            step, work = steps.get(at, (None, (0.0, 0.0, 0.0)))
            visits.append(Visit(case, n_tiles, step, work, (ended - began) / n_tiles))
    return visits, json.loads(printed.getvalue())["seconds"]["reading"] * ROWS / case.n


def predict(visit: Visit, cycles: TileCycles, moving: float) -> float:
    """`moving` is the cost of a column when all rows change cluster, which every search pays."""
    case, (visited, n_met, changed) = visit.case, visit.work
    costs = TileCosts(case.k, -(-case.d // 2), 4 * case.d, True, cycles)
    match visit.step:
        case None:
            return costs.with_grid(case.d, visit.n_tiles, 1) - costs.sorting()
        case Step.PACK:
            search = costs.packing() + costs.unpruned()
        case Step.REST:
            search = costs.unpruned()
        case Step.SORT:
            search = costs.sorting() + costs.pruned(visited, n_met, changed)
        case _:
            search = costs.pruned(visited, n_met, changed)
    return search + moving * changed * (case.d + 8)


def fit(visits: list[Visit], pull: float) -> tuple[TileCycles, float]:
    """The constants, and the factor by which they typically miss a visit's time."""
    present, times = np.array(TileCycles()), np.log([visit.seconds for visit in visits])

    def misses(logs: np.ndarray) -> np.ndarray:
        cycles, moving = TileCycles(*(present * np.exp(logs[1:])).tolist()), 20 * np.exp(logs[0])
        found = np.log([predict(visit, cycles, moving) for visit in visits]) - times
        return found - found.mean()  # the length of a cycle is free

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.concatenate([misses(logs) / len(visits) ** 0.5, pull * logs[1:]])

    logs = least_squares(residuals, np.zeros(1 + len(present))).x
    return TileCycles(*present * np.exp(logs[1:])), float(np.exp(misses(logs).std()))


def median_seconds(visits: list[Visit], step: Step) -> float:
    return float(np.median([visit.seconds for visit in visits if visit.step is step]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="ROWS:COLUMNS:K")
    visits, readings = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        for kind, shape in itertools.product(("uniform", "blobs"), parser.parse_args().shapes):
            case = Case.parse(f"{kind}:{shape}")
            np.save(path, case.rows())
            for search in ["full", "bounds", *["grid"] * (kind == "uniform" and case.d <= 4)]:
                measure(case, path, search)  # loads the kernels
                found, reading = measure(case, path, search)
                visits += found[:: len(found) // 100 + 1]
                if search == "bounds" and found:
                    rebuilding = median_seconds(found, Step.PACK) + median_seconds(found, Step.SORT)
                    readings.append(1 + rebuilding / reading)
    (fitted, error), (_, present_error) = fit(visits, PULL), fit(visits, 1e3)
    print("| Constant | Present | Fitted |\n|---|---|---|")
    for name, present, value in zip(TileCycles._fields, TileCycles(), fitted, strict=True):
        print(f"| `{name}` | {present:.4g} | {value:.4g} |")
    print(f"| Typical miss over {len(visits):,} visits | {present_error:.2f}× | {error:.2f}× |")
    print(f"| `MOVED_ROW_READINGS` | {MOVED_ROW_READINGS} | {np.median(readings):.2g} |")


if __name__ == "__main__":
    main()
