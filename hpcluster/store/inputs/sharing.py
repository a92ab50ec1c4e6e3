"""Rank 0 opens an input, the ranks convert it if need be, and each gets the source."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.source import Description, Rows
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.converted.copies import Copies
from hpcluster.store.inputs.converted.division import Interruptible
from hpcluster.store.inputs.converted.stream import Stream
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import Column, FileSource, JoinedSource
from hpcluster.store.inputs.fingerprint import fingerprints
from hpcluster.store.inputs.formats.hdf5 import hdf5_source
from hpcluster.store.inputs.formats.npy import npy_values
from hpcluster.store.inputs.listing import list_files
from hpcluster.store.inputs.opening import open_files
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Opened, Request
from hpcluster.store.inputs.text import natural_key

_INHERITED = ("na_values", "feature_axis")
_MOST_HELD_COPIES = 32  # `Handles` keeps only so many files open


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
    interruptible: Interruptible,
) -> Iterator[FileSource]:
    """Collective. See `open_input`."""
    one_node = len(group.gather_on_node(None)) == group.size
    # Other nodes cannot see this one's temporary folder, but usually share the current one.
    scratch = Path(options.scratch or (tempfile.gettempdir() if one_node else ".")).absolute()
    copies = Copies(scratch, group, listener or Listener(), interruptible)
    with ExitStack() as cleanup, copies.removal:
        own = cleanup.enter_context(closing(Handles(options.cache_bytes)))
        opened = weights = None
        with group.together(patient=True):
            if group.rank == 0:
                if options.scratch and not scratch.is_dir():
                    raise InputError(f"--scratch {options.scratch} is not a folder")
                with interruptible():
                    opened, weights = open_described(paths, options, like, own, scratch, listener)
        if isinstance(opened, Stream) and options.dry_run and not opened.sparse:
            opened, weights = _Unconverted(opened, bool(options.weights)), None
        stream = opened if isinstance(opened, Stream) else None
        converted = []
        if group.broadcast(stream is not None):
            try:
                converted = copies.convert(stream)
            except InputError:
                group.on_root(own.version.check)  # a change is the cause of whatever went wrong
                raise
            group.on_root(own.version.check)

        def finish() -> tuple[FileSource, Handles]:
            weighted = bool(options.weights) and not weights
            source = _read_back(converted, stream, weighted, own) if stream else opened
            assert isinstance(source, FileSource)
            if weights is not None:
                source.set_weights(weights, options.weights)
            return source, own

        source, handles = group.on_root(finish)
        cleanup.callback(handles.close)
        held = one_node and len(converted) <= _MOST_HELD_COPIES
        with group.together():
            if not converted and not source.files[0].exists():
                raise InputError(
                    f"rank {group.rank} cannot see {source.files[0]}; put it in a folder that all "
                    "nodes share"
                )
            for copy in converted if held else ():
                handles.descriptor(copy), handles.file(copy)
        if held:
            copies.removal.close()  # all hold them open, so not even a killed job leaves them
        source.handles = handles
        yield source


def open_described(
    paths: list[Path],
    options: InputOptions,
    like: Description | None,
    handles: Handles,
    scratch: Path,
    listener: Listener | None = None,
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
        files, others = list_files(paths)
        handles.version.record(files)
        name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"
        weights = _weights_file(options.weights, handles)
        inside = replace(options, weights=None) if weights else options
        request = Request(name, inside, like, handles, scratch, listener or Listener())
        opened = open_files(files, request)
        about = opened.about
        if unread := sorted(others - set(opened.files), key=natural_key):
            listing = shortened([path.name for path in unread])
            about.notes.append(f"not read, although in the input's folder: {listing}")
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


def _read_back(copies: list[Path], stream: Stream, weighted: bool, handles: Handles) -> FileSource:
    options = InputOptions(dataset="/data", weights="/weights" if weighted else None)
    parts = []
    for copy in copies:
        part = hdf5_source(copy, options, None, handles)
        assert part is not None  # a copy without rows is not listed
        part.about, part.files = stream.about, []  # no later change of the input alters a copy
        part.ids = part.ids if stream.about.has_ids else None
        parts.append(part)
    source = JoinedSource(parts, stream.about)
    source.files, source.chunk_rows = stream.files, parts[0].chunk_rows
    return source
