"""Save a fit. Labels go from each block to their place in the file, and are never gathered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.core.monitor import Listener, Monitor
from hpcluster.result import Result, seconds_by_rank
from hpcluster.shard.block import SCORES, Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Source
from hpcluster.store.outputs.export import export_labels, is_table
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.outputs.output import Output, disk_errors
from hpcluster.store.outputs.slabs import Piece, Slab, fill_slabs
from hpcluster.store.results import put_result, put_seconds, storable

_ID_ROWS = 1 << 18


def write_result(
    output: Output,
    result: Result,
    shard: Shard,
    monitor: Monitor,
    score_name: str | None = None,
) -> None:
    """Collective. The rows' scores are saved too if a dataset is named for them."""
    scores = [score_name] if score_name else []

    def piece_of(block: Block) -> Piece:
        arrays = [block.in_source_order(block.labels)]
        if score_name:
            arrays.append(block.in_source_order(block.state(SCORES), np.nan))
        return block.span.start, arrays

    with _result_file(output, result, monitor.listener) as path:
        with monitor.phase("writing"):
            slabs = _lay_out(output, path, result, scores, shard.source)
            fill_slabs(output, path, slabs, shard.blocks, shard.map, piece_of)
        result.seconds = seconds_by_rank(shard.group, monitor)


def write_labels(output: Output, result: Result, labels: np.ndarray) -> None:
    """Collective. Save a fit whose labels the ranks hold as arrays, in rank order."""
    group = output.group
    first = sum(group.gather_all(len(labels))[: group.rank])

    def visit_all(visit: Callable[[int], Any]) -> list[Any]:
        with group.together():
            return [visit(first)]

    with _result_file(output, result, Listener()) as path:
        slabs = _lay_out(output, path, result)
        fill_slabs(output, path, slabs, [first], visit_all, lambda start: (start, [labels]))


@contextmanager
def _result_file(output: Output, result: Result, listener: Listener) -> Iterator[Path]:
    """Where to write. The file is then completed and published, as a table if so named."""

    def add_seconds() -> None:
        with disk_errors(output.path), writing_hdf5(path, "r+") as file:
            put_seconds(file, result)

    as_table = output.group.on_root(lambda: is_table(output.path))
    with output.temporary() if as_table else output.writing() as path:
        yield path
        if not as_table:
            output.group.on_root(add_seconds)
            return
        with output.writing() as table:
            output.group.on_root(lambda: export_labels(path, table, output.path, listener), True)


def _lay_out(
    output: Output,
    path: Path,
    result: Result,
    scores: Iterable[str] = (),
    source: Source | None = None,
) -> list[Slab]:
    """Collective. Write all but the labels and scores, and reserve their space."""

    def lay_out() -> list[Slab]:
        with disk_errors(output.path), writing_hdf5(path) as file:
            slabs = [Slab.reserve(file, "labels", (result.n_samples,), "<i4")]
            slabs += [Slab.reserve(file, name, (result.n_samples,), "<f8") for name in scores]
            if source is not None and source.about.has_ids:
                _copy_ids(source, file, result)
            put_result(file, result)
            return slabs

    return output.group.on_root(lay_out)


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
