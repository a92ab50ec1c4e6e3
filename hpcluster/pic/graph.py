"""A graph that the user gives, as an affinity matrix or a list of edges."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.kernels.sparse import graphs
from hpcluster.preparation.preparer import LARGEST_VALUE
from hpcluster.shard.block import Block
from hpcluster.shard.memory.limits import size_text
from hpcluster.shard.memory.needs import ALLOWANCE
from hpcluster.shard.memory.plan import own_rows
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Csr, Source

_VALUES_AT_ONCE = 1 << 17  # on all ranks
_PROBE_STEP = 64  # entries
_BUILDING_BYTES = 28  # for an entry of the matrix, in a run and then in its place
_MOST_NODES = 2**31 - 1
_SMALL_SHARE = 0.02  # of a cluster's even share of the nodes

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # two ends and a weight
Run = tuple[np.ndarray, np.ndarray]  # rising cells, numbered row × n + column, and their weights


class _Graph(ArraySource):
    nodes: np.ndarray | None = None  # their numbers in an edge list

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.nodes is None else self.nodes[start:stop]


def as_graph(source: Source, affinity: str, group: Group, budget: int, monitor: Monitor) -> Source:
    """Collective. A sparse symmetric matrix with a row for each node, each rank holding a part.

    Two nodes are linked by the greatest weight given for them, in either direction. A graph whose
    parts cannot be built in `budget` bytes is refused.
    """
    name, listed = source.about.name, affinity == "edges"
    if listed and (source.sparse or source.n_features not in (2, 3)):
        raise InputError(
            f"an edge list has two columns of node numbers and perhaps one of weights, but {name} "
            f"gives {source.n_features}; name them with --columns"
        )
    if not listed and source.n_samples != source.n_features:
        raise InputError(
            f"an affinity matrix is square, but {name} is {source.n_samples:,} x "
            f"{source.n_features:,}; for a list of edges choose the affinity 'edges'"
        )
    if source.weighted and (not listed or source.n_features == 3):
        raise InputError(f"{name} holds the weights of its edges already; give no others")
    edges = functools.partial(_edges, source, group, listed, monitor)
    if listed or source.sparse:
        n_edges = source.n_samples if listed else source.n_nonzero // 2
        _check_room(source, 2 * n_edges // group.size, budget)
    nodes, n = None, source.n_samples
    mine = own_rows(source, group.rank, group.size)
    if listed:
        n = len(nodes := _node_numbers(edges("finding nodes")))
        mine = range(n * group.rank // group.size, n * (group.rank + 1) // group.size)
    if n > _MOST_NODES:
        raise InputError(f"{name} has {n:,} nodes; a graph may have up to {_MOST_NODES:,}")
    runs, n_entries = [], 0
    for first, second, weights in edges("reading edges"):
        if nodes is not None:
            first, second = np.searchsorted(nodes, first), np.searchsorted(nodes, second)
        rows, columns, weights = np.r_[first, second], np.r_[second, first], np.tile(weights, 2)
        kept = (rows >= mine.start) & (rows < mine.stop) & (weights > 0)
        runs.append(_greatest(rows[kept] * n + columns[kept], weights[kept]))
        n_entries += len(runs[-1][0])
        with group.together():
            _check_room(source, n_entries, budget)
    with group.together():
        matrix = _merged(runs, mine, n, monitor)
    about = dataclasses.replace(source.about, columns=None, documents=False, image_shape=None)
    about.has_ids |= listed
    graph = _Graph(matrix, None, mine.start, n, about)
    graph.nodes, graph.n_nonzero = nodes, group.total(len(matrix.data))
    if not listed:
        graph.read_ids = source.read_ids  # type: ignore[method-assign]
    return graph


def _check_room(source: Source, n_entries: int, budget: int) -> None:
    if (need := _BUILDING_BYTES * n_entries) > budget + ALLOWANCE:
        raise InputError(
            f"the edges of {source.about.name} need at least {size_text(need)} of memory on a "
            f"rank, which has {size_text(budget)}; use more ranks, or a larger --memory"
        )


def _node_numbers(edges: Iterator[Edges]) -> np.ndarray:
    """The distinct ends of the edges, in rising order."""
    nodes, recent = np.empty(0, np.int64), []
    for first, second, _ in edges:
        recent += [first, second]
        if sum(map(len, recent)) > len(nodes):
            nodes, recent = _distinct(nodes, *recent), []
    return _distinct(nodes, *recent)


def _distinct(*parts: np.ndarray) -> np.ndarray:
    numbers = np.sort(np.concatenate(parts))
    return numbers[_firsts(numbers)]


def _firsts(rising: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(rising, prepend=rising[:1] - 1))


def _greatest(cells: np.ndarray, weights: np.ndarray) -> Run:
    """Each distinct cell with the greatest of its weights."""
    order = np.argsort(cells)
    firsts = _firsts(cells[order])
    return cells[order[firsts]], np.maximum.reduceat(weights[order], firsts)


def _merged(runs: list[Run], mine: range, n: int, monitor: Monitor) -> Csr:
    """The rows `mine` of the matrix, merged from the runs a few rows at a time."""
    room = sum(len(cells) for cells, _ in runs)
    values, columns = np.empty(room), np.empty(room, np.int32)
    indptr = np.zeros(len(mine) + 1, np.int64)
    # Cuts at quantiles of the entries, since a few nodes may have most of the edges.
    probes = np.sort(np.concatenate([indptr[:0], *(cells[::_PROBE_STEP] for cells, _ in runs)]))
    inner = probes[:: _VALUES_AT_ONCE // _PROBE_STEP] // max(n, 1)
    cuts = _distinct(np.array([mine.start, mine.stop]), inner)
    places = [np.searchsorted(cells, cuts * n) for cells, _ in runs]
    for turn in monitor.paced("sorting edges", range(len(cuts) - 1) if runs else ()):
        parts = [
            (cells[at[turn] : at[turn + 1]], weights[at[turn] : at[turn + 1]])
            for (cells, weights), at in zip(runs, places, strict=True)
        ]
        cells, weights = _greatest(*map(np.concatenate, zip(*parts, strict=True)))
        start, stop = cuts[turn : turn + 2]
        ends = indptr[start - mine.start : stop - mine.start + 1]
        ends[:] = ends[0] + np.searchsorted(cells, np.arange(start, stop + 1) * n)
        values[ends[0] : ends[-1]], columns[ends[0] : ends[-1]] = weights, cells % n
    return Csr(values[: indptr[-1]], columns[: indptr[-1]], indptr, (len(mine), n))


def _edges(
    source: Source, group: Group, listed: bool, monitor: Monitor, task: str
) -> Iterator[Edges]:
    """Collective. All edges, a few at a time. Each rank reads a part, and all get every part."""
    mine = own_rows(source, group.rank, group.size)
    width = source.n_nonzero // max(source.n_samples, 1) if source.sparse else source.n_features
    step = max(1, _VALUES_AT_ONCE // (group.size * max(width, 1)))
    n_turns = max(group.gather_all(-(-len(mine) // step)))
    for turn in range(n_turns):
        monitor.listener.advance(task, turn, n_turns)
        span = mine[turn * step : (turn + 1) * step]
        with group.together():
            monitor.journal.check()
            found = [_read_edges(source, span, listed)] if span else []
        parts = [part for parts in group.gather_all(found) for part in parts]
        first, second, weights = map(np.concatenate, zip(*parts, strict=True))
        yield first, second, weights


def _read_edges(source: Source, span: range, listed: bool) -> Edges:
    rows: Any = source.read(span.start, span.stop)
    if isinstance(rows, Csr):
        where, second, weights = rows.row_of_entries(), rows.indices, rows.data
    elif not listed:
        where, second = np.nonzero(rows)
        weights = rows[where, second]
    else:
        where, given = np.arange(len(rows)), source.read_weights(span.start, span.stop)
        weights = (
            rows[:, 2] if rows.shape[1] == 3 else np.ones(len(rows)) if given is None else given
        )
        whole = (rows[:, :2] == np.rint(rows[:, :2])) & (np.abs(rows[:, :2], dtype=float) < 2.0**53)
        _refuse(~whole.all(axis=1), where + span.start, source, "a node that is not a whole number")
        second = rows[:, 1]
    weights = weights.astype(np.float64)
    flawed = ~((weights >= 0) & (weights <= LARGEST_VALUE))
    _refuse(flawed, where + span.start, source, "an affinity that is negative, missing or huge")
    first = rows[:, 0] if listed else where + span.start
    return first.astype(np.int64), second.astype(np.int64), weights


def _refuse(flawed: np.ndarray, rows: np.ndarray, source: Source, flaw: str) -> None:
    if flawed.any():
        row = rows[np.argmax(flawed)]
        raise InputError(f"row {row} of {source.about.name} (counted from 0) has {flaw}; fix it")


def multiply(shard: Shard, vectors: np.ndarray) -> np.ndarray:
    """Collective. The graph's matrix times replicated vectors, replicated."""
    products = np.zeros((shard.n_samples, vectors.shape[1]))

    def visit(block: Block) -> None:
        products[block.first : block.first + block.n_rows] = graphs.multiply(block.rows, vectors)

    shard.map(visit)
    shard.group.union(products.view(np.int64))  # in place; each row is zero on all ranks but one
    return products


def well_connected(shard: Shard, k: int) -> np.ndarray:
    """Collective. Which nodes are not in a tiny component, where the walk would be trapped."""
    parents, lock = np.arange(shard.n_samples), threading.Lock()

    def join(block: Block) -> None:
        with lock:
            graphs.join_components(parents, block.rows, block.first)

    while True:
        before = parents.copy()
        shard.map(join)
        graphs.point_to_roots(parents)
        shard.group.min(parents)
        if np.array_equal(parents, before):
            break
    sizes = np.bincount(parents)[parents]
    large = sizes >= max(2, _SMALL_SHARE * len(parents) / k)
    return large if 2 * large.sum() >= len(large) and large.sum() >= k else sizes > 0
