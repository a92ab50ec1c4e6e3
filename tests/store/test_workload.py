import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcluster.store.workload import Workload


def test_the_rows_follow_the_papers_recipe():
    workload, step = Workload(90_000, 3, 9, noise=0.1, seed=4), 200
    rows, labels = workload.rows_and_labels(0, 90_000)
    assert np.bincount(labels + 1).tolist() == [9000] * 10
    places = np.sort(workload.centers, axis=0) / step
    assert np.abs(places - np.arange(1, 10)[:, None]).max() <= 0.05
    assert len({tuple(order) for order in np.argsort(workload.centers, axis=0).T}) == 3
    assert 0.2 * step <= 4 * workload.sigmas.min() and 4 * workload.sigmas.max() <= step
    for label in range(9):
        scores = (rows[labels == label] - workload.centers[label]) / workload.sigmas[label]
        np.testing.assert_allclose([scores.mean(0), scores.std(0)], [[0] * 3, [1] * 3], atol=0.05)
    noise = np.quantile(rows[labels < 0], [0, 0.25, 0.5, 1], axis=0)
    np.testing.assert_allclose(noise.T, [[0, 500, 1000, 2000]] * 3, atol=40)
    assert np.mean(np.diff(labels) == 1) < 0.15  # shuffled


@settings(max_examples=25)
@given(st.integers(1, 3000), st.integers(1, 200), st.floats(0, 1), st.data())
def test_a_row_does_not_depend_on_how_it_is_read(n, d, noise, data):
    workload = Workload(n, d, 1, noise)
    start, stop = sorted(data.draw(st.tuples(st.integers(0, n), st.integers(0, n))))
    rows, labels = workload.rows_and_labels(0, n)
    np.testing.assert_array_equal(workload.read(start, stop), rows[start:stop])
    assert np.count_nonzero(labels < 0) == round(n * noise)


def test_row_numbers_past_32_bits():
    workload = Workload(2**33, 2, 4)
    assert not np.array_equal(workload.read(2**32, 2**32 + 9), workload.read(0, 9))


def test_any_number_of_ranks_writes_the_same_file(cli, mpirun, tmp_path):
    words = ["--rows", "1e5", "--dims", "16", "--clusters", "5", "--noise", "0.2", "--seed", "3"]
    assert cli("generate", "-o", "one.h5", *words).returncode == 0
    assert mpirun(3, "-m", "hpcluster.generate", "-o", tmp_path / "3.h5", *words).returncode == 0
    assert (tmp_path / "one.h5").read_bytes() == (tmp_path / "3.h5").read_bytes()
    rows, labels = Workload(100_000, 16, 5, 0.2, 3).rows_and_labels(0, 100_000)
    with h5py.File("3.h5") as file:
        np.testing.assert_array_equal(file["data"], rows)
        np.testing.assert_array_equal(file["labels"], labels)


@pytest.mark.parametrize(
    "words", ["--rows 0", "--noise 1.5", "--noise nan", "--rows 3", "--rows 1e15", "--dims 1e10"]
)
def test_impossible_workloads_are_refused(cli, tmp_path, words):
    done = cli("generate", "-o", "out.h5", *words.split())
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
