"""How kernels are compiled and cached.

Numba's own cache has three faults under MPI: ranks that save at once corrupt it, a read-only
home fails the import, and an edit to a callee in another file leaves its callers stale.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parent.parent
# Parsing the sources would take longer than a small job.
_IMPORT = re.compile(r"^from (hpcluster\.kernels[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@functools.cache
def _sources(path: Path) -> frozenset[Path]:
    """A kernel file, and the kernel files that it imports."""
    files = []
    for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
        place = _PACKAGE.joinpath(*module.split(".")[2:])
        inside = [place / name for name in re.findall(r"\w+", names)]
        files += [it.with_suffix(".py") for it in (inside if place.is_dir() else [place])]
    return frozenset({path}).union(*(_sources(file) for file in files if file.is_file()))


@functools.cache
def _cache_folder(path: Path) -> Path:
    """Named by the content of the sources, so that it is never stale."""
    digest = hashlib.sha256((numba.__version__ + os.environ.get("HPCLUSTER_LANES", "")).encode())
    for source in sorted(_sources(path)):
        digest.update(source.read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    root = os.environ.get("NUMBA_CACHE_DIR") or home
    return Path(root, "hpcluster", f"{path.stem}-{digest.hexdigest()[:16]}")


class _Locator:
    def __init__(self, function: Any) -> None:
        self.folder = _cache_folder(Path(function.__code__.co_filename))
        self._line = function.__code__.co_firstlineno

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self.folder)

    def get_disambiguator(self) -> str:
        return str(self._line)

    def get_source_stamp(self) -> str:
        return self.folder.name


class _Store(caching.CompileResultCacheImpl):
    def __init__(self, function: Any) -> None:
        self._lineno = function.__code__.co_firstlineno
        self._locator = _Locator(function)
        self._filename_base = self.get_filename_base(function.__qualname__, "")


class _Cache(caching.FunctionCache):
    """One process compiles while the others sleep on a lock, and then they load its work."""

    _impl_class = _Store

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.lock = ExitStack()
        self._may_save = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load its whole compiler, which takes longer than a small job.
        rtsys.initialize(target_context)
        loaded = self._load(sig, target_context)
        if loaded is None:
            self._may_save = self._acquire()
            loaded = self._load(sig, target_context)
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._may_save:
            with suppress(OSError):
                super().save_overload(sig, data)

    def _load(self, sig: Any, target_context: Any) -> Any:
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # a damaged entry is compiled again
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            return None

    def _acquire(self) -> bool:
        """False where the folder is read-only or has no locks: each process then compiles."""
        import fcntl

        try:
            self._impl.locator.ensure_cache_path()
            path = Path(self._cache_path, self._impl.filename_base + ".lock")
            fcntl.lockf(self.lock.enter_context(path.open("w")), fcntl.LOCK_EX)
        except OSError:
            return False
        return True


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    cache = dispatcher._cache = _Cache(function)
    compile_signature = dispatcher.compile

    def compile_then_unlock(sig: Any) -> Any:
        with numba.core.compiler_lock.global_compiler_lock, cache.lock:
            return compile_signature(sig)

    dispatcher.compile = compile_then_unlock
    return dispatcher


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A small `routine`, inlined into its callers. It may not allocate or return arrays.

    It counts no references, which would cost more than its work.
    """
    return numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)(function)


def bare(function: Callable[..., Any]) -> Any:
    """Like `inline`, but too large to copy into its callers."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
