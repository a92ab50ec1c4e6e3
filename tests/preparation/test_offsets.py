"""Sparse rows with a column far from zero give what the same dense rows give."""

import pickle

import h5py
import numpy as np
import pytest
from reference import costs
from scipy import io, sparse

from hpcluster import KMeans


def rows_with(offset, d, spread=1.0):
    """Five clusters, and a third column around `offset`."""
    rng = np.random.default_rng(0)
    rows = np.zeros((400, d))
    rows[:, -6:] = rng.normal(0, 3, (5, 6))[rng.integers(5, size=400)] + rng.normal(size=(400, 6))
    rows *= rng.random((400, 1)) < 0.95
    rows[:, 2] = offset + spread * rng.normal(size=400)
    return rows


@pytest.mark.parametrize("d", [10, 2100])
@pytest.mark.parametrize("offset, spread", [(1.7e9, 1), (-1.7e9, 1), (1.7e18, 0), (1e20, 0)])
def test_a_fit_and_its_new_rows(d, offset, spread):
    rows = rows_with(offset, d, spread)
    moved = rows - offset * (np.arange(d) == 2)
    exact = KMeans(5, init=moved[:5], tol=0).fit(moved)
    model = KMeans(5, init=rows[:5], tol=0).fit(sparse.csr_array(rows))
    assert np.array_equal(model.labels_, exact.labels_)
    assert model.inertia_ == pytest.approx(exact.inertia_, 1e-9)
    assert np.allclose(model.cluster_centers_[:, 2], exact.cluster_centers_[:, 2] + offset, 1e-15)
    model = pickle.loads(pickle.dumps(model))
    for new in rows, sparse.csr_array(rows):
        assert np.array_equal(model.predict(new), exact.labels_)
    rows[:9:2, 2] = 0
    expected = np.sqrt(costs(rows[:9], model.cluster_centers_))
    assert np.allclose(model.transform(sparse.csr_array(rows[:9])), expected, 1e-6)


@pytest.mark.parametrize("k", [1, 5])
def test_a_model_of_dense_rows(k):
    rows = rows_with(1.7e9, 10)
    model = KMeans(k, random_state=0).fit(rows)
    assert np.array_equal(model.predict(sparse.csr_array(rows)), model.labels_)
    assert model.score(sparse.csr_array(rows[:1])) == pytest.approx(model.score(rows[:1]))


@pytest.mark.parametrize(
    "options", [{"scale": "standard"}, {"scale": "robust"}, {"prepare": "arcsinh:1@9"}]
)
def test_with_other_steps(options):
    rows = rows_with(1.7e9, 10)
    exact = KMeans(5, init=rows[:5], tol=0, **options).fit(rows)
    model = KMeans(5, init=rows[:5], tol=0, **options).fit(sparse.csr_array(rows))
    assert np.array_equal(model.labels_, exact.labels_)
    assert model.inertia_ == pytest.approx(exact.inertia_, 1e-6)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.labels_)


def test_a_file_in_which_a_row_lacks_the_column(cli):
    rows = rows_with(1.7e9, 10)
    rows[0, 2] = 0
    io.mmwrite("rows.mtx", sparse.csr_array(rows), precision=17)
    assert cli("kmeans", "rows.mtx", "-k", 6, "--memory", "1K", "-o", "r.h5").returncode == 0
    assert cli("predict", "r.h5", "rows.mtx", "-o", "p.h5").returncode == 0
    for name in "r.h5", "p.h5":
        with h5py.File(name) as result:
            table = costs(rows, result["centers"][()])
            assert np.array_equal(result["labels"], table.argmin(axis=1))
            assert result.attrs["inertia"] == pytest.approx(table.min(axis=1).sum(), 1e-6)


@pytest.mark.parametrize("d", [10, 2100])
@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_column_that_many_rows_lack(d, share):
    rows = rows_with(1.7e9, d, 0)
    rows[:, 2] *= np.random.default_rng(1).random(400) < share
    rows[:, -6:] *= np.random.default_rng(2).random((400, 6)) < 0.7
    dense = KMeans(10, random_state=0).fit(rows)
    model = KMeans(10, init=dense.cluster_centers_, tol=0).fit(sparse.csr_array(rows))
    table = costs(rows, model.cluster_centers_)
    assert np.array_equal(model.labels_, table.argmin(axis=1))
    assert model.inertia_ == pytest.approx(table.min(axis=1).sum(), 1e-9)
