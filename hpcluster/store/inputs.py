"""Open whatever the user names as a `Source`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpcluster.errors import InputError
from hpcluster.parallel import Group
from hpcluster.source import Description, Source, working_dtype
from hpcluster.store.input_options import InputOptions

__all__ = ["InputOptions", "open_input"]


class _Plain(Source):
    def __init__(self, path: Path, options: InputOptions) -> None:
        import h5py

        self._weights = None
        if path.suffix == ".npy":
            self._array = np.load(path, mmap_mode="r")
            self._offset = self._array.offset if self._array.flags.c_contiguous else None
        else:
            file = h5py.File(path, locking=False)
            names = [name for name in file if getattr(file[name], "ndim", 0) == 2]
            if options.dataset is None and len(names) != 1:
                raise InputError(f"choose one of {names} in {path} with --dataset")
            self._array = file[options.dataset or names[0]]
            self._offset = self._array.id.get_offset()
            self._weights = file[options.weights] if options.weights else None
        self._fd = os.open(path, os.O_RDONLY)
        self.n_samples, self.n_features = self._array.shape
        self._stored = self._array.dtype
        self.dtype = working_dtype(self._stored)
        self.weighted = self._weights is not None
        stat = path.stat()
        self.about = Description(str(path), f"{stat.st_size}-{stat.st_mtime_ns}")

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._offset is None or start == stop:
            return np.ascontiguousarray(self._array[start:stop], self.dtype)
        rows = np.empty((stop - start, self.n_features), self._stored)
        os.preadv(self._fd, [rows], self._offset + start * rows[0].nbytes)
        return rows.astype(self.dtype, copy=False)

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        return None if self._weights is None else self._weights[start:stop].astype(float)

    def close(self) -> None:
        os.close(self._fd)


@contextmanager
def open_input(
    paths: Sequence[Path | str],
    options: InputOptions,
    group: Group,
    like: Description | None = None,
) -> Iterator[Source]:
    """Collective. The files as one matrix, of which any rank can read any rows."""
    with group.together():
        try:
            source = _Plain(Path(paths[0]), options)
        except OSError as error:
            raise InputError(f"cannot read {paths[0]}: {error}") from error
    try:
        yield source
    finally:
        source.close()
