"""What a format must say of itself, and what it is given to open a file with."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpcluster.core.monitor import Listener
from hpcluster.source import Description
from hpcluster.store.inputs.converted.stream import Stream
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import FileSource
from hpcluster.store.inputs.direct.tree.nodes import Node
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import ending_of, open_bytes, open_text

Opened = FileSource | Stream  # read in place by every rank, or converted first
HEAD_LENGTH = 1 << 16


@dataclass(frozen=True)
class Request:
    """Everything but the paths that opening an input depends on."""

    name: str  # what messages call the whole input
    options: InputOptions
    like: Description | None  # the training input, or the first part, whose columns are wanted
    handles: Handles
    scratch: Path
    listener: Listener = field(default_factory=Listener)  # for a pass that opening itself makes


@dataclass(frozen=True)
class Head:
    """The start of a file, by which its format is recognised."""

    path: Path
    encoding: str | None
    decompressed: bool = True

    @property
    def ending(self) -> str:
        return ending_of(self.path)

    @cached_property
    def data(self) -> bytes:
        with open_bytes(self.path) if self.decompressed else self.path.open("rb") as file:
            return file.read(HEAD_LENGTH)

    @cached_property
    def text(self) -> str:
        with open_text(self.path, self.encoding) as file:
            return file.read(HEAD_LENGTH)

    @cached_property
    def lines(self) -> list[str]:
        """The first ten that are neither blank nor comments."""
        lines = [line for line in self.text.splitlines() if line.strip() and line[0] != "#"][:10]
        if len(self.text) == HEAD_LENGTH and lines:
            lines[-1] = re.sub(r"[\s,][^\s,]{0,99}$", "", lines[-1])  # its last entry may be cut
        return lines

    def mostly(self, is_typical: Callable[[str], object]) -> bool:
        """Whether most of the first lines pass this test."""
        return 2 * sum(bool(is_typical(line)) for line in self.lines) > len(self.lines)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reader:
    """One input format. It needs `open`, `open_together` or both.

    Opening happens on rank 0. It returns a `FileSource`, which is sent to every rank and read
    in place, or a `Stream`, which is converted to HDF5 first, or None if there are no rows.
    Import the format's library inside these functions, so that other inputs do not load it.
    """

    name: str  # as messages call the format
    # Opens one file, or one folder that `is_store` accepts. Several are stacked as rows.
    open: Callable[[Path, Request], Opened | None] | None = None
    # Opens all the input's files as one, if all have this format. It is preferred to `open`.
    open_together: Callable[[list[Path], Request], Opened | None] | None = None
    # For a format of named arrays: the root of one file, by which a series of files is joined.
    tree: Callable[[Path, Handles], Node] | None = None

    endings: tuple[str, ...] = ()  # in lower case, with the dot
    signatures: tuple[bytes, ...] = ()  # what its files start with
    recognizes: Callable[[Head], bool] | None = None  # where a signature cannot tell
    is_store: Callable[[Path], bool] | None = None  # whether a folder is one input of this format
    # Whether a set of files is of this format, where no single file would tell.
    claims: Callable[[list[Path], Request], bool] | None = None
    ignores: Callable[[Path], bool] | None = None  # files to pass over when a folder is listed

    text: bool = False  # then its files may be compressed, and an empty one is a part with no rows
    incidental: bool = False  # a few such files beside other data are its plots or notes
    has_datasets: bool = False  # whether --dataset applies
    modules: tuple[str, ...] = ()  # the optional libraries that it imports
    extra: str = ""  # the extra of this package that installs them

    def matches(self, head: Head) -> bool:
        """The ending alone is enough only for a format that has no signature."""
        if head.data.startswith(self.signatures):
            return True
        if not self.signatures and head.ending in self.endings:
            return True
        return self.recognizes is not None and self.recognizes(head)
