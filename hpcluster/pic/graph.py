"""A graph that the user gives, as an affinity matrix or a list of edges."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.kernels.sparse import graphs
from hpcluster.preparation.preparer import LARGEST_VALUE
from hpcluster.shard.block import Block
from hpcluster.shard.memory.plan import own_rows
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Csr, Source

_VALUES_AT_ONCE = 1 << 22  # on all ranks
_SMALL_SHARE = 0.02  # of a cluster's even share of the nodes

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # two ends and a weight


class _Graph(ArraySource):
    nodes: np.ndarray | None = None  # their numbers in an edge list

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.nodes is None else self.nodes[start:stop]


def as_graph(source: Source, group: Group, affinity: str) -> Source:
    """Collective. A sparse symmetric matrix with a row for each node, each rank holding a part.

    Two nodes are linked by the greatest weight given for them, in either direction.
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
    nodes, n = None, source.n_samples
    mine = own_rows(source, group.rank, group.size)
    if listed:
        seen = [np.unique(np.append(*edges[:2])) for edges in _edges(source, group, listed)]
        nodes = np.unique(np.concatenate([np.empty(0, np.int64), *seen]))
        n = len(nodes)
        mine = range(n * group.rank // group.size, n * (group.rank + 1) // group.size)
    cells, weights = [np.empty(0, np.int64)], [np.empty(0)]
    for first, second, weight in _edges(source, group, listed):
        if nodes is not None:
            first, second = np.searchsorted(nodes, first), np.searchsorted(nodes, second)
        for rows, columns in (first, second), (second, first):
            kept = (rows >= mine.start) & (rows < mine.stop) & (weight > 0)
            cells.append(rows[kept] * n + columns[kept])
            weights.append(weight[kept])
    distinct, which = np.unique(np.concatenate(cells), return_inverse=True)
    values = np.zeros(len(distinct))
    np.maximum.at(values, which, np.concatenate(weights))
    indptr = np.searchsorted(distinct, np.arange(mine.start, mine.stop + 1) * n)
    matrix = Csr(values, (distinct % max(n, 1)).astype(np.int32), indptr, (len(mine), n))
    about = dataclasses.replace(source.about, columns=None, documents=False, image_shape=None)
    about.has_ids |= listed
    graph = _Graph(matrix, None, mine.start, n, about)
    graph.nodes, graph.n_nonzero = nodes, group.total(len(values))
    if not listed:
        graph.read_ids = source.read_ids  # type: ignore[method-assign]
    return graph


def _edges(source: Source, group: Group, listed: bool) -> Iterator[Edges]:
    """Collective. All edges, a few at a time. Each rank reads a part, and all get every part."""
    mine = own_rows(source, group.rank, group.size)
    width = source.n_nonzero // max(source.n_samples, 1) if source.sparse else source.n_features
    step = max(1, _VALUES_AT_ONCE // (group.size * max(width, 1)))
    for turn in range(max(group.gather_all(-(-len(mine) // step)))):
        span = mine[turn * step : (turn + 1) * step]
        with group.together():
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
    mine = shard.map(lambda block: graphs.multiply(block.rows, vectors))
    return np.concatenate([part for parts in shard.group.gather_all(mine) for part in parts])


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
