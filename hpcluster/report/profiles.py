"""What sets each cluster apart, from a result alone."""

from __future__ import annotations

import numpy as np

from hpcluster.result import Result, Sample
from hpcluster.source import Csr


def column_names(result: Result) -> list[str]:
    return result.about.columns or [f"col {at}" for at in range(result.model.centers.shape[1])]


def shares(result: Result) -> np.ndarray:
    """Each cluster's share of the clustered rows."""
    return result.model.sizes / max(result.model.sizes.sum(), 1)


def overall_center(result: Result) -> np.ndarray:
    return shares(result) @ result.model.centers


def variance_between(result: Result) -> np.ndarray:
    """For each column, the variance that the clusters explain."""
    usual, total = overall_center(result), np.zeros(result.model.centers.shape[1])
    for share, center in zip(shares(result), result.model.centers, strict=True):
        total += share * np.square(center - usual)
    return total


def standard_deviations(result: Result) -> np.ndarray:
    """Of each column over the clustered rows; the part within the clusters is the sample's."""
    if result.prepared and "deviations" in result.prepared:
        return np.where(result.prepared["deviations"] > 0, result.prepared["deviations"], 1.0)
    variance, sample = variance_between(result), result.sample
    if sample is not None and not isinstance(sample.rows, Csr):
        inside = sample.labels >= 0
        labels = sample.labels[inside]
        weights = shares(result)[labels] / np.bincount(labels)[labels]
        variance += weights @ np.square(sample.rows[inside] - result.model.centers[labels])
    return np.sqrt(np.where(variance > 0, variance, 1.0))


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` largest values are, in falling order."""
    count = min(count, len(values))
    best = np.sort(np.argpartition(-values, count - 1)[:count])
    return best[np.argsort(-values[best], kind="stable")]


def top_terms(result: Result, count: int = 8) -> list[list[str]]:
    """For each cluster, the terms that weigh most above their weight in the whole collection."""
    terms, centers = column_names(result), result.model.centers
    usual = overall_center(result) if len(centers) > 1 else 0.0
    return [
        [terms[at] for at in largest(center - usual, count) if center[at] > 0] for center in centers
    ]


def squared_distances(sample: Sample, centers: np.ndarray) -> np.ndarray:
    """From each sampled row to its own centre. An outlier's means nothing."""
    rows, labels = sample.rows, sample.labels
    if not isinstance(rows, Csr):
        return np.square(rows - centers[labels]).sum(axis=1)
    owners = rows.row_of_entries()
    terms = rows.data * (rows.data - 2 * centers[labels[owners], rows.indices])
    return np.bincount(owners, terms, len(labels)) + np.einsum("ij,ij->i", centers, centers)[labels]


def typical_rows(result: Result, count: int = 3) -> list[list[str]]:
    """For each cluster, the names of the sampled rows that lie nearest to its centre."""
    sample, centers = result.sample, result.model.centers
    typical: list[list[str]] = [[] for _ in centers]
    if sample is None:
        return typical
    labels = sample.labels
    for at in np.argsort(squared_distances(sample, centers), kind="stable"):
        if labels[at] >= 0 and len(typical[labels[at]]) < count:
            name = f"row {sample.numbers[at]}" if sample.ids is None else str(sample.ids[at])
            typical[labels[at]].append(name)
    return typical
