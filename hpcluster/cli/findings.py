"""The tests of `hpcluster check`. Each is collective, and finds the same on every rank."""

from __future__ import annotations

import hashlib
import operator
import platform
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import hpcluster
from hpcluster.core.cores import remark_on_cores, share_of_cores, usable_cores
from hpcluster.core.errors import InputError
from hpcluster.core.launcher import launch
from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group, installed_library
from hpcluster.core.wording import duration, plural
from hpcluster.kernels.base.cache import cache_root, processor_name
from hpcluster.pipeline.rehearsal import Rehearsal, every_rehearsal
from hpcluster.shard.memory.limits import MB, find_budget, size_text
from hpcluster.store.outputs.folders import Folder, probe_folder

OK, WARNING, FAILED = "ok", "warning", "FAILED"
_SMALL_BUDGET = 128 * MB
_MOST_LISTED = 8


class Finding(NamedTuple):
    subject: str
    status: str
    text: str
    remedy: str = ""


def examine(group: Group, listener: Listener) -> Iterator[Finding]:
    yield _mpi(group)
    yield Finding("ranks", OK, f"{group.size}, started by {launch().launcher}")
    yield Finding("hosts", OK, _listed(_count(group, group.host)))
    yield (software := _software(group))
    yield Finding("processors", OK, _listed(_count(group, processor_name())))
    yield _cores(group)
    yield _memory(group)
    yield _working_folder(group)
    yield (cache := _kernel_cache(group))
    if software.status == FAILED:  # ranks of different versions could wait for each other for ever
        return
    rehearsals = every_rehearsal()
    if cache.status != FAILED:
        yield _compile(group, rehearsals, listener)
    yield _fit(group, rehearsals[0])


def _mpi(group: Group) -> Finding:
    if group.size > 1:
        return Finding("MPI library", OK, group.library())
    try:
        library = installed_library()
    except InputError:
        remedy = "for several ranks, load your site's MPI module, or run: pip install mpich"
        return Finding("MPI library", WARNING, "none could be loaded", remedy)
    remedy = "to test it, run this command under mpirun or srun"
    return Finding("MPI library", OK, f"{library}, which one process does not use", remedy)


def _software(group: Group) -> Finding:
    mine = f"hpcluster {hpcluster.__version__}, Python {platform.python_version()}"
    found = _count(group, mine + "".join(f", {it} {version(it)}" for it in ("numpy", "numba")))
    if len(found) == 1:
        return Finding("software", OK, *found)
    remedy = "install one environment in a folder that all nodes share, and activate it"
    return Finding("software", FAILED, f"the ranks differ: {_listed(found)}", remedy)


def _cores(group: Group) -> Finding:
    node = group.cores_on_node()
    n_threads = share_of_cores(node)
    mine = f"{plural(n_threads, 'thread')} on {plural(len(usable_cores()), 'core')}"
    remark = remark_on_cores(node, n_threads)
    if (n_cores := len(set().union(*node))) < len(node):
        remark = f"{len(node)} ranks share {plural(n_cores, 'core')}; start fewer on each node"
    remark = group.combine(remark, lambda first, second: first or second)
    text = _listed(_count(group, mine))
    return Finding("cores and binding", WARNING if remark else OK, text, remark or "")


def _memory(group: Group) -> Finding:
    budget = find_budget(group)
    text = f"{size_text(budget.n_bytes)} a rank ({budget.origin})"
    if budget.n_bytes >= _SMALL_BUDGET:
        return Finding("memory", OK, text)
    return Finding("memory", WARNING, text, "ask for more, or start fewer ranks on each node")


def _working_folder(group: Group) -> Finding:
    path = group.broadcast(Path.cwd())
    subject, folder = "working folder", probe_folder(path, group)
    if folder.failure:
        remedy = "run from a folder that you can write"
        return Finding(subject, FAILED, f"{path} cannot be written ({folder.failure})", remedy)
    if folder.n_blind:
        text = f"{plural(folder.n_blind, 'rank')} cannot see what rank 0 writes in {path}"
        return Finding(subject, FAILED, text, "run from a folder that all nodes share")
    if flaw := _flaw_in_locks(folder):
        remedy = "never aim two jobs at one output, since the second would not be refused"
        return Finding(subject, WARNING, f"{path} is shared, but {flaw}", remedy)
    return Finding(subject, OK, f"{path} is shared and lockable")


def _kernel_cache(group: Group) -> Finding:
    own = cache_root()
    with suppress(OSError):  # the probe names the cause
        own.mkdir(parents=True, exist_ok=True)
    failure = probe_folder(own, Group()).failure
    text = failure and f"rank {group.rank} cannot write {own} ({failure})"
    subject, remedy = "kernel cache", "set NUMBA_CACHE_DIR to a folder that every node can write"
    if text := group.combine(text, lambda first, second: first or second):
        return Finding(subject, FAILED, text, remedy)
    path = group.broadcast(own)
    folder = probe_folder(path, group)
    if folder.n_blind:
        return Finding(subject, OK, f"{path} is not shared, so each node compiles for itself")
    if flaw := _flaw_in_locks(folder):
        remedy = "a first run is slower, since every rank compiles; later runs are not"
        return Finding(subject, WARNING, f"{path} is shared, but {flaw}", remedy)
    return Finding(subject, OK, f"{path} is shared and lockable")


def _flaw_in_locks(folder: Folder) -> str | None:
    if not folder.has_locks:
        return "it has no locks"
    return "its locks hold only within a node" if folder.n_unlocked else None


def _compile(group: Group, rehearsals: list[Rehearsal], listener: Listener) -> Finding:
    """Each node's ranks divide all the work, since nodes may differ in processor or cache."""
    began, node = time.perf_counter(), group.gather_on_node(group.rank)
    with group.together(patient=True):
        for rehearsal in rehearsals[node.index(group.rank) :: len(node)]:
            listener.note(f"compiling or loading the kernels of {rehearsal}")
            rehearsal.fit(Group()).shard.close()
    names = ", ".join(dict.fromkeys(it.algorithm for it in rehearsals))
    seconds = group.broadcast(time.perf_counter() - began)
    return Finding("kernels", OK, f"those of {names} were ready after {duration(seconds)}")


def _fit(group: Group, rehearsal: Rehearsal) -> Finding:
    def digest(ranks: Group) -> str:
        with rehearsal.fit(ranks) as fitted:
            model = fitted.model
            labels = b"".join(ranks.gather_all(fitted.labels().tobytes()))
        return hashlib.sha256(
            labels + model.centers.tobytes() + repr(model.inertia).encode()
        ).hexdigest()

    together = digest(group)
    with group.together(patient=True):
        is_same = digest(Group()) == together
    text = f"{rehearsal} on {plural(group.size, 'rank')}"
    if n_other := group.total(not is_same):
        remedy = "try one kind of node, an empty NUMBA_CACHE_DIR, or another MPI library"
        text += f" gave other bits than {plural(n_other, 'rank')} got alone"
        return Finding("small fit", FAILED, text, remedy)
    return Finding("small fit", OK, f"{text} gave the same bits as each rank alone")


def _count(group: Group, value: Any) -> Counter:
    """How many ranks have each value."""
    return group.combine(Counter([value]), operator.add)


def _listed(counts: Counter) -> str:
    listed = [f"{value} ({plural(count, 'rank')})" for value, count in counts.items()]
    if (n_more := len(listed) - _MOST_LISTED) > 0:
        listed[_MOST_LISTED:] = [f"and {n_more} more"]
    return ", ".join(listed)
