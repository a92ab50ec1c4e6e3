"""Part files, end to end, as one input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.grid import stacked
from hpcluster.source import Description
from hpcluster.store.inputs.converted.stream import chain, stream_of
from hpcluster.store.inputs.direct.sources import FileSource, JoinedSource
from hpcluster.store.inputs.reader import Opened, Request


def open_parts(
    files: list[Path], open_one: Callable[[Path, Request], Opened | None], request: Request
) -> Opened | None:
    """The files' rows, end to end. Later files must have the columns of the first."""
    parts: list[Opened] = []
    names = []
    for done, path in enumerate(files):
        request.listener.advance("opening files", done, len(files))
        part = open_one(path, request)
        if part is not None and part.n_samples != 0:
            parts.append(part)
            names.append(str(path))
            request = replace(request, like=parts[0].about)
    if len(parts) < 2:
        return parts[0] if parts else None
    return _joined(parts, names, files, request.name)


def parts_of(files: Sequence[Path], counts: Sequence[int]) -> Sequence[tuple[str, int]]:
    """`Description.parts` for files with these numbers of rows."""
    parts = [(str(path), count) for path, count in zip(files, counts, strict=True) if count]
    return parts if len(parts) > 1 else ()


def drop_ids(about: Description, bare_part: str) -> None:
    about.has_ids = False
    about.notes.append(f"the identifiers are left out, since {bare_part} has none")


def parts_note(n_parts: int, files: list[Path]) -> str:
    return f"{n_parts:,} parts, from {files[0].name} to {files[-1].name}"


def _joined(parts: list[Opened], names: list[str], files: list[Path], name: str) -> Opened:
    first = parts[0]
    if other := next((part for part in parts if part.sparse != first.sparse), None):
        raise InputError(
            f"of {first.about.name} and {other.about.name}, one is sparse and the other dense; "
            "store all parts alike"
        )
    about = replace(first.about, name=name, notes=list(first.about.notes), image_shape=None)
    about.grid = stacked([part.about.grid for part in parts])
    bare = next((part for part in parts if not part.about.has_ids), None)
    if bare and any(part.about.has_ids for part in parts):
        drop_ids(about, bare.about.name)
    about.notes.insert(0, parts_note(len(parts), files))
    sources = [part for part in parts if isinstance(part, FileSource)]
    _refuse_repeats(sources, files)
    if len(sources) == len(parts):
        about.parts = [(name, part.n_samples) for name, part in zip(names, sources, strict=True)]
        return JoinedSource(sources, about)
    return chain([stream_of(p) if isinstance(p, FileSource) else p for p in parts], names, about)


def _refuse_repeats(sources: list[FileSource], files: list[Path]) -> None:
    """A virtual dataset often lies in one folder with its parts, and would double their rows."""
    named = {path.resolve() for path in files}
    for source in sources:
        if len({path.resolve() for path in set(source.files)} & named) > 1:
            raise InputError(
                f"{source.about.name} is made of other files of this input, whose rows would "
                "count twice; name either that file or its parts"
            )
