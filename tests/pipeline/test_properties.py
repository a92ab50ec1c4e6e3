"""What must not change any algorithm's clusters: shifts, scales, idle columns, strays and storage.

Each case draws its own shape and clusters from a seed that follows from its name.
"""

import zlib

import h5py
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

from hpcluster import CLUBS, KMeans, PowerIterationClustering

METHODS = {
    "kmeans": lambda k: KMeans(k),
    "manhattan": lambda k: KMeans(k, metric="manhattan"),
    "scaled": lambda k: KMeans(k, scale="robust"),
    "range": lambda k: KMeans(f"2:{k + 4}"),
    "auto": lambda k: KMeans("auto"),
    "clubs": lambda k: CLUBS(),
    "pic": lambda k: PowerIterationClustering(k),
}


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def clear_blobs(rng):
    """Unit Gaussians about evenly far apart, on a grid so that a shift or a text loses nothing."""
    k, n = int(rng.integers(3, 7)), int(rng.choice([900, 1500, 4500]))
    d = k + int(rng.integers(0, 6))
    centers = 14 * np.linalg.qr(rng.normal(size=(d, d)))[0][:k]
    truth = rng.permutation(n) % k
    return np.round((centers[truth] + rng.normal(size=(n, d))) * 256) / 256, truth, k


def labels_of(method, k, rows):
    return METHODS[method](k).set_params(random_state=0).fit_predict(rows)


def beside(rows, column):
    return np.column_stack((rows, np.broadcast_to(column, len(rows))))


CHANGES = {
    "shifted": lambda rows, rng: rows + np.round(rng.normal(size=rows.shape[1]) * 1e9),
    "one column shifted": lambda rows, rng: rows + 1.7e12 * (np.arange(rows.shape[1]) == 1),
    "tiny": lambda rows, rng: rows * 10 ** rng.uniform(-90, -10),
    "huge": lambda rows, rng: rows * 10 ** rng.uniform(10, 90),
    "a timestamp": lambda rows, rng: beside(rows, 1700000000123456789.0),
    "a huge constant": lambda rows, rng: beside(rows, 10 ** rng.uniform(20, 60)),
    "zeros": lambda rows, rng: beside(rows, 0.0),
    "a repeated column": lambda rows, rng: beside(rows, rows[:, 0]),
    "all repeated": lambda rows, rng: np.hstack((rows, rows)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("method", METHODS)
def test_a_change_that_keeps_the_geometry_keeps_the_clusters(rng, method, change):
    rows, truth, k = clear_blobs(rng)
    assert adjusted_rand_score(truth, labels_of(method, k, CHANGES[change](rows, rng))) > 0.99


@pytest.mark.parametrize("change", ["shifted", "a timestamp", "a huge constant"])
@pytest.mark.parametrize("method", ["kmeans", "range", "pic"])
def test_sparse_rows_with_an_offset(rng, method, change):
    rows, truth, k = clear_blobs(rng)
    labels = labels_of(method, k, sparse.csr_array(CHANGES[change](rows, rng)))
    assert adjusted_rand_score(truth, labels) > 0.99


@pytest.mark.parametrize("change", ["one column shifted", "a timestamp", "a huge constant"])
@pytest.mark.parametrize("method", ["kmeans", "manhattan"])
def test_an_offset_changes_no_label_even_where_there_are_no_clusters(rng, method, change):
    rows = rng.integers(1 << 16, size=(6000, 3)).astype(float)
    plain, changed = (labels_of(method, 12, it) for it in (rows, CHANGES[change](rows, rng)))
    assert np.mean(plain == changed) > 0.99


@pytest.mark.parametrize("n_strays", [1, 3])
@pytest.mark.parametrize("method", METHODS)
def test_strays_spoil_no_other_label(rng, method, n_strays):
    rows, truth, k = clear_blobs(rng)
    columns = rng.permutation(rows.shape[1])[:n_strays]
    rows[np.arange(n_strays), columns] = rng.choice([9999, -9999, 1e12, 1e30], n_strays)
    # The least inertia does give so far a stray a centre, so a fit for one k needs some to spare.
    labels = labels_of(method, k + n_strays * (method in ("kmeans", "manhattan", "scaled")), rows)
    assert adjusted_rand_score(truth[n_strays:], labels[n_strays:]) > 0.99


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_huge_stray_hides_no_lesser_one_from_the_start(rng, form):
    rows, truth, k = clear_blobs(rng)
    rows, truth = np.resize(rows, (60_000, rows.shape[1])), np.resize(truth, 60_000)
    rows[:4, 0] = 1e30, 1e25, 1e7, -9999
    model = KMeans(k + 4, random_state=0).fit(form(rows))
    assert adjusted_rand_score(truth[4:], model.labels_[4:]) > 0.99
    assert model.cluster_sizes_[model.labels_[:4]].tolist() == [1] * 4


def test_the_fit_for_many_clusters_parts_strays_that_it_clips_alike(rng):
    rows = rng.normal(0, 3, (300, 128))[np.arange(6000) % 300] + rng.normal(size=(6000, 128))
    rows[:6, 0] = 1e30, 1e25, 1e20, 1e12, 1e7, 9999
    assert KMeans(306, random_state=0).fit(rows).inertia_ < 1.01 * (6000 - 306) * 128


@pytest.mark.parametrize("n_missing", [0, 1])
@pytest.mark.parametrize("method", ["kmeans", "manhattan", "auto"])
def test_weights_and_a_timestamp_that_a_row_may_lack(rng, method, n_missing):
    rows, truth, k = clear_blobs(rng)
    rows = beside(rows, 1700000000123456789.0 * (np.arange(len(rows)) >= n_missing))
    model = METHODS[method](k + n_missing).set_params(random_state=0)
    model.fit(rows, sample_weight=rng.lognormal(size=len(rows)))
    assert adjusted_rand_score(truth[1:], model.labels_[1:]) > 0.99
    assert (model.cluster_centers_[model.labels_[1:], -1] == rows[1, -1]).all()
    assert np.array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("command", ["kmeans -k {k}", "kmeans -k 2:8", "clubs", "pic -k {k}"])
def test_dense_sparse_and_text_agree(rng, cli, command):
    rows, truth, k = clear_blobs(rng)
    rows[np.abs(rows) < 0.05] = 0
    np.save("rows.npy", rows)
    np.savetxt("rows.csv", rows, "%.17g", ",")
    dump_svmlight_file(rows, truth, "rows.svm")
    found = {}
    for ending in "npy", "csv", "svm":
        done = cli(*command.format(k=k).split(), f"rows.{ending}", "-o", f"{ending}.h5")
        assert done.returncode == 0, done.stderr
        with h5py.File(f"{ending}.h5") as result:
            found[ending] = result["labels"][()], result["centers"][()]
    assert all(map(np.array_equal, found["npy"], found["csv"]))
    assert adjusted_rand_score(found["npy"][0], found["svm"][0]) == 1
    assert adjusted_rand_score(truth, found["npy"][0]) > 0.99
