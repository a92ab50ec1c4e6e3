"""Power iteration for many clusters: a fixed number of random vectors in place of k modes.

Keeping k vectors orthogonal costs k² for each node. Here a polynomial of the walk removes all but
about the k slowest modes from a few random vectors. What remains is a random projection of those
modes, which keeps the angles between nodes (Tremblay et al., "Compressive spectral clustering",
ICML 2016). One run of Chebyshev's recurrence counts the modes, and a second applies the polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.parallel import Group

SKETCH_WIDTH = 96
_LEAST_DEGREE = 128
# Not even a chain of nodes needs more than this. Slower modes belong to pieces that barely touch.
_DEGREE_PER_NODE_OF_CLUSTER = 40
# Eigenvalues are written as cosines. A polynomial of degree p blurs their angles by about π / p.
_BLURS_TO_CUT = 10  # the cut must lie this many blurs from the eigenvalue 1
_ANGLES_PER_BLUR = 8  # at which the modes are counted
_STANDARD_ERRORS = 4  # of a count; the cut is placed in the emptiest gap within so many of k
_STEPS_BETWEEN_SAVES = 8

Step = Callable[[np.ndarray], np.ndarray]


def sketch_modes(
    step: Step, used: np.ndarray, k: int, max_iter: int, key: int, group: Group, monitor: Monitor
) -> State:
    """Collective. As `power.slow_modes`, but the "vectors" are (n, `SKETCH_WIDTH`) mixtures of the
    modes, and the "values" are estimates.
    """

    def start() -> State:
        signs = np.random.default_rng(key).integers(2, size=(len(used), SKETCH_WIDTH), dtype=bool)
        current = np.where(signs, 1.0, -1.0) * used[:, None]
        return {"previous": np.zeros(1), "current": current, "turn": 0}

    def count() -> State:
        state = monitor.recall("pic/modes/cut/run") or start() | {"products": np.empty(0)}
        products, degree = list(state["products"]), _LEAST_DEGREE
        most_degree = max(2, 2 * max_iter // 3)  # counting takes half as many steps as the degree
        enough = _DEGREE_PER_NODE_OF_CLUSTER * int(used.sum()) / k
        while True:
            degree = min(max(degree, len(products)), most_degree)
            while len(products) < degree:
                current = state["current"]
                state = _advanced(state, step)
                products += [np.vdot(current, current), np.vdot(current, state["current"])]
                state["products"] = np.array(products)
                _report(monitor, "pic/modes/cut/run", state, "counting modes", degree // 2)
            cut = group.on_root(partial(_find_cut, np.array(products), k, degree >= enough))
            if cut["converged"] or degree >= most_degree:
                return cut
            degree *= 2

    cut = monitor.step("pic/modes/cut", count)
    first, *coefficients = cut["coefficients"]
    state = monitor.recall("pic/modes/run") or start()
    total = state["total"] if state["turn"] else first * state["current"]
    for coefficient in coefficients[int(state["turn"]) :]:
        state = _advanced(state, step)
        total = state["total"] = total + coefficient * state["current"]
        _report(monitor, "pic/modes/run", state, "power iteration", len(coefficients))
    n_iter = len(coefficients) + len(cut["coefficients"]) // 2
    return {"vectors": total, "n_iter": n_iter} | {it: cut[it] for it in ("values", "converged")}


def _advanced(state: State, step: Step) -> State:
    """One step of Chebyshev's recurrence. The old arrays are left as they are, for a checkpoint."""
    following = step(state["current"])
    if state["turn"]:
        following *= 2
        following -= state["previous"]
    return {"previous": state["current"], "current": following, "turn": int(state["turn"]) + 1}


def _report(monitor: Monitor, key: str, state: State, task: str, n_turns: int) -> None:
    monitor.listener.advance(task, state["turn"], n_turns)
    if state["turn"] % _STEPS_BETWEEN_SAVES == 0:
        monitor.keep(key, state)


def _find_cut(products: np.ndarray, k: int, is_last: bool) -> State:
    """The coefficients of the polynomial that keeps about k modes, and the leading eigenvalues.

    The `products` of the recurrence's vectors give the traces of Chebyshev's polynomials of the
    walk, and those give the number of modes within any angle (Weiße et al., "The kernel polynomial
    method", Rev. Mod. Phys. 78, 2006).
    """
    degree = len(products)
    traces = (2 * products - np.resize(products[:2], degree)) / SKETCH_WIDTH
    orders, n_angles = np.arange(1, degree), _ANGLES_PER_BLUR * degree
    weights = 2 / math.pi * _jackson(degree)[1:] / orders
    angles = np.arange(1, n_angles) * math.pi / n_angles
    sines = -np.fft.rfft(np.append(0, weights * traces[1:]), 2 * n_angles).imag[1:n_angles]
    counts = np.maximum.accumulate(traces[0] * angles / math.pi + sines)

    slack = _STANDARD_ERRORS * math.sqrt(2 * k / SKETCH_WIDTH)
    low, high = np.searchsorted(counts, (k - slack, k + slack)).clip(0, len(counts) - 1)
    at = low + int(np.argmin(np.gradient(counts)[low : high + 1]))
    values = np.cos(np.interp(np.arange(k + k // 2) + 0.5, counts, angles))
    least = min(_BLURS_TO_CUT * _ANGLES_PER_BLUR, len(counts) - 1)
    converged = at >= least
    in_gap = counts[least] - counts[least // 2] < 1
    if not converged and (in_gap or is_last):
        # The modes below the cut are those of separate pieces, which no degree tells apart.
        at, converged = least if in_gap else at, True
        values[: max(0, round(counts[least // 2] - slack))] = 1
    coefficients = np.append(angles[at] / math.pi, weights * np.sin(orders * angles[at]))
    return {"coefficients": coefficients, "values": values, "converged": converged}


def _jackson(degree: int) -> np.ndarray:
    """The factors that keep a truncated Chebyshev series from ringing."""
    orders, angle = np.arange(degree), math.pi / (degree + 1)
    waves = (degree + 1 - orders) * np.cos(orders * angle) + np.sin(orders * angle) / math.tan(
        angle
    )
    return waves / (degree + 1)
