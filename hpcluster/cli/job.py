"""What all commands do alike: join the ranks, speak from rank 0, and fail without hanging."""

from __future__ import annotations

import argparse
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcluster.cli.agreement import require_one_command
from hpcluster.cli.signals import Signals
from hpcluster.core.errors import InputError, RankError, Stopped
from hpcluster.core.launcher import SRUN, launch, launcher_rank
from hpcluster.core.monitor import Journal, Listener, Monitor
from hpcluster.core.parallel import Group, world
from hpcluster.core.progress import Printer
from hpcluster.core.wording import printable_lines
from hpcluster.shard.memory.limits import Budget, find_budget
from hpcluster.store.outputs.output import Output, remove_temporaries

CRASHED, REFUSED, STOPPED, INTERRUPTED = 1, 2, 75, 130
PATIENCE_SECONDS = 20


class _StopOnSignal(Journal):
    """For work that has nothing to resume."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals

    def check(self) -> None:
        if self._signals.received:
            raise Stopped(f"stopped by {self._signals.received}; nothing was written")


@dataclass
class Job:
    arguments: argparse.Namespace
    group: Group
    monitor: Monitor
    started: float
    signals: Signals

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def budget(self) -> Budget:
        """Collective. What --memory and the machine allow each rank."""
        return find_budget(self.group, vars(self.arguments).get("memory"))

    def note(self, text: str) -> None:
        self.monitor.listener.note(text)

    def on_first_rank(self, work: Callable[[Job], None]) -> None:
        """Collective. For a command that one process does best."""
        self.group.on_root(lambda: work(replace(self, group=Group())), patient=True)

    def claim_output(self, suffix: str, *inputs: Path | str | None) -> Output:
        """Collective. -o, or else the first input's stem and `suffix` in the current folder."""
        given = [Path(path) for path in inputs if path]
        path = self.arguments.output
        if path is None:
            name = given[0].resolve().name if given[0].name in ("", "..") else given[0].name
            path = Path(name.removesuffix(".gz") or "result").stem + suffix
        if path.endswith("/"):
            raise InputError(f"{path} names a folder; name a file with -o")
        output = Output(path, self.group, self.arguments.overwrite, given)
        output.on_publishing = lambda: self.signals.allow_ending(False)
        return output

    def conclude(self, facts: dict[str, Any], text: str) -> None:
        """Print the summary, in the form that was asked for."""
        from hpcluster.store.results import to_json

        self.signals.allow_ending(False)
        if self.group.rank == 0:
            self.note("")  # clears the bar
            try:
                print(to_json(facts) if self.arguments.json else printable_lines(text), flush=True)
            except BrokenPipeError:  # a reader such as head has seen enough
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def execute(arguments: argparse.Namespace | InputError, started: float, signals: Signals) -> int:
    """Run the command, or give the refusal of its arguments. Returns the exit status."""
    group = Group()
    listener = Listener()
    try:
        group = world()
        with group.together():
            if isinstance(arguments, InputError):
                raise arguments
        require_one_command(group, arguments)
        reminding: AbstractContextManager = nullcontext()
        if group.rank == 0 and not arguments.quiet:
            listener = Printer(sys.stderr)
            reminding = listener.reminding()
        job = Job(arguments, group, Monitor(listener, _StopOnSignal(signals)), started, signals)
        signals.on_overdue = lambda: _end_overdue(job)
        try:
            with reminding:
                arguments.run(job)
        finally:
            signals.allow_ending(False)
            listener.note("")
    except InputError as error:
        return _end_together(group, f"hpcluster: error: {error}", REFUSED)
    except Stopped as stop:
        return _end_together(group, f"hpcluster: {stop}", STOPPED)
    except RankError as error:
        return _end_together(group, f"hpcluster: {error}", CRASHED)
    except KeyboardInterrupt:
        return _end_together(group, "hpcluster: interrupted", INTERRUPTED, patience=2)
    except MemoryError as error:
        advice = "use a smaller k or --memory, or more nodes"
        return _end_together(group, f"hpcluster: error: out of memory ({error}); {advice}", REFUSED)
    except Exception:
        if group.size == 1:
            raise
        _abort(group, f"hpcluster: rank {group.rank} failed:\n{traceback.format_exc()}", CRASHED)
    return 0


def _end_overdue(job: Job) -> None:
    """End a job that has not heeded a signal. Each rank that got it calls this, from a thread."""
    signals, group = job.signals, job.group
    try:
        message, status = f"hpcluster: stopped by {signals.received}; {signals.wrap_up()}", STOPPED
    except InputError as error:
        message, status = f"hpcluster: error: {error}", REFUSED
    remove_temporaries()
    job.note("")
    # srun reports an abort as a kill. Other launchers kill the rest when one rank exits alone.
    if group.size == 1 or launch().launcher == SRUN:
        if group.rank == 0:
            _say(message)
        os._exit(status)
    if group.rank == 0:
        _abort(group, message, status)


def _end_together(group: Group, message: str, status: int, patience: float | None = None) -> int:
    """Every rank should be here. If some are not, they wait for this one and must be aborted."""
    watchdog = threading.Timer(patience or PATIENCE_SECONDS, _abort, (group, message, status))
    watchdog.daemon = True
    watchdog.start()
    if (group.rank if group.size > 1 else launcher_rank()) == 0:
        _say(message)
    group.meet()
    watchdog.cancel()
    return status


def _say(message: str) -> None:
    with suppress(OSError):
        print(printable_lines(message), file=sys.stderr, flush=True)


def _abort(group: Group, message: str, status: int) -> None:
    _say(message)
    time.sleep(0.2)  # an abort drops what the launcher has not passed on yet
    group.abort(status)
