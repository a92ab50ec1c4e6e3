"""Power iteration on a few vectors at once, until the k slowest modes of the walk stand out.

One vector, stopped when it levels off, is the published method; how long to run then decides the
answer. Here the vectors are kept orthogonal, so running on cannot spoil them, and they stop when
their residuals are small beside the gap to the other modes. Chebyshev's recurrence gets as far in
t steps as plain powers do in t².
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from hpcluster.core.blas import one_blas_thread
from hpcluster.core.monitor import Monitor, State
from hpcluster.core.parallel import Group
from hpcluster.pic.sketch import SKETCH_WIDTH, Step, sketch_modes

MOST_EXACT_MODES = 100  # their cost grows as k², and passes that of a sketch at about this k
_PRODUCTS_AT_ONCE = 1 << 26
_MOST_STEPS = 100  # between two orthogonalisations
_MOST_GROWTH = 1e6  # of one mode over another in that time
_SETTLED = 0.01  # residual, as a share of the gap
_ROUNDING = 1e-11


def block_width(k: int) -> int:
    """The number of vectors. Spare ones widen the gap that the k modes have to stand out by."""
    return k + max(6, k // 2) if k <= MOST_EXACT_MODES else SKETCH_WIDTH


def slow_modes(
    multiply: Step,
    degrees: np.ndarray,
    k: int,
    max_iter: int,
    key: int,
    group: Group,
    monitor: Monitor,
) -> State:
    """Collective. The k leading eigenvectors of D^-½ A D^-½, as "vectors", which is (n, k). For a
    large k they are a sketch of those eigenvectors, with fewer columns.

    `multiply` gives A @ vectors, replicated. Nodes of no degree are left out, and stay zero.
    """
    used = degrees > 0
    factors = np.where(used, 1 / np.sqrt(np.where(used, degrees, 1)), 0)[:, None]

    def step(vectors: np.ndarray) -> np.ndarray:
        stepped = multiply(vectors * factors)
        stepped *= factors
        return stepped

    find = _exact_modes if k <= MOST_EXACT_MODES else sketch_modes
    with one_blas_thread():
        return find(step, used, k, max_iter, key, group, monitor)


def _exact_modes(
    step: Step, used: np.ndarray, k: int, max_iter: int, key: int, group: Group, monitor: Monitor
) -> State:
    shape = len(used), min(int(used.sum()), block_width(k))
    state = monitor.recall("pic/modes/power") or {
        "vectors": np.random.default_rng(key).standard_normal(shape) * used[:, None],
        "n_iter": 0,
    }
    vectors, n_iter = state.pop("vectors"), int(state["n_iter"])
    while True:
        vectors = group.on_root(partial(_orthogonal, vectors, monitor))
        vectors *= used[:, None]
        values, vectors, residual = group.on_root(
            partial(_rotated, vectors, step(vectors), k, monitor)
        )
        target = max(_SETTLED * (values[k - 1] - values[-1]), _ROUNDING)
        n_iter += 1
        if residual <= target or n_iter >= max_iter:
            found = {"vectors": np.ascontiguousarray(vectors[:, :k]), "values": values}
            return found | {"n_iter": n_iter, "converged": residual <= target}
        damping = _Damping.below(values[-1])
        n_likely = min(n_iter + damping.steps_to_grow(values[k - 1], residual / target), max_iter)
        n_steps = min(int(damping.steps_to_grow(1, _MOST_GROWTH)), _MOST_STEPS)
        previous = np.zeros(1)
        for turn in range(max(1, min(n_steps, max_iter - n_iter - 1))):
            previous, vectors = vectors, damping.advanced(step, previous, vectors, turn)
            n_iter += 1
            monitor.listener.advance("power iteration", n_iter, max(n_likely, n_iter + 1))
        del previous
        monitor.keep("pic/modes/power", {"vectors": vectors, "n_iter": n_iter})


class _Damping(NamedTuple):
    """The polynomials that grow fastest above an interval while they stay within ±1 on it."""

    middle: float
    half: float  # of the interval's length

    @classmethod
    def below(cls, cut: float) -> _Damping:
        cut = min(max(cut, -0.9), 1 - 1e-4 / _MOST_STEPS**2)
        return cls((cut - 1) / 2, (cut + 1) / 2)

    def steps_to_grow(self, value: float, factor: float) -> float:
        """The steps in which the mode of this eigenvalue grows by `factor`."""
        rate = math.acosh(max((value - self.middle) / self.half, 1))
        return math.acosh(factor) / rate if rate else math.inf

    def advanced(
        self, step: Step, previous: np.ndarray, vectors: np.ndarray, turn: int
    ) -> np.ndarray:
        stepped = step(vectors)
        stepped -= self.middle * vectors
        stepped *= (2 if turn else 1) / self.half
        stepped -= previous
        return stepped


def pieces_of(vectors: np.ndarray, task: str, monitor: Monitor) -> Iterator[slice]:
    """Runs of rows so short that a product with a square matrix leaves time to heed a signal."""
    n, width = vectors.shape
    n_pieces = max(1, n // max(_PRODUCTS_AT_ONCE // width**2, 8 * width))
    for piece in monitor.paced(task, range(n_pieces)):
        yield slice(n * piece // n_pieces, n * (piece + 1) // n_pieces)


def _orthogonal(vectors: np.ndarray, monitor: Monitor) -> np.ndarray:
    """The Q of a QR decomposition, from those of the pieces and of their stacked triangles."""
    found, parts, triangles = np.empty_like(vectors), [], []
    for part in pieces_of(vectors, "orthogonalising", monitor):
        found[part], triangle = np.linalg.qr(vectors[part])
        parts.append(part)
        triangles.append(triangle)
    if len(parts) > 1:
        turns = np.split(_orthogonal(np.vstack(triangles), monitor), len(parts))
        for part, turn in zip(monitor.paced("orthogonalising", parts), turns, strict=True):
            found[part] = found[part] @ turn
    return found


def _rotated(
    vectors: np.ndarray, stepped: np.ndarray, k: int, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray, float]:
    """The best eigenvalues and eigenvectors within the span of `vectors` (Rayleigh-Ritz), and the
    greatest residual of the first k.
    """
    products = (vectors[it].T @ stepped[it] for it in pieces_of(vectors, "projecting", monitor))
    values, turn = np.linalg.eigh(reduce(np.add, products))
    values, turn = values[::-1], np.ascontiguousarray(turn[:, ::-1])
    rotated, squares = np.empty_like(vectors), np.zeros(k)
    for part in pieces_of(vectors, "rotating", monitor):
        rotated[part] = vectors[part] @ turn
        squares += np.square(stepped[part] @ turn[:, :k] - rotated[part, :k] * values[:k]).sum(0)
    return values, rotated, math.sqrt(squares.max())
