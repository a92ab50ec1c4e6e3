"""Pairing clusters with classes, one to one, so that the most rows agree."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_MOST_ROUNDS = 20
# The solver cannot be interrupted, and takes about a second at most on so much.
_MOST_SOLVED_LABELS, _MOST_SOLVED_CELLS = 20_000, 1 << 21


def best_matching(
    a: np.ndarray, b: np.ndarray, counts: np.ndarray, check: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    """The places of the matched cells, and whether no other matching can be better.

    Clear pairs are settled first. If too many others remain, the largest are matched greedily.
    `check` is called between steps.
    """
    free = np.argsort(-counts, kind="stable")
    a, b = (np.unique(side, return_inverse=True)[1] for side in (a, b))
    matched = [free[:0]]

    def settle(cells: np.ndarray) -> np.ndarray:
        check()
        matched.append(cells)
        taken = [np.isin(side[free], side[cells], kind="table") for side in (a, b)]
        return free[~(taken[0] | taken[1])]

    def is_solvable() -> bool:
        n_labels = min(np.count_nonzero(np.bincount(side[free])) for side in (a, b))
        return int(n_labels) <= _MOST_SOLVED_LABELS and len(free) <= _MOST_SOLVED_CELLS

    for _ in range(_MOST_ROUNDS):
        leads, rivals = _leaders(a[free], b[free], counts[free])
        # Taking such a cell into any matching gains at least what the two that it evicts held.
        free = settle(free[leads & (counts[free] >= rivals)])
        if not len(matched[-1]):
            break
    exact = is_solvable()
    while not is_solvable():
        free = settle(free[_leaders(a[free], b[free], counts[free])[0]])
    if len(free):
        matched.append(free[_solved(a[free], b[free], counts[free])])
    return np.sort(np.concatenate(matched)), exact


def _leaders(a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of cells in falling order: which come first in both their row and their column, and the
    sum of the second counts in each one's row and column."""
    leads, rivals, places = np.ones(len(a), bool), np.zeros(len(a), np.int64), np.arange(len(a))
    for side in a, b:
        first = np.full(side.max(initial=0) + 1, len(a))
        np.minimum.at(first, side, places)
        is_first, second = first[side] == places, np.zeros(len(first), np.int64)
        np.maximum.at(second, side[~is_first], counts[~is_first])
        leads &= is_first
        rivals += second[side]
    return leads, rivals


def _solved(a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which cells are in a best matching."""
    from scipy.sparse import csr_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    a, b = sorted((np.unique(side, return_inverse=True)[1] for side in (a, b)), key=np.max)
    # The solver matches every row, so each gets a column of its own that stands for no partner.
    gains = csr_array((counts + 1.0, (a.astype(np.int32), b.astype(np.int32))))
    gains = hstack([gains, eye_array(gains.shape[0])], "csr")
    return min_weight_full_bipartite_matching(gains, maximize=True)[1][a] == b
