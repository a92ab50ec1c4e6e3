"""The options of k-means."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.kmeans.levels.efforts import EFFORTS
from hpcluster.kmeans.search.kinds import SEARCHES
from hpcluster.kmeans.split.names import check_split
from hpcluster.metrics import METRICS
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.fields import at_least, count, option

SEEDINGS = ("parallel", "k-means++", "random", "maxmin")
MOST_COUNTS = 1000  # in a range to choose from


def _count_or_choice(text: str) -> int | str:
    try:
        return count(text)
    except (ValueError, OverflowError):
        return text


@dataclass(frozen=True, eq=False, kw_only=True)
class KMeansOptions(AlgorithmOptions):
    """`n_clusters` may be given as "auto", an inclusive range such as "2:30", or a `range`.

    That choice is then kept in `counts`, and `n_clusters` is the top of the range.
    """

    n_clusters: int = option(
        8,
        "how many clusters: a count, a range such as 2:30 to choose from, or auto",
        flags=("-k", "--clusters"),
        metavar="K",
        parse=_count_or_choice,
        whole=at_least(1),
    )
    counts: str = ""
    # A name, (k, d) centres, or a function that rank 0 calls for the centres of each start.
    init: Any = option(
        "parallel",
        f"{', '.join(SEEDINGS)}, or centres in a .npy or result file "
        "(default: parallel, k-means||)",
        metavar="HOW",
    )
    metric: str = option(
        "euclidean", "the distance (default: euclidean; cosine for documents)", choices=METRICS
    )
    theta: float = option(
        0.0,
        "maxmin takes farthest rows only while they lie further out than this share of the "
        "distance between its first two (default: {default})",
        parse=float,
        real=(0, 1),
    )
    n_init: int = option(
        1, "keep the best of N runs (default: {default})", metavar="N", parse=int, whole=at_least(1)
    )
    max_iter: int = option(
        300, "most iterations (default: {default})", metavar="N", parse=int, whole=at_least(0)
    )
    tol: float | None = option(
        None,
        "stop once the squared shift of the centres is below this share of the variance; "
        "0 runs until no label changes (default: stop when more work no longer pays)",
        parse=float,
        real=(0, math.inf),
        former_default=1e-4,
    )
    effort: str = option(
        "normal",
        "how hard the default fit works; labels are exact either way (default: {default})",
        choices=EFFORTS,
    )
    search: str = option(
        "auto",
        "how the nearest centre is found; never changes the answer",
        choices=SEARCHES,
        changes_answer=False,
    )
    split: str = option(
        "auto",
        "what the ranks divide: rows, centers, columns, RxC (rows R ways, centres C ways) or "
        "auto; never changes the answer",
        metavar="HOW",
        changes_answer=False,
    )

    def __post_init__(self) -> None:
        if isinstance(self.n_clusters, str | range):
            vars(self).update(_choice_of_counts(self.n_clusters))
        super().__post_init__()
        if isinstance(self.init, str) and self.init not in SEEDINGS:
            raise InputError(f"init={self.init!r} is unknown; choose from {', '.join(SEEDINGS)}")
        check_split(self.split)

    @property
    def has_given_centers(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    def as_saved(self) -> dict[str, Any]:
        return super().as_saved() | ({} if isinstance(self.init, str) else {"init": "given"})


def _choice_of_counts(wanted: str | range) -> dict[str, Any]:
    if isinstance(wanted, range) and wanted.step == 1:
        wanted = f"{wanted.start}:{wanted.stop - 1}"
    if wanted == "auto":
        return {"n_clusters": 1, "counts": wanted}
    ends = re.fullmatch(r"(\d{1,9}):(\d{1,9})", str(wanted))
    if not ends or not 1 <= int(ends[1]) <= int(ends[2]):
        raise InputError(
            f"n_clusters={wanted!r} is not understood; give a count, 'auto', or a rising range "
            "of counts such as 2:30"
        )
    if (n_counts := int(ends[2]) - int(ends[1]) + 1) > MOST_COUNTS:
        raise InputError(
            f"n_clusters={wanted} would take {n_counts:,} fits; give a range of at most "
            f"{MOST_COUNTS:,} counts, or 'auto'"
        )
    return {"n_clusters": int(ends[2]), "counts": wanted}
