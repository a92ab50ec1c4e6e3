"""Signals in a command that has nothing to resume: it stops soon, and leaves no file behind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hpcluster.cli.job import Job
from hpcluster.cli.signals import Signals
from hpcluster.core.errors import Stopped
from hpcluster.core.monitor import Journal, Monitor


class _StopOnSignal(Journal):
    def __init__(self, signals: Signals) -> None:
        self._signals = signals

    def check(self) -> None:
        if self._signals.received:
            raise Stopped(f"stopped by {self._signals.received}; nothing was written")


@contextmanager
def stoppable(job: Job) -> Iterator[Monitor]:
    """A monitor whose journal raises `Stopped` at its next check after a signal."""
    with job.signals.caught():
        yield job.monitor.with_journal(_StopOnSignal(job.signals))
