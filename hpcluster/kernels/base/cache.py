"""Where compiled kernels are kept, and how ranks share them.

Left to itself, Numba's cache has three faults under MPI: ranks that save at once corrupt it, a
read-only home fails the import, and an edit to a callee in another file leaves its callers stale.
"""

from __future__ import annotations

import functools
import gc
import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from numbers import Number
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python
from numba.core.sigutils import normalize_signature

from hpcluster.core.launcher import launcher_rank
from hpcluster.core.locks import Busy, lock_file

_THIS_FILE = Path(__file__)
_SOURCE_ROOT = _THIS_FILE.parents[3]
# Parsing the sources would take longer than a small job.
_IMPORT = re.compile(r"^(?:from|import) (hpcluster[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)
_PATIENCE_SECONDS = 120.0  # a process that compiles for longer has probably been suspended
_HEAD_START_SECONDS = 0.03

_log = logging.getLogger("hpcluster")
_awaiting_a_miss: list[Callable[[], None]] = []


def cache_root() -> Path:
    """The folder that holds all compiled kernels."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("NUMBA_CACHE_DIR") or home, "hpcluster").absolute()


def processor_name() -> str:
    """The processor that kernels are compiled for, such as "znver4"."""
    return _target()[1]


@contextmanager
def on_first_miss(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` once, from any thread, if a kernel that the section needs is not in the cache."""
    _awaiting_a_miss.append(act)
    try:
        yield
    finally:
        if act in _awaiting_a_miss:
            _awaiting_a_miss.remove(act)


class Locator:
    """For Numba's hook `CACHE_LOCATOR_CLASSES`: a folder that is named by all that went in."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._folder = _cache_folder(Path(source))
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> Locator:
        return cls(function, source)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_disambiguator(self) -> str:
        """Nodes with different processors share a folder, but no file."""
        return f"{self._line}-{_processor()}"

    def get_source_stamp(self) -> str:
        return self._folder.name


class _Format(CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        """Leave out what takes a small job long to load, and that it has no use for.

        The bitcode serves only to link other kernels, so a stub that names the entry stands in.
        The callees' environments serve only code that touches Python objects, and loading them
        imports much of Numba's compiler.
        """
        (name, kind, (code, _bitcode)), *kept, _environments = super().reduce(compiled)
        entry = compiled.fndesc.llvm_cpython_wrapper_name
        stub = binding.parse_assembly(f'define void @"{entry}"() {{ ret void }}').as_bitcode()
        return (name, kind, (code, stub)), *kept, ()


class KernelCache(FunctionCache):
    """One process compiles a kernel while the others wait, and then they load its work."""

    _impl_class = _Format
    _has_compiled = False  # anything, in this process

    def __init__(self, function: Callable[..., Any], compiling: Callable[[Any], Any]) -> None:
        """A miss is compiled within `compiling(context)`."""
        self._compiling = compiling
        config = numba.config
        earlier, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}.Locator"
        try:
            super().__init__(function)
        finally:  # the hook is global, and the user's own functions are not ours to move
            config.CACHE_LOCATOR_CLASSES = earlier
        self._lock_path = Path(self.cache_path, f"{function.__name__}-{_processor()}.lock")
        self.miss = ExitStack()  # what a miss holds; the caller closes it after compiling

    def load_overload(self, signature: Any, context: Any) -> Any:
        if loaded := self._load(signature, context):
            return loaded
        self.miss.enter_context(self._compiling(context))
        with suppress(OSError, Busy):  # then this process compiles for itself
            self._lock_path.parent.mkdir(parents=True, exist_ok=True)
            while _awaiting_a_miss:
                _awaiting_a_miss.pop()()
            if not KernelCache._has_compiled:
                # Let a process go first that has loaded the compiler, and has the callees ready.
                time.sleep(_HEAD_START_SECONDS)
            self.miss.enter_context(lock_file(self._lock_path, _PATIENCE_SECONDS))
        if gc.isenabled():  # the compiler makes millions of objects, and keeps most
            gc.disable()
            self.miss.callback(gc.enable)
        return self._load(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        KernelCache._has_compiled = True
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _say_unwritable(os.strerror(error.errno).lower() if error.errno else str(error))

    def _load(self, signature: Any, context: Any) -> Any:
        _name_runtime_functions()
        try:
            # The public method would first load the whole compiler, which outlasts a small job.
            loaded = self._load_overload(signature, context)
        except OSError:
            return None
        except Exception:  # unpickling a damaged file can raise anything
            return self._discard()
        # Where there are no locks, two saves at once can leave one signature with another's code.
        if loaded and loaded.signature.args != tuple(normalize_signature(signature)[0]):
            return self._discard()
        return loaded

    def _discard(self) -> None:
        with suppress(OSError):
            self.flush()


@functools.cache
def _name_runtime_functions() -> None:
    """All that a loaded kernel needs of `rtsys.initialize`, which also compiles for 15 ms."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


@functools.cache
def _say_unwritable(cause: str) -> None:
    if launcher_rank() == 0:
        _log.warning(
            f"the compiled kernels cannot be kept in {cache_root()} ({cause}), so every run "
            "compiles them again; set NUMBA_CACHE_DIR to a folder that you can write"
        )


def _target() -> tuple[str, str, str]:
    """The platform, the processor's name and its features."""
    return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def _processor() -> str:
    return hashlib.sha256(repr(_target()).encode()).hexdigest()[:8]


@functools.cache
def _cache_folder(source: Path) -> Path:
    """Named by the content of the file and of all that it imports, so that it is never stale."""
    files, waiting = set(), [source]
    while waiting:
        if (file := waiting.pop()) not in files and file != _THIS_FILE:
            files.add(file)
            waiting += _read(file)[1]
    settings = numba.__version__ + os.environ.get("HPCLUSTER_LANES", "")
    digest = hashlib.sha256(b"".join([settings.encode(), *sorted(_read(it)[0] for it in files)]))
    return cache_root() / f"{source.stem}-{digest.hexdigest()[:16]}"


@functools.cache
def _read(source: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the kernel files that it imports."""
    content = source.read_bytes()
    digest = hashlib.sha256(content)
    files: list[Path] = []
    for module, listed in _IMPORT.findall(content.decode()):
        place, names = _SOURCE_ROOT.joinpath(*module.split(".")), re.findall(r"\w+", listed)
        if not module.startswith("hpcluster.kernels"):
            values = (getattr(sys.modules.get(module), name, None) for name in names)
            digest.update(repr([_as_compiled(value) for value in values]).encode())
        elif place.is_dir():
            files += filter(Path.is_file, (place / f"{name}.py" for name in ["__init__", *names]))
        else:
            files.append(place.with_suffix(".py"))
    return digest.digest(), files


def _as_compiled(value: Any) -> Any:
    """What machine code holds of a name from outside the kernels: a constant, or fields."""
    return value if isinstance(value, Number | tuple) else getattr(value, "_fields", None)
