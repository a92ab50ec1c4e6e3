"""The signals that ask a job to save its work and stop. It imports nothing heavy."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from hpcluster.core.errors import Stopped

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_GRACE_SECONDS = 1.0
_DEADLINE_SECONDS = 1.5
_LOOKS_PER_GRACE = 4
_SWITCH_SECONDS = 1e-4


class Signals:
    """A signal only leaves its name in `received`; the job looks there between blocks.

    A job can be too deep in a library to look, as it is while a kernel compiles. If it
    `owns_process`, another thread then calls `on_overdue`, which ends it.
    """

    def __init__(self, owns_process: bool = False) -> None:
        self.received: str | None = None
        # Called at once, from another thread: the main one may be deep in a kernel or in MPI,
        # and Open MPI kills its ranks a moment after passing SIGTERM on.
        self.on_signal: Callable[[], object] = lambda: None
        self.on_overdue: Callable[[], None] = lambda: None
        self.wrap_up: Callable[[], str] = lambda: "nothing was written"  # saves, and says what
        self._owns_process = owns_process
        self._may_end = True
        self._ending = threading.Lock()
        self._when = 0.0
        self._impatient = False
        self._ended = threading.Event()

    @contextmanager
    def caught(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        watcher = threading.Thread(target=self._watch, args=(reader,), daemon=True)
        with ExitStack() as undo:
            undo.callback(watcher.join)
            undo.callback(os.close, writer)
            undo.callback(self._ended.set)
            watcher.start()
            earlier = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            undo.callback(signal.set_wakeup_fd, earlier)
            for number in _SIGNALS:
                undo.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """A section that never looks at `received`, and so is broken off if it goes on."""
        self._impatient = True
        try:
            yield
        finally:
            self._impatient = False

    def allow_ending(self, allowed: bool) -> None:
        """Forbid it while the job has work that only it can save, and once it is finishing.

        If the process is being ended already, this does not return.
        """
        with self._ending:
            self._may_end = allowed

    def _note(self, number: int) -> None:
        if self.received is None:
            self._when, self.received = time.monotonic(), signal.Signals(number).name

    def _handle(self, number: int, _: object) -> None:
        self._note(number)
        if time.monotonic() - self._when < _GRACE_SECONDS:
            return
        if self._impatient:
            self._impatient = False
            raise Stopped(f"stopped by {self.received} before any work; run it again")
        if number == signal.SIGINT:  # a second Ctrl-C; the first has saved the work
            raise KeyboardInterrupt

    def _watch(self, reader: int) -> None:
        with open(reader, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if number[0] not in _SIGNALS:
                    continue
                self._note(number[0])
                if self._owns_process:  # or each call here waits its turn behind the compiler
                    sys.setswitchinterval(_SWITCH_SECONDS)
                self.on_signal()
                while not self._ended.wait(_GRACE_SECONDS / _LOOKS_PER_GRACE):
                    if self._impatient:
                        os.kill(os.getpid(), number[0])
                    if self._owns_process and time.monotonic() - self._when >= _DEADLINE_SECONDS:
                        with self._ending:
                            if self._may_end:
                                self.on_overdue()
