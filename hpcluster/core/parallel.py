"""Ranks that work together. The only module that imports mpi4py."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import numpy as np

from hpcluster.core.errors import InputError, RankError, Stopped
from hpcluster.core.launcher import launcher_local_size, launcher_size

T = TypeVar("T")

# MPI counts are 32-bit, and its reductions allocate as much again as they are given.
_PIECE_BYTES = 1 << 24
_AGREED = "raised_on_all_ranks"  # an attribute of an exception


def usable_cores(process: int = 0) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(process)
    return set(range(os.cpu_count() or 1))


class Group:
    """A group of one, which needs no MPI; `MpiGroup` is the same thing on many ranks.

    Every method but `send` and `receive` is collective, and its result is replicated.
    """

    rank = 0
    size = 1

    def __init__(self) -> None:
        self.seconds = 0.0  # spent communicating, waits included
        self.n_messages = 0
        self.n_bytes = 0

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add over the ranks, in place. Only integers give the same bits on any rank count."""
        return self._reduce(values, "SUM")

    def min(self, values: np.ndarray) -> np.ndarray:
        return self._reduce(values, "MIN")

    def max(self, values: np.ndarray) -> np.ndarray:
        return self._reduce(values, "MAX")

    def union(self, bits: np.ndarray) -> np.ndarray:
        return self._reduce(bits, "BOR")

    def total(self, count: int) -> int:
        return count if self.size == 1 else int(self.sum(np.array([count], np.int64))[0])

    def gather_all(self, item: T) -> list[T]:
        """Every rank's item, in rank order."""
        return [item]

    def broadcast(self, item: T, root: int = 0) -> T:
        return item

    def meet(self) -> None:
        """Wait for all ranks. No other collective can be mistaken for this one."""

    def send(self, item: Any, to: int) -> None:
        raise NotImplementedError("a group of one has no other rank")

    def receive(self, sender: int) -> Any:
        raise NotImplementedError("a group of one has no other rank")

    @contextmanager
    def split(self, color: int) -> Iterator[Group]:
        """The ranks that name the same colour."""
        yield self

    def gather_on_node(self, item: T) -> list[T]:
        """The items of the ranks that share this rank's memory. Differs between nodes."""
        return [item]

    @contextmanager
    def together(self, patient: bool = False) -> Iterator[None]:
        """A section of local work whose failure on one rank raises on all.

        The section itself must hold no collective call. If `patient`, ranks that finish early
        sleep, and so leave their cores to the threads of one that has much to do.
        """
        yield

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A section in which parts of this group make collective calls of their own.

        A failure that a part has agreed on, in its `together`, is raised on all ranks. Any other
        is raised at once, since the rest of its part may be waiting for this rank.
        """
        agreed = None
        try:
            yield
        except Exception as failure:
            if not getattr(failure, _AGREED, False):
                raise
            agreed = failure
        with self.together():
            if agreed is not None:
                raise agreed

    def on_root(self, decide: Callable[[], T], patient: bool = False) -> T:
        """Rank 0 decides; all get its result or its exception."""
        decision: Any = None
        with self.together(patient):
            if self.rank == 0:
                decision = decide()
        return self.broadcast(decision)

    def share_of_cores(self) -> int:
        """The threads this rank may run so that ranks × threads fit the node's cores."""
        mine = usable_cores()
        rivals = sum(bool(mine & theirs) for theirs in self.gather_on_node(mine))
        asked = os.environ.get("OMP_NUM_THREADS") or os.environ.get("SLURM_CPUS_PER_TASK", "")
        share = max(1, len(mine) // rivals)
        return min(share, max(1, int(asked))) if asked.isdigit() else share

    def library(self) -> str:
        return "none"

    def abort(self, status: int) -> NoReturn:
        """End every rank at once. Not collective."""
        raise SystemExit(status)

    def _reduce(self, values: np.ndarray, operation: str) -> np.ndarray:
        return values


class MpiGroup(Group):
    """The ranks of an mpi4py communicator."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        super().__init__()
        self._mpi = MPI
        self._comm = pkl5.Intracomm(comm)  # pickles past 2 GiB too
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._crowded = _crowded()

    @contextmanager
    def _counted(self, item: Any) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started
        self.n_messages += 1
        self.n_bytes += _payload_bytes(item)

    def _reduce(self, values: np.ndarray, operation: str) -> np.ndarray:
        flat = values.reshape(-1, copy=False)
        step = _PIECE_BYTES // values.itemsize
        for start in range(0, flat.size, step):
            piece = flat[start : start + step]
            with self._counted(piece):
                self._comm.Allreduce(self._mpi.IN_PLACE, piece, getattr(self._mpi, operation))
        return values

    def gather_all(self, item: T) -> list[T]:
        with self._counted(item):
            return self._mpi.Intracomm.allgather(self._comm, item)

    def broadcast(self, item: T, root: int = 0) -> T:
        with self._counted(item):
            return self._comm.bcast(item, root)

    def meet(self) -> None:
        self._comm.Barrier()

    def send(self, item: Any, to: int) -> None:
        with self._counted(item):
            self._comm.ssend(item, to)  # synchronous, so that a slow receiver buffers nothing

    def receive(self, sender: int) -> Any:
        with self._counted(None):
            return self._comm.recv(source=sender)

    @contextmanager
    def split(self, color: int) -> Iterator[Group]:
        comm = self._comm.Split(color, self.rank)
        part = MpiGroup(comm)
        try:
            yield part
        finally:
            self.seconds += part.seconds
            self.n_messages += part.n_messages
            self.n_bytes += part.n_bytes
            comm.Free()

    def gather_on_node(self, item: T) -> list[T]:
        host = self._mpi.Get_processor_name()
        return [theirs for where, theirs in self.gather_all((host, item)) if where == host]

    @contextmanager
    def together(self, patient: bool = False) -> Iterator[None]:
        failure: Exception | None = None
        try:
            yield
        except Exception as error:
            failure = error
        first = self._least(self.size if failure is None else self.rank, patient or self._crowded)
        if first == self.size:
            return
        shared = failure
        if failure is not None and not isinstance(failure, InputError | Stopped | MemoryError):
            shared = RankError(f"rank {self.rank} failed:\n" + _traceback_of(failure))
        shared = self.broadcast(shared, first)
        setattr(shared, _AGREED, True)
        raise shared from failure  # type: ignore[misc]

    def _least(self, value: int, sleep: bool) -> int:
        """Each rank decides for itself whether to sleep while it waits."""
        least, started = np.array([value]), time.perf_counter()
        with self._counted(least):
            request = self._comm.Iallreduce(self._mpi.IN_PLACE, least, self._mpi.MIN)
            while sleep and not request.Test():
                time.sleep(min(0.01, (time.perf_counter() - started) / 20))
            request.Wait()
        return int(least[0])

    def library(self) -> str:
        name, version = self._mpi.get_vendor()
        return f"{name} {'.'.join(map(str, version))}"

    def abort(self, status: int) -> NoReturn:
        self._comm.Abort(status)
        raise SystemExit(status)


def _traceback_of(error: Exception) -> str:
    return "".join(traceback.format_exception(error))


def _payload_bytes(item: Any) -> int:
    if isinstance(item, list | tuple):
        return sum(map(_payload_bytes, item))
    return getattr(item, "nbytes", 8)


def _crowded() -> bool:
    """Whether ranks share cores. MPI polls, so those that wait would starve those that work."""
    cores = usable_cores()
    with suppress(OSError):  # a rank may be bound to one core, but its launcher is not
        cores |= usable_cores(os.getppid())
    return launcher_local_size() > len(cores)


def world() -> Group:
    """All the ranks that the launcher started. Without a launcher, MPI is not started."""
    launched = launcher_size()
    if launched == 1:
        return Group()
    if _crowded():
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library could be loaded; load your site's MPI module, or on a laptop "
            "run: pip install mpich"
        ) from error
    group = MpiGroup(MPI.COMM_WORLD)
    if group.size == 1:
        raise InputError(
            f"{launched} processes were launched, but {group.library()} sees each one alone; "
            "use srun --mpi=pmi2 for MPICH or srun --mpi=pmix for Open MPI, or the mpirun "
            "that belongs to this library"
        )
    return group
