"""Rank 0 opens an input, converts it if need be, and hands the result to every rank."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.source import Description, Rows
from hpcluster.store.inputs.converted.stream import Stream, no_room
from hpcluster.store.inputs.converted.writer import write_hdf5
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import Column, FileSource
from hpcluster.store.inputs.fingerprint import fingerprints
from hpcluster.store.inputs.formats.hdf5 import hdf5_source
from hpcluster.store.inputs.formats.npy import npy_values
from hpcluster.store.inputs.listing import list_files
from hpcluster.store.inputs.opening import open_files
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Opened, Request
from hpcluster.store.outputs.folders import shared_folder
from hpcluster.store.outputs.output import create_temporary

_INHERITED = ("na_values", "feature_axis")


class _Shared(NamedTuple):
    source: FileSource
    handles: Handles
    copy: Path | None


class _Unconverted(FileSource):
    """For a dry run. It has no rows if only reading would count them."""

    def __init__(self, stream: Stream, weighted: bool) -> None:
        self.about, self.n_features, self.dtype = stream.about, stream.n_features, stream.dtype
        self.n_samples, self.files, self.weighted = stream.n_samples or 0, stream.files, weighted
        self.about.notes.append(
            f"a real run first converts {self.about.name} in the scratch folder"
        )

    def read(self, start: int, stop: int) -> Rows:
        raise InputError("a dry run reads no rows")


@contextmanager
def shared_source(
    paths: list[Path],
    options: InputOptions,
    group: Group,
    like: Description | None,
    listener: Listener | None,
) -> Iterator[FileSource]:
    """Collective. See `open_input`."""
    one_node = len(group.gather_on_node(None)) == group.size
    # Other nodes cannot see this one's temporary folder, but usually share the current one.
    scratch = Path(options.scratch or (tempfile.gettempdir() if one_node else ".")).absolute()
    with ExitStack() as cleanup, ExitStack() as copies:
        new_copy = partial(_temporary_file, shared_folder(group, scratch, Path()), scratch, copies)
        own = cleanup.enter_context(closing(Handles(options.cache_bytes)))
        source, handles, copy = group.on_root(
            lambda: _prepare(paths, options, like, own, scratch, new_copy, listener or Listener()),
            patient=True,
        )
        cleanup.callback(handles.close)
        with group.together():
            if not (path := copy or source.files[0]).exists():
                remedy = "name a folder with --scratch" if copy else "put it in a folder"
                raise InputError(
                    f"rank {group.rank} cannot see {path}; {remedy} that all nodes share"
                )
            if copy is not None:
                handles.descriptor(copy), handles.file(copy)
        if one_node:
            copies.close()  # all hold it open, so not even a killed job leaves it behind
        source.handles = handles
        yield source


def open_described(
    paths: list[Path],
    options: InputOptions,
    like: Description | None,
    handles: Handles,
    scratch: Path,
) -> tuple[Opened, Column | None]:
    """The input with its fingerprint, and its weights where they lie in a file of their own."""
    if not paths:
        raise InputError("name an input file or folder")
    if like is not None:
        saved = {name: like.recipe[name] for name in _INHERITED if name in like.recipe}
        options = replace(
            options, **{name: getattr(options, name) or saved[name] for name in saved}
        )
        if options.text_field == InputOptions.text_field:
            options = replace(options, text_field=like.recipe.get("text_field", options.text_field))
        like = replace(like, name="the training input")
    try:
        files = list_files(paths)
        handles.version.record(files)
        name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"
        weights = _weights_file(options.weights, handles)
        inside = replace(options, weights=None) if weights else options
        opened = open_files(files, Request(name, inside, like, handles, scratch))
        about = opened.about
        about.recipe |= {n: list(getattr(options, n)) for n in _INHERITED if getattr(options, n)}
        files = [path for path in files if not path.is_dir()]  # a store lists its own files
        files += opened.files + (weights.field.view.array.files() if weights else [])
        opened.files = list(dict.fromkeys(files))
        handles.version.record(opened.files)
        about.fingerprint, about.former_fingerprint = fingerprints(
            opened.files, _choices(inside, about)
        )
    except OSError as error:
        raise InputError(f"cannot read {error.filename or paths[0]}: {error.strerror}") from error
    return opened, weights


def _choices(options: InputOptions, about: Description) -> list:
    """What decides the matrix, beside the files' content."""
    recipe = {name: np.asarray(value).tolist() for name, value in sorted(about.recipe.items())}
    spelling = (options.delimiter, options.decimal, options.header, options.text_field)
    return [about.columns, recipe, options.weights, spelling]


def _weights_file(name: str | None, handles: Handles) -> Column | None:
    if name is None or not name.lower().endswith(".npy"):
        return None
    return Column(npy_values(Path(name), handles))


def _prepare(
    paths: list[Path],
    options: InputOptions,
    like: Description | None,
    handles: Handles,
    scratch: Path,
    new_copy: Callable[[], Path],
    listener: Listener,
) -> _Shared:
    if options.scratch and not scratch.is_dir():
        raise InputError(f"--scratch {options.scratch} is not a folder")
    source, weights = open_described(paths, options, like, handles, scratch)
    copy = None
    if isinstance(source, Stream) and options.dry_run and not source.sparse:
        return _Shared(_Unconverted(source, bool(options.weights)), handles, None)
    if isinstance(source, Stream):
        copy = new_copy()
        with handles.version.guarding():
            write_hdf5(source, copy, listener)
        source = _read_back(copy, source, bool(options.weights) and not weights, handles)
    if weights is not None:
        source.set_weights(weights, options.weights)
    return _Shared(source, handles, copy)


def _temporary_file(folder: Path | None, scratch: Path, cleanup: ExitStack) -> Path:
    if folder is None:
        raise InputError(
            f"every rank must read the converted input, but some see neither {scratch} nor the "
            "current folder; name a folder that all nodes share with --scratch"
        )
    try:
        return create_temporary(folder, ".hpcluster-input.", cleanup)
    except OSError as error:
        raise no_room(folder, error.strerror) from error


def _read_back(copy: Path, stream: Stream, weighted: bool, handles: Handles) -> FileSource:
    options = InputOptions(dataset="/data", weights="/weights" if weighted else None)
    source = hdf5_source(copy, options, None, handles)
    assert source is not None  # the writer refuses an input without rows
    source.about, source.files = stream.about, stream.files
    return source
