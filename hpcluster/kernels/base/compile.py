"""The decorators that make Python functions into compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from hpcluster.kernels.base.cache import KernelCache
from hpcluster.kernels.base.linking import callees_left_as_ir

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_STACK_WORDS = 1 << 16


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    cache = dispatcher._cache = KernelCache(function)
    compile_signature = dispatcher.compile

    def load_or_compile(signature: Any) -> Any:
        with global_compiler_lock, cache.miss, callees_left_as_ir(dispatcher.targetctx):
            return compile_signature(signature)

    # Python maps and unmaps its stack 16 KiB at a time as a deep recursion goes up and down, which
    # takes a tenth of the compiler's time. One large frame makes it map a piece that is enough.
    load_or_compile.__code__ = load_or_compile.__code__.replace(co_stacksize=_STACK_WORDS)
    dispatcher.compile = load_or_compile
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
