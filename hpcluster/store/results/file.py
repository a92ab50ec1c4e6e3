"""Reading a result. Nothing leaves this module before it has been checked."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.wording import printable
from hpcluster.result import Result
from hpcluster.shard.memory.needs import require_room
from hpcluster.source import Description
from hpcluster.store.headers import Headers
from hpcluster.store.heaps import CheckedBytes, CheckedFile
from hpcluster.store.results import checksums, layout
from hpcluster.store.results.checksums import MANIFEST, RUN_ROWS
from hpcluster.store.results.values import decoded
from hpcluster.store.results.version_1 import check_centers_by_sample

_WHOLE_BYTES = 1 << 24  # a file up to this size is checked whole, whatever is wanted of it
_PICKLE = "the pickled estimator"
_PIECE_ROWS = 16 * RUN_ROWS
_TEXT_BYTES = 64  # of a short str object
_MOST_COMPRESSION = 2000  # deflate's limit is about half of this
# What h5py and the code that unpacks a result raise when the file is not as they expect.
_FAILURES = (
    *(OSError, RuntimeError, OverflowError, StopIteration),
    *(ValueError, TypeError, LookupError, AttributeError),
)


class ResultFile:
    """An open result. A method that meets damage raises `InputError`, and names the place."""

    def __init__(self, file: h5py.File, stream: IO[bytes], name: Path | str) -> None:
        self._file, self.name = file, name
        self._n_bytes = stream.seek(0, os.SEEK_END)
        self._manifest: dict[str, int] | None = None
        self._per_row: dict[str, tuple[h5py.Dataset, np.ndarray | None]] = {}
        if not {"format_version", "algorithm"} <= set(file.attrs):
            raise InputError(f"{name} is no hpcluster result; name what -o wrote")
        self._headers = Headers(file, stream)
        for group in {"/", "input"} & {"/", *file}:  # those with attributes
            self._headers.check(h5py.h5o.get_info(file[group].id).addr)
        self.version = int(_attribute(file, "format_version"))
        if self.version > layout.FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {self.version}, and this hpcluster reads up to "
                f"{layout.FORMAT_VERSION}; upgrade hpcluster"
            )
        if self.version > 1 and MANIFEST in file.attrs:
            self._manifest = dict(json.loads(_attribute(file, MANIFEST)))

    def attribute(self, name: str, group: str = "") -> Any:
        with _refusing(self.name):
            value = _attribute(self._file[group or "/"], name)
            self._verify(f"{group}@{name}", checksums.checksum_of_attribute(value))
            return value.item() if isinstance(value, np.generic) else value

    def array(self, path: str) -> np.ndarray:
        """A whole dataset that has no entry for each row. Text is str objects."""
        with _refusing(self.name):
            stored = self._values(self._dataset(path))
            if self._manifest is not None:
                self._verify(path, checksums.checksum_of_dataset(stored))
            return decoded(stored)

    def shape_of(self, path: str) -> tuple[int, ...]:
        with _refusing(self.name):
            return self._dataset(path).shape

    def pieces(self, path: str, n_rows: int) -> Iterator[np.ndarray]:
        """A matrix, so many rows at a time. Its checksum is compared after the last of them."""
        with _refusing(self.name):
            dataset = self._dataset(path)
            crc = checksums.crc_of_outline(dataset)
            for start in range(0, len(dataset), n_rows):
                crc = checksums.crc_of(piece := dataset[start : start + n_rows], crc)
                yield piece
            self._verify(path, crc)

    def result_bytes(self, with_sample: bool = True) -> int:
        """About what `result` takes in memory."""
        unread = (*layout.PER_ROW, *["sample"] * (not with_sample))
        with _refusing(self.name):
            paths = (it for it in self._contents() if it.partition("/")[0] not in unread)
            datasets = [self._dataset(it) for it in paths if "@" not in it and it in self._file]
            return sum(it.nbytes + _TEXT_BYTES * it.size * it.dtype.hasobject for it in datasets)

    @cached_property
    def n_samples(self) -> int:
        return self.attribute("n_samples")

    @cached_property
    def n_clusters(self) -> int:
        return self.attribute("n_clusters")

    @cached_property
    def per_row_names(self) -> list[str]:
        """Those of the labels, identifiers and scores that it has."""
        with _refusing(self.name):
            return [name for name in layout.PER_ROW if name in self._file and self._is_ours(name)]

    def result(self, with_sample: bool = True) -> Result:
        """All but the per-row datasets."""
        small = self._n_bytes <= _WHOLE_BYTES
        with _refusing(self.name):
            result = layout.get_result(
                *self._read(lambda it: it != "sample" or with_sample or small)
            )
            if self.n_clusters != len(result.model.sizes):
                raise ValueError("n_clusters is not the number of centres")
            if self.version == 1:
                check_centers_by_sample(result)
        if small and self.name != _PICKLE:  # whose labels lie elsewhere
            self._check_rows()
        if not with_sample:
            result.sample = None
        return result

    def about(self) -> Description:
        """The description of the input, without the model, which may be large."""
        if self._n_bytes <= _WHOLE_BYTES:
            return self.result().about
        with _refusing(self.name):
            attributes, arrays = self._read(layout.DESCRIBING.__contains__)
            return layout.get_description(attributes["input"], arrays)

    def inputs(self) -> list[Path]:
        """Where the files that were clustered may lie."""
        with _refusing(self.name):
            if self.version == 1:
                names = [self.about().name.rpartition(" in ")[2]]
            else:
                names = json.loads(self.attribute("input_paths"))
            return [folder / name for name in names for folder in (Path(self.name).parent, Path())]

    def rows(self, name: str, start: int, stop: int) -> np.ndarray:
        """Rows start to stop of a per-row dataset. Text is str objects."""
        stored = self.stored_rows(name, start, stop)
        with _refusing(self.name):
            return decoded(stored)

    def stored_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        """As `rows`, but text is UTF-8 bytes."""
        with _refusing(self.name):
            dataset, runs = self._open_rows(name)
            first = start // RUN_ROWS
            low = first * RUN_ROWS
            stored = self._values(dataset, slice(low, -(-stop // RUN_ROWS) * RUN_ROWS))
            if runs is not None:
                for run, crc in enumerate(checksums.checksums_of_runs(stored), first):
                    if crc != runs[run]:
                        last = min((run + 1) * RUN_ROWS, self.n_samples) - 1
                        raise self._mismatch(f"/{name}, in rows {run * RUN_ROWS:,} to {last:,},")
            stored = stored[start - low : stop - low]
            if name == "labels" and len(stored):
                if stored.dtype.kind != "i" or stored.min() < -1 or stored.max() >= self.n_clusters:
                    raise ValueError(f"/labels holds values outside -1 to {self.n_clusters - 1}")
                return stored.astype(np.int32, copy=False)
            return stored

    def row_bytes(self, name: str) -> int:
        """About what a row of a per-row dataset takes in memory, once it is read."""
        with _refusing(self.name):
            dtype = self._open_rows(name)[0].dtype
        if dtype.kind == "O":  # all of the file may be these texts
            return _TEXT_BYTES + self._n_bytes // max(self.n_samples, 1)
        return dtype.itemsize + _TEXT_BYTES * (dtype.kind == "S")

    def labels(self) -> np.ndarray:
        self.check_label_counts(Monitor())
        return self.rows("labels", 0, self.n_samples)

    def check_label_counts(self, monitor: Monitor) -> None:
        """Version 1 has no checksums, but most damage to its labels changes their counts."""
        if self.version > 1:
            return
        counts = np.zeros(len(sizes := self.array("sizes")) + 1, np.int64)
        for start in range(0, self.n_samples, _PIECE_ROWS):
            monitor.journal.check()
            monitor.listener.advance("checking labels", start, self.n_samples)
            labels = self.rows("labels", start, start + _PIECE_ROWS)
            counts += np.bincount(labels + 1, minlength=len(counts))[: len(counts)]
        if not np.array_equal(counts[1:], sizes):
            raise _damaged(self.name, "/labels and /sizes disagree")

    def _read(self, is_wanted: Callable[[str], bool]) -> tuple[layout.Attributes, layout.Arrays]:
        """The attributes, and the datasets under the wanted names of the root."""
        attributes: layout.Attributes = {}
        arrays: layout.Arrays = {}
        for entry in self._contents():
            path, is_attribute, name = entry.partition("@")
            top = path.partition("/")[0]
            if top in layout.PER_ROW or (top in layout.REMOVABLE and top not in self._file):
                continue
            if is_attribute:
                attributes.setdefault(path, {})[name] = self.attribute(name, path)
            elif is_wanted(top):
                arrays[path] = self.array(path)
        return attributes, {
            path: it for path, it in arrays.items() if not path.startswith(MANIFEST)
        }

    def _check_rows(self) -> None:
        self.labels()
        for name in set(self.per_row_names) - {"labels"}:
            for start in range(0, self.n_samples, _PIECE_ROWS):
                self.stored_rows(name, start, start + _PIECE_ROWS)

    def _contents(self) -> list[str]:
        """The datasets' paths, and the attributes as GROUP@NAME."""
        if self._manifest is not None:
            return list(self._manifest)
        found = [f"@{name}" for name in self._file.attrs if name != MANIFEST]
        found += [f"input@{name}" for name in self._file["input"].attrs]
        self._file.visititems(
            lambda path, item: found.append(path) if isinstance(item, h5py.Dataset) else None
        )
        phases = [f"seconds/{phase}" for phase in self._file.get("seconds", ())]  # in their order
        return list(dict.fromkeys(phases + found))

    def _is_ours(self, name: str) -> bool:
        return self._manifest is None or f"{MANIFEST}/{name}" in self._manifest or name == "labels"

    def _open_rows(self, name: str) -> tuple[h5py.Dataset, np.ndarray | None]:
        if name not in self._per_row:
            dataset = self._dataset(name)
            if dataset.shape != (self.n_samples,):
                raise ValueError(f"/{name} does not have an entry for each row")
            runs = None if self._manifest is None else self.array(f"{MANIFEST}/{name}")
            self._per_row[name] = dataset, runs
        return self._per_row[name]

    def _dataset(self, path: str) -> h5py.Dataset:
        """A dataset whose type and size are such that reading it is safe."""
        if path not in self._file:
            raise ValueError(f"/{path} is missing")
        dataset = self._file[path]
        plain = _is_plain(dataset.dtype)
        most = self._n_bytes * (_MOST_COMPRESSION if dataset.chunks else 1)
        if not plain or dataset.nbytes > most or dataset.is_virtual or dataset.external:
            raise ValueError(f"/{path} has an impossible type or size")
        return dataset

    def _values(self, dataset: h5py.Dataset, rows: slice | None = None) -> np.ndarray:
        if dataset.dtype.kind == "O":
            self._headers.check_texts(dataset, rows or slice(None))
        return dataset[rows or ...]

    def _verify(self, entry: str, checksum: int) -> None:
        if self._manifest is not None and self._manifest.get(entry) != checksum:
            path, is_attribute, name = entry.partition("@")
            raise self._mismatch(f"the attribute {name} of /{path}" if is_attribute else f"/{path}")

    def _mismatch(self, place: str) -> InputError:
        error = _damaged(self.name, f"{place} does not match its checksum")
        return InputError(f"{error}. If you edited it, delete its root attribute '{MANIFEST}'")


@contextmanager
def open_result(path: Path | str) -> Iterator[ResultFile]:
    """The file, once it is known to be a result that this version understands."""
    if not Path(path).is_file():
        raise InputError(f"{path} is no file; name a result of kmeans, clubs or pic")
    try:
        # As a stream it takes no lock, and does not clash with a caller's own open h5py.File.
        stream = CheckedFile(path)
    except PermissionError as error:
        raise InputError(f"cannot read {path}: permission denied") from error
    with stream, _opened(stream, path) as file:
        yield file


def is_result(path: Path) -> bool:
    with suppress(InputError), open_result(path):
        return True
    return False


def read_result(path: Path | str, with_sample: bool = True, memory: int | None = None) -> Result:
    """One that would exceed a budget of `memory` is refused unread."""
    with open_result(path) as file:
        if memory is not None:
            require_room(file.result_bytes(with_sample), memory, f"the model in {path}")
        return file.result(with_sample)


def result_to_bytes(result: Result) -> bytes:
    """A result file without its per-row datasets."""
    stream = io.BytesIO()
    with h5py.File(stream, "w", libver=layout.LIBRARY_VERSIONS) as file:
        for name, matrix in layout.center_matrices(result).items():
            file[name] = matrix.rows(slice(None))
        layout.put_result(file, result)
        layout.put_seconds(file, result)
        checksums.seal(file, {}, {})
    return stream.getvalue()


def result_from_bytes(content: bytes) -> Result:
    with _opened(CheckedBytes(content), _PICKLE) as file:
        return file.result()


def _is_plain(dtype: np.dtype) -> bool:
    """Numbers or text. Damage can make any other type, and HDF5 crashes on reading some."""
    return dtype.kind in "biuf" or h5py.check_string_dtype(dtype) is not None


def _attribute(owner: h5py.Group, name: str) -> Any:
    if not _is_plain(owner.attrs.get_id(name).dtype):
        raise ValueError(f"the attribute {name} has an impossible type")
    return owner.attrs[name]


@contextmanager
def _opened(stream: IO[bytes], name: Path | str) -> Iterator[ResultFile]:
    with ExitStack() as closing:
        with _refusing(name, "is damaged, or is no hpcluster result"):
            file = ResultFile(closing.enter_context(h5py.File(stream)), stream, name)
        yield file


@contextmanager
def _refusing(name: Path | str, verdict: str = "is damaged") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _FAILURES as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise _damaged(name, cause, verdict) from error


def _damaged(name: Path | str, cause: str, verdict: str = "is damaged") -> InputError:
    return InputError(f"{name} {verdict}: {printable(cause)}; use another copy, or fit again")
