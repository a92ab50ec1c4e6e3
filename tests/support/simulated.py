"""Many ranks as threads of one process, which count the bytes that each would receive.

    python tests/support/simulated.py 1024 20000 kmeans n_clusters=2 init=random

fits 20,000 columns on 16 and on 1,024 ranks, and lists what each added rank costs every other.
"""

import contextlib
import copy
import functools
import pickle
import queue
import sys
import threading
import tracemalloc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from hpcluster import pipeline
from hpcluster.algorithms import ALGORITHMS
from hpcluster.core import parallel
from hpcluster.core.monitor import Monitor
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.store.workload import Workload

RANKS_ON_A_NODE = 16
PATIENCE_SECONDS = 120
OPERATIONS = {"SUM": np.add, "MIN": np.minimum, "MAX": np.maximum, "BOR": np.bitwise_or}


class Network:
    """Where the ranks of one group meet. `largest` has each caller's largest message."""

    def __init__(self, size, largest):
        self.size, self.largest, self.items = size, largest, [None] * size
        self.barrier = threading.Barrier(size, self._settle, PATIENCE_SECONDS)
        self.mail = defaultdict(queue.SimpleQueue)

    def meet(self, rank, item, settle):
        self.items[rank] = item
        if rank == 0:
            self.settle, self.caller = settle, caller()
        self.barrier.wait()
        return self.outcome

    def _settle(self):
        self.outcome, n_bytes = self.settle(list(self.items))
        self.largest[self.caller] = max(self.largest[self.caller], n_bytes)


def caller():
    frame = sys._getframe()
    while frame.f_code.co_filename in (__file__, parallel.__file__, contextlib.__file__):
        if frame.f_back is None:
            break
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def size_of(item):
    return len(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))


class SimulatedGroup(parallel.Group):
    host = None

    def __init__(self, network, rank, host):
        super().__init__()
        self.rank, self.size, self.host = rank, network.size, host
        self._network, self._meet = network, functools.partial(network.meet, rank)

    def _reduce(self, values, operation):
        def settle(items):
            return functools.reduce(OPERATIONS[operation], items).copy(), values.nbytes

        values[...] = self._meet(values, settle)
        return values

    def gather_all(self, item):
        return list(self._meet(item, lambda items: (items, sum(map(size_of, items)))))

    def exchange(self, items):
        def settle(by_sender):
            sizes = np.array([list(map(len, row)) for row in by_sender])
            return by_sender, int(max(sizes.sum(axis=0).max(), sizes.sum(axis=1).max()))

        by_sender = self._meet([pickle.dumps(item) for item in items], settle)
        return [pickle.loads(row[self.rank]) for row in by_sender]

    def combine(self, item, merge):
        def settle(items):
            return (merged := functools.reduce(merge, items)), max(map(size_of, [merged, *items]))

        return copy.deepcopy(self._meet(item, settle))

    def broadcast(self, item, root=0):
        sent = self._meet(item, lambda items: (data := pickle.dumps(items[root]), len(data)))
        return pickle.loads(sent)

    def meet(self):
        self.broadcast(None)

    def send(self, item, to):
        self._network.mail[self.rank, to].put(copy.deepcopy(item))

    def receive(self, sender):
        return self._network.mail[sender, self.rank].get(timeout=PATIENCE_SECONDS)

    @contextlib.contextmanager
    def split(self, color):
        def settle(colors):
            members = defaultdict(list)
            for rank, its_color in enumerate(colors):
                members[its_color].append(rank)
            largest = self._network.largest
            parts = {it: (ranks, Network(len(ranks), largest)) for it, ranks in members.items()}
            return parts, 8 * self.size  # MPI gathers a colour and a key from each rank

        ranks, network = self._meet(color, settle)[color]
        yield SimulatedGroup(network, ranks.index(self.rank), self.host)


def on_ranks(n_ranks, work):
    """Each rank's result of `work(group)`, and the largest message by the place of its call."""
    network = Network(n_ranks, defaultdict(int))

    def run(rank):
        try:
            return work(SimulatedGroup(network, rank, f"node{rank // RANKS_ON_A_NODE}"))
        except BaseException:
            network.barrier.abort()
            raise

    # Python 3.11 lets one thread at a time into a cached property, and some hold collectives.
    no_lock = property(
        lambda _: contextlib.nullcontext(), lambda it, lock: vars(it).update(lock=lock)
    )
    unlocked = mock.patch.object(functools.cached_property, "lock", no_lock, create=True)
    with unlocked, ThreadPoolExecutor(n_ranks) as pool:
        ranks = [pool.submit(run, rank) for rank in range(n_ranks)]
    for rank in ranks:  # the first cause, and not a rank that merely waited for it
        if not isinstance(rank.exception(), threading.BrokenBarrierError):
            rank.result()
    return [rank.result() for rank in ranks], network.largest


def fit_on(n_ranks, source, name, **options):
    """The centres' bytes, and the largest messages. Threads keep no pace, so no rows move."""
    algorithm = ALGORITHMS[name]
    resources = Resources(n_threads=1, balance=False)
    settings = pipeline.Settings(
        algorithm.options_class(**options), PreparationOptions(), resources
    )

    def fit(group):
        with pipeline.fit(algorithm, source, settings, group, Monitor()) as fitted:
            return fitted.result().model.centers.tobytes()

    centers, largest = on_ranks(n_ranks, fit)
    assert len(set(centers)) == 1
    return centers[0], largest


def growth(few, many, n_added):
    """The bytes that one more rank adds to each call's largest message."""
    return {place: (n_bytes - few.get(place, 0)) / n_added for place, n_bytes in many.items()}


def main(n_ranks, n_features, name, *pairs):
    n_ranks, options = int(n_ranks), dict(pair.split("=") for pair in pairs)
    options = {key: int(it) if it.isdigit() else it for key, it in options.items()}
    source = Workload(max(2 * n_ranks, 10**6 // int(n_features)), int(n_features), 2)
    expected = fit_on(1, source, name, **options)[0]
    tracemalloc.start()
    runs = []
    for count in RANKS_ON_A_NODE, n_ranks:
        tracemalloc.reset_peak()
        centers, largest = fit_on(count, source, name, **options)
        runs.append(largest)
        peak = tracemalloc.get_traced_memory()[1] / count / 1e6
        print(f"{count} ranks: the same bits: {centers == expected}; {peak:.1f} MB a rank")
    for place, rate in growth(*runs, n_ranks - RANKS_ON_A_NODE).items():
        if rate:
            print(f"{place:24}{runs[1][place]:12,} bytes,{rate:8.1f} more for each rank")


if __name__ == "__main__":
    main(*sys.argv[1:])
