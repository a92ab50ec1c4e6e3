"""Hartigan's method on a sample of sparse rows: each row moves at once to where it gains most.

Among many columns a row is its own centre's best match, which stalls Lloyd; here its own share is
taken out first. A cluster with sum S and weight W is worth |S|² / W, or |S| for the cosine, and
the total worth is the inertia's complement. The result is only a start, so float32 sums will do.
Each lane works alone and nothing is fused, so the vector width does not change it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.simd import get, put
from hpcluster.source import Csr

SLOTS = 16  # clusters that meet an entry together


class Points(NamedTuple):
    rows: Csr  # float32
    weights: np.ndarray
    squares: np.ndarray  # squared lengths
    spherical: bool


class Clusters(NamedTuple):
    """Numbered slots, a multiple of SLOTS. Those with no points are not in use."""

    labels: np.ndarray  # (n,) int32
    sums: np.ndarray  # (d, slots) float32
    squares: np.ndarray  # (slots,) of the sums
    weights: np.ndarray
    counts: np.ndarray  # int64
    worths: np.ndarray  # infinite where not in use, so that no point gains by going there


@inline
def _worth(square: float, weight: float, spherical: bool) -> float:
    return np.sqrt(max(square, 0.0)) if spherical else square / max(weight, 1e-300)


@inline
def _add(points: Points, point: int, clusters: Clusters, slot: int, sign: int) -> None:
    rows, sums, weight = points.rows, clusters.sums, sign * points.weights[point]
    for entry in range(get(rows.indptr, point), get(rows.indptr, point + 1)):
        at = get(rows.indices, entry) * sums.shape[1] + slot
        put(sums, at, get(sums, at) + np.float32(weight) * get(rows.data, entry))
    clusters.weights[slot] += weight
    clusters.counts[slot] += sign


@bare
def _products(rows: Csr, point: int, sums: np.ndarray, products: np.ndarray) -> None:
    width, start, stop = sums.shape[1], get(rows.indptr, point), get(rows.indptr, point + 1)
    last = len(rows.indices) - 1
    for first in range(0, width, 2 * SLOTS):
        low = high = simd.splat(np.float32(0), SLOTS)
        for entry in range(start, stop):
            ahead = get(rows.indices, min(entry + 12, last)) * width + first
            at, value = get(rows.indices, entry) * width + first, get(rows.data, entry)
            simd.prefetch(sums, ahead)
            low += simd.load(sums, at, SLOTS) * value
            if first + SLOTS < width:
                simd.prefetch(sums, ahead + SLOTS)
                high += simd.load(sums, at + SLOTS, SLOTS) * value
        simd.store(products, first, simd.convert(low, np.float64))
        simd.store(products, first + SLOTS, simd.convert(high, np.float64))


@kernel
def tally(points: Points, clusters: Clusters) -> None:
    """Work everything out from the labels, into arrays of zeros."""
    sums, width = clusters.sums, len(clusters.counts)
    for point in range(len(clusters.labels)):
        _add(points, point, clusters, clusters.labels[point], 1)
    for column in range(len(sums)):
        for first in range(0, width, SLOTS):
            values = simd.convert(simd.load(sums, column * width + first, SLOTS), np.float64)
            squares = simd.load(clusters.squares, first, SLOTS) + values * values
            simd.store(clusters.squares, first, squares)
    for slot in range(width):
        worth = _worth(clusters.squares[slot], clusters.weights[slot], points.spherical)
        clusters.worths[slot] = worth if clusters.counts[slot] else np.inf


@kernel
def sweep(points: Points, clusters: Clusters, costs: np.ndarray) -> float:
    """Offer each point its best move, and note its weighted cost. Returns the worth gained."""
    labels, _, squares, weights, counts, worths = clusters
    width, spherical, gained = len(counts), points.spherical, 0.0
    products, gains = np.empty(width + SLOTS), np.empty(width)
    for point in range(len(labels)):
        own, weight = labels[point], points.weights[point]
        square = weight * weight * points.squares[point]
        if counts[own] == 1:
            costs[point] = 0
            continue
        _products(points.rows, point, clusters.sums, products)
        for first in range(0, width, 8):
            joined = simd.load(squares, first, 8) + simd.load(products, first, 8) * (2 * weight)
            joined = simd.maximum(joined + square, 0.0)
            worth = (
                simd.sqrt(joined) if spherical else joined / (simd.load(weights, first, 8) + weight)
            )
            simd.store(gains, first, worth - simd.load(worths, first, 8))
        left = squares[own] - 2 * weight * products[own] + square
        left_worth = _worth(left, weights[own] - weight, spherical)
        gains[own] = staying = worths[own] - left_worth
        best = own
        for first in range(0, width, 8):
            better = simd.bits(simd.load(gains, first, 8) > staying)
            while better:
                slot, better = first + simd.lowest_bit(better), better & (better - 1)
                best = slot if gains[slot] > gains[best] else best
        costs[point] = max(_worth(square, weight, spherical) - gains[best], 0.0)
        if best != own:
            gained += gains[best] - staying
            _add(points, point, clusters, own, -1)
            _add(points, point, clusters, best, 1)
            labels[point], squares[own], worths[own] = best, left, left_worth
            squares[best] += 2 * weight * products[best] + square
            worths[best] += gains[best]
    return gained


@kernel
def products_of_sums(points: Points, clusters: Clusters) -> np.ndarray:
    width = len(clusters.counts)
    table, products = np.zeros((width, width)), np.empty(width + SLOTS)
    for point in range(len(clusters.labels)):
        _products(points.rows, point, clusters.sums, products)
        for first in range(0, width, SLOTS):
            at = clusters.labels[point] * width + first
            added = simd.load(products, first, SLOTS) * points.weights[point]
            simd.store(table, at, simd.load(table, at, SLOTS) + added)
    return table
