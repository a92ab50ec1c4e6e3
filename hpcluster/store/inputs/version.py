"""Tell whether the files of an input are still those that the job opened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.shard.memory.disk import refresh_attributes

# The size and the times of modification and of change. The last shows a file that was replaced,
# or one whose time of modification was set back. None stands for a file that is absent.
Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> Stamp:
    refresh_attributes(path)
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Version:
    """The stamps of an input's files, as rank 0 first saw them."""

    def __init__(self) -> None:
        self._stamps: dict[Path, Stamp] = {}
        self._stores: set[Path] = set()  # folders in which a new file is a change too

    def record(self, paths: Iterable[Path]) -> None:
        """A file that is known already keeps its first stamp."""
        for path in paths:
            if path in self._stamps:
                continue
            if path.is_dir():
                self._stores.add(path)
            else:
                self._stamps[path] = _stamp(path)

    def check(self, paths: Iterable[Path] | None = None) -> None:
        """Raise if any of these files, or else of all, has changed. Others' files are ignored."""
        for path in self._stamps if paths is None else dict.fromkeys(paths):
            if path not in self._stamps and self._stores.isdisjoint(path.parents):
                continue
            if (now := _stamp(path)) != self._stamps.get(path):
                raise InputError(
                    f"{path} {'has changed' if now else 'was removed'} while the job was reading "
                    "it; leave the input as it is until the job ends, and run the command again"
                )

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """A section that reads all the files. A change is named, not the errors it causes."""
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check()

    def adopt_local_copies(self) -> None:
        """Where a node has its own copy of the input at the same path, its stamps are its own."""
        first = next(iter(self._stamps), None)
        if first is None or _stamp(first) == self._stamps[first]:
            return
        for path, theirs in self._stamps.items():
            if (own := _stamp(path)) and theirs and own[0] == theirs[0]:
                self._stamps[path] = own
