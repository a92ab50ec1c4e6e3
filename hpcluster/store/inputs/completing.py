"""From the source that all ranks share to the one that a job reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from itertools import islice
from pathlib import Path

from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.source import Description
from hpcluster.store.inputs.checked import CheckedSource
from hpcluster.store.inputs.converted.division import Interruptible
from hpcluster.store.inputs.empty_columns import leave_out_columns
from hpcluster.store.inputs.masks import attach_files, attach_other_mask, check_column_weights
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.registry import READERS
from hpcluster.store.inputs.sharing import shared_source

_GUESSED_FROM = 4  # entries of a folder


@contextmanager
def complete_source(
    paths: list[Path],
    options: InputOptions,
    group: Group,
    like: Description | None,
    listener: Listener | None,
    interruptible: Interruptible,
) -> Iterator[CheckedSource]:
    """Collective. See `open_input`."""
    if group.size > 1:
        _load_libraries(group.on_root(lambda: _likely_modules(paths)))
    with ExitStack() as stack:

        def open_checked(
            paths: list[Path], options: InputOptions, like: Description | None = None
        ) -> CheckedSource:
            opening = shared_source(paths, options, group, like, listener, interruptible)
            source = stack.enter_context(opening)
            handles = source.handles
            with group.together():
                if group.rank > 0:
                    handles.version.adopt_local_copies()
                attach_files(source, options, handles)
            group.on_root(handles.version.check)  # or a change might have been adopted
            return CheckedSource(source, handles.version)

        source = open_checked(paths, options, like)
        attach_other_mask(source, paths, options, group, open_checked)
        if like is None:  # otherwise its columns are taken
            leave_out_columns(
                source, group, listener or Listener(), interruptible, scan=not options.dry_run
            )
        source.about.column_mask = None
        check_column_weights(source, options.column_weights)
        yield source


def _likely_modules(paths: list[Path]) -> list[str]:
    """The libraries that the input probably needs, by a glance at its first path."""
    with suppress(OSError, IndexError):
        first = paths[0]
        for path in [first, *islice(first.glob("[!._]*"), _GUESSED_FROM)]:
            for reader in READERS:
                is_store = reader.is_store and path.is_dir() and reader.is_store(path)
                if is_store or (not reader.text and path.suffix.lower() in reader.endings):
                    return list(reader.modules)
    return []


def _load_libraries(modules: list[str]) -> None:
    """All ranks at once, or the others would begin only when rank 0 had opened the input."""
    for module in modules:
        with suppress(ImportError):  # opening gives the remedy
            import_module(module)
