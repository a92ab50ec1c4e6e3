"""Any readable input as one plain HDF5 file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.store.inputs.converted.division import Interruptible
from hpcluster.store.inputs.converted.stream import Batch, Stream, stream_of, threads_within
from hpcluster.store.inputs.converted.writer import write_hdf5
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import Column
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.sharing import open_described
from hpcluster.store.outputs.output import Output


def convert(
    paths: Sequence[Path | str],
    options: InputOptions,
    output: Output,
    listener: Listener,
    interruptible: Interruptible,
) -> dict[str, Any]:
    """Collective. Rank 0 writes the file, and all get a summary of it."""

    def work() -> tuple[dict[str, Any], list[Path]]:
        with interruptible():
            return _convert(list(map(Path, paths)), options, target, listener)

    with output.writing() as target:
        facts, files = output.group.on_root(work, patient=True)
        output.spare(files)
    return facts


def _convert(
    paths: list[Path], options: InputOptions, target: Path, listener: Listener
) -> tuple[dict[str, Any], list[Path]]:
    with closing(Handles(options.cache_bytes)) as handles:
        scratch = Path(options.scratch or target.parent)
        opened, weights = open_described(paths, options, None, handles, scratch, listener)
        if weights is not None and not isinstance(opened, Stream):
            opened.set_weights(weights, options.weights)
            weights = None
        n_threads = threads_within(options.budget)
        stream = opened if isinstance(opened, Stream) else stream_of(opened, n_threads)
        if weights is not None:
            stream = replace(stream, batches=_weighted(stream.batches, weights))
        with handles.version.guarding():
            n_samples = write_hdf5(stream, target, listener, lasting=True)
    notes = stream.about.notes
    if options.weights:
        notes.append("the weights are in /weights; use them with --weights weights")
    shape = {"n_samples": n_samples, "n_features": stream.n_features}
    return shape | {
        "dtype": stream.dtype.name,
        "sparse": stream.sparse,
        "notes": notes,
    }, opened.files


def _weighted(batches: Iterator[Batch], weights: Column) -> Iterator[Batch]:
    start, n_weights = 0, weights.field.view.n_rows
    for batch in batches:
        stop = start + batch.rows.shape[0]
        if stop <= n_weights:
            yield batch._replace(weights=weights.read(start, stop))
        start = stop
    if start != n_weights:
        raise InputError(f"--weights has {n_weights:,} values, but the input has {start:,} rows")
