"""Checkpoints of a command: what they must match, when they are written, and stopping."""

from __future__ import annotations

import copy
import hashlib
import json
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

import hpcluster
from hpcluster.cli.job import Job
from hpcluster.core.errors import InputError, Stopped
from hpcluster.core.monitor import SHARED_BYTES, Journal, State
from hpcluster.core.wording import printable
from hpcluster.options.fields import Options, declarations
from hpcluster.source import Source
from hpcluster.store.checkpoint import AFRESH, Checkpoint, read_checkpoint, write_checkpoint
from hpcluster.store.inputs.fingerprint import fingerprint, fingerprints

_FLAGS = {"n_clusters": "-k", "counts": "-k", "command": "the command"}


def _identity(job: Job, choices: Sequence[Options], source: Source, files: tuple[str, ...]) -> dict:
    """All that decides the answer. `files` are inputs beside the source."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return "given:" + hashlib.sha256(value.tobytes()).hexdigest()[:8]
        return value.item() if isinstance(value, np.generic) else str(value)

    identity = {"command": job.arguments.command, "data": source.about.fingerprint}
    for options in choices:
        identity |= options.decisive()
    identity["files"] = [fingerprint([Path(file)], None) for file in files]
    return json.loads(json.dumps(identity, default=plain))


def _former(source: Source, files: tuple[str, ...]) -> dict:
    """The fingerprints of the same input in a checkpoint of release 0.1.0."""
    of_files = [fingerprints([Path(file)], None)[1] for file in files]
    return {"data": source.about.former_fingerprint or source.about.fingerprint, "files": of_files}


def _renewed_defaults(theirs: dict, ours: dict, choices: Sequence[Options]) -> dict:
    """The options that release 0.1.0 recorded at its default, and that are left out now too."""
    return {
        name: ours[name]
        for options in choices
        for name, declared in declarations(type(options)).items()
        if theirs.get("version") == "0.1.0"
        and declared.former_default is not None
        and (theirs.get(name), ours[name])
        == (declared.former_default, getattr(type(options), name))
    }


class Checkpoints(Journal):
    """Rank 0 remembers the last state of each key, so it can write them at any moment, alone."""

    def __init__(self, job: Job, output: Path) -> None:
        self.path = output.with_name(output.name + ".checkpoint")
        self.folder = self.path.parent
        self._job, self._group, self._signals = job, job.group, job.signals
        self._interval = job.arguments.checkpoint_every
        self._identity: dict | None = None
        self._recalled: dict[str, State] = {}
        self._kept: dict[str, State] = {}
        self._newest: dict[str, State] = {}  # `_kept` at the last `keep`; never changed
        self._written: dict[str, State] | None = None
        self._due = monotonic() + self._interval
        self._warned = False
        self._lock = threading.Lock()

    def begin(self, choices: Sequence[Options], source: Source, files: tuple[str, ...]) -> bool:
        """Collective. Load an earlier run's checkpoint, and say whether there is one."""
        identity = self._group.on_root(lambda: _identity(self._job, choices, source, files))
        found = None
        with self._group.together():
            if self._group.rank == 0:
                found = self._find(identity, _former(source, files), choices)
                self._kept = copy.deepcopy(found or {})
        sent = self._group.broadcast(found)
        found = found or sent  # only rank 0's own states have their spools
        if found is not None:
            self._recalled = found
            self._newest = self._written = dict(self._kept)
        self._identity = identity | {"version": hpcluster.__version__}
        return found is not None

    def recall(self, key: str) -> State | None:
        return copy.deepcopy(self._recalled.get(key))

    def keep(self, key: str, state: State) -> None:
        self._recalled.pop(key, None)
        if self._group.rank == 0:
            self._kept[key] = {
                name: it if getattr(it, "nbytes", 0) > SHARED_BYTES else copy.deepcopy(it)
                for name, it in state.items()
            }
            self._newest = dict(self._kept)
            if monotonic() >= self._due:
                self._save_or_warn()
        self._signals.allow_ending(True)
        with self._group.together():
            self.check()

    def due(self) -> bool:
        self._signals.allow_ending(False)  # until the next `keep`, the ranks hold the newest state
        timed_out = self._group.rank == 0 and monotonic() >= self._due
        return self._group.total(timed_out or self._signals.received is not None) > 0

    def check(self) -> None:
        if self._signals.received:
            raise Stopped(f"stopped by {self._signals.received}")

    def forget(self, prefix: str) -> None:
        for states in self._recalled, self._kept:
            for key in [key for key in states if key.startswith(prefix)]:
                del states[key]

    def discard(self, key: str) -> None:
        self._job.note(f"this version does the step {key} in another way, and so does it again")
        self.forget(key + "/")
        for states in self._recalled, self._kept:
            states.pop(key, None)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Collective. Saves the work if a signal stops it; deletes the checkpoint if it ends."""
        if self._group.rank == 0:
            self._signals.on_signal = self._save_or_warn
        self._signals.wrap_up = self._wrap_up
        try:
            yield
        except Stopped as stop:
            self._signals.allow_ending(False)
            raise Stopped(f"{stop}; {self._group.on_root(self._wrap_up)}") from None
        finally:
            with self._lock:  # a late signal must not bring the checkpoint back
                self._identity = None
        if self._group.rank == 0:
            with suppress(OSError):
                self.path.unlink()

    def _find(
        self, identity: dict, former: dict, choices: Sequence[Options]
    ) -> dict[str, State] | None:
        if not self.path.exists():
            return None
        theirs, states = read_checkpoint(self.path)
        # An option that is newer than the checkpoint had its default.
        defaults = {name: getattr(type(it), name) for it in choices for name in it.decisive()}
        theirs = json.loads(json.dumps(defaults)) | theirs
        theirs |= {name: identity[name] for name in former if former[name] == theirs.get(name)}
        theirs |= _renewed_defaults(theirs, identity, choices)
        names = [name for name in identity if identity[name] != theirs.get(name)]
        if not names:
            return states
        if names[0] in ("data", "files"):
            cause = "is from other data: an input file, or the choice of its columns, has changed"
        else:
            flag = _FLAGS.get(names[0], "--" + names[0].replace("_", "-"))
            cause = f"was made with {flag} {theirs.get(names[0])}, not {identity.get(names[0])}"
        raise InputError(
            f"the checkpoint {self.path} {cause}; repeat that run to resume it, or {AFRESH}"
        )

    def _wrap_up(self) -> str:
        if self._group.rank == 0:
            self._save()
        return f"the same command resumes from {self.path}"

    def _save(self) -> None:
        with self._lock:
            states = self._newest
            if self._identity is not None and states is not self._written:
                write_checkpoint(self.path, Checkpoint(self._identity, states))
                self._written = states

    def _save_or_warn(self) -> None:
        """A checkpoint that cannot be written is no reason to lose the job."""
        try:
            self._save()
        except InputError as error:
            if not self._warned and not self._signals.received:
                with suppress(OSError):
                    print(printable(f"hpcluster: warning: {error}"), file=sys.stderr, flush=True)
            self._warned = True
        self._due = monotonic() + self._interval
