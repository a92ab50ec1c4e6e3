"""A whole fit: build the graph, find the slow modes of its walk, and run k-means on them."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import check_count, fit_anyway
from hpcluster.kmeans.nearest import label_and_tally
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.pic import graph
from hpcluster.pic.labeling import PicModel
from hpcluster.pic.landmarks import Landmarks, link_landmarks, place_landmarks
from hpcluster.pic.options import PicOptions
from hpcluster.pic.power import block_width, slow_modes
from hpcluster.preparation.scaling import to_unit_length
from hpcluster.shard.memory.limits import find_budget, size_text
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Csr


def fit_pic(shard: Shard, options: PicOptions, monitor: Monitor | None = None) -> Model:
    """Collective. Leaves each row's label in its block.

    Unless the affinity is "landmarks", the shard's source comes from `graph.as_graph`.
    """
    monitor, k = monitor or Monitor(), options.n_clusters
    check_count(shard, k)
    key, arrays, group = stream_key(options.seed, "pic"), {}, shard.group
    with monitor.phase("linking"):
        if not options.takes_graph:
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
        finding = f"{shard.source.about.name} has only {n_linked} {what}"
        raise Shortfall(
            finding,
            n_linked,
            k,
            lambda: fit_pic(shard, dataclasses.replace(options, n_clusters=n_linked), monitor),
        )
    with monitor.phase("iterating"):
        given = multiply, degrees, k, options.max_iter, key, group, monitor
        modes = monitor.step("pic/modes", lambda: slow_modes(*given))
        votes = monitor.step("pic/votes", lambda: _votes(modes["vectors"], weights, shard, options))
    arrays |= {"pic/votes": votes["votes"], "pic/eigenvalues": modes["values"]}
    with monitor.phase("labelling"):
        metric = METRICS[options.metric]
        shard.map(PicModel.of(arrays, metric).labeler(shard))
        centers = means_of_labels(shard, k, metric).centers(np.zeros((k, shard.n_features)))
        sizes, inertia = label_and_tally(shard, centers, metric, lambda block: None)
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
    shard: Shard, options: PicOptions, monitor: Monitor, key: int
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
    vectors: np.ndarray, weights: np.ndarray | None, shard: Shard, options: PicOptions
) -> State:
    """Collective. Cluster the nodes' directions, and give each node's cosine with each centre."""
    (n, k), group = vectors.shape, shard.group
    mine = slice(n * group.rank // group.size, n * (group.rank + 1) // group.size)
    source = ArraySource(
        vectors[mine], weights if weights is None else weights[mine], mine.start, n
    )
    plain = KMeansOptions(n_clusters=k, metric="cosine", seed=options.seed, split="rows")
    centers = fit_anyway(shard.derived(source, unit_length=True), plain).centers
    return {"votes": np.einsum("ij,kj->ik", np.asarray(to_unit_length(vectors)), centers)}
