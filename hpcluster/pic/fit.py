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
from hpcluster.pic.links import link_landmarks
from hpcluster.pic.options import PicOptions
from hpcluster.pic.power import MOST_EXACT_MODES, slow_modes
from hpcluster.pic.sketch import Step
from hpcluster.pic.strays import in_tiny_clusters, links_among, of_strays
from hpcluster.pic.votes import find_votes
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

_CSR_ARRAYS = "data", "indices", "indptr"
_MOST_ROUNDS = 8  # of clustering the landmarks again, without those of tiny clusters


def fit_pic(shard: Shard, options: PicOptions, monitor: Monitor | None = None) -> Model:
    """Collective. Leaves each row's label in its block.

    Unless the affinity is "landmarks", the shard's source comes from `graph.as_graph`.
    """
    monitor, k = monitor or Monitor(), options.n_clusters
    check_count(shard, k)
    key, group, n_rows = stream_key(options.seed, "pic"), shard.group, shard.survey.n_weighted

    def cluster(multiply: Step, degrees: np.ndarray, saving: Monitor) -> tuple[State, State]:
        if (n_linked := int(np.count_nonzero(degrees))) < k:
            what = "nodes with an edge" if options.takes_graph else "distinct rows"
            finding = f"{shard.source.about.name} has only {n_linked} {what}"
            fewer = functools.partial(dataclasses.replace, options, n_clusters=n_linked)
            raise Shortfall(finding, n_linked, k, lambda: fit_pic(shard, fewer(), monitor))
        with monitor.phase("iterating"):
            given = multiply, degrees, k, options.max_iter, key, group, saving
            modes = saving.step("pic/modes", lambda: slow_modes(*given))
            weights = None if options.takes_graph else degrees
            nodes = modes["vectors"], weights, k, options.seed, shard, saving
            return modes, saving.step("pic/votes", lambda: find_votes(*nodes))

    if options.takes_graph:
        with monitor.phase("linking"):
            multiply: Step = functools.partial(graph.multiply, shard)
            degrees = multiply(np.ones((shard.n_samples, 1)))[:, 0] * graph.well_connected(shard, k)
        (modes, votes), arrays = cluster(multiply, degrees, monitor), {}
    else:
        with monitor.phase("linking"):
            marks, links = _landmark_graph(shard, options, monitor, key)
        multiply, degrees = _walk_on(links, group, monitor)
        modes, votes = cluster(multiply, degrees, monitor)
        for _ in range(_MOST_ROUNDS if k <= MOST_EXACT_MODES else 0):
            if not (strays := in_tiny_clusters(votes["votes"], degrees, n_rows)).any():
                break
            marks, links = _without(strays, marks, links, shard, monitor)
            multiply, degrees = _walk_on(links, group, monitor)
            modes, votes = cluster(multiply, degrees, monitor.with_journal(None))
        arrays = {f"pic/{name}": values for name, values in marks._asdict().items()}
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


def _walk_on(links: Csr, group: Group, monitor: Monitor) -> tuple[Step, np.ndarray]:
    """Collective. What multiplies the links by vectors, and the landmarks' degrees."""

    def multiply(vectors: np.ndarray) -> np.ndarray:
        with group.together():  # every rank holds all links, so they only agree on whether to stop
            monitor.journal.check()
        return graphs.multiply(links, vectors)

    return multiply, multiply(np.ones((links.shape[0], 1)))[:, 0]


def _without(
    strays: np.ndarray, marks: Landmarks, links: Csr, shard: Shard, monitor: Monitor
) -> tuple[Landmarks, Csr]:
    """Collective."""
    return landmarks_at(marks.points[~strays], shard, monitor), links_among(links, ~strays)


def _landmark_graph(
    shard: Shard, options: PicOptions, monitor: Monitor, key: int
) -> tuple[Landmarks, Csr]:
    placed = monitor.step(
        "pic/landmarks", lambda: place_landmarks(shard, options, monitor)._asdict()
    )
    monitor.listener.note(f"placed {len(placed['points']):,} landmarks")

    k, group = options.n_clusters, shard.group

    def eigenvalues(links: Csr) -> np.ndarray:
        walk, unsaved = _walk_on(links, group, monitor), monitor.with_journal(None)
        return slow_modes(*walk, k, options.max_iter, key, group, unsaved)["values"]

    def link() -> State:
        marks = Landmarks(**placed)
        links = link_landmarks(shard, marks, key)
        if (strays := of_strays(links, shard.survey.n_weighted, k, eigenvalues)).any():
            marks, links = _without(strays, marks, links, shard, monitor)
        return marks._asdict() | {name: getattr(links, name) for name in _CSR_ARRAYS}

    linked = placed | monitor.step("pic/links", link)
    marks = Landmarks(*(linked[name] for name in Landmarks._fields))
    data, indices, indptr = (linked[name] for name in _CSR_ARRAYS)
    return marks, Csr(data, indices, indptr, (len(marks.points),) * 2)
