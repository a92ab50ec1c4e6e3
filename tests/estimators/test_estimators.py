import copy
import doctest
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, costs
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_info

import hpcluster
from hpcluster import KMeans

ROWS, TRUTH = blobs(600, 3, 4, dtype=np.float64)
# scikit-learn excuses its own KMeans from these two.
EXCUSED = {
    f"check_sample_weight_equivalence_on_{storage}_data": "seeding draws rows, not their copies"
    for storage in ("dense", "sparse")
}
NO_CLASSIFIER = {
    f"check_estimator_sparse_{kind}": "it takes anything with predict_proba for a classifier"
    for kind in ("array", "matrix")
}
ESTIMATORS = [KMeans(), hpcluster.CLUBS(), hpcluster.PowerIterationClustering()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda it: type(it).__name__)
def test_scikit_learns_checks(estimator):
    excused = EXCUSED | (NO_CLASSIFIER if hasattr(estimator, "predict_proba") else {})
    checks = estimator_checks.check_estimator(
        estimator, expected_failed_checks=excused, on_fail=None
    )
    assert [(it["check_name"], it["exception"]) for it in checks if it["status"] == "failed"] == []
    assert sum(it["status"] == "passed" for it in checks) > 35
    estimator_checks.check_dataframe_column_names_consistency("it", estimator)


def test_only_the_import_changes():
    weights = np.random.default_rng(0).uniform(0.5, 2, len(ROWS))
    params = sklearn.cluster.KMeans(6, init=ROWS[:6], algorithm="elkan", copy_x=False).get_params()
    theirs = sklearn.cluster.KMeans(**params).fit(ROWS.copy(), sample_weight=weights)
    ours = KMeans(**params).fit(ROWS, sample_weight=weights)
    new = ROWS[:50] + 3
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, 1e-9)
    np.testing.assert_allclose(ours.transform(new), theirs.transform(new), 1e-9)
    assert ours.score(new, None, weights[:50]) == pytest.approx(
        theirs.score(new, None, weights[:50])
    )
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_), theirs.n_iter_)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_a_callable_is_asked_once_for_each_start_and_the_best_is_kept():
    good = np.array([ROWS[label == TRUTH].mean(axis=0) for label in range(4)])
    starts = iter([ROWS[TRUTH == 0][:4], good, ROWS[TRUTH == 1][:4]])
    fitted = KMeans(4, init=lambda X, k, random_state: next(starts), n_init=3, max_iter=1).fit(ROWS)
    np.testing.assert_array_equal(fitted.labels_, costs(ROWS, fitted.cluster_centers_).argmin(1))
    np.testing.assert_allclose(fitted.cluster_centers_, good, atol=1)
    assert next(starts, None) is None


@settings(max_examples=30)
@given(st.integers(1, 9), st.integers(1, 20), st.integers(1, 40))
def test_transform_is_exact_at_any_shape_and_offset(n, d, k):
    rows = 1e6 + np.random.default_rng(k).normal(size=(n + k, d))
    fitted = KMeans(k, init=rows[n:], max_iter=1).fit(rows[n:])
    expected = np.sqrt(costs(rows[:n], fitted.cluster_centers_))
    np.testing.assert_allclose(fitted.transform(rows[:n]), expected, 1e-13)


def test_reordered_centres_are_used():
    fitted = KMeans(4, random_state=0).fit(ROWS)
    fitted.cluster_centers_ = fitted.cluster_centers_[::-1]
    np.testing.assert_array_equal(fitted.predict(ROWS), 3 - fitted.labels_)


def test_too_few_distinct_rows_only_warn():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert KMeans(3).fit([[0.0], [0], [0], [1], [1]]).inertia_ == 0


def test_far_from_the_origin_no_label_is_wrong():
    places = np.array([[-10000.0], [-9999], [10000], [10001]])
    truth = np.arange(400) % 4
    rows = (places[truth] + np.random.default_rng(0).normal(0, 0.05, (400, 1))).astype(np.float32)
    fitted = KMeans(4, init=places).fit(rows)
    np.testing.assert_array_equal([fitted.labels_, fitted.predict(rows)], [truth, truth])


def _unsorted_csr_with_wide_indices(rows):
    n, d = rows.shape
    matrix = sparse.csr_array(
        (rows[:, ::-1].ravel(), np.tile(np.arange(d)[::-1], n), np.arange(n + 1) * d)
    )
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def _read_only(rows):
    return np.frombuffer(rows.tobytes()).reshape(rows.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda rows: rows.astype(">f8"),
        _read_only,
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
        pl.DataFrame,
        sparse.coo_matrix,
        _unsorted_csr_with_wide_indices,
    ],
)
def test_every_form_of_the_rows_gives_the_same_fit(form):
    plain, other = (KMeans(4, init=ROWS[:4]).fit(X) for X in (ROWS, form(ROWS)))
    np.testing.assert_array_equal([other.labels_, other.predict(form(ROWS))], [plain.labels_] * 2)
    np.testing.assert_allclose(other.cluster_centers_, plain.cluster_centers_, 1e-12)


def test_masked_values_are_missing():
    masked = np.ma.masked_array(ROWS, ROWS[7, 1] == ROWS)
    with pytest.raises(ValueError, match="row 7, column 1"):
        KMeans(4).fit(masked)
    fitted = KMeans(4, missing="skip").fit(masked)
    assert list(np.flatnonzero(fitted.labels_ < 0)) == [7]
    assert list(np.flatnonzero(np.isnan(fitted.transform(masked)).any(axis=1))) == [7]


def test_a_failed_fit_leaves_the_estimator_unfitted():
    estimator = KMeans(4).fit(ROWS)
    with pytest.raises(ValueError, match="exceeds the 2 rows"):
        estimator.fit(ROWS[:2, :2])
    with pytest.raises(NotFittedError):
        estimator.predict(ROWS[:, :2])


def test_pipelines_searches_and_pickles():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 4]}, cv=2).fit(ROWS)
    assert list(search.transform(ROWS).columns) == [f"kmeans{at}" for at in range(4)]
    revived = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(revived.predict(ROWS), search.best_estimator_[-1].labels_)


def test_a_communicator_is_shared_by_copies_and_left_out_of_pickles():
    comm = (it for it in ())  # as impossible to copy as a sub-communicator
    estimator = KMeans(3, comm=comm)
    assert clone(estimator).comm is comm and copy.deepcopy(estimator).comm is comm
    assert pickle.loads(pickle.dumps(estimator)).comm is None and estimator.comm is comm


def test_estimators_and_commands_read_each_others_results(cli, tmp_path):
    frame = pd.DataFrame(ROWS * [1, 100, 0.01], columns=["a", "b", "c"])
    frame[["c", "a", "b"]].to_parquet("reordered.parquet")
    frame.to_parquet("rows.parquet")
    fitted = KMeans(4, scale="standard", random_state=5).fit(frame)
    fitted.save("python.h5", frame)
    with pytest.raises(ValueError, match="exists"):
        fitted.save("python.h5")
    assert cli("predict", "python.h5", "reordered.parquet", "-o", "new.h5").returncode == 0
    assert (
        cli("kmeans", "rows.parquet", "-k", 4, "--scale", "standard", "--seed", 5).returncode == 0
    )
    for name in "python.h5", "new.h5", "rows.kmeans.h5":
        loaded = hpcluster.load(name)
        np.testing.assert_array_equal([loaded.labels_, loaded.predict(frame)], [fitted.labels_] * 2)
        np.testing.assert_array_equal(loaded.cluster_centers_, fitted.cluster_centers_)
        assert (loaded.inertia_, loaded.scale, loaded.random_state) == (
            fitted.inertia_,
            "standard",
            5,
        )
    with h5py.File("python.h5") as file:
        assert len(file["sample/rows"]) == len(frame)
    with pytest.raises(ValueError, match="result of kmeans"):
        hpcluster.CLUBS.load("python.h5")


def test_the_examples_in_docstrings():
    (example,) = doctest.DocTestFinder(recurse=False).find(KMeans, globs={"KMeans": KMeans})
    assert doctest.DocTestRunner().run(example) == (0, 1)


def test_linear_algebra_has_one_thread_in_a_fit_and_its_own_after_fits_that_overlap():
    rows, seen, fits = blobs(300, 3, 4)[0], [], []
    second_began, first_ended = threading.Event(), threading.Event()

    def counts():
        return {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}

    def second(X, k, random_state):
        second_began.set()
        first_ended.wait(60)
        return X[:k]

    def first(X, k, random_state):
        seen.append(counts())
        fits.append(pool.submit(KMeans(4, init=second, n_init=1).fit, rows))
        second_began.wait(60)
        return X[:k]

    KMeans(4).fit(rows)
    before = counts()
    with ThreadPoolExecutor(1) as pool:
        KMeans(4, init=first, n_init=1).fit(rows)
        first_ended.set()
        fits[0].result()
    assert (seen, counts()) == ([{1}], before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_fit_after_its_parent():
    rows = blobs(100_000, 3, 4, dtype=np.float64)[0]
    fitted = KMeans(4, init=rows[:4], max_iter=2, n_threads=2).fit(rows)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fitted.fit, [rows]).get(60).inertia_ == fitted.inertia_


@pytest.mark.mpi
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda it: type(it).__name__)
def test_on_the_ranks_of_this_run(estimator):
    from mpi4py.MPI import COMM_WORLD as comm

    mine = np.array_split(np.arange(len(ROWS)), comm.size)[comm.rank]
    alone = clone(estimator).set_params(random_state=0).fit(ROWS)
    together = clone(alone).set_params(comm=comm).fit(ROWS[mine])
    np.testing.assert_array_equal(together.labels_, alone.labels_[mine])
    np.testing.assert_array_equal(together.cluster_centers_, alone.cluster_centers_)


ON_RANKS = """
import sys
import numpy as np
import pytest
from mpi4py import MPI
import hpcluster

rows = np.load("rows.npy")
alone = hpcluster.KMeans(4, random_state=1).fit(rows)
world = MPI.COMM_WORLD
for comm, ends in (world, [0, 100, 100, 600]), (world.Split(world.rank // 2), None):
    ends = ends or np.linspace(0, 600, comm.size + 1).astype(int)
    mine = slice(*ends[comm.rank : comm.rank + 2])
    fitted = hpcluster.KMeans(4, random_state=1, comm=comm).fit(rows[mine])
    assert np.array_equal(fitted.labels_, alone.labels_[mine])
    assert np.array_equal(fitted.predict(rows[mine]), alone.labels_[mine])
    assert np.array_equal(fitted.cluster_centers_, alone.cluster_centers_)
    assert fitted.inertia_ == alone.inertia_ == -fitted.score(rows[mine])
    if comm is world:
        fitted.save("together.h5", rows[mine])
        assert np.array_equal(hpcluster.load("together.h5").labels_, alone.labels_)
        for bad, message in (rows[:, :2], "2 columns on rank 2"), (rows[0], "rank 2: Expected 2D"):
            with pytest.raises(ValueError, match=message):
                fitted.fit(bad if world.rank == 2 else rows)
print("agreed")
"""


def test_ranks_fit_their_own_rows(mpirun, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    done = mpirun(3, "-m", "mpi4py", "-c", ON_RANKS, cwd=tmp_path)
    assert done.stdout.count("agreed") == 3, done.stderr
