"""Survive the SIGBUS that comes of touching a mapped file after it was cut short.

The handler puts zeros in place of the mappings of each file that has changed, and the code that
faulted runs on. What it computes is never used, since the files are checked when the pass ends,
and then all ranks refuse together. A Python handler would not do, since it runs only after the
faulting instruction has succeeded.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import weakref
from collections.abc import Callable
from functools import cache

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_SIGACTION_BYTES = 512  # more than any system's struct sigaction
_UNEXPLAINED = (
    b"hpcluster: bus error while the input was mapped; its disk or file server may have failed\n"
)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)

# By address: each window, and what tells whether its file has changed.
_windows: dict[int, tuple[weakref.ref[mmap.mmap], Callable[[], bool]]] = {}


def watch(window: mmap.mmap, has_changed: Callable[[], bool]) -> None:
    """Guard this mapping for as long as it lives."""
    _install()
    address = ctypes.addressof(ctypes.c_char.from_buffer(window))
    _windows[address] = weakref.ref(window, lambda _: _windows.pop(address, None)), has_changed


@cache
def _install() -> object:
    """Returns the handler, which the cache keeps alive."""
    libc, earlier = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGACTION_BYTES)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON

    @_Handler
    def handle(_: int) -> None:
        explained = False
        for address, (reference, has_changed) in list(_windows.items()):
            if (window := reference()) is not None and has_changed():
                libc.mmap(address, len(window), protection, flags | _MAP_FIXED, -1, 0)
                explained = True
        if not explained:
            os.write(2, _UNEXPLAINED)
            libc.sigaction(signal.SIGBUS, earlier, None)  # the fault recurs, and ends the process

    libc.sigaction(signal.SIGBUS, None, earlier)
    libc.signal(signal.SIGBUS, handle)
    return handle
