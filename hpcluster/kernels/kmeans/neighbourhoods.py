"""Hartigan's moves among the centres of a few neighbourhoods, on rounded rows.

A *neighbourhood* is up to SLOTS centres that lie close together. A row *probes* only the
neighbourhoods whose means are nearest to it. Products are exact integers, every lane rounds as a
scalar would, and ties go to the lowest number, so the answer is the same on every processor.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.packing import store_coordinates
from hpcluster.kernels.search.panel import aligned
from hpcluster.kernels.search.steps import STEP
from hpcluster.kernels.search.strips import fetch_code, list_rows, multiply, shift_of

SLOTS = 32
MEANS_STEP = 64  # the means of the neighbourhoods are padded to a multiple of this
_BATCH = 16
_COUNTING = np.arange(MEANS_STEP, dtype=np.int32)
_NONE = 0x7F000000  # the key of no centre; as a float32 it is past any cost


class Coded(NamedTuple):
    """Rows or centres, rounded."""

    codes: np.ndarray  # (n, words)
    sums: np.ndarray  # (n, 2) int32: of the squared coordinates, and of the coordinates


class Slots(NamedTuple):
    """The centres, by neighbourhood."""

    strips: np.ndarray
    squares: np.ndarray  # int32
    masses: np.ndarray  # float32; 0 where a slot has no cluster with rows
    weights: np.ndarray  # float32. They differ from the masses on the sphere
    cluster_in: np.ndarray  # int32, for each slot
    slot_of: np.ndarray  # int32, for each cluster
    spherical: bool


class Offers(NamedTuple):
    """For each row, what its cluster and the best other one would add to the cost."""

    own: np.ndarray  # float32 squared distance
    other: np.ndarray  # float32, for each unit of its weight
    rival: np.ndarray  # int32 cluster, or -1


@kernel
def encode(
    rows: np.ndarray, origin: np.ndarray, scale: float, limits: np.ndarray, coded: Coded
) -> np.ndarray:
    """Round (row - origin) × scale. Returns the squared distance by which each row has moved."""
    (n, d), codes = rows.shape, coded.codes
    errors = np.empty(n)
    for row in range(n):
        squares = sums = simd.zeros(np.int32, 16)
        error = simd.splat(0.0, 16)
        for column in range(0, len(origin), 16):
            simd.prefetch(rows, (row + 2) * d + column)
            values = simd.load_first(rows, row * d + column, d - column, 16)
            values = (simd.convert(values, np.float64) - simd.load(origin, column, 16)) * scale
            limit = simd.load(limits, column, 16)
            moved = simd.minimum(simd.maximum(values, 0 - limit), limit)
            moved = (moved + 1.5 * 2.0**52) - 1.5 * 2.0**52
            error += (values - moved) * (values - moved)
            store_coordinates(codes, row * codes.shape[1], column, simd.convert(moved, np.float32))
            whole = simd.convert(moved, np.int32)
            squares, sums = squares + whole * whole, sums + whole
        put(coded.sums, 2 * row, simd.total(squares))
        put(coded.sums, 2 * row + 1, simd.total(sums))
        put(errors, row, simd.total(error))
    return errors


@inline
def _squares(products: Any, squares: Any, rows: Coded, row: int) -> Any:
    """From a row to some points. The sum may wrap on its way, but its end fits an int32."""
    own = get(rows.sums, 2 * row) + 2 * shift_of(rows.codes) * get(rows.sums, 2 * row + 1)
    return simd.convert(squares - products - products + own, np.float32)


@kernel
def nearest_means(
    rows: Coded, chosen: np.ndarray, strips: np.ndarray, squares: np.ndarray, count: int,
    probes: np.ndarray, gaps: np.ndarray,
) -> None:  # fmt: skip
    """Fill each chosen row's line of `probes` with near ones of `count` means, nearest first.

    They are the best among the winners of MEANS_STEP lanes, which is nearly the best of all.
    A place whose square is negative holds no mean.
    `gaps`, unless empty, gets the squared distance to the first.
    """
    stride, width = len(squares) + 16, probes.shape[1]
    listed, places = np.empty(_BATCH, np.int32), np.empty(MEANS_STEP + 1, np.int32)
    products, keys = aligned(_BATCH * stride, listed), aligned(2 * MEANS_STEP, listed)
    lanes = simd.load(_COUNTING, 0, MEANS_STEP)
    for batch in range(0, len(chosen), _BATCH):
        n_rows = min(_BATCH, len(chosen) - batch)
        list_rows(listed, batch, n_rows)
        for line in range(_BATCH):
            put(listed, line, get(chosen, get(listed, line)))
        multiply(strips, 0, len(squares), rows.codes, listed, 0, n_rows, products, stride)
        for line in range(n_rows):
            row = get(listed, line)
            fetch_code(rows.codes, get(chosen, min(batch + _BATCH + line, len(chosen) - 1)))
            best, winners = simd.splat(np.float32(np.inf), MEANS_STEP), lanes
            for first in range(0, count, MEANS_STEP):
                theirs = simd.load(squares, first, MEANS_STEP)
                costs = _squares(
                    simd.load(products, line * stride + first, MEANS_STEP), theirs, rows, row
                )
                closer = (costs < best) & (theirs >= 0)
                best, winners = (
                    simd.where(closer, costs, best),
                    simd.where(closer, lanes + first, winners),
                )
            every = (simd.reinterpret(best, np.int32) & -MEANS_STEP) | lanes
            simd.store(keys, 0, every)
            simd.store(keys, MEANS_STEP, winners)
            for lane in range(min(count, MEANS_STEP)):
                rank = simd.count_bits(simd.bits(every < get(keys, lane)))
                put(places, rank, get(keys, MEANS_STEP + lane))
            for rank in range(width):
                put(probes, row * width + rank, get(places, min(rank, count - 1)))
            if len(gaps):
                put(gaps, row, simd.least(best))


@kernel
def fill_slots(choices: np.ndarray, order: np.ndarray, n_neighbourhoods: int) -> np.ndarray:
    """Each centre's slot: in `order`, they try their first choices, then their second, and on."""
    slot_of, used = np.full(len(choices), -1, np.int32), np.zeros(n_neighbourhoods, np.int32)
    spare = 0
    for choice in range(choices.shape[1] + 1):
        for center in order:
            if slot_of[center] < 0:
                while choice == choices.shape[1] and used[spare] == SLOTS:
                    spare += 1
                wanted = choices[center, choice] if choice < choices.shape[1] else spare
                if used[wanted] < SLOTS:
                    slot_of[center] = wanted * SLOTS + used[wanted]
                    used[wanted] += 1
    return slot_of


@inline
def _joining(square: Any, mass: Any, weight: Any) -> Any:
    return square * mass / (mass + weight)


@inline
def _on_sphere(square: float, mass: float, weight: float, per_chord: float) -> float:
    """The cost of joining a cluster whose sum has the length `mass`. A negative weight leaves."""
    joined = (mass + weight) ** 2 - mass * weight * square * per_chord
    return 2 * square * mass / (mass + weight + np.sqrt(max(joined, 0.0)))


@kernel
def weigh(
    rows: Coded,
    masses: np.ndarray,
    labels: np.ndarray,
    chosen: np.ndarray,
    probes: np.ndarray,
    n_probes: int,
    n_ranked: int,
    slots: Slots,
    offers: Offers,
) -> None:
    """Fill in the chosen rows' offers, from their first `n_probes` neighbourhoods and their own.

    The `n_ranked` probes with the best offers are then moved to the front. Empty masses are 1.
    """
    width, n_means = probes.shape[1], len(slots.squares) // SLOTS
    starts = np.zeros(n_means + 2, np.int32)
    listed = np.empty(len(chosen) * n_probes + 2 * _BATCH, np.int32)
    places, keys = np.empty(len(listed), np.int32), np.empty(len(listed), np.int32)
    products, lanes = aligned(_BATCH * SLOTS, listed), simd.load(_COUNTING, 0, SLOTS)
    for row in chosen:
        label, at = get(labels, row), row * width
        own = get(slots.slot_of, label) // SLOTS if label >= 0 else get(probes, at)
        for probe in range(n_probes):
            own = -1 if get(probes, at + probe) == own else own
        if own >= 0:
            put(probes, at + n_probes - 1, own)
        for probe in range(n_probes):
            starts[get(probes, at + probe) + 2] += 1
    for mean in range(n_means):
        starts[mean + 2] += starts[mean + 1]
    for index in range(len(chosen)):
        row = get(chosen, index)
        for probe in range(n_probes):
            mean = get(probes, row * width + probe)
            place = get(starts, mean + 1)
            put(starts, mean + 1, place + 1)
            put(listed, place, row)
            put(places, place, index * n_probes + probe)
    listed[len(chosen) * n_probes :] = chosen[0]

    for mean in range(n_means):
        first, stop = mean * SLOTS, get(starts, mean + 1)
        squares, theirs = (
            simd.load(slots.squares, first, SLOTS),
            simd.load(slots.masses, first, SLOTS),
        )
        for start in range(get(starts, mean), stop, STEP):
            count = min(STEP, stop - start)
            multiply(
                slots.strips,
                first,
                first + SLOTS,
                rows.codes,
                listed,
                start,
                count,
                products,
                SLOTS,
            )
            for line in range(count):
                row, ahead = get(listed, start + line), get(listed, start + line + 2 * STEP)
                fetch_code(rows.codes, ahead)
                simd.prefetch(rows.sums, 2 * ahead)
                simd.prefetch(labels, ahead)
                label, weight = get(labels, row), get(masses, row) if len(masses) else np.float32(1)
                distances = _squares(simd.load(products, line * SLOTS, SLOTS), squares, rows, row)
                is_own = simd.load(slots.cluster_in, first, SLOTS) == label
                if label >= 0 and simd.bits(is_own):
                    put(offers.own, row, simd.least(simd.where(is_own, distances, np.inf)))
                costs = simd.reinterpret(_joining(distances, theirs, weight), np.int32)
                costs = simd.where((theirs > 0) & simd.invert(is_own), costs & -SLOTS, _NONE)
                put(keys, get(places, start + line), simd.least(costs | lanes))

    for index in range(len(chosen)):
        row, at = get(chosen, index), index * n_probes
        for rank in range(min(n_ranked, n_probes)):
            best, least = rank, get(keys, at + rank)
            for probe in range(rank + 1, n_probes):
                key = get(keys, at + probe)
                best, least = probe if key < least else best, min(key, least)
            put(keys, at + best, get(keys, at + rank))
            put(keys, at + rank, least)
            mean = get(probes, row * width + best)
            put(probes, row * width + best, get(probes, row * width + rank))
            put(probes, row * width + rank, mean)
        key = get(keys, at)
        slot = get(probes, row * width) * SLOTS + (key & (SLOTS - 1))
        put(offers.rival, row, get(slots.cluster_in, slot) if key < _NONE else -1)
        put(offers.other, row, simd.reinterpret(np.int32(key & -SLOTS), np.float32))


@kernel
def propose(
    masses: np.ndarray,
    labels: np.ndarray,
    chosen: np.ndarray,
    slots: Slots,
    per_chord: float,
    offers: Offers,
    moving: np.ndarray,
) -> int:
    """List in `moving` the chosen rows that would lower the cost by going to their rivals.

    `per_chord` turns a squared distance into the units of the sphere.
    """
    count = 0
    for row in chosen:
        label, rival = get(labels, row), get(offers.rival, row)
        weight = np.float64(get(masses, row)) if len(masses) else 1.0
        joining, leaving = np.float64(get(offers.other, row)), np.inf
        if slots.spherical and rival >= 0:
            mass = np.float64(get(slots.masses, get(slots.slot_of, rival)))
            joining = _on_sphere(joining * (mass + weight) / mass, mass, weight, per_chord)
            put(offers.other, row, joining)
        if label < 0:
            put(offers.own, row, 0)
        else:
            slot, square = get(slots.slot_of, label), np.float64(get(offers.own, row))
            mass = np.float64(get(slots.masses, slot))
            if get(slots.weights, slot) <= weight * 1.000001:
                leaving = 0.0  # it is alone
            elif slots.spherical:
                leaving = _on_sphere(square, mass, -weight, per_chord)
            else:
                leaving = _joining(square, mass, -weight)
        put(moving, count, row)
        count += int(rival >= 0 and joining < leaving)
    return count
