"""A whole fit: build the graph, find the slow modes of its walk, and run k-means on them."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.parallel import Group
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import check_count
from hpcluster.kmeans.nearest import label_and_tally
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import METRICS
from hpcluster.model import Model, Shortfall
from hpcluster.pic import graph
from hpcluster.pic.labeling import PicModel
from hpcluster.pic.landmarks import Landmarks, landmarks_at, place_landmarks
from hpcluster.pic.links import link_landmarks, of_strays
from hpcluster.pic.options import PicOptions
from hpcluster.pic.power import slow_modes
from hpcluster.pic.votes import find_votes
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

_CSR_ARRAYS = "data", "indices", "indptr"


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
            multiply = functools.partial(_multiply_links, links, group, monitor)
            weights = degrees = multiply(np.ones((len(marks.points), 1)))[:, 0]
        else:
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
        nodes = modes["vectors"], weights, k, options.seed, shard, monitor
        votes = monitor.step("pic/votes", lambda: find_votes(*nodes))
    arrays |= {f"pic/{name}": values for name, values in votes.items()}
    arrays["pic/eigenvalues"] = modes["values"]
    with monitor.phase("labelling"):
        metric = METRICS[options.metric]
        shard.map(PicModel.of(arrays, k, shard.n_features, metric).labeler(shard))
        centers = means_of_labels(shard, k, metric).centers(np.zeros((k, shard.n_features)))
        sizes, inertia = label_and_tally(shard, centers, metric, lambda block: None)
    model = Model(
        "pic", centers, sizes, inertia, int(modes["n_iter"]), bool(modes["converged"]),
        options.metric, {"n_outliers": shard.n_samples - int(sizes.sum())}, arrays,
    )  # fmt: skip
    if (modes["values"] > 1 - 1e-9).sum() > k:
        model.notes.append(
            f"the graph falls into more than {k} unconnected pieces, so some clusters join "
            "unrelated ones; consider a larger k"
        )
    return model


def _multiply_links(links: Csr, group: Group, monitor: Monitor, vectors: np.ndarray) -> np.ndarray:
    """Collective. Every rank holds all links, so they only agree on whether to stop."""
    with group.together():
        monitor.journal.check()
    return graphs.multiply(links, vectors)


def _landmark_graph(
    shard: Shard, options: PicOptions, monitor: Monitor, key: int
) -> tuple[Landmarks, Csr]:
    placed = monitor.step(
        "pic/landmarks", lambda: place_landmarks(shard, options, monitor)._asdict()
    )
    monitor.listener.note(f"placed {len(placed['points']):,} landmarks")

    def link() -> State:
        marks = Landmarks(**placed)
        links = link_landmarks(shard, marks, key)
        if (strays := of_strays(links, shard.survey.n_weighted, options.n_clusters)).any():
            marks = landmarks_at(marks.points[~strays], shard, monitor)
            links = link_landmarks(shard, marks, key)
        return marks._asdict() | {name: getattr(links, name) for name in _CSR_ARRAYS}

    linked = placed | monitor.step("pic/links", link)
    marks = Landmarks(*(linked[name] for name in Landmarks._fields))
    data, indices, indptr = (linked[name] for name in _CSR_ARRAYS)
    return marks, Csr(data, indices, indptr, (len(marks.points),) * 2)
