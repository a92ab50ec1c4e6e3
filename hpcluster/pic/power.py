"""Power iteration on a few vectors at once, until the k slowest modes of the walk stand out.

One vector, stopped when it levels off, is the published method; how long to run then decides the
answer. Here the vectors are kept orthogonal, so running on cannot spoil them, and they stop when
their residuals are small beside the gap to the other modes. Chebyshev's recurrence gets as far in
t steps as plain powers do in t².
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.parallel import Group

_MOST_STEPS = 100  # between two orthogonalisations
_MOST_GROWTH = 1e6  # of one mode over another in that time
_SETTLED = 0.01  # residual, as a share of the gap
_ROUNDING = 1e-11


def block_width(k: int) -> int:
    """The spare vectors widen the gap that the k modes have to stand out by."""
    return k + max(6, k // 2)


def slow_modes(
    multiply: Callable[[np.ndarray], np.ndarray],
    degrees: np.ndarray,
    k: int,
    max_iter: int,
    key: int,
    group: Group,
    monitor: Monitor,
) -> State:
    """Collective. The k leading eigenvectors of D^-½ A D^-½, as "vectors", which is (n, k).

    `multiply` gives A @ vectors, replicated. Nodes of no degree are left out, and stay zero.
    """
    used = degrees > 0
    factors = np.where(used, 1 / np.sqrt(np.where(used, degrees, 1)), 0)[:, None]
    width = min(int(used.sum()), block_width(k))

    def step(vectors: np.ndarray) -> np.ndarray:
        return multiply(vectors * factors) * factors

    def orthogonal(vectors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.linalg.qr(vectors)[0]) * used[:, None]

    def modes(vectors: np.ndarray, stepped: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        values, turn = np.linalg.eigh(vectors.T @ stepped)
        values, turn = values[::-1], np.ascontiguousarray(turn[:, ::-1])
        vectors = vectors @ turn
        residuals = stepped @ turn[:, :k] - vectors[:, :k] * values[:k]
        return values, vectors, float(np.linalg.norm(residuals, axis=0).max())

    state = monitor.journal.recall("pic/modes/power") or {
        "vectors": np.random.default_rng(key).standard_normal((len(degrees), width))
        * used[:, None],
        "n_iter": 0,
    }
    vectors, n_iter = state["vectors"], int(state["n_iter"])
    with threadpool_limits(1):  # LAPACK's bits depend on its threads and its processor
        while True:
            vectors = group.on_root(lambda: orthogonal(vectors))  # noqa: B023
            stepped = step(vectors)
            values, vectors, residual = group.on_root(lambda: modes(vectors, stepped))  # noqa: B023
            converged = residual <= max(_SETTLED * (values[k - 1] - values[-1]), _ROUNDING)
            n_iter += 1
            if converged or n_iter >= max_iter:
                vectors = np.ascontiguousarray(vectors[:, :k])
                return {
                    "vectors": vectors,
                    "values": values,
                    "n_iter": n_iter,
                    "converged": converged,
                }
            vectors, n_steps = _damp(step, vectors, values[-1], max_iter - n_iter)
            n_iter += n_steps
            monitor.journal.keep("pic/modes/power", {"vectors": vectors, "n_iter": n_iter})
            monitor.listener.advance("power iteration", n_iter, max_iter)


def _damp(
    step: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray, cut: float, most_steps: int
) -> tuple[np.ndarray, int]:
    """Apply the polynomial that grows fastest above `cut` while it stays within ±1 below."""
    cut = min(max(cut, -0.9), 1 - 1e-4 / _MOST_STEPS**2)
    middle, half = (cut - 1) / 2, (cut + 1) / 2
    n_steps = int(math.acosh(_MOST_GROWTH) / math.acosh((1 - middle) / half))
    n_steps = max(1, min(n_steps, _MOST_STEPS, most_steps - 1))
    previous = np.zeros_like(vectors)
    for turn in range(n_steps):
        stepped = step(vectors)
        stepped -= middle * vectors
        stepped *= (2 if turn else 1) / half
        stepped -= previous
        previous, vectors = vectors, stepped
    return vectors, n_steps
