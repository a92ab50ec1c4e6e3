"""Sparse graphs: rows tied to landmarks, products with a few vectors, and components."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import get, put
from hpcluster.source import Csr


@inline
def _insert(costs: np.ndarray, places: np.ndarray, row: int, cost: float, place: int) -> None:
    """Offer candidate number `place` to a row's rising list of the cheapest so far."""
    at = min(place, costs.shape[1] - 1)
    if place == at or cost < costs[row, at]:
        while at and cost < costs[row, at - 1]:
            costs[row, at], places[row, at] = costs[row, at - 1], places[row, at - 1]
            at -= 1
        costs[row, at], places[row, at] = cost, place


@kernel
def cheapest(costs: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's `count` least costs, in rising order. Ties go to the first."""
    places, kept = np.empty((len(costs), count), np.int32), np.empty((len(costs), count))
    for row in range(len(costs)):
        for place in range(costs.shape[1]):
            _insert(kept, places, row, costs[row, place], place)
    return places


@kernel
def tie(
    costs: np.ndarray, candidates: np.ndarray, scales: np.ndarray, n_ties: int, sharpness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `n_ties` cheapest of its (c, n) candidates: their places, and Gaussian shares."""
    n_candidates, n = costs.shape
    places, shares = np.empty((n, n_ties), np.int32), np.empty((n, n_ties))
    for row in range(n):
        for place in range(n_candidates):
            _insert(shares, places, row, costs[place, row], place)
        least, own, total = shares[row, 0], scales[candidates[places[row, 0], row]], 0.0
        for at in range(n_ties):
            width = max(own * scales[candidates[places[row, at], row]], 5e-324)
            shares[row, at] = np.exp(-sharpness * ((shares[row, at] - least) / width))
            total += shares[row, at]
        for at in range(n_ties):
            shares[row, at] /= total
    return places, shares


@kernel
def add_links(
    links: np.ndarray,
    owners: np.ndarray,
    places: np.ndarray,
    shares: np.ndarray,
    masses: np.ndarray,
) -> None:
    """Add each row's mass × share × share to the (m, c, c) whole-number links of its owner."""
    n_ties, side = places.shape[1], links.shape[1]
    for row in range(len(owners)):
        for first in range(row * n_ties, (row + 1) * n_ties):
            line = (get(owners, row) * side + get(places, first)) * side
            for second in range(row * n_ties, (row + 1) * n_ties):
                link = np.int64(get(shares, first) * get(shares, second) * get(masses, row))
                put(
                    links, line + get(places, second), get(links, line + get(places, second)) + link
                )


@kernel
def multiply(rows: Csr, vectors: np.ndarray) -> np.ndarray:
    """rows @ vectors, summed in the order of the entries."""
    n, width = rows.shape[0], vectors.shape[1]
    products, last = np.empty(n * width + 8), len(rows.indices) - 1
    for row in range(n):
        for first in range(0, width, 8):
            total, n_lanes = simd.splat(0.0, 8), min(width - first, 8)
            for entry in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
                simd.prefetch(vectors, get(rows.indices, min(entry + 16, last)) * width + first)
                at = get(rows.indices, entry) * width + first
                total += simd.load_first(vectors, at, n_lanes, 8) * get(rows.data, entry)
            simd.store(products, row * width + first, total)  # the next row covers what spills
    return products[: n * width].reshape(n, width)


@kernel
def best_directions(
    ties: Csr, positions: np.ndarray, favourites: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """For each row, the direction nearest its position, among the favourites of the nodes that it
    is tied to; or -1 if they have none.
    """
    labels = np.empty(len(positions), np.int32)
    for row in range(len(positions)):
        label, best = -1, -np.inf
        for entry in range(get(ties.indptr, row), get(ties.indptr, row + 1)):
            cluster = get(favourites, get(ties.indices, entry))
            if cluster >= 0 and cluster != label and get(ties.data, entry) != 0:
                product = 0.0
                for axis in range(positions.shape[1]):
                    product += positions[row, axis] * directions[cluster, axis]
                if product > best or (product == best and cluster < label):
                    label, best = cluster, product
        labels[row] = label
    return labels


@inline
def _root(parents: np.ndarray, node: int) -> int:
    while get(parents, node) != node:
        put(parents, node, get(parents, get(parents, node)))
        node = get(parents, node)
    return node


@kernel
def join_components(parents: np.ndarray, rows: Csr, first: int) -> None:
    """Join the nodes from `first` to their neighbours. A parent is never above its child."""
    for row in range(rows.shape[0]):
        for entry in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
            one, other = _root(parents, first + row), _root(parents, get(rows.indices, entry))
            put(parents, max(one, other), min(one, other))


@kernel
def point_to_roots(parents: np.ndarray) -> None:
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
