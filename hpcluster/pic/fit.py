"""A whole fit: build the graph, find the slow modes of its walk, and run k-means on them."""

from __future__ import annotations

import functools

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor, State
from hpcluster.core.parallel import Group
from hpcluster.core.randomness import stream_key
from hpcluster.exact import Bins
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import TooFewDistinctRows, check_count, fit_kmeans
from hpcluster.kmeans.nearest import own_costs
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import METRICS
from hpcluster.model import Model
from hpcluster.options import Options
from hpcluster.pic import graph
from hpcluster.pic.labeling import block_labeler
from hpcluster.pic.landmarks import Landmarks, link_landmarks, place_landmarks
from hpcluster.pic.power import block_width, slow_modes
from hpcluster.preparation.preparer import to_unit_length
from hpcluster.shard.memory.limits import find_budget, size_text
from hpcluster.shard.shard import Block, Shard
from hpcluster.source import ArraySource, Csr


class TooFewNodes(InputError):
    def __init__(self, finding: str, n_nodes: int, k: int) -> None:
        super().__init__(f"{finding}, fewer than the {k} clusters asked for; choose fewer")
        self.n_nodes = n_nodes


_MOST_CLUSTERS, _MOST_LANDMARKS = 2000, 50_000


def check_options(options: Options) -> None:
    if options.metric not in ("euclidean", "cosine"):
        raise InputError(f"metric={options.metric!r} is for k-means; choose euclidean or cosine")
    if options.affinity != "landmarks" and (options.metric, options.scale) != ("euclidean", "none"):
        raise InputError("a metric and a scale apply to points, not to a graph; leave them out")
    if options.n_clusters > _MOST_CLUSTERS or (options.n_landmarks or 0) > _MOST_LANDMARKS:
        raise InputError(
            f"power iteration takes up to {_MOST_CLUSTERS:,} clusters and {_MOST_LANDMARKS:,} "
            "landmarks; choose fewer, or use k-means"
        )
    if options.n_landmarks is not None and options.n_landmarks < options.n_clusters:
        raise InputError(
            f"{options.n_landmarks} landmarks cannot make {options.n_clusters} clusters; "
            "choose at least as many, and better ten times as many"
        )


def fit_pic(shard: Shard, options: Options, monitor: Monitor | None = None) -> Model:
    """Collective. Leaves each row's label in its block.

    Unless the affinity is "landmarks", the shard's source comes from `graph.as_graph`.
    """
    monitor, k = monitor or Monitor(), options.n_clusters
    check_options(options)
    check_count(shard, k)
    key, arrays, group = stream_key(options.seed, "pic"), {}, shard.group
    with monitor.phase("linking"):
        if options.affinity == "landmarks":
            marks, links = _landmark_graph(shard, options, monitor, key)
            arrays = {f"pic/{name}": values for name, values in marks._asdict().items()}
            multiply = functools.partial(graphs.multiply, links)
            weights = degrees = multiply(np.ones((len(marks.points), 1)))[:, 0]
        else:
            _check_room(shard, k)
            multiply, weights = functools.partial(graph.multiply, shard), None
            degrees = multiply(np.ones((shard.n_samples, 1)))[:, 0] * graph.well_connected(shard, k)
    if (n_linked := int(np.count_nonzero(degrees))) < k:
        what = "distinct rows" if arrays else "nodes with an edge"
        raise TooFewNodes(f"{shard.source.about.name} has only {n_linked} {what}", n_linked, k)
    with monitor.phase("iterating"):
        given = multiply, degrees, k, options.max_iter, key, group, monitor
        modes = monitor.step("pic/modes", lambda: slow_modes(*given))
        votes = monitor.step(
            "pic/votes", lambda: _votes(modes["vectors"], weights, shard, options, group)
        )
    arrays |= {"pic/votes": votes["votes"], "pic/eigenvalues": modes["values"]}
    with monitor.phase("labelling"):
        shard.map(block_labeler(shard, arrays))
        centers, sizes, inertia = _describe(shard, options)
    model = Model(
        "pic", centers, sizes, inertia, int(modes["n_iter"]), bool(modes["converged"]),
        options.metric, {"n_outliers": shard.n_samples - int(sizes.sum())}, arrays,
    )  # fmt: skip
    if (n_pieces := int((modes["values"] > 1 - 1e-9).sum())) > k:
        model.notes.append(
            f"the graph falls into at least {n_pieces} unconnected pieces, so some clusters join "
            "unrelated ones; consider a larger k"
        )
    return model


def _check_room(shard: Shard, k: int) -> None:
    """Collective. Every rank holds several blocks of vectors over all of a graph's nodes."""
    need, have = 56 * shard.n_samples * block_width(k), find_budget(shard.group).ceiling
    if need > have:
        raise InputError(
            f"n_clusters={k}: the vectors over {shard.n_samples:,} nodes need about "
            f"{size_text(need)} of memory on each rank, which has {size_text(have)}; "
            "choose a smaller k, or fewer ranks on each node"
        )


def _landmark_graph(
    shard: Shard, options: Options, monitor: Monitor, key: int
) -> tuple[Landmarks, Csr]:
    placed = monitor.step(
        "pic/landmarks", lambda: place_landmarks(shard, options, monitor)._asdict()
    )
    marks = Landmarks(**placed)
    monitor.listener.note(f"placed {len(marks.points):,} landmarks")

    def link() -> State:
        return dict(zip(Csr._fields[:3], link_landmarks(shard, marks, key), strict=False))

    return marks, Csr(**monitor.step("pic/links", link), shape=(len(marks.points),) * 2)


def _votes(
    vectors: np.ndarray, weights: np.ndarray | None, shard: Shard, options: Options, group: Group
) -> State:
    """Collective. Cluster the nodes' directions, and give each node's cosine with each centre."""
    n, k = vectors.shape
    mine = slice(n * group.rank // group.size, n * (group.rank + 1) // group.size)
    source = ArraySource(
        vectors[mine], weights if weights is None else weights[mine], mine.start, n
    )
    plain = Options(k, metric="cosine", seed=options.seed, n_threads=shard.n_threads, split="rows")
    try:
        centers = fit_kmeans(Shard(source, group, plain), plain).centers
    except TooFewDistinctRows as shortfall:
        centers = shortfall.model.centers
    return {"votes": np.einsum("ij,kj->ik", np.asarray(to_unit_length(vectors)), centers)}


def _describe(shard: Shard, options: Options) -> tuple[np.ndarray, np.ndarray, float]:
    """Collective. The clusters' centres, sizes and inertia among the input's own columns."""
    metric = METRICS[options.metric]
    means = means_of_labels(shard, options.n_clusters, metric)
    centers = means.centers(np.zeros((options.n_clusters, shard.n_features)))

    def add(block: Block, bins: np.ndarray) -> None:
        costs = own_costs(block.rows, np.maximum(block.labels, 0), centers, metric)
        Bins.add(bins, costs, block.weights, np.minimum(block.labels, 0))

    cost = float(Bins.to_floats(shard.sum(Bins.zeros, add))[0])
    return centers, means.sizes, cost * metric.inertia_per_cost
