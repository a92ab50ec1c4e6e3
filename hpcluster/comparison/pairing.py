"""Which row of B goes with each row of A: that in its place, unless identifiers say otherwise."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.shard.memory.limits import size_text
from hpcluster.store.inputs.classes import Classes, Read

_STEP = 1 << 16
_JOINED_ROW_BYTES = 400  # two identifiers, a class, and an entry of a dictionary


def paired(a: Classes, b: Classes, group: Group, monitor: Monitor, memory: int) -> Classes:
    """Collective. B's classes in the order of A's rows."""
    ids_a, ids_b = a.read_ids, b.read_ids
    if ids_a and ids_b:
        if a.n_rows == b.n_rows and _are_equal(ids_a, ids_b, a.n_rows, group, monitor):
            return b
        if (need := max(a.n_rows, b.n_rows) * _JOINED_ROW_BYTES) > memory:
            raise InputError(
                f"{a.name} and {b.name} have different identifiers, and joining them needs "
                f"--memory {size_text(need)}; if their rows do correspond, pass --by-position"
            )
        with group.together():
            return _joined(a, b, ids_a, ids_b, monitor)
    if a.n_rows != b.n_rows:
        raise InputError(
            f"{a.name} has {a.n_rows:,} rows and {b.name} has {b.n_rows:,}; compare labels of "
            "the same rows"
        )
    if a.shape and b.shape and a.shape != b.shape:
        raise InputError(
            f"the rows of {a.name} have the shape {a.shape}, and those of {b.name} {b.shape}; "
            "put the axes in one order, or pass --by-position"
        )
    return b


def _are_equal(one: Read, other: Read, n_rows: int, group: Group, monitor: Monitor) -> bool:
    equal = True
    starts = np.array_split(np.arange(0, n_rows, _STEP), group.size)[group.rank].tolist()
    with group.together():
        for done, start in enumerate(starts):
            monitor.journal.check()
            monitor.listener.advance("pairing rows", done, len(starts))
            mine, theirs = (read(start, min(start + _STEP, n_rows)) for read in (one, other))
            if not (equal := np.array_equal(mine, theirs) or _texts(mine) == _texts(theirs)):
                break
    return not group.total(not equal)


def _joined(a: Classes, b: Classes, ids_a: Read, ids_b: Read, monitor: Monitor) -> Classes:
    def spans(n_rows: int) -> Iterator[tuple[int, int]]:
        for start in range(0, n_rows, _STEP):
            monitor.journal.check()
            monitor.listener.advance("joining by identifier", start, n_rows)
            yield start, min(start + _STEP, n_rows)

    place_of: dict[str, int] = {}
    for start, stop in spans(b.n_rows):
        place_of.update(zip(_texts(ids_b(start, stop)), range(start, stop), strict=True))
    found = [place_of.get(it, -1) for span in spans(a.n_rows) for it in _texts(ids_a(*span))]
    places = np.array(found)
    n_shared = int(np.count_nonzero(places >= 0))
    if not n_shared and a.n_rows == b.n_rows:
        return dataclasses.replace(b, note="no identifier is in both, so rows are paired in order")
    if len(place_of) < b.n_rows or not n_shared or (a.n_rows == b.n_rows != n_shared):
        cause = "repeats identifiers" if len(place_of) < b.n_rows else f"shares {n_shared:,}"
        raise InputError(
            f"the identifiers of {a.name} and {b.name} differ, and the second {cause}; "
            "if their rows correspond in order, pass --by-position"
        )
    classes = np.concatenate([b.read(*span) for span in spans(b.n_rows)])
    classes = np.append(classes, "" if classes.dtype.kind == "O" else np.nan)[places]
    note = f"rows are paired by their identifiers, of which {n_shared:,} are in both"
    return Classes(b.name, a.n_rows, lambda start, stop: classes[start:stop], note=note)


def _texts(ids: np.ndarray) -> list[str]:
    return list(map(str, ids.tolist()))
