"""Save a fit. Labels go from each block to their place in the file, and are never gathered."""

from __future__ import annotations

import dataclasses
import platform
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import hpcluster
from hpcluster.model import Model
from hpcluster.monitor import Monitor
from hpcluster.parallel import Group
from hpcluster.shard import Block, Shard
from hpcluster.source import Source
from hpcluster.store.output import Output, disk_errors
from hpcluster.store.results import Result, put_result, storable
from hpcluster.store.slabs import Piece, Slab, fill_slabs

_ID_ROWS = 1 << 18


def describe_fit(shard: Shard, model: Model, **more: Any) -> Result:
    """What there is to save about a model of this shard."""
    options = {it.name: getattr(shard.options, it.name) for it in dataclasses.fields(shard.options)}
    if not isinstance(options["init"], str):
        options["init"] = "given"
    versions = {name: sys.modules[name].__version__ for name in ("numpy", "numba", "h5py")}
    versions |= {"python": platform.python_version(), "mpi": shard.group.library()}
    return Result(
        model,
        shard.source.about,
        shard.source.n_samples,
        shard.n_skipped,
        shard.scaling,
        shard.options.seed,
        options,
        versions={"hpcluster": hpcluster.__version__, **versions},
        **more,
    )


def seconds_by_rank(group: Group, monitor: Monitor) -> dict[str, np.ndarray]:
    """Collective. Each phase's seconds on each rank. Communicating is a part of the others."""
    ranks = group.gather_all({**monitor.seconds, "communicating": group.seconds})
    phases = dict.fromkeys(phase for seconds in ranks for phase in seconds)
    return {phase: np.array([seconds.get(phase, 0.0) for seconds in ranks]) for phase in phases}


def write_result(
    output: Output,
    result: Result,
    shard: Shard,
    monitor: Monitor,
    scores: dict[str, str] | None = None,
) -> None:
    """Collective. `scores` names further datasets, and the float64 block state that each holds."""
    scores = scores or {}
    n = shard.source.n_samples

    def lay_out(path: Path) -> list[Slab]:
        with disk_errors(output.path), h5py.File(path, "w", locking=False) as file:
            slabs = [Slab.reserve(file, "labels", (n,), "<i4")]
            slabs += [Slab.reserve(file, name, (n,), "<f8") for name in scores]
            if shard.source.about.has_ids:
                _copy_ids(shard.source, file, result)
            put_result(file, result)
            return slabs

    def piece_of(block: Block) -> Piece:
        arrays = [block.in_source_order(block.labels)]
        for state in scores.values():
            arrays.append(block.in_source_order(block.state(state, np.float64), np.nan))
        return block.span.start, arrays

    def add_seconds(path: Path) -> None:
        with disk_errors(output.path), h5py.File(path, "r+", locking=False) as file:
            phases = file.create_group("seconds", track_order=True)
            for phase, seconds in result.seconds.items():
                phases[phase] = seconds

    with output.writing() as partial:
        with monitor.phase("writing"):
            slabs = shard.group.on_root(lambda: lay_out(partial))
            fill_slabs(output, partial, slabs, shard.blocks, shard.map, piece_of)
        result.seconds = seconds_by_rank(shard.group, monitor)
        shard.group.on_root(lambda: add_seconds(partial))


def _copy_ids(source: Source, file: h5py.File, result: Result) -> None:
    """Text has no fixed size, so one rank copies the identifiers, and notes the sample's."""
    sampled = []
    for start in range(0, source.n_samples, _ID_ROWS):
        stop = min(start + _ID_ROWS, source.n_samples)
        ids = storable(source.read_ids(start, stop))
        if not start:
            file.create_dataset("ids", (source.n_samples,), ids.dtype)
        file["ids"][start:stop] = ids
        if result.sample is not None:
            numbers = result.sample.numbers
            sampled.append(ids[numbers[(numbers >= start) & (numbers < stop)] - start])
    if result.sample is not None:
        result.sample.ids = np.concatenate(sampled)
