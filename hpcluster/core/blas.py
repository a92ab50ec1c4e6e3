"""Keeping NumPy's and SciPy's linear algebra to the thread that calls it.

Its own threads spin while they wait. Where each rank has its share of the cores already, a product
then takes hundreds of times as long. LAPACK's bits would also depend on their number.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_HOLDER = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's. Only one caller sets it, or the last would leave it set."""
    with ExitStack() as held:
        if _HOLDER.acquire(blocking=False):
            held.callback(_HOLDER.release)
            held.enter_context(_libraries().limit(limits=1))
        yield


@functools.cache
def _libraries() -> Any:
    """Finding them takes longer than a small job."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
