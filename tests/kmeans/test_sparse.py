"""Sparse rows: against NumPy, against the dense path, and on real documents."""

import json
import tracemalloc

import h5py
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import topics
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from hpcluster import KMeans
from hpcluster.core.errors import InputError


@pytest.mark.parametrize("k, dtype", [(3, np.float32), (20, np.float64), (70, np.float32)])
def test_lloyd_equals_numpy(k, dtype):
    rows, _ = topics(600, 300, 5, dtype=dtype)
    dense, weights = rows.toarray(), np.random.default_rng(1).uniform(0.5, 2, 600)
    start = np.array([dense[at::k].mean(axis=0, dtype=float) for at in range(k)])
    labels, centers, inertia = reference.lloyd(dense, start, 6, weights)
    for search, n_threads in ("full", 1), ("bounds", 3):
        model = KMeans(k, init=start, max_iter=6, tol=0, search=search, n_threads=n_threads)
        model.fit(rows, sample_weight=weights)
        assert np.array_equal(model.labels_, labels)
        assert np.array_equal(model.predict(rows), labels)
        np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
        assert model.inertia_ == pytest.approx(inertia, 1e-12)
    np.testing.assert_allclose(
        model.transform(rows) ** 2, reference.costs(dense, centers), 1e-5, 1e-9
    )


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([1e-60, 1e-20, 1, 1e20, 1e60]), st.integers(1, 40))
def test_ties_and_scales_follow_the_definition(seed, scale, k):
    rng, scale = np.random.default_rng(seed), 2.0 ** round(np.log2(scale))  # costs stay exact
    dense = rng.integers(-2, 3, (50, 9)) * (rng.random((50, 9)) < 0.4) * scale
    centers = rng.integers(-2, 3, (k, 9)) * (rng.random((k, 9)) < 0.4) * scale
    centers[rng.integers(k), 0] += scale * 2.0**-18  # too little for the filter to see
    model = KMeans(1).fit(sparse.csr_array(dense))
    model.cluster_centers_ = centers
    expected = reference.costs(dense, centers).argmin(axis=1)
    assert np.array_equal(model.predict(sparse.csr_array(dense)), expected)


def test_bounds_stay_exact_to_the_end():
    rows, _ = topics(5000, 500, 3, 2)
    full, bounds = (
        KMeans(12, init="random", n_init=1, tol=0, search=search, random_state=0).fit(rows)
        for search in ("full", "bounds")
    )
    assert full.n_iter_ == bounds.n_iter_ > 15
    assert np.array_equal(full.cluster_centers_, bounds.cluster_centers_)


@pytest.mark.parametrize("init", ["parallel", "k-means++", "random", "maxmin"])
def test_narrow_sparse_rows_get_the_dense_answer(init):
    rows, _ = topics(3000, 200, 4)
    thin, wide = (
        KMeans(4, init=init, n_init=1, random_state=3).fit(it) for it in (rows, rows.toarray())
    )
    assert np.array_equal(thin.labels_, wide.labels_)
    assert np.array_equal(thin.cluster_centers_, wide.cluster_centers_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_default_finds_every_topic_of_a_wide_matrix_in_little_memory(metric):
    rows, truth = topics(30_000, 100_000, 25)
    rows = rows.minimum(1.5)  # or repeats of the commonest terms outweigh the topics
    KMeans(2, metric=metric).fit(rows[:50])  # compiling is not measured
    tracemalloc.start()
    model = KMeans(25, metric=metric, random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert peak < 12 * model.cluster_centers_.nbytes


def test_cosine_clusters_by_direction():
    rows = sparse.csr_array(np.array([[1.0, 0], [100, 0], [0, 1], [0, 100], [0, 0]]))
    labels = KMeans(2, metric="cosine", random_state=0).fit_predict(rows)
    assert labels[0] == labels[1] != labels[2] == labels[3] and labels[4] == -1


@pytest.mark.parametrize("n_distinct", [1, 2])
def test_too_few_distinct_rows(n_distinct):
    dense = np.zeros((9, 5000))
    dense[:4, 4000] = 0.1 * (n_distinct - 1)
    with pytest.warns(UserWarning, match=f"distinct clusters \\({n_distinct}\\)"):
        assert KMeans(3, random_state=0).fit(sparse.csr_array(dense)).inertia_ < 1e-30


def test_the_grid_is_refused():
    with pytest.raises(InputError, match="needs dense rows"):
        KMeans(2, search="grid").fit(topics(20, 100, 2)[0])


def test_streamed_sparse_rows_give_the_same_bits(cli, tmp_path):
    rows, _ = topics(40_000, 5000, 6)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        group = file.create_group("data")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})
        group["data"], group["indices"], group["indptr"] = rows.data, rows.indices, rows.indptr
    done = cli("kmeans", "in.h5", "-k", 6, "--metric", "cosine", "--memory", "2M", "-o", "r.h5")
    assert "streamed" in done.stderr
    expected = KMeans(6, metric="cosine", random_state=0).fit(rows)
    assert np.array_equal(KMeans.load(tmp_path / "r.h5").labels_, expected.labels_)
    assert np.array_equal(
        KMeans.load(tmp_path / "r.h5").cluster_centers_, expected.cluster_centers_
    )


def test_news_articles(cli, shared_data, tmp_path):
    path = shared_data / "text" / "bbc.jsonl"
    truth = [json.loads(line)["label"] for line in path.read_text().splitlines()]
    facts = json.loads(cli("kmeans", path, "-k", 5, "-o", "r.h5", "--json").stdout)
    with h5py.File(tmp_path / "r.h5") as result:
        assert adjusted_rand_score(truth, result["labels"][()]) > 0.85
    assert facts["metric"] == "cosine"
    assert sum("film" in terms for terms in facts["top_terms"]) == 1


def test_no_movie_cluster_swallows_the_rest(cli, shared_data):
    done = cli("kmeans", shared_data / "movies" / "movies.data", "-k", 20, "--json")
    assert max(json.loads(done.stdout)["sizes"]) <= 300


def test_huge_strays_spoil_no_start_among_many_columns():
    rows, truth = topics(2000, 3000, 6)
    rows.data[:] = np.where(rows.indices > 2700, 2, 0.5)
    rows.data[rows.indptr[:3]] = 1e30, 1e25, 1e4
    labels = KMeans(9, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(truth[3:], labels[3:]) == 1
