"""The usual scores of agreement, as scikit-learn defines them with B as the truth.

Each depends only on the sizes of the table's cells, rows and columns. Those come as a count of
each size, which is short and the same however the table was divided.
"""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

Sizes = Counter[int]  # how many sets have each size


def sizes_of(counts: np.ndarray) -> Sizes:
    sizes, numbers = np.unique(counts, return_counts=True)
    return Counter(dict(zip(sizes.tolist(), numbers.tolist(), strict=True)))


def scores_of(cells: Sizes, clusters: Sizes, classes: Sizes) -> dict[str, float]:
    n = sum(size * count for size, count in cells.items())
    every, both, in_a, in_b = n * (n - 1) // 2, _pairs(cells), _pairs(clusters), _pairs(classes)
    # Python's integers are exact, however many rows there are.
    best = every * (in_a + in_b) - 2 * in_a * in_b
    h_a, h_b = _entropy(clusters, n), _entropy(classes, n)
    mutual = min(max(0.0, h_a + h_b - _entropy(cells, n)), h_a, h_b)
    return {
        "ari": 2 * (every * both - in_a * in_b) / best if best else 1.0,
        "nmi": 2 * mutual / (h_a + h_b) if h_a + h_b else 1.0,
        "homogeneity": mutual / h_b if h_b else 1.0,
        "completeness": mutual / h_a if h_a else 1.0,
        "mutual_information": mutual,
        "rand": (every + 2 * both - in_a - in_b) / every if every else 1.0,
        "fowlkes_mallows": math.sqrt(both / in_a * both / in_b) if both else 0.0,
    }


def _pairs(sets: Sizes) -> int:
    return sum(size * (size - 1) // 2 * count for size, count in sets.items())


def _entropy(sets: Sizes, n: int) -> float:
    return math.fsum(count * size / n * math.log(n / size) for size, count in sets.items())
