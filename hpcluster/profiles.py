"""What sets each cluster apart, from a result alone."""

from __future__ import annotations

import numpy as np

from hpcluster.store.results import Result


def column_names(result: Result) -> list[str]:
    return result.about.columns or [f"col {at}" for at in range(result.model.centers.shape[1])]


def overall_center(result: Result) -> np.ndarray:
    sizes = result.model.sizes
    return sizes @ result.model.centers / max(sizes.sum(), 1)


def top_terms(result: Result, count: int = 8) -> list[list[str]]:
    """For each cluster, the terms that weigh most above their weight in the whole collection."""
    terms, centers = column_names(result), result.model.centers
    usual = overall_center(result) if len(centers) > 1 else 0.0
    count = min(count, len(terms))
    lists = []
    for center in centers:
        lift = center - usual
        best = np.sort(np.argpartition(-lift, count - 1)[:count])
        lists.append([terms[at] for at in best[np.argsort(-lift[best])] if center[at] > 0])
    return lists
