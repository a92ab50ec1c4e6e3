"""A hard search for k centres on a small weighted set of points, such as the k-means‖ summary.

It follows Fritzke's "Breathing k-means" (arXiv:2006.15666): add centres where they gain most, run
Lloyd, drop those that are missed least, run Lloyd, and keep the result if it is better. The
result is only a start for exact Lloyd, so float32 is enough. Each lane works alone, so the vector
width does not change it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel, routine
from hpcluster.kernels.base.hashing import uniform
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.panel import aligned
from hpcluster.kernels.search.steps import (
    INFINITY,
    ROWS,
    SQUARES,
    STEP,
    ZERO,
    enter,
    no_leaders,
    step_sums,
)

_FAR, _ROOTS = 1e11, 6  # beyond so many units, a stray counts by the 64th root of its distance

_MOST_ITERATIONS = 30
_LEAST_BREATHS = 2  # the first few gain the most
_PATIENCE = 5  # breaths of one centre that may fail
_LEAST_PROGRESS = 1e-4  # of the error, in one iteration or one breath


class Points(NamedTuple):
    rows: np.ndarray  # (n, d) float32, near the origin
    weights: np.ndarray  # (n,) float64, positive
    tiles: np.ndarray  # the rows again, transposed ROWS at a time
    # Scratch space:
    gathered: np.ndarray  # one tile
    listed: np.ndarray  # int32 centres, padded
    redo: np.ndarray  # int32 points
    effort: np.ndarray  # (1,) distances measured so far


class Solution(NamedTuple):
    """Centres in numbered slots. The last slot is padding."""

    centers: np.ndarray  # (slots + 1, d) float32
    offsets: np.ndarray  # (slots + 1,) float32: 0, or infinity for a slot that is not in use
    moved: np.ndarray  # (slots + 1,) bool, since the labels were last right
    sums: np.ndarray  # (slots + 1, d + 1): weighted sums, then the weight
    counts: np.ndarray  # (slots + 1,) int64
    labels: np.ndarray  # (n padded,) int32
    nearest: np.ndarray  # (n padded,) float32 squared distances
    second: np.ndarray  # the same; a lower bound, except after a thorough `_assign`


@routine
def _floats(count: int) -> np.ndarray:
    return aligned(count, np.empty(0, np.float32))


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(source.size):
        put(target, at, get(source, at))


@bare
def _copy_solution(source: Solution, target: Solution) -> None:
    _copy(source.centers, target.centers)
    _copy(source.offsets, target.offsets)
    _copy(source.moved, target.moved)
    _copy(source.sums, target.sums)
    _copy(source.counts, target.counts)
    _copy(source.labels, target.labels)
    _copy(source.nearest, target.nearest)
    _copy(source.second, target.second)


@bare
def _leaders(
    points: Points, tiles: np.ndarray, at: int, solution: Solution, count: int, out: np.ndarray
) -> None:
    """A tile's least and second least distance to the listed centres, and the nearest."""
    leaders, d = no_leaders(simd.reinterpret(INFINITY, np.int32)), points.rows.shape[1]
    centers, listed, ahead = solution.centers, points.listed, simd.location(tiles, at)
    for first in range(0, count, STEP):
        sums = step_sums(
            tiles, at, d, centers, listed, first, SQUARES, ahead, True, solution.offsets
        )
        for line in range(STEP):  # squares are in the order of their bits, which compare sooner
            bits = simd.reinterpret(sums[line], np.int32)
            leaders = enter(leaders, bits, get(listed, first + line))
    simd.store(out, 0, simd.reinterpret(leaders[0], np.float32))
    simd.store(out, ROWS, simd.reinterpret(leaders[1], np.float32))
    simd.store(out, 2 * ROWS, simd.convert(leaders[2], np.float32))


@bare
def _list_centers(points: Points, solution: Solution, only_moved: bool) -> int:
    count, padding = 0, len(solution.offsets) - 1
    for slot in range(padding):
        put(points.listed, count, slot)
        count += (solution.offsets[slot] == 0) & (solution.moved[slot] or not only_moved)
    for at in range(count, count + STEP):
        put(points.listed, at, padding)
    return count


@bare
def _move_point(points: Points, solution: Solution, point: int, label: int) -> None:
    d, weight, sums = points.rows.shape[1], points.weights[point], solution.sums
    old = solution.labels[point]
    solution.labels[point] = label
    solution.counts[label] += 1
    solution.counts[old] -= 1
    for column in range(d):
        value = weight * get(points.rows, point * d + column)
        put(sums, label * (d + 1) + column, get(sums, label * (d + 1) + column) + value)
    for column in range(d):
        value = weight * get(points.rows, point * d + column)
        put(sums, old * (d + 1) + column, get(sums, old * (d + 1) + column) - value)
    sums[label, d] += weight
    sums[old, d] -= weight
    if not solution.counts[old]:  # leave no rounding error behind
        for column in range(d + 1):
            sums[old, column] = 0


@inline
def _take_tile(points: Points, solution: Solution, start: int, out: np.ndarray) -> None:
    """Take the leaders of a tile that has met all the centres."""
    count = min(ROWS, len(points.rows) - start)
    simd.store_first(solution.nearest, start, count, simd.load(out, 0, ROWS))
    simd.store_first(solution.second, start, count, simd.load(out, ROWS, ROWS))
    labels = simd.convert(simd.load(out, 2 * ROWS, ROWS), np.int32)
    changed = simd.bits(labels != simd.load(solution.labels, start, ROWS)) & ((1 << count) - 1)
    while changed:
        line, changed = simd.lowest_bit(changed), changed & (changed - 1)
        _move_point(points, solution, start + line, np.int32(get(out, 2 * ROWS + line)))


@bare
def _assign(points: Points, solution: Solution, thorough: bool, out: np.ndarray) -> float:
    """Relabel the points, looking first at the centres that moved. Returns the error."""
    n, d = points.rows.shape
    labels, nearest, second = solution.labels, solution.nearest, solution.second
    n_used = _list_centers(points, solution, False)
    count = _list_centers(points, solution, True)
    thorough = thorough or 2 * count > n_used or n_used <= STEP
    if thorough:
        count = _list_centers(points, solution, False)
    n_redo = 0
    for start in range(0, n, ROWS):
        _leaders(points, points.tiles, start * d, solution, count, out)
        if thorough:
            _take_tile(points, solution, start, out)
            continue
        for line in range(min(ROWS, n - start)):
            point, best, runner_up = start + line, get(out, line), get(out, ROWS + line)
            old, rest = get(labels, point), get(second, point)
            label = np.int32(get(out, 2 * ROWS + line))
            if solution.moved[old]:
                if not best < rest:
                    put(points.redo, n_redo, point)
                    n_redo += 1
                    continue
            elif best < get(nearest, point):
                rest = get(nearest, point)
            else:
                label, best, runner_up = old, get(nearest, point), best
            put(nearest, point, best)
            put(second, point, min(runner_up, rest))
            if label != old:
                _move_point(points, solution, point, label)
    points.effort[0] += n * (count + 8) + n_redo * (n_used + 8)

    _list_centers(points, solution, False)
    for start in range(0, n_redo, ROWS):
        for line in range(min(ROWS, n_redo - start)):
            point = get(points.redo, start + line)
            for column in range(d):
                put(points.gathered, column * ROWS + line, get(points.rows, point * d + column))
        _leaders(points, points.gathered, 0, solution, n_used, out)
        for line in range(min(ROWS, n_redo - start)):
            point = get(points.redo, start + line)
            put(nearest, point, get(out, line))
            put(second, point, get(out, ROWS + line))
            label = np.int32(get(out, 2 * ROWS + line))
            if label != get(labels, point):
                _move_point(points, solution, point, label)
    for slot in range(len(solution.moved)):
        solution.moved[slot] = False
    return _weighted_total(points.weights, nearest, 0, nearest)


@inline
def _weighted_total(weights: np.ndarray, values: np.ndarray, first: int, caps: np.ndarray) -> float:
    """Σ weight × min(value, cap), over the values from `first`."""
    total = simd.splat(0.0, 8)
    for at in range(0, len(weights), 8):
        capped = simd.minimum(simd.load(values, first + at, 8), simd.load(caps, at, 8))
        total += simd.convert(capped, np.float64) * simd.load(weights, at, 8)
    return simd.total(total)


@bare
def _lloyd(points: Points, solution: Solution, out: np.ndarray) -> float:
    d, error = points.rows.shape[1], np.inf
    for _ in range(_MOST_ITERATIONS):
        before, error = error, _assign(points, solution, False, out)
        if error > before * (1 - _LEAST_PROGRESS):
            break
        any_moved = False
        for slot in range(len(solution.offsets) - 1):
            if solution.counts[slot] and solution.sums[slot, d] > 0:
                share, moved = 1 / solution.sums[slot, d], False
                for column in range(d):
                    mean = np.float32(get(solution.sums, slot * (d + 1) + column) * share)
                    moved |= mean != get(solution.centers, slot * d + column)
                    put(solution.centers, slot * d + column, mean)
                solution.moved[slot] = moved
                any_moved |= moved
        if not any_moved:
            break
    return error


@inline
def _place(points: Points, solution: Solution, slot: int, point: int) -> None:
    d = points.rows.shape[1]
    for column in range(d):
        put(solution.centers, slot * d + column, get(points.rows, point * d + column))
    solution.offsets[slot], solution.moved[slot] = 0, True


@routine
def _add_centers(points: Points, solution: Solution, count: int, n_taken: int, key: int) -> None:
    """Greedy k-means++: new centres are the best `n_taken` of STEP points drawn by their error."""
    n, d = points.rows.shape
    padded = len(solution.nearest)
    errors, running = _floats(padded), np.empty(padded // 8)
    _copy(solution.nearest, errors)
    squares = _floats(STEP * padded)
    trials, slot = np.empty(STEP, np.int32), 0
    totals, before, added = np.empty(STEP), np.empty(STEP), 0
    while added < count:
        total = 0.0
        for at in range(0, padded, 8):
            masses = simd.convert(simd.load(errors, at, 8), np.float64)
            total += simd.total(masses * simd.load(points.weights, at, 8))
            running[at // 8] = total
        for trial in range(STEP):
            target, low, high = total * uniform(key, added * STEP + trial), 0, (n - 1) // 8
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if running[middle] >= target else (middle + 1, high)
            point = 8 * low
            target -= running[low - 1] if low else 0.0
            while point < n - 1 and target > errors[point] * points.weights[point]:
                target -= errors[point] * points.weights[point]
                point += 1
            trials[trial], before[trial] = point, errors[point]
        for start in range(0, n, ROWS):
            ahead = simd.location(points.tiles, (start + ROWS) * d)
            sums = step_sums(points.tiles, start * d, d, points.rows, trials, 0, SQUARES, ahead)
            for trial in range(STEP):
                simd.store(squares, trial * padded + start, sums[trial])
        for trial in range(STEP):
            totals[trial] = _weighted_total(points.weights, squares, trial * padded, errors)
        for _ in range(min(n_taken, count - added)):
            chosen = 0
            for trial in range(STEP):
                chosen = trial if totals[trial] < totals[chosen] else chosen
            totals[chosen] = np.inf
            if errors[trials[chosen]] < before[chosen] / 2:
                continue  # a centre just taken has served it
            for at in range(0, n, ROWS):
                closer = simd.load(squares, chosen * padded + at, ROWS)
                simd.store(errors, at, simd.minimum(closer, simd.load(errors, at, ROWS)))
            while solution.offsets[slot] == 0:
                slot += 1
            _place(points, solution, slot, trials[chosen])
            added += 1
        points.effort[0] += n * 2 * STEP


@routine
def _drop_centers(points: Points, solution: Solution, count: int, out: np.ndarray) -> None:
    """Drop the centres whose points lose least by going to their second nearest.

    A dropped centre's nearest neighbour stays, or a pair that shares a cluster would both go.
    """
    _assign(points, solution, True, out)
    n_slots, d = len(solution.offsets) - 1, points.rows.shape[1]
    losses = np.zeros(n_slots)
    for point in range(len(points.rows)):
        loss = solution.second[point] - solution.nearest[point]
        losses[solution.labels[point]] += points.weights[point] * loss
    for _ in range(count):
        dropped = -1
        for slot in range(n_slots):
            if solution.offsets[slot] == 0 and (dropped < 0 or losses[slot] < losses[dropped]):
                dropped = slot
        solution.offsets[dropped], solution.moved[dropped] = INFINITY, True
        least, neighbour = np.inf, dropped
        for slot in range(n_slots):
            squares = simd.splat(ZERO, 8)
            for column in range(0, d, 8):
                deltas = simd.load_first(solution.centers, slot * d + column, d - column, 8)
                deltas -= simd.load_first(solution.centers, dropped * d + column, d - column, 8)
                squares = simd.fma(deltas, deltas, squares)
            if simd.total(squares) + solution.offsets[slot] < least:
                least, neighbour = simd.total(squares), slot
        losses[neighbour] = np.inf


@routine
def _new_solution(n: int, padded: int, d: int, n_slots: int) -> Solution:
    offsets, nearest, second = _floats(n_slots + 1), _floats(padded), _floats(padded)
    labels = np.empty(padded, np.int32)
    for slot in range(n_slots + 1):
        offsets[slot] = INFINITY
    for point in range(padded):
        labels[point], nearest[point], second[point] = n_slots, 1e36 if point < n else 0, 0
    return Solution(
        np.zeros((n_slots + 1, d), np.float32),
        offsets,
        np.zeros(n_slots + 1, np.bool_),
        np.zeros((n_slots + 1, d + 1)),
        np.zeros(n_slots + 1, np.int64),
        labels,
        nearest,
        second,
    )


@kernel
def search_summary(
    rows: np.ndarray, weights: np.ndarray, k: int, key: int, budget: float
) -> np.ndarray:
    """Labels in 0 to k - 1 for the points.

    It stops once breaths no longer help, or it has measured `budget` distances. With no budget
    it takes no breath.
    """
    n, d = rows.shape
    padded, breath = -(-n // 32) * 32, min(k // 4 + 2, n - k)
    n_slots = k + max(breath, 0)
    points = Points(
        rows,
        np.zeros(padded),
        _floats(padded * d),
        _floats(ROWS * d),
        np.empty(n_slots + STEP + 1, np.int32),
        np.empty(n, np.int32),
        np.zeros(1),
    )
    _copy(weights, points.weights)
    for point in range(padded):
        at = (point - point % ROWS) * d + point % ROWS
        for column in range(d):
            put(points.tiles, at + column * ROWS, get(rows, min(point, n - 1) * d + column))
    _copy(points.tiles[: ROWS * d], points.gathered)

    best, trial = _new_solution(n, padded, d, n_slots), _new_solution(n, padded, d, n_slots)
    out = _floats(3 * ROWS)
    _add_centers(points, best, k, min(4, 1 + k // 64), key)
    least = _lloyd(points, best, out)
    n_breaths, patience = 0, _PATIENCE if budget else 0
    while breath > 0 and patience > 0 and least > 0:
        if n_breaths >= _LEAST_BREATHS and points.effort[0] > budget:
            break
        n_breaths += 1
        key = int(uniform(key, -1) * 2.0**62)
        _copy_solution(best, trial)
        _add_centers(points, trial, breath, min(2, 1 + breath // 32), key)
        _lloyd(points, trial, out)
        _drop_centers(points, trial, breath, out)
        error = _lloyd(points, trial, out)
        if error > least * (1 - _LEAST_PROGRESS):
            patience -= breath == 1
            breath = max(1, breath * 2 // 3)
        if error < least:
            least, best, trial = error, trial, best

    numbers, count = np.zeros(n_slots + 1, np.int32), 0
    for slot in range(n_slots):
        numbers[slot] = count
        count += best.offsets[slot] == 0
    labels = np.empty(n, np.int32)
    for point in range(n):
        labels[point] = numbers[best.labels[point]]
    return labels


@kernel
def weighted_means(rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Each label's mean; the first row for a label that no point has."""
    means, totals = np.zeros((k, rows.shape[1])), np.zeros(k)
    for point in range(len(rows)):
        totals[labels[point]] += weights[point]
        for column in range(rows.shape[1]):
            means[labels[point], column] += weights[point] * rows[point, column]
    for label in range(k):
        for column in range(rows.shape[1]):
            means[label, column] = (
                means[label, column] / totals[label] if totals[label] else rows[0, column]
            )
    return means


@kernel
def narrowed(rows: np.ndarray, origin: np.ndarray, unit: float) -> np.ndarray:
    """The rows in float32, with strays drawn in so far that their squares do not overflow.

    A root draws them in, since clipping would make two strays of one column into one point.
    """
    narrow, scale = np.empty(rows.shape, np.float32), 1 / unit
    for point in range(len(rows)):
        for column in range(rows.shape[1]):
            value = (rows[point, column] - origin[column]) * scale
            if abs(value) > _FAR:
                excess = min(abs(value) / _FAR, 1e250)
                for _ in range(_ROOTS):
                    excess = np.sqrt(excess)
                value = np.sign(value) * _FAR * excess
            narrow[point, column] = value
    return narrow
