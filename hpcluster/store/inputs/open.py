"""Open whatever the user names as a `Source`. The readers load only when it is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from hpcluster.store.inputs.options import InputOptions

if TYPE_CHECKING:
    from hpcluster.core.monitor import Listener
    from hpcluster.core.parallel import Group
    from hpcluster.source import Description, Source

__all__ = ["InputOptions", "open_input"]


def open_input(
    paths: Sequence[Path | str],
    options: InputOptions,
    group: Group,
    like: Description | None = None,
    listener: Listener | None = None,
    interruptible: Callable[[], AbstractContextManager] = nullcontext,
) -> AbstractContextManager[Source]:
    """Collective. The files and folders as one matrix, of which any rank can read any rows.

    `like` describes a training input, whose columns, vocabulary and markers of missing values
    this one must share. A converted copy, where one is needed, is gone when the context ends.
    `interruptible` is put around long local work, which it may end with `Stopped`.
    """
    from hpcluster.store.inputs.completing import complete_source

    return complete_source(list(map(Path, paths)), options, group, like, listener, interruptible)
