"""Open the files of an input on one rank: in place where possible, and as a stream otherwise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.inputs import counters
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.listing import reader_of
from hpcluster.store.inputs.partitions import partition_values
from hpcluster.store.inputs.parts import open_parts
from hpcluster.store.inputs.reader import Opened, Reader, Request
from hpcluster.store.inputs.registry import READERS
from hpcluster.store.inputs.trees import open_series


def open_files(files: list[Path], request: Request) -> Opened:
    """The files, as `list_files` gives them, as one matrix."""
    claimant = next((item for item in READERS if item.claims and item.claims(files, request)), None)
    readers = {path: claimant or reader_of(path, request.options) for path in files}
    distinct = list(dict.fromkeys(filter(None, readers.values())))
    if not distinct:
        raise InputError(f"{request.name} is empty")
    _check(readers, distinct, request)
    opened = _open(readers, distinct, request)
    is_table = opened.about.recipe.get("named") or distinct[0].text
    if is_table and not (request.options.columns or request.like):
        opened = _without_counters(opened, partial(_open, readers, distinct), request)
    _note_partitions(opened, files)
    return opened


def _open(readers: dict[Path, Reader | None], distinct: list[Reader], request: Request) -> Opened:
    if len(distinct) == 1 and distinct[0].open_together:
        opened = distinct[0].open_together(list(readers), request)
    else:
        opened = open_series(readers, request)
        opened = opened or open_parts(list(readers), partial(_open_part, readers), request)
    if opened is None:
        raise InputError(f"{request.name} holds no rows of numbers")
    return opened


def _without_counters(
    opened: Opened, reopen: Callable[[Request], Opened], request: Request
) -> Opened:
    if not (found := counters.find_counters(opened)):
        return opened
    options = counters.without(found, request.options, opened.about.has_ids)
    opened = reopen(replace(request, options=options))
    if options.ids in found:
        opened.about.recipe["ids"] = options.ids
    opened.about.notes += map(counters.note_on, found)
    return opened


def _note_partitions(opened: Opened, files: list[Path]) -> None:
    used = {name.casefold() for name in opened.about.columns or ()}
    names = partition_values((opened.files or files)[0])
    if left_out := [name for name in names if name.casefold() not in used]:
        opened.about.notes.append(f"left out: {shortened(left_out)} (in the names of folders)")


def _check(readers: dict[Path, Reader | None], distinct: list[Reader], request: Request) -> None:
    if request.options.dataset and not any(item.has_datasets for item in distinct):
        raise InputError(
            f"--dataset does not apply to {request.name}, which is {distinct[0].name}; "
            "choose with --columns"
        )
    if len(distinct) > 1 and not all(item.open for item in distinct):
        mixed = " and ".join(sorted(item.name for item in distinct))
        raise InputError(f"{request.name} mixes {mixed}; give files of one format")
    # A file whose format starts with a signature cannot rightly be empty.
    if any(item.signatures and not item.text for item in distinct):
        for path in (path for path, reader in readers.items() if reader is None):
            raise InputError(f"{path} is empty, as a failed write leaves it; restore or remove it")
    for reader in distinct:
        for module in reader.modules:
            require(module, reader.extra, f"reading {reader.name} ({request.name})")


def _open_part(readers: dict[Path, Reader | None], path: Path, request: Request) -> Opened | None:
    reader = readers[path]
    return reader.open(path, request) if reader and reader.open else None
