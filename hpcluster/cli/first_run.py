"""A first run compiles its kernels. Say so, and let an idle core compile the later ones meanwhile.

A job meets its kernels one after another, so all its ranks would wait for one compiler. A second
process therefore rehearses the job's later stages on generated rows, and fills the kernel cache.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hpcluster.algorithms import Algorithm
from hpcluster.cli.job import Job
from hpcluster.core.cores import share_of_cores, usable_cores
from hpcluster.core.launcher import launch
from hpcluster.kernels.base.cache import cache_root, on_first_miss
from hpcluster.options.preparation import PreparationOptions
from hpcluster.pipeline import Settings
from hpcluster.pipeline.rehearsal import Rehearsal
from hpcluster.shard.memory.limits import MB, node_limits
from hpcluster.source import Source

_PROGRAM = """
import os, pickle, sys, threading
from hpcluster.core.parallel import Group
rehearsal = pickle.load(sys.stdin.buffer)
# The pipe closes however the job ends.
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
rehearsal.fit(Group())
"""
_NOTICE = "compiling kernels for this kind of job; later runs will load them"
_SILENT_SECONDS = 2.0
_MOST_VALUES = 1 << 21  # in a rehearsal's rows
_LEAST_BYTES_A_PROCESS = 1024 * MB  # with less, a second compiler could cost the job its memory


@contextmanager
def compiling_ahead(
    job: Job, algorithm: Algorithm, source: Source, settings: Settings
) -> Iterator[None]:
    """Not collective. It does nothing unless a kernel is missing from the cache."""

    def start() -> None:
        notice = threading.Timer(_SILENT_SECONDS, job.note, [_NOTICE])
        cleanup.callback(notice.cancel)
        notice.start()
        options = algorithm.later_stages(settings.options)
        if options and not source.sparse and _has_room(job, settings):
            n_samples = min(source.n_samples, _MOST_VALUES // source.n_features)
            shape = n_samples, source.n_features
            preparation = PreparationOptions(scale=settings.preparation.scale)
            rehearsal = Rehearsal(algorithm.name, options, source.dtype.name, *shape, preparation)
            with suppress(OSError):  # then the job compiles all by itself
                _run_beside(rehearsal, cleanup)

    with ExitStack() as cleanup, on_first_miss(start):
        yield


def _has_room(job: Job, settings: Settings) -> bool:
    """Rank 1 lends its core, since it mostly waits while rank 0 makes the first decisions."""
    if job.group.size > 1:
        has_core = job.group.rank == 1
    else:
        has_core = (settings.resources.n_threads or share_of_cores([usable_cores()])) > 1
    has_memory = min(node_limits())[0] >= (launch().local_size + 1) * _LEAST_BYTES_A_PROCESS
    return has_core and has_memory and os.access(cache_root(), os.W_OK)


def _run_beside(rehearsal: Rehearsal, cleanup: ExitStack) -> None:
    """Its failures are ignored: whatever it leaves uncompiled, the job compiles."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    assert process.stdin
    pickle.dump(rehearsal, cleanup.enter_context(process.stdin))
