"""Progress for people: a bar on a terminal, and plain lines in a batch log."""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TextIO

from hpcluster.core.monitor import Listener
from hpcluster.core.wording import duration, printable_lines

_BAR_FORMAT = "{desc} [{bar:24}] {percentage:3.0f}%{postfix}"
_LONGEST_SILENCE = 7.5  # seconds; more than lie between a long task's lines


@dataclass
class _Task:
    began: float
    first: float  # what was done by then
    done: float


class Printer(Listener):
    """Any thread may call it. A task that ends quickly is never shown."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream, clock
        self._terminal = stream.isatty()
        self._interval = 0.2 if self._terminal else 5.0
        self._lock = threading.Lock()
        self._bar_shown = False
        self._tasks: dict[str, _Task] = {}
        self._began = self._shown = self._written = clock()
        self._latest = ""  # the task that has advanced since anything was written
        self._iterations: list[tuple[int, float]] = []
        self.max_iter: int | None = None

    def note(self, text: str) -> None:
        """An empty text only clears the bar."""
        self._write(text and printable_lines(text) + "\n")

    def advance(self, task: str, done: float, total: float) -> None:
        now, self._latest = self._clock(), task
        known = self._tasks.get(task)
        if known is None or not done or done < known.done / 2:  # threads may report out of order
            known = self._tasks[task] = _Task(now, done, done)
        known.done = done
        if now - max(known.began, self._shown) < self._interval or not known.first < done < total:
            return
        self._shown = now
        left = (now - known.began) * (total - done) / (done - known.first)
        time_left = f"about {duration(math.ceil(left))} left"
        if self._terminal:
            self._write(_bar(task, done, total, time_left), bar=True)
        else:
            self.note(f"{task}: {done / total:.0%}, {time_left}")

    def remind(self) -> None:
        """Break a long silence, as in work of unknown length, or in many short tasks."""
        if (now := self._clock()) - self._written >= _LONGEST_SILENCE:
            text = f"still working after {duration(round(now - self._began))}"
            text += f": {self._latest}" * bool(self._latest)
            self._write(text if self._terminal else text + "\n", bar=self._terminal)

    @contextmanager
    def reminding(self) -> Iterator[None]:
        """A section in which a thread of its own breaks long silences."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(1.0):
                self.remind()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def iteration(self, number: int, n_changed: int, shift: float, seconds: float) -> None:
        if number <= 1:
            self._iterations.clear()
        self._iterations.append((n_changed, seconds))
        line = f"iteration {number:3}: {n_changed:>11,} labels changed, "
        line += f"centre shift {shift:8.2e}, {seconds:.3f} s"
        left = self._seconds_left(number)
        self.note(line + (f", at most about {duration(math.ceil(left))} left" if left >= 5 else ""))

    def _seconds_left(self, number: int) -> float:
        """Changes fall about geometrically, and the run ends at the latest when none is left."""
        recent = self._iterations[1:][-8:]
        if len(recent) < 3 or not recent[-1][0]:
            return 0.0
        rounds = (self.max_iter or math.inf) - number
        if recent[-1][0] < recent[0][0]:
            fall = math.log(recent[0][0] / recent[-1][0]) / (len(recent) - 1)
            rounds = min(rounds, math.log(recent[-1][0]) / fall + 1)
        return rounds * recent[-1][1] if rounds < math.inf else 0.0

    def _write(self, text: str, bar: bool = False) -> None:
        with self._lock, suppress(OSError):  # a closed log is no reason to lose the job
            self._stream.write(("\r\x1b[K" if self._bar_shown else "") + text)
            self._stream.flush()
            self._bar_shown, self._written, self._latest = bar, self._clock(), ""


def _bar(task: str, done: float, total: float, time_left: str) -> str:
    from tqdm import tqdm  # only a long task on a terminal pays for the import

    width = shutil.get_terminal_size().columns - 1
    return tqdm.format_meter(
        done, total, 0, width, task, ascii="-#", bar_format=_BAR_FORMAT, postfix=time_left
    )
