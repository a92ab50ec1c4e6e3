"""Output files, which appear whole or not at all."""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from hpcluster.core.errors import InputError
from hpcluster.core.locks import held_files, is_abandoned, lock_file
from hpcluster.core.parallel import Group

T = TypeVar("T")

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EACCES)


class Output:
    """A file that is to be written. Building one is collective, and refuses a bad place at once.

    Only rank 0 needs to see the folder.
    """

    def __init__(
        self,
        path: Path | str,
        group: Group | None = None,
        overwrite: bool = False,
        inputs: Iterable[Path | str] = (),
    ) -> None:
        self.path, self.group, self.overwrite = Path(path), group or Group(), overwrite
        self.on_publishing: Callable[[], None] = lambda: None  # just before the file appears
        self._target = self._on_root(lambda: self._check(map(Path, inputs)))

    def require_space(self, n_bytes: int) -> None:
        """Collective. Refuse before the work if the disk cannot hold this much."""
        free = self._on_root(lambda: shutil.disk_usage(self._target.parent).free)
        if n_bytes > free:
            raise InputError(
                f"cannot write {self.path}: it needs {n_bytes / 1e6:,.1f} MB and its disk has "
                f"{free / 1e6:,.1f} MB free; make room or choose another place with -o"
            )

    @contextmanager
    def writing(self, folder: bool = False) -> Iterator[Path]:
        """Collective. An empty temporary file or `folder`, moved into place upon success.

        Write to it inside `disk_errors`, within `on_root` or `together`.
        """
        with self.temporary() as partial:
            if folder:
                self._on_root(partial.unlink)
                self._on_root(partial.mkdir)
            yield partial
            self._on_root(lambda: _flush(partial))
            self.on_publishing()
            self._on_root(lambda: self._publish(partial))

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """Collective. An empty file beside the output, which is gone after the section."""
        with ExitStack() as cleanup:
            yield self._on_root(lambda: self._create_partial(cleanup))

    def write_bytes(self, content: bytes) -> None:
        """Collective. Write the whole file, as rank 0 has it."""
        with self.writing() as partial:
            self._on_root(lambda: partial.write_bytes(content))

    def spare(self, inputs: Iterable[Path]) -> None:
        """Collective. Refuse to replace inputs that came to light later, such as linked files."""
        if self.overwrite:
            self._on_root(lambda: self._check(inputs))

    def _on_root(self, act: Callable[[], T]) -> T:
        def guarded() -> T:
            with disk_errors(self.path):
                return act()

        return self.group.on_root(guarded)

    def _check(self, inputs: Iterable[Path]) -> Path:
        target = self._target = Path(os.path.realpath(self.path))
        if target.exists():
            if not target.is_file() and not _is_store(target):
                raise InputError(f"{self.path} is a folder or a device; name a file with -o")
            if any(_holds(given, target) for given in inputs):
                raise InputError(
                    f"{self.path} is an input, which is never replaced; choose another -o"
                )
            if not self.overwrite:
                raise InputError(f"{self.path} exists; pass --overwrite, or choose another -o")
            if not os.access(target, os.W_OK):
                raise InputError(f"{self.path} is read-only; choose another -o")
        elif not target.parent.is_dir():
            raise InputError(f"cannot write {self.path}: create the folder {target.parent} first")
        with ExitStack() as cleanup:
            self._create_partial(cleanup)
        return target

    def _create_partial(self, cleanup: ExitStack) -> Path:
        return create_temporary(self._target.parent, hidden_prefix(self._target), cleanup)

    def _publish(self, partial: Path) -> None:
        if self.overwrite and self._target.exists() and partial.is_dir():
            with ExitStack() as cleanup:  # a rename replaces no folder, so the old one goes first
                aside = self._create_partial(cleanup)
                aside.unlink()
                self._target.rename(aside)
                partial.rename(self._target)
            return
        if self.overwrite:
            with suppress(OSError):
                shutil.copymode(self._target, partial)
            partial.replace(self._target)
            return
        with suppress(OSError):  # unlike a rename, a link never replaces; not every disk has them
            self._target.hardlink_to(partial)
            return
        if not self._target.exists():
            partial.rename(self._target)
            return
        spare = self._target.with_stem(f"{self._target.stem}-{secrets.token_hex(3)}")
        partial.rename(spare)
        raise InputError(f"another job wrote {self.path} meanwhile; this result is in {spare}")


def hidden_prefix(target: Path) -> str:
    """How the names of the hidden files that belong to `target` begin. Short for any name."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
    return f".{target.name[:40]}.{digest[:8]}."


def create_temporary(folder: Path, prefix: str, cleanup: ExitStack) -> Path:
    """An empty file. Its lock tells later jobs that it is no leftover of a killed one."""
    _remove_locked(filter(is_abandoned, folder.glob(glob.escape(prefix) + "*.lock")))
    partial = folder / f"{prefix}{secrets.token_hex(6)}.partial"
    cleanup.enter_context(lock_file(partial.with_suffix(".lock")))
    cleanup.callback(_remove, partial)
    partial.touch(exist_ok=False)
    return partial


def remove_temporaries() -> None:
    """All of this process's, and its lock files, for it is about to end without unwinding."""
    _remove_locked(held_files())


def _remove_locked(lock_files: Iterable[Path]) -> None:
    for lock in lock_files:
        with suppress(OSError):
            _remove(lock.with_suffix(".partial"))
            lock.unlink()


def _flush(partial: Path) -> None:
    for path in filter(Path.is_file, [partial, *partial.rglob("*")]):
        with path.open("rb") as written:
            os.fsync(written.fileno())


def _remove(partial: Path) -> None:
    if partial.is_dir():
        shutil.rmtree(partial)
    partial.unlink(missing_ok=True)


def _is_store(path: Path) -> bool:
    """Whether this is a Zarr store, the one kind of folder that an output may replace."""
    marks = (".zgroup", ".zarray", "zarr.json")
    return path.suffix.lower() == ".zarr" and any((path / mark).is_file() for mark in marks)


def _holds(given: Path, target: Path) -> bool:
    """Whether `target` is this input, a folder around it, or one of the parts in this folder."""
    if given.exists() and given.resolve().is_relative_to(target):
        return True
    if given.is_dir():
        from hpcluster.store.results import is_result

        return given.resolve() in target.parents and not is_result(target)
    return given.exists() and given.samefile(target)


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into a message about `path`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if (cause := system_cause(error)) is None:
            raise
        raise InputError(
            f"cannot write {path}: {cause}; fix that or choose another place with -o"
        ) from error


def system_cause(error: Exception) -> str | None:
    """The system's words for a failure, such as "no space left on device"."""
    # HDF5 gives the system's error only in its text.
    quoted = (code for code in _DISK_ERRORS if f"errno = {code}," in str(error))
    code = getattr(error, "errno", None) or next(quoted, None)
    return None if code is None else os.strerror(code).lower()
