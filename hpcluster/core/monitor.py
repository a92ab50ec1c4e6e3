"""What an algorithm tells its caller as it runs: progress, time, and where it could resume."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Replicated arrays, numbers and strings, and rank 0's spools, by name: what a checkpoint can hold.
State = dict[str, Any]
_REVISION = "revision of the step"
SHARED_BYTES = 1 << 20  # a journal does not copy a larger array, so never change one once kept


class Listener:
    """Hears of progress. This one is silent; the command line's prints."""

    def note(self, text: str) -> None:
        """A finished step, or something that the user should know."""

    def advance(self, task: str, done: float, total: float) -> None:
        """How far a long task has come."""

    def expect_iterations(self, most: int) -> None:
        """Lloyd is about to iterate."""

    def iteration(self, number: int, n_changed: int, shift: float, seconds: float) -> None:
        """One Lloyd iteration on the full data."""


class _ProgressOnly(Listener):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def advance(self, task: str, done: float, total: float) -> None:
        self._listener.advance(task, done, total)


class Journal:
    """Keeps replicated state so that a job can resume. This one forgets everything."""

    folder: Path | None = None  # for a `Spool` that is to be kept

    @property
    def remembers(self) -> bool:
        """If not, a state that is costly to assemble is not wanted."""
        return type(self).keep is not Journal.keep

    def recall(self, key: str) -> State | None:
        """What an earlier run last kept under `key`. Replicated."""
        return None

    def keep(self, key: str, state: State) -> None:
        """Collective. A chance to write a checkpoint, which may raise `Stopped`."""

    def due(self) -> bool:
        """Collective. Whether a `keep` is wanted now, for a state that is costly to assemble."""
        return False

    def check(self) -> None:
        """Raises `Stopped` if a signal has come. Call it inside `Group.together`."""

    def forget(self, prefix: str) -> None:
        """Drop the keys that start with `prefix`, once a later state has replaced them."""

    def discard(self, key: str) -> None:
        """Drop a state that an earlier version kept and this one cannot use, and say so."""


class Monitor:
    """A run's listener, journal and seconds by phase."""

    def __init__(self, listener: Listener | None = None, journal: Journal | None = None) -> None:
        self.listener = listener or Listener()
        self.journal = journal or Journal()
        self.seconds: dict[str, float] = defaultdict(float)
        self._phase = "working"

    def with_journal(self, journal: Journal | None) -> Monitor:
        """A monitor with this one's listener and seconds."""
        monitor = Monitor(self.listener, journal)
        monitor.seconds = self.seconds
        return monitor

    def quiet(self) -> Monitor:
        """For a fit inside another: it shows its progress, but not its notes or iterations."""
        monitor = self.with_journal(self.journal)
        monitor.listener = _ProgressOnly(self.listener)
        return monitor

    def paced(self, task: str, items: Sequence[T]) -> Iterator[T]:
        """The items of a long local loop, which shows its progress and stops at a signal.

        Use it inside `Group.together` or `Group.on_root`.
        """
        for done, item in enumerate(items):
            self.journal.check()
            self.listener.advance(task, done, len(items))
            yield item

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Count a section's time under `name`, such as reading, seeding or iterating."""
        started, outer, self._phase = time.perf_counter(), self._phase, name
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - started
            self._phase = outer

    def pass_over(self, n_blocks: int) -> Callable[[], None]:
        """What any thread calls as it takes up a block, so that a long pass shows its progress."""
        task, taken = f"{self._phase} pass", itertools.count()
        return lambda: self.listener.advance(task, next(taken), n_blocks)

    def recall(self, key: str, revision: int = 1) -> State | None:
        """What an earlier run kept under `key`, unless that was another revision of the step.

        Raise a step's revision whenever its state changes its names or its meaning.
        """
        state = self.journal.recall(key)
        if state is None:
            return None
        if state.get(_REVISION, 1) != revision:
            self.journal.discard(key)
            return None
        return {name: value for name, value in state.items() if name != _REVISION}

    def keep(self, key: str, state: State, revision: int = 1) -> None:
        """Collective. See `Journal.keep`."""
        self.journal.keep(key, state if revision == 1 else state | {_REVISION: revision})

    def step(self, key: str, compute: Callable[[], State], revision: int = 1) -> State:
        """Collective. The result of a step, computed unless an earlier run finished it.

        Later steps must not rely on per-row state that `compute` leaves behind.
        """
        state = self.recall(key, revision)
        if state is None:
            state = compute()
            self.journal.forget(key + "/")
            self.keep(key, state, revision)
        return state
