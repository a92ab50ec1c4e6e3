"""The names of the splits. In R × C the rows are divided R ways, and the centres C ways."""

from __future__ import annotations

import re

from hpcluster.core.errors import InputError
from hpcluster.metrics import EUCLIDEAN, METRICS

_GRID = re.compile(r"([1-9]\d{0,8})[xX×]([1-9]\d{0,8})")


def check_split(split: object) -> None:
    if not isinstance(split, str) or not (
        split in ("auto", "rows", "centers", "columns") or _GRID.fullmatch(split)
    ):
        raise InputError(
            f"split={split!r} is unknown; choose auto, rows, centers, columns, or RxC such as "
            "4x2 to divide the rows 4 ways and the centres 2 ways"
        )


def can_divide_columns(metric: str, sparse: bool) -> bool:
    return METRICS[metric] is EUCLIDEAN and not sparse


def check_columns(split: str, metric: str, sparse: bool) -> None:
    if split == "columns" and not can_divide_columns(metric, sparse):
        raise InputError(
            "split='columns' needs dense rows and metric='euclidean', but "
            + ("these rows are sparse" if sparse else f"the metric is {metric!r}")
            + "; choose auto, rows or centers"
        )


def possible_parts(split: str, n_ranks: int) -> list[int]:
    """The values of C that `split` allows, rising."""
    if split == "auto":
        return [parts for parts in range(1, n_ranks + 1) if n_ranks % parts == 0]
    if not (grid := _GRID.fullmatch(split)):
        return [n_ranks if split == "centers" else 1]
    rows, parts = map(int, grid.groups())
    if rows * parts != n_ranks:
        raise InputError(
            f"split={split!r} needs {rows * parts} ranks, but the job has {n_ranks}; "
            f"make R x C equal {n_ranks}, or choose auto"
        )
    return [parts]
