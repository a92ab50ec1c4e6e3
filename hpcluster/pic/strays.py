"""The landmarks of strays, where the walk would be trapped and take a cluster from the other rows.

Strays form components of the graph that are small beside a cluster's even share of the rows. A
small component is a true cluster only if the large ones leave one of the k clusters to spare.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.kernels.sparse import graphs
from hpcluster.pic.power import MOST_EXACT_MODES
from hpcluster.source import Csr

_SMALL_SHARE = 0.25  # of n / k
_FEW_ROWS = 25  # a small component of fewer is never a cluster
# The weakest link that joins a component, in rows, and the share of all rows that may then be
# strays. The first finds what is cut off, and the second what hangs by a thread, unless that would
# shatter thin clusters.
_JOININGS = (1e-6, 0.1), (0.05, 0.05)
# Within one cluster, each mode fades at most four times as fast as the one before, as on a line.
_GAP = 5
_NO_FADING = 1e-9


def of_strays(
    links: Csr, n_rows: int, k: int, eigenvalues: Callable[[Csr], np.ndarray]
) -> np.ndarray:
    """Collective. Which landmarks stand for strays. `eigenvalues` gives a walk's leading ones."""
    m, least_large = links.shape[0], _SMALL_SHARE * n_rows / k
    # Each link to itself lacks one row.
    rows = np.bincount(links.row_of_entries(), links.data, m) * n_rows + 1
    strays, in_doubt, n_left = np.zeros(m, bool), np.ones(m, bool), k
    for weakest, most_strays in _JOININGS:
        roots = _components(links, weakest / n_rows)
        sizes = np.bincount(roots, rows * in_doubt, m)
        large = (sizes >= least_large)[roots]
        small = np.flatnonzero((sizes >= _FEW_ROWS) & (sizes < least_large))
        n_taken = int((sizes >= least_large).sum())
        if len(small) and n_taken < n_left and k <= min(MOST_EXACT_MODES, large.sum()):
            n_taken = max(n_taken, _clear_clusters(eigenvalues(links_among(links, large))))
        spared = small[np.argsort(-sizes[small], kind="stable")][: max(n_left - n_taken, 0)]
        found = in_doubt & ~large & ~np.isin(roots, spared)
        if rows[found].sum() <= most_strays * n_rows and m - (strays | found).sum() >= k:
            strays, in_doubt, n_left = strays | found, large, n_left - len(spared)
    return strays


def in_tiny_clusters(votes: np.ndarray, shares: np.ndarray, n_rows: int) -> np.ndarray:
    """Which landmarks, with these (m, k) votes and shares of the rows, are a cluster of a few rows.

    Such strays hang on more firmly than `of_strays` can tell from the links of a thin cluster.
    """
    favourites, k = votes.argmax(axis=1), votes.shape[1]
    sizes = np.bincount(favourites, shares * n_rows + 1)[favourites]
    tiny = sizes < min(_FEW_ROWS, _SMALL_SHARE * n_rows / k)
    return tiny & (len(tiny) - tiny.sum() >= k)


def _components(links: Csr, weakest: float) -> np.ndarray:
    """For each landmark, the first of those that it is joined to by links of this strength."""
    ends = np.where(links.data >= weakest, links.indices, links.row_of_entries())
    roots = np.arange(links.shape[0])
    graphs.join_components(roots, links._replace(indices=ends.astype(np.int32)), 0)
    graphs.point_to_roots(roots)
    return roots


def _clear_clusters(eigenvalues: np.ndarray) -> int:
    """The number of modes before the last gap in the rates at which they fade."""
    rates = np.maximum(1 - eigenvalues, _NO_FADING)
    return int(np.flatnonzero(rates[1:] > _GAP * rates[:-1]).max(initial=0)) + 1


def links_among(links: Csr, kept: np.ndarray) -> Csr:
    """The links between the `kept` landmarks, which are numbered anew."""
    starts, numbers, m = links.row_of_entries(), np.cumsum(kept) - 1, int(kept.sum())
    stay = kept[starts] & kept[links.indices]
    indptr = np.searchsorted(numbers[starts[stay]], np.arange(m + 1))
    return Csr(links.data[stay], numbers[links.indices[stay]].astype(np.int32), indptr, (m, m))
