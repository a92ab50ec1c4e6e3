"""Open the files of an input on one rank: in place where possible, and as a stream otherwise."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.source import Description
from hpcluster.store.inputs.converted.documents import terms_stream, text_stream
from hpcluster.store.inputs.converted.images import image_stream
from hpcluster.store.inputs.converted.stream import Stream, chain, stream_of
from hpcluster.store.inputs.converted.svmlight import svmlight_stream
from hpcluster.store.inputs.converted.transpose import transposed
from hpcluster.store.inputs.direct.binary import npy_table, vecs_table
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.hdf5 import hdf5_source
from hpcluster.store.inputs.direct.sources import (
    DenseSource,
    FileSource,
    JoinedSource,
    SparseSource,
)
from hpcluster.store.inputs.formats import Format, are_documents, format_of
from hpcluster.store.inputs.options import InputOptions

Opened = FileSource | Stream
_CORPORA = (Format.JSON_LINES, Format.TERMS, Format.SVMLIGHT)  # their files share one vocabulary


def open_files(
    files: list[Path],
    name: str,
    options: InputOptions,
    like: Description | None,
    handles: Handles,
    scratch: Path,
) -> Opened:
    """`name` is what messages call the files together."""
    if are_documents(files, options, alone=like is not None and like.documents):
        return text_stream(files, False, name, options, like, scratch)
    formats = {path: format_of(path, options) for path in files}
    kinds = set(formats.values()) - {None}
    if options.dataset and kinds and Format.HDF5 not in kinds:
        raise InputError(f"--dataset is for HDF5, which {name} is not; choose with --columns")
    if kinds & set(_CORPORA):
        if len(kinds) > 1:
            mixed = " and ".join(sorted(kind.value for kind in kinds if kind))
            raise InputError(f"{name} mixes {mixed}; give files of one format")
        if Format.JSON_LINES in kinds:
            return text_stream(files, True, name, options, like, scratch)
        read = terms_stream if Format.TERMS in kinds else svmlight_stream
        return read(files, name, options, like, scratch)

    parts: list[Opened] = []
    for path in files:
        kind = formats[path]
        if kind is None and len(files) > 1 and kinds - {Format.TABLE, Format.VECS}:
            raise InputError(f"{path} is empty, as a failed write leaves it; restore or remove it")
        model = parts[0].about if parts else like  # later parts follow the first
        part = kind and _open_file(path, kind, options, model, handles, scratch)
        if isinstance(part, SparseSource) and part.by_columns:
            part = transposed(part, scratch)
        if part is not None and part.n_samples != 0:
            parts.append(part)
    if not parts:
        raise InputError(f"{name} {'holds no rows of numbers' if kinds else 'is empty'}")
    return parts[0] if len(parts) == 1 else _joined(parts, files, name)


def _open_file(
    path: Path,
    kind: Format,
    options: InputOptions,
    like: Description | None,
    handles: Handles,
    scratch: Path,
) -> Opened | None:
    if kind is Format.HDF5:
        return hdf5_source(path, options, like, handles)
    if kind is Format.IMAGE:
        return image_stream(path, options, like)
    if kind in (Format.NPY, Format.VECS):
        table = (
            npy_table(path, options, handles) if kind is Format.NPY else vecs_table(path, handles)
        )
        return DenseSource(table, options, like) if table.fields[0].view.n_rows else None
    require("pyarrow", "tables", f"reading {kind.value} ({path})")
    if kind is Format.PARQUET:
        from hpcluster.store.inputs.converted.parquet import parquet_stream

        return parquet_stream(path, options, like, scratch)
    from hpcluster.store.inputs.converted.delimited import table_stream

    return table_stream(path, options, like)


def _joined(parts: list[Opened], files: list[Path], name: str) -> Opened:
    first = parts[0]
    if other := next((part for part in parts if part.sparse != first.sparse), None):
        raise InputError(
            f"of {first.about.name} and {other.about.name}, one is sparse and the other dense; "
            "store all parts alike"
        )
    about = replace(first.about, name=name, notes=list(first.about.notes), image_shape=None)
    about.has_ids = all(part.about.has_ids for part in parts)
    about.notes.insert(0, f"{len(parts):,} parts, from {files[0].name} to {files[-1].name}")
    sources = [part for part in parts if isinstance(part, FileSource)]
    _refuse_repeats(sources, files)
    if len(sources) == len(parts):
        return JoinedSource(sources, about)
    return chain([stream_of(p) if isinstance(p, FileSource) else p for p in parts], about)


def _refuse_repeats(sources: list[FileSource], files: list[Path]) -> None:
    """A virtual dataset often lies in one folder with its parts, and would double their rows."""
    named = {path.resolve() for path in files}
    for source in sources:
        if len({path.resolve() for path in set(source.files)} & named) > 1:
            raise InputError(
                f"{source.about.name} is made of other files of this input, whose rows would "
                "count twice; name either that file or its parts"
            )
