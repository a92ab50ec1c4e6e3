"""Write a stream as plain HDF5."""

from __future__ import annotations

import json
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.source import Csr, Description
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream, no_room, read_ahead
from hpcluster.store.inputs.direct.tree.conventions import DESCRIPTION, GRID
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.outputs.output import system_cause
from hpcluster.store.results import storable

_CHUNK_BYTES = 1 << 20
_CACHED_BYTES = 1 << 26
_LASTING_CHOICES = ("na_values", "feature_axis")


class _Appender:
    """A dataset that is written from start to end: contiguous, if its length is known."""

    def __init__(self, parent: h5py.Group, name: str, dtype: np.dtype, length: int | None) -> None:
        self._parent, self._name, self._dtype, self._length = parent, name, dtype, length
        self._dataset: h5py.Dataset | None = None
        self.count = 0

    def append(self, values: np.ndarray) -> None:
        if len(values) == 0:
            return
        values = np.ascontiguousarray(values, self._dtype)
        dataset = self._dataset = self._dataset or self._create(values)
        if self._length is None:
            dataset.resize(self.count + len(values), axis=0)
        dataset[self.count : self.count + len(values)] = values
        self.count += len(values)

    def finish(self) -> None:
        if self._dataset is None:
            self._parent.create_dataset(self._name, (0,), self._dtype)

    def _create(self, first: np.ndarray) -> h5py.Dataset:
        tail, growing = first.shape[1:], {}
        if self._length is None:
            n_rows = max(1, _CHUNK_BYTES * len(first) // first.nbytes)
            growing = {
                "maxshape": (None, *tail),
                "chunks": (min(n_rows, max(len(first), 64)), *tail),
            }
        shape = (self._length or 0, *tail)
        return self._parent.create_dataset(
            self._name, shape, self._dtype, fill_time="never", **growing
        )


def write_hdf5(stream: Stream, target: Path, listener: Listener, lasting: bool = False) -> int:
    """Write `/data` and its companions, and return the number of rows.

    A `lasting` file goes to the disk as it grows, where a temporary one stays in the page cache.
    """
    n_samples = 0
    for n_samples in writing(stream, target, lasting):
        listener.advance("converting", n_samples, stream.n_samples or stream.estimate)
    if n_samples == 0:
        raise InputError(f"{stream.about.name} holds no rows")
    return n_samples


def writing(stream: Stream, target: Path, lasting: bool = False) -> Generator[int, None, None]:
    """`write_hdf5` in short steps, after each of which it gives the number of rows so far."""
    stream = replace(stream, batches=read_ahead(stream.batches))
    try:
        with writing_hdf5(target) as file, target.open("rb") as raw:
            if lasting and hasattr(os, "posix_fadvise"):
                stream = replace(stream, batches=_flushing(stream.batches, raw.fileno()))
            yield from _write_batches(stream, file, Spool(target.parent))
            _write_description(stream.about, file)
    except (OSError, RuntimeError) as error:  # h5py raises the second when closing
        raise no_room(target.parent, system_cause(error) or error) from error


def _flushing(batches: Iterator[Batch], descriptor: int) -> Iterator[Batch]:
    """Linux starts to write the pages that it is told to drop, so the last sync is short."""
    for batch in batches:
        yield batch
        os.posix_fadvise(descriptor, _CACHED_BYTES, 0, os.POSIX_FADV_DONTNEED)


def _write_batches(stream: Stream, file: h5py.File, ids: Spool) -> Iterator[int]:
    if stream.sparse:
        group = file.create_group("data")
        data = _Appender(group, "data", stream.dtype, None)
        indices = _Appender(group, "indices", np.dtype(np.int32), None)
        indptr = _Appender(group, "indptr", np.dtype(np.int64), None)
    else:
        data = _Appender(file, "data", stream.dtype, stream.n_samples)
    weights = _Appender(file, "weights", np.dtype(np.float64), stream.n_samples)
    n_samples, id_types = 0, set()
    for batch in stream.batches:
        if isinstance(rows := batch.rows, Csr):
            indptr.append(rows.indptr[1 if indptr.count else 0 :] + data.count)
            data.append(rows.data)
            indices.append(rows.indices)
        else:
            data.append(rows)
        if batch.weights is not None:
            weights.append(batch.weights)
        if stream.about.has_ids and batch.ids is not None and len(batch.ids):
            ids.add(batch.ids)  # their type is known only at the end
            id_types.add(batch.ids.dtype)
        n_samples += rows.shape[0]
        yield n_samples
    if stream.sparse:
        data.finish()
        indices.finish()
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = (n_samples, stream.n_features)
    if id_types and stream.about.has_ids:
        writer = _Appender(file, "ids", _common_type(id_types), n_samples)
        for piece in ids:
            writer.append(piece)
            yield n_samples


def _common_type(types: set[np.dtype]) -> np.dtype:
    if len(types) == 1 and (only := next(iter(types))).kind in "iu":
        return only
    return h5py.string_dtype("utf-8", np.result_type("S1", *types).itemsize)


def _write_description(about: Description, file: h5py.File) -> None:
    if about.columns is not None:
        names = [name.replace("\0", "").encode(errors="backslashreplace") for name in about.columns]
        file.create_dataset("columns", data=np.array(names, object), dtype=h5py.string_dtype())
    if "idf" in about.recipe:
        file["idf"] = about.recipe["idf"]
    recipe = {name: about.recipe[name] for name in _LASTING_CHOICES if name in about.recipe}
    saved: dict = {"documents": about.documents, "image_shape": about.image_shape, "recipe": recipe}
    if about.grid is not None:
        saved["grid"], arrays = about.grid.pack()
        file.update({f"{GRID}/{number}": storable(it) for number, it in enumerate(arrays)})
    file.attrs[DESCRIPTION] = json.dumps(saved)
