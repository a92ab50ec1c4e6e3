"""The rows of the report's table of clusters."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from hpcluster.core.monitor import Monitor
from hpcluster.core.wording import number
from hpcluster.report import canvas, profiles
from hpcluster.report.profiles import Profile
from hpcluster.report.quality import quality_of
from hpcluster.result import Result

MOST_LISTED, _LISTED_OF_MANY = 500, 200
_N_TRAITS, _N_TERMS = 4, 10
_LEAST_SCORE = 0.25  # standard deviations from the mean, for a column to mark a cluster


def listed_clusters(result: Result) -> np.ndarray:
    """From the largest down."""
    sizes = result.model.sizes
    return profiles.largest(sizes, len(sizes) if len(sizes) <= MOST_LISTED else _LISTED_OF_MANY)


def cluster_rows(result: Result, profile: Profile, monitor: Monitor) -> list[dict[str, Any]]:
    """`profile` is that of the input's own columns."""
    sizes, listed = result.model.sizes, listed_clusters(result)
    colors, quality = canvas.palette(len(sizes)), quality_of(result, listed, monitor)
    typical, traits = profiles.typical_rows(result, listed), _traits(profile, listed)
    digits = max(1, len(str(len(sizes))) - 1)
    rows = [
        {
            "label": at,
            "color": to_hex(colors[at]),
            "size": f"{sizes[at]:,}",
            "share": f"{sizes[at] / result.n_samples:.{digits}%}",
            "traits": its_traits,
            "typical": its_typical,
        }
        for at, its_traits, its_typical in zip(listed, traits, typical, strict=True)
    ]
    if quality is not None:
        for row, _, radius, neighbour, separation in zip(rows, *quality, strict=True):
            row["radius"], row["neighbour"] = number(radius, 3), neighbour
            row["separation"] = f"{separation:.2f}" if separation < 1000 else "> 1000"
    return rows


def _traits(profile: Profile, clusters: np.ndarray) -> list[list[dict[str, Any]]]:
    result = profile.result
    if result.about.documents:
        terms = profiles.top_terms(result, _N_TERMS, clusters)
        return [[{"name": term} for term in its_terms] for its_terms in terms]
    if not profile.has_telling_columns:
        return [[] for _ in clusters]
    traits = []
    for cluster in clusters:
        scores = profile.scores(cluster)
        values = result.in_input_units(result.model.centers[cluster])
        sides = np.where(np.abs(scores) > _LEAST_SCORE, np.sign(scores), 0).astype(int)
        marked = np.arange(len(scores))
        if len(scores) >= _N_TRAITS:
            marked = profiles.largest(np.abs(scores), _N_TRAITS)
            marked = marked[sides[marked] != 0]
        named = zip(marked, profiles.column_names(result, marked), strict=True)
        traits.append([{"name": it, "value": values[at], "side": sides[at]} for at, it in named])
    return traits
