"""From the table of scores to a choice of k, and whether it means anything."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import State
from hpcluster.core.parallel import Group
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.metrics import EUCLIDEAN, METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.selection.scores import score_labels
from hpcluster.shard.pilot import MOST_VALUES, WELL_FILLED, csr_of_cells
from hpcluster.shard.sampling import random_rows
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Csr, Rows, densify

_NULL_ROWS = 2000  # and some more for each cluster
_MARGIN = 0.08  # of the silhouette by chance


def favourite(table: list[State]) -> int:
    """The k of the greatest silhouette × Calinski-Harabasz / Davies-Bouldin.

    Each has its own bias: under noise the first two keep rising past the true count, and the last
    likes to merge neighbours. Their product needs no common scale.
    """

    def merit(row: State) -> float:
        if row["k"] == 1:
            return -math.inf
        return row["silhouette"] * row["calinski_harabasz"] / max(row["davies_bouldin"], 1e-100)

    return int(max(table, key=merit)["k"])


def elbow(columns: dict[str, np.ndarray]) -> int:
    """The k after which the inertia's fall slows most, or 0 if the range is too short."""
    inertia = columns["inertia"]
    if len(inertia) < 3:
        return 0
    falls = 1 - inertia[1:] / np.maximum(inertia[:-1], 1e-300)
    # Without structure a fall is about 1 / k of the first; a smaller one is a poor fit's noise.
    floors = 0.1 * np.median(np.abs(falls) * columns["k"][1:]) / columns["k"][1:] + 1e-300
    falls = np.maximum(falls, floors)
    return int(columns["k"][1 + np.argmax(falls[:-1] / falls[1:])])


def is_clear(best: State, chance: float) -> bool:
    return bool(best["silhouette"] - 3 * best["silhouette_error"] > chance + _MARGIN * abs(chance))


def silhouette_by_chance(shard: Shard, options: KMeansOptions, sizes: np.ndarray) -> float:
    """Collective. What as many clusters score on similar rows that have none.

    Dense rows are replaced by a uniform box with their principal variances, as for the gap
    statistic (Tibshirani et al., 2001). Rows of mostly zeros, if they are stored as sparse,
    have each column shuffled.
    """
    k, key = len(sizes), stream_key(options.seed, "chance")
    if k == 1:
        return math.nan
    count = _NULL_ROWS + 32 * k
    shuffles = shard.sparse and shard.source.values_per_row < WELL_FILLED * shard.n_features
    if not shuffles:
        count = min(count, max(256 + 4 * k, MOST_VALUES // shard.n_features))
    rows = shard.take_as_stored(np.sort(random_rows(shard, count, key)))

    def score() -> float:
        metric = METRICS[options.metric]
        if metric.unit_length and not shuffles:
            metric = EUCLIDEAN  # the box is not on the sphere
        plain = KMeansOptions(n_clusters=k, metric=metric.name, seed=options.seed)
        source = ArraySource(_without_clusters(rows if shuffles else densify(rows), key))
        null = shard.derived(source, Group(), metric.unit_length, monitor=shard.monitor)
        if null.n_samples <= k:
            return 0.0
        try:
            fit_kmeans(null, plain)
        except Shortfall:
            return 1.0
        # Between unit vectors the cosine distance goes as the square of the Euclidean.
        return score_labels(null, k, METRICS[options.metric], key)["silhouette"]

    return shard.group.on_root(score)


def _without_clusters(rows: Rows, key: int) -> Rows:
    random, n = np.random.default_rng(key), rows.shape[0]
    if isinstance(rows, Csr):
        owners = random.integers(n, size=len(rows.data))
        # Entries that land in one cell are lost, which would leave holes in a well filled column.
        counts, by_column = np.bincount(rows.indices), np.argsort(rows.indices, kind="stable")
        ends = np.cumsum(counts)
        for column in np.flatnonzero(counts > WELL_FILLED * n):
            entries = by_column[ends[column] - counts[column] : ends[column]]
            owners[entries] = random.permutation(n)[: counts[column]]
        return csr_of_cells(owners * rows.shape[1] + rows.indices, rows.data, rows.shape)
    centred = rows - rows[0].astype(np.float64)  # first, so that a constant column is exactly 0
    centred -= centred.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    products = centred.T @ centred if rows.shape[1] < n else centred @ centred.T
    variances = np.maximum(np.linalg.eigvalsh(products), 0)
    # Rounded, so that the last bits of the linear algebra cannot reach the result.
    sides = np.round(np.sqrt(variances / (variances.max() or 1)), 3)
    return random.uniform(-1, 1, (n, len(sides))) * sides


def finding_of_clubs(k: int, has_structure: bool) -> str:
    if has_structure:
        return f"k = {k} and the start come from CLUBS||"
    if k == 1:
        return "CLUBS|| finds no clear structure"
    return (
        f"no clear structure: CLUBS|| gives k = {k}, but the density does not dip between those "
        "centres. The rows are one skewed cloud, or have shapes that only `hpcluster clubs` follows"
    )


class Verdict(NamedTuple):
    table: list[State]  # the scores of each count
    k: int  # without the clusters of strays
    chance: float  # the silhouette of rows without clusters
    beats_chance: bool
    has_structure: bool
    favourite: int  # of the scores; `k` is greater if some of its clusters held two peaks
    only_far_clusters: bool = False  # the structure is that of far rows, which the table leaves out

    def record_in(self, model: Model, top: int) -> None:
        """Add the scores and the findings to the model. `top` is the end of the range."""
        columns = {name: np.array([row[name] for row in self.table]) for name in self.table[0]}
        bend, last = elbow(columns), self.table[-1]["k"]
        model.attributes |= {"has_structure": self.has_structure, "chosen_k": self.k}
        model.attributes |= {"elbow": bend, "silhouette_by_chance": self.chance}
        model.arrays |= {f"selection/{name}": values for name, values in columns.items()}
        lines = ["    k        inertia  Calinski-Harabasz  Davies-Bouldin  silhouette    error"]
        for k, *values in zip(*columns.values(), strict=True):
            formats = zip(values, ("15.7g", "19.6g", "16.4f", "12.4f", "9.4f"), strict=True)
            marks = "  chosen" * int(k == self.k) + "  elbow" * int(k == bend)
            lines.append(f"{k:5}" + "".join(format(*pair) for pair in formats) + marks)
        lines.append(self._finding())
        if self.has_structure and self.k == last and len(self.table) > 1:
            lines.append("that is the top of the range, so a larger k may be better")
        model.notes.insert(0, "\n".join(lines))
        if last < top:
            model.notes.append(f"there are too few distinct rows to score k above {last}")

    def _finding(self) -> str:
        if self.only_far_clusters:
            return "most rows have no clear structure, but small clusters lie far from them"
        if self.has_structure:
            usual = f"rows without clusters have a silhouette of {self.chance:.3f}"
            best = f"k = {self.favourite} scores best"
            if self.k > self.favourite:
                best += f", but joins peaks of density that k = {self.k} keeps apart"
            return f"{best}; {usual}"
        if self.beats_chance:
            reason = (
                "the density does not dip between the best k's clusters, as in one skewed cloud"
            )
        else:
            usual = f"the {self.chance:.3f} of rows without clusters"
            reason = f"the best k's silhouette is not well above {usual}"
        return f"no clear structure: {reason}; k = {self.k} is returned"
