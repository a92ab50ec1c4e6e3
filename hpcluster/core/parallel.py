"""Ranks that work together. The only module that imports mpi4py."""

from __future__ import annotations

import math
import os
import pickle
import socket
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import numpy as np

from hpcluster.core.cores import is_crowded, share_of_cores, usable_cores
from hpcluster.core.errors import InputError, RankError, Stopped
from hpcluster.core.launcher import SWITCH, launch
from hpcluster.core.shared_memory import release_shared_names

T = TypeVar("T")

# MPI counts are 32-bit, and its reductions allocate as much again as they are given.
_PIECE_BYTES = 1 << 24
_MOST_GATHERED_BYTES = 1 << 28  # in one call
_SHARED_BYTES = 1 << 22  # at a time, so that they are put in place while they are in the cache
_EAGER_SECONDS = 0.25  # a rank that has waited longer sleeps, and leaves its core to others
_AGREED = "raised_on_all_ranks"  # an attribute of an exception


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

    def total_before(self, count: int) -> int:
        """The sum of the lower ranks' counts. Differs between ranks."""
        return sum(self.gather_all(count)[: self.rank])

    def gather_all(self, item: T) -> list[T]:
        """Every rank's item, in rank order. Use `combine` for items that are large on all."""
        return [item]

    def combine(self, item: T, merge: Callable[[T, T], T]) -> T:
        """Merge the ranks' items in rank order, two at a time. `merge` must be associative."""
        return item

    def exchange(self, items: list[T]) -> list[T]:
        """Send items[r] to rank r. Returns what each rank sent to this one, in rank order."""
        return items

    def gather_rows(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Each of these equally long arrays, stacked over the ranks in their order."""
        return [np.concatenate(parts) for parts in zip(*self.gather_all(arrays), strict=True)]

    def exchange_rows(self, counts: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """Send the next counts[r] rows of each array to rank r. Returns what arrives, stacked."""
        if self.size == 1:
            return list(arrays)
        parcels = zip(*(np.split(it, np.cumsum(counts)[:-1]) for it in arrays), strict=True)
        return [np.concatenate(it) for it in zip(*self.exchange(list(parcels)), strict=True)]

    def share(self, mine: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        """Copy the rows numbered `mine` into all ranks' arrays. Returns every rank's numbers."""
        if self.size == 1:
            return mine
        n_bytes = self.total(len(mine)) * sum(array[:1].nbytes for array in arrays)
        shared = []
        for some in np.array_split(mine, n_bytes // _SHARED_BYTES + 1):
            numbers, *parts = self.gather_rows(some, *(array[some] for array in arrays))
            for array, part in zip(arrays, parts, strict=True):
                array[numbers] = part
            shared.append(numbers)
        return np.concatenate(shared)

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

    @property
    def host(self) -> str:
        """The name of this rank's node. Not collective."""
        return socket.gethostname()

    def gather_on_node(self, item: T) -> list[T]:
        """The items of the ranks that share this rank's memory. Differs between nodes."""
        if self.size == 1:
            return [item]
        with self.split(zlib.crc32(self.host.encode()) >> 1) as alike:
            found = alike.gather_all((self.host, item))
        return [theirs for host, theirs in found if host == self.host]

    def together(self, patient: bool = False) -> AbstractContextManager[None]:
        """A section of local work whose failure on one rank raises on all.

        The section itself must hold no collective call. If `patient`, ranks that finish early
        sleep, and so leave their cores to the threads of one that has much to do.
        """
        return nullcontext()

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
        return share_of_cores(self.cores_on_node())

    def cores_on_node(self) -> list[set[int]]:
        """The usable cores of each rank on this node."""
        return self.gather_on_node(usable_cores())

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
        self._crowded = is_crowded()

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
            mine = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            sizes = np.empty(self.size, np.int64)
            self._comm.Allgather(np.array([len(mine)], np.int64), sizes)
            if (total := sizes.sum()) > _MOST_GATHERED_BYTES:
                del mine
                return [self._comm.bcast(item, root) for root in range(self.size)]
            gathered, ends = np.empty(total, np.uint8).data, sizes.cumsum().tolist()
            self._comm.Allgatherv(mine, [gathered, sizes.tolist()])
            return [pickle.loads(gathered[start:end]) for start, end in pairwise([0, *ends])]

    def combine(self, item: T, merge: Callable[[T, T], T]) -> T:
        with self._counted(item):
            return self._comm.allreduce(item, merge)

    def exchange(self, items: list[T]) -> list[T]:
        with self._counted(items):
            others = [None if rank == self.rank else item for rank, item in enumerate(items)]
            received = self._comm.alltoall(others)
        received[self.rank] = items[self.rank]
        return received

    def gather_rows(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with self._counted(arrays):
            counts = np.empty(self.size, np.int64)
            self._comm.Allgather(np.array([len(arrays[0])], np.int64), counts)
            return [self._gathered(it, counts) for it in arrays]

    def exchange_rows(self, counts: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        if self.size == 1:
            return list(arrays)
        with self._counted(arrays):
            coming = np.empty(self.size, np.int64)
            self._comm.Alltoall(np.ascontiguousarray(counts, np.int64), coming)
            return [self._exchanged(it, counts, coming) for it in arrays]

    def _gathered(self, rows: np.ndarray, coming: np.ndarray) -> np.ndarray:
        with self._arriving(rows, coming) as (arrived, row):
            self._comm.Allgatherv(
                [np.ascontiguousarray(rows), len(rows), row], [arrived, coming.tolist(), row]
            )
        return arrived

    def _exchanged(self, rows: np.ndarray, going: np.ndarray, coming: np.ndarray) -> np.ndarray:
        """A rank's own rows are copied, which is several times as quick as a message to itself."""
        is_other = np.arange(self.size) != self.rank
        sent, received = (
            ((counts * is_other).tolist(), (counts.cumsum() - counts).tolist())
            for counts in (going, coming)
        )
        with self._arriving(rows, coming) as (arrived, row):
            self._comm.Alltoallv([np.ascontiguousarray(rows), sent, row], [arrived, received, row])
        count = going[self.rank]
        arrived[received[1][self.rank] :][:count] = rows[sent[1][self.rank] :][:count]
        return arrived

    @contextmanager
    def _arriving(self, rows: np.ndarray, coming: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """Room for such rows, and their type. A count of bytes could overflow MPI's 32 bits."""
        row = self._mpi.BYTE.Create_contiguous(rows.itemsize * math.prod(rows.shape[1:])).Commit()
        yield np.empty((coming.sum(), *rows.shape[1:]), rows.dtype), row
        row.Free()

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
            while not request.Test():
                waited = time.perf_counter() - started
                if sleep:
                    time.sleep(min(0.01, waited / 20))
                elif waited > _EAGER_SECONDS:
                    time.sleep(0.001)
        return int(least[0])

    def library(self) -> str:
        return _name_of(self._mpi)

    def abort(self, status: int) -> NoReturn:
        self._comm.Abort(status)
        raise SystemExit(status)


def _traceback_of(error: Exception) -> str:
    return "".join(traceback.format_exception(error))


def _payload_bytes(item: Any) -> int:
    if isinstance(item, list | tuple):
        return sum(map(_payload_bytes, item))
    return getattr(item, "nbytes", 8)


def _name_of(mpi: Any) -> str:
    name, version = mpi.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _load_mpi() -> Any:
    import mpi4py

    mpi4py.rc(initialize=False, finalize=True)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library could be loaded; load your site's MPI module, or on a laptop "
            f"run: pip install mpich. With {SWITCH}=0 each process works alone"
        ) from error
    return MPI


def installed_library() -> str:
    """The MPI library that ranks would use. It is not started."""
    return _name_of(_load_mpi())


def world() -> Group:
    """All the ranks that the launcher started. For a single process, MPI is not started."""
    if (switch := os.environ.get(SWITCH, "")) not in ("", "0", "1"):
        raise InputError(f"{SWITCH}={switch!r}: set it to 0 to work alone, or to 1 to start MPI")
    launched = launch()
    if launched.size == 1 and switch != "1":
        return Group()
    if is_crowded():
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    if not (mpi := _load_mpi()).Is_initialized():
        # Only the main thread communicates, and asking for more can cost Open MPI its UCX. But
        # MPICH yields its core while it waits only if other threads may want its lock.
        mpi.Init_thread(mpi.THREAD_MULTIPLE if is_crowded() else mpi.THREAD_FUNNELED)
        mpi.COMM_WORLD.Barrier()
        release_shared_names()
    group = MpiGroup(mpi.COMM_WORLD)
    if group.size == 1 and launched.has_company:
        raise InputError(
            f"{launched.size or 'several'} processes were launched, but {group.library()} sees "
            "each one alone; use srun --mpi=pmi2 for MPICH, srun --mpi=pmix for Open MPI, or the "
            f"mpirun that belongs to this library. To run a separate job in each, set {SWITCH}=0"
        )
    return group
