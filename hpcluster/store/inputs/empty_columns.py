"""Leave out the columns that are missing in every row, or that a mask excludes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.source import Source
from hpcluster.store.inputs.checked import CheckedSource
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.converted.division import Interruptible

_STEP_BYTES = 1 << 24


def leave_out_columns(
    source: CheckedSource,
    group: Group,
    listener: Listener,
    interruptible: Interruptible,
    scan: bool,
) -> None:
    """Collective. Without `scan`, no row is read, and only a mask leaves columns out."""
    masked = np.zeros(source.n_features, bool)
    if source.about.column_mask is not None:
        masked = ~source.about.column_mask
        if masked.all():
            raise InputError(f"--mask leaves no column of {source.about.name}; it is 0 everywhere")
    empty = np.zeros_like(masked)
    if scan and source.inner.may_hold_nan:
        empty = _always_missing(source, ~masked, group, listener, interruptible)
    if (masked | empty).all():
        empty[:] = False  # then every row is missing, which has a message of its own
    if not (masked | empty).any():
        return
    about, kept = source.about, np.flatnonzero(~(masked | empty))
    names = about.columns or list(map(str, range(source.n_features)))
    for flags, reason in ((masked, "masked"), (empty, "missing in every row")):
        if count := int(flags.sum()):
            listing = shortened([names[column] for column in np.flatnonzero(flags)[:13]], count)
            about.notes.append(f"{count:,} columns are {reason}, and so left out: {listing}")
    about.columns = [names[column] for column in kept]
    positions = about.recipe.get("positions")
    about.recipe["positions"] = kept if positions is None else np.asarray(positions)[kept]
    about.recipe["n_features"] = len(kept)
    if about.column_weights is not None:
        about.column_weights = about.column_weights[kept]
    if about.grid and about.grid.column_dims:
        places = about.grid.places
        about.grid = replace(about.grid, places=kept if places is None else places[kept])
    source.keep_columns(kept)


def _always_missing(
    source: Source,
    candidates: np.ndarray,
    group: Group,
    listener: Listener,
    interruptible: Interruptible,
) -> np.ndarray:
    """Collective. The ranks take turns at the rows until every candidate has shown a value."""
    empty = group.on_root(lambda: candidates & _all_missing(source, 0, 1)).astype(np.uint8)
    step = max(1, _STEP_BYTES // (source.n_features * source.dtype.itemsize))
    if source.chunk_rows <= 8 * step:
        step += -step % source.chunk_rows
    for first in range(0, source.n_samples, step * group.size):
        if not empty.any():
            break
        start = min(first + step * group.rank, source.n_samples)
        with group.together(), interruptible():
            empty &= _all_missing(source, start, min(start + step, source.n_samples))
        group.min(empty)
        listener.advance("looking for empty columns", first, source.n_samples)
    return empty.astype(bool)


def _all_missing(source: Source, start: int, stop: int) -> np.ndarray:
    return np.asarray(np.isnan(np.asarray(source.read(start, stop))).all(axis=0))
