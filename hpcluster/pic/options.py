"""The options of power iteration clustering."""

from __future__ import annotations

from dataclasses import dataclass

from hpcluster.core.errors import InputError
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.fields import at_least, count, option

POWER_STEPS = 20_000
_MOST_CLUSTERS, _MOST_LANDMARKS = 2000, 50_000


@dataclass(frozen=True, eq=False, kw_only=True)
class PicOptions(AlgorithmOptions):
    n_clusters: int = option(
        8,
        "how many clusters",
        flags=("-k", "--clusters"),
        metavar="K",
        parse=count,
        required=True,
        whole=at_least(1),
    )
    affinity: str = option(
        "landmarks",
        "what the input is: points to link through landmarks (the default), a square matrix of "
        "affinities, or edges as two node numbers and perhaps a weight",
        choices=("landmarks", "precomputed", "edges"),
    )
    n_landmarks: int | None = option(
        None,
        "more follow finer shapes (default: up to 400, or 12 for each of many clusters)",
        flags=("--landmarks",),
        metavar="M",
        parse=count,
        whole=at_least(1),
    )
    metric: str = option(
        "euclidean", "(default: euclidean; cosine for documents)", choices=("euclidean", "cosine")
    )
    max_iter: int = option(
        POWER_STEPS,
        "most steps of the walk (default: {default})",
        metavar="N",
        parse=int,
        whole=at_least(0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_clusters > _MOST_CLUSTERS or (self.n_landmarks or 0) > _MOST_LANDMARKS:
            raise InputError(
                f"power iteration takes up to {_MOST_CLUSTERS:,} clusters and {_MOST_LANDMARKS:,} "
                "landmarks; choose fewer, or use k-means"
            )
        if self.n_landmarks is not None and self.n_landmarks < self.n_clusters:
            raise InputError(
                f"{self.n_landmarks} landmarks cannot make {self.n_clusters} clusters; "
                "choose at least as many, and better ten times as many"
            )

    @property
    def takes_graph(self) -> bool:
        return self.affinity != "landmarks"
