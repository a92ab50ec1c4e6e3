"""The signals that ask a job to save its work and stop. It imports nothing heavy."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from hpcluster.core.errors import Stopped

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_GRACE_SECONDS = 1.0


class Signals:
    """A signal only leaves its name in `received`; the job looks there between blocks."""

    def __init__(self) -> None:
        self.received: str | None = None
        # Called at once, from another thread: the main one may be deep in a kernel or in MPI,
        # and Open MPI kills its ranks a moment after passing SIGTERM on.
        self.on_signal: Callable[[], object] = lambda: None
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
                self.on_signal()
                while not self._ended.wait(_GRACE_SECONDS):
                    if self._impatient:
                        os.kill(os.getpid(), number[0])
