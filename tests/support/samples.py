"""Generated inputs that several tests share."""

import numpy as np
from scipy import sparse


def topics(n, d, k, seed=0, dtype=np.float64):
    """Rows of 20 common terms and 10 terms of their own topic."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    terms = np.hstack(
        (d ** rng.random((n, 20)), d - 1 - 40 * truth[:, None] - rng.integers(40, size=(n, 10)))
    )
    entries = 0.5 + rng.random(terms.size), (np.repeat(np.arange(n), 30), terms.astype(int).ravel())
    return sparse.csr_array(entries, (n, d), dtype), truth


def communities(n, k, seed=0):
    """Edges, four in five of them inside a community."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(n, size=(2, 12 * n))
    inside = rng.random(12 * n) < 0.8
    second[inside] += first[inside] % k - second[inside] % k
    return np.column_stack((first, second)), np.arange(n) % k


STRAYS = {
    "a marker": lambda rng, n: 9999,
    "either sign": lambda rng, n: rng.choice([-2000, 2000], n),
    "any size": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(2, 30, n),
}


def blobs_with_strays(n, n_strays, kind, seed):
    """Five unit Gaussians; the same with a stray cell in each of the first rows; their numbers."""
    rng, truth = np.random.default_rng(seed), np.arange(n) % 5
    clean = rng.normal(0, 8, (5, 4))[truth] + rng.normal(size=(n, 4))
    rows = clean.copy()
    rows[np.arange(n_strays), rng.integers(4, size=n_strays)] = STRAYS[kind](rng, n_strays)
    return clean, rows, truth
