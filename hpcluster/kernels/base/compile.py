"""The decorators that make Python functions into compiled code."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from hpcluster.kernels.base.cache import KernelCache
from hpcluster.kernels.base.linking import callees_left_as_ir

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_STACK_WORDS = 1 << 16


class _Deferred:
    """Stands for a Numba dispatcher, which it makes on first use.

    A job calls few of the kernels that it imports, and making them all would slow a small one.
    """

    def __init__(self, make: Callable[..., Any], function: Callable[..., Any]) -> None:
        self._make = partial(make, function)

    @cached_property
    def dispatcher(self) -> Any:
        with global_compiler_lock:  # threads may ask at once, and must get the same one
            return vars(self).get("dispatcher") or vars(self).setdefault("dispatcher", self._make())

    @property
    def _numba_type_(self) -> Any:
        """How Numba types a global name that a kernel calls."""
        return numba.typeof(self.dispatcher)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.dispatcher(*arguments, **named)


class _Kernel(_Deferred):
    """The cache keeps nothing to link against, so a kernel that calls this one compiles it anew."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(_cached_dispatcher, function)
        self._as_callee = _callee(function)

    @property
    def _numba_type_(self) -> Any:
        return self._as_callee._numba_type_


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return _Kernel(function)


def _cached_dispatcher(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(**_OPTIONS)(function)
    cache = dispatcher._cache = KernelCache(function, callees_left_as_ir)
    compile_signature = dispatcher.compile
    # This hook searches every installed package for extensions of Numba, which no kernel uses.
    dispatcher._compilation_chain_init_hook = lambda: None

    def load_or_compile(signature: Any) -> Any:
        with global_compiler_lock, cache.miss:
            return compile_signature(signature)

    # Python maps and unmaps its stack 16 KiB at a time as a deep recursion goes up and down, which
    # takes a tenth of the compiler's time. One large frame makes it map a piece that is enough.
    load_or_compile.__code__ = load_or_compile.__code__.replace(co_stacksize=_STACK_WORDS)
    dispatcher.compile = load_or_compile
    return dispatcher


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _callee(function)


def inline(function: Callable[..., Any]) -> Any:
    """A small `routine`, inlined into its callers. It may not allocate or return arrays.

    It counts no references, which would cost more than its work.
    """
    return _callee(function, forceinline=True, _nrt=False)


def bare(function: Callable[..., Any]) -> Any:
    """Like `inline`, but too large to copy into its callers."""
    return _callee(function, _nrt=False)


def _callee(function: Callable[..., Any], **options: bool) -> Any:
    return _Deferred(partial(numba.njit, no_cpython_wrapper=True, **options, **_OPTIONS), function)
