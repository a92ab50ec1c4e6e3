"""Part files, end to end, as one input."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.converted.stream import chain, stream_of
from hpcluster.store.inputs.direct.sources import FileSource, JoinedSource
from hpcluster.store.inputs.reader import Opened


def joined(parts: list[Opened], files: list[Path], name: str) -> Opened:
    """`parts` have the same columns, and were opened from `files`."""
    first = parts[0]
    if len(parts) == 1:
        return first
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
