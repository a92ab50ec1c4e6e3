"""Power iteration: its modes against LAPACK's, and its clusters against the truth."""

import signal

import h5py
import numpy as np
import pytest
from samples import STRAYS, blobs_with_strays, communities, topics
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from hpcluster import PowerIterationClustering, load
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.metrics import EUCLIDEAN
from hpcluster.pic import graph, power
from hpcluster.pic.labeling import PicModel
from hpcluster.pic.power import slow_modes
from hpcluster.source import ArraySource


@pytest.mark.parametrize("products_at_once", [1, 1 << 26], ids=["in pieces", "whole"])
def test_the_modes_are_the_leading_eigenvectors(monkeypatch, products_at_once):
    monkeypatch.setattr(power, "_PRODUCTS_AT_ONCE", products_at_once)
    matrix = kneighbors_graph(np.random.default_rng(0).random((400, 2)) * [9, 1], 8).toarray()
    matrix += matrix.T
    degrees = matrix.sum(axis=1)
    found = slow_modes(lambda it: matrix @ it, degrees, 3, 5000, 0, Group(), Monitor())
    values, vectors = np.linalg.eigh(matrix / np.sqrt(np.outer(degrees, degrees)))
    assert found["converged"] and found["n_iter"] < 1000
    np.testing.assert_allclose(found["values"][:3], values[:-4:-1], atol=1e-5)
    assert np.linalg.svd(found["vectors"].T @ vectors[:, -3:])[1].min() > 0.999


@pytest.mark.parametrize("n", [200, 30_000])
def test_two_moons_and_new_rows(n):
    (rows, truth), (new, new_truth) = (make_moons(n, noise=0.05, random_state=it) for it in (0, 1))
    model = PowerIterationClustering(2).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert adjusted_rand_score(new_truth, model.predict(new)) > 0.99
    assert np.array_equal(model.predict(rows), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_[0], rows[model.labels_ == 0].mean(axis=0))


@pytest.mark.parametrize(
    "name", ["fcps/atom", "fcps/chainlink", "wut/circles", "sipu/jain", "sipu/spiral"]
)
def test_public_shapes(shared_data, name):
    rows, truth = (
        np.loadtxt(shared_data / "battery" / f"{name}.{it}.gz") for it in ("data", "labels0")
    )
    labels = PowerIterationClustering(int(truth.max())).fit_predict(rows)
    assert adjusted_rand_score(truth, labels) >= 0.95


@pytest.mark.parametrize("n, d, spread", [(500, 4, 8), (3000, 4, 8), (3000, 16, 1.5)])
def test_a_row_at_the_edge_of_a_cluster_takes_no_cluster_for_itself(n, d, spread):
    for seed in range(4):
        rng, truth = np.random.default_rng(seed), np.arange(n) % 5
        rows = rng.normal(0, spread, (5, d))[truth] + rng.normal(size=(n, d))
        assert adjusted_rand_score(truth, PowerIterationClustering(5).fit_predict(rows)) > 0.95


@pytest.mark.parametrize("n, n_strays", [(500, 1), (3000, 20), (20_000, 40)])
def test_strays_take_no_cluster_from_clusters_that_touch(n, n_strays):
    rng, truth = np.random.default_rng(1), np.arange(n) % 5
    rows = rng.normal(0, 8, (5, 4))[truth] + rng.normal(size=(n, 4))
    rows[np.arange(n_strays), rng.integers(4, size=n_strays)] = 9999
    labels = PowerIterationClustering(5, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(truth[n_strays:], labels[n_strays:]) > 0.97


@pytest.mark.parametrize("kind", STRAYS)
@pytest.mark.parametrize(
    "n, n_strays, metric",
    [
        (500, 20, "euclidean"),
        (500, 20, "cosine"),
        (3000, 60, "euclidean"),
        (9000, 400, "euclidean"),
    ],
)
def test_many_strays_cost_the_other_rows_nothing(n, n_strays, metric, kind):
    _, rows, truth = blobs_with_strays(n, n_strays, kind, seed=1)
    labels = PowerIterationClustering(5, metric=metric, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(truth[n_strays:], labels[n_strays:]) > 0.95


@pytest.mark.parametrize("distance", [6, 100])
def test_a_small_far_group_gets_a_cluster_only_if_there_is_one_to_spare(distance):
    rows, truth = make_moons(3000, noise=0.05, random_state=0)
    rows[:40], truth[:40] = np.random.default_rng(0).normal(distance, 0.1, (40, 2)), 2
    two, three = (PowerIterationClustering(k, random_state=0).fit_predict(rows) for k in (2, 3))
    assert adjusted_rand_score(truth[40:], two[40:]) == adjusted_rand_score(truth, three) == 1


def test_sparse_points():
    rows, truth = topics(2000, 3000, 4)
    labels = PowerIterationClustering(4, metric="cosine").fit_predict(rows)
    assert adjusted_rand_score(truth, labels) > 0.95


def test_rows_of_no_weight_do_not_bridge_clusters():
    rows, truth = make_moons(1000, noise=0.04, random_state=0)
    clutter = np.random.default_rng(0).uniform(-1, 2, (3000, 2))
    weights = np.repeat([2.5, 0], [1000, 3000])
    labels = PowerIterationClustering(2).fit_predict(
        np.vstack((rows, clutter)), sample_weight=weights
    )
    assert adjusted_rand_score(truth, labels[:1000]) == 1


def test_a_given_matrix_with_stray_nodes():
    edges, truth = communities(1500, 3)
    edges = np.vstack((edges, [[1500, 1501], [1502, 1503]]))  # and node 1504 has no edge
    matrix = sparse.csr_array((np.ones(len(edges)), edges.T), (1505, 1505))
    model = PowerIterationClustering(3, affinity="precomputed").fit(matrix)
    assert adjusted_rand_score(truth, model.labels_[:1500]) > 0.99
    assert model.labels_[1500:].tolist() == [-1] * 5
    both_ways = matrix.maximum(matrix.T).toarray()
    assert np.array_equal(model.predict(both_ways), model.labels_)
    assert np.array_equal(model.fit(both_ways).labels_, model.predict(both_ways))


def test_the_command_and_predict(cli, tmp_path):
    rows, truth = make_moons(2000, noise=0.05, random_state=0)
    np.save(tmp_path / "in.npy", rows * [1000, 1])
    assert cli("pic", "in.npy", "-k", 2, "--scale", "standard", "-o", "r.h5").returncode == 0
    assert cli("predict", "r.h5", "in.npy", "-o", "p.h5", "--distances").returncode == 0
    assert cli("report", "r.h5", "-o", "r.html").returncode == 0
    with h5py.File(tmp_path / "r.h5") as result, h5py.File(tmp_path / "p.h5") as predicted:
        assert adjusted_rand_score(truth, result["labels"][()]) > 0.99
        assert np.array_equal(result["labels"], predicted["labels"])
        assert result.attrs["inertia"] == predicted.attrs["inertia"]
        assert np.array_equal(load(tmp_path / "r.h5").predict(rows * [1000, 1]), result["labels"])


def test_an_edge_list(cli, tmp_path):
    edges, truth = communities(900, 3)
    np.savetxt(
        tmp_path / "edges.csv", 7 * edges + 10**12, "%d", ",", header="source,target", comments=""
    )
    done = cli("pic", "edges.csv", "-k", 3, "--affinity", "edges", "-o", "r.h5")
    assert done.returncode == 0, done.stderr
    assert cli("report", "r.h5", "-o", "r.html").returncode == 0
    with h5py.File(tmp_path / "r.h5") as result:
        assert np.array_equal(result["ids"], 7 * np.arange(900) + 10**12)
        assert adjusted_rand_score(truth, result["labels"][()]) > 0.99


@pytest.mark.parametrize(
    "rows, affinity, message",
    [
        (np.ones((4, 3)), "precomputed", "is square"),
        (np.eye(4) - 0.5, "precomputed", "row 0 .* negative"),
        (np.zeros((4, 4)), "precomputed", "only 0 nodes with an edge"),
    ],
)
def test_refusals(rows, affinity, message):
    with pytest.raises(InputError, match=message):
        PowerIterationClustering(2, affinity=affinity).fit(rows)


def test_too_few_distinct_rows_stop_the_command_and_warn_in_python(cli):
    np.save("same.npy", np.ones((9, 2)))
    assert "only 1 distinct rows" in cli("pic", "same.npy", "-k", 2).stderr
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert PowerIterationClustering(2).fit(np.ones((9, 2))).n_clusters_ == 1


def test_a_sketch_keeps_the_angles_between_nodes_and_estimates_the_eigenvalues():
    k, edges = 120, communities(1200, 120)[0]
    matrix = sparse.csr_array((np.ones(len(edges)), edges.T), (1200, 1200)).toarray()
    matrix += matrix.T
    degrees = matrix.sum(axis=1)
    found = slow_modes(lambda it: matrix @ it, degrees, k, 5000, 0, Group(), Monitor())
    values, vectors = np.linalg.eigh(matrix / np.sqrt(np.outer(degrees, degrees)))
    assert found["converged"] and found["vectors"].shape[1] < k
    assert np.median(np.abs(found["values"] - values[::-1][: len(found["values"])])) < 0.01
    kept = np.linalg.norm(vectors[:, -k:].T @ found["vectors"]) / np.linalg.norm(found["vectors"])
    assert kept > 0.97


def many_bars(k, n):
    """Long thin clusters side by side, which k-means would cut across."""
    rng, truth = np.random.default_rng(0), np.arange(n) % k
    rows = np.column_stack((truth // 12 * 7 + 4 * rng.random(n), truth % 12 * 2.5))
    return rows + rng.normal(0, 0.1, (n, 2)), truth


def test_many_clusters_of_points_on_any_ranks(cli, mpirun, tmp_path):
    rows, truth = many_bars(130, 26_000)
    np.save("in.npy", rows)
    assert cli("pic", "in.npy", "-k", 130, "-o", "r.h5").returncode == 0
    done = mpirun(2, "-m", "hpcluster.pic", "in.npy", "-k", 130, "-o", "two.h5", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    model = load("r.h5")
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert np.array_equal(model.predict(rows), model.labels_)
    assert np.array_equal(load("two.h5").labels_, model.labels_)


def test_many_clusters_of_a_graph_resume_to_the_same_labels(cli, monkeypatch):
    edges, truth = communities(3300, 110)
    np.save("edges.npy", np.vstack((edges, [[5000, 5000]])).astype(float))
    command = "pic", "edges.npy", "-k", 110, "--affinity", "edges"
    assert cli(*command, "-o", "whole.h5").returncode == 0
    labels = load("whole.h5").labels_
    assert adjusted_rand_score(truth, labels[:-1]) > 0.99 and labels[-1] == -1

    multiply, n_products = graph.multiply, []

    def interrupted(*given):
        n_products.append(1)
        if len(n_products) in (30, 120):  # while modes are counted, and then while they are kept
            signal.raise_signal(signal.SIGUSR1)
        return multiply(*given)

    monkeypatch.setattr(graph, "multiply", interrupted)
    assert [cli(*command, "-o", "r.h5").returncode for _ in range(3)] == [75, 75, 0]
    assert np.array_equal(load("r.h5").labels_, labels)
    assert len(n_products) < load("whole.h5").n_iter_ + 25


def test_a_graph_built_in_pieces_has_the_greatest_weight_of_each_pair(monkeypatch):
    monkeypatch.setattr(graph, "_VALUES_AT_ONCE", 256)
    rng = np.random.default_rng(0)
    ends = np.column_stack((rng.zipf(1.5, 3000) % 80, rng.integers(80, size=3000)))
    weights, expected = rng.integers(4, size=3000).astype(float), np.zeros((80, 80))
    for order in ends.T, ends.T[::-1]:
        np.maximum.at(expected, tuple(order), weights)
    edges = ArraySource(np.column_stack((ends * 5 - 100, weights)))
    built = graph.as_graph(edges, "edges", Group(), 1 << 30, Monitor()).read(0, 80)
    assert np.array_equal(sparse.csr_array(tuple(built[:3]), (80, 80)).toarray(), expected)


@pytest.mark.parametrize(
    "shape, options, cause",
    [
        ((900_000, 2), "-k 2 --affinity edges", "the edges of"),
        ((40_000, 2), "-k 60 --affinity edges", "vectors of 80,000 nodes"),
        ((40_000, 2), "-k 2 --landmarks 30000", "30,000 landmarks"),
    ],
)
def test_what_cannot_fit_the_budget_is_refused(cli, shape, options, cause):
    np.save("in.npy", np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    done = cli("pic", "in.npy", *options.split(), "--memory", "10M")
    assert done.returncode == 2 and cause in done.stderr and "--memory" in done.stderr


SOUND = {
    "points": np.zeros((30, 2)),
    "neighbours": np.zeros((30, 24), np.int32),
    "scales": np.ones(30),
    "embedding": np.ones((30, 5)),
    "directions": np.ones((3, 5)),
    "favourites": np.zeros(30, np.int32),
}


@pytest.mark.parametrize(
    "name, damaged",
    [
        ("points", np.zeros((30, 3))),
        ("points", np.full((30, 2), np.nan)),
        ("neighbours", np.full((30, 24), 30)),
        ("neighbours", np.full((30, 24), -1)),
        ("neighbours", np.zeros((30, 4), int)),
        ("neighbours", np.zeros((30, 24))),
        ("scales", -np.ones(30)),
        ("scales", None),
        ("embedding", np.ones((29, 5))),
        ("directions", np.ones((3, 6))),
        ("favourites", np.full(30, 3)),
    ],
)
def test_damaged_arrays_never_reach_a_kernel(name, damaged):
    arrays = {f"pic/{name}": values for name, values in SOUND.items()}
    PicModel.of(arrays, 3, 2, EUCLIDEAN)
    with pytest.raises(InputError, match=f"/pic/{name} is missing or damaged"):
        PicModel.of(arrays | {f"pic/{name}": damaged}, 3, 2, EUCLIDEAN)
