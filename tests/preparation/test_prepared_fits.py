"""Fits with preparation, through the commands and the estimators."""

import itertools
import pickle
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from preparing_on_ranks import digest
from scipy import io, sparse
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import hpcluster
from hpcluster.cli.resuming import Checkpoints
from hpcluster.preparation.covariance import Covariance

SCRIPT = Path(__file__).with_name("preparing_on_ranks.py")
WIND = "--prepare", "log1p@speed,angle:360@direction", "--scale", "robust"
CELLS = "kmeans", "cells.mtx", "-k", 3, "--prepare", "normalize:1e4,log1p,pca:4"


@pytest.fixture
def wind(tmp_path):
    """Three winds, one of them from around north."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=900)
    speed = np.array([2, 30, 400])[truth] * rng.lognormal(0, 0.1, 900)
    direction = (np.array([359, 120, 240])[truth] + rng.normal(0, 5, 900)) % 360
    table = pd.DataFrame({"speed": speed, "direction": direction})
    table.to_csv(tmp_path / "wind.csv", index=False)
    return table, truth


@pytest.fixture
def cells(tmp_path):
    """Counts with large values, fractions and long gaps, which do not pack into bytes."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=700)
    counts = rng.poisson(rng.gamma(0.1, 2, (3, 1500))[truth]).astype(float)
    counts[:, 300:700], counts[::7, 5], counts[::9, 6], counts[::5, 7] = 0, 255, 0.5, 254
    io.mmwrite(tmp_path / "cells.mtx", sparse.csr_array(counts))
    return counts, truth


def read(path, *names):
    with h5py.File(path) as file:
        return [file[name][()] for name in names]


def bits(path):
    return [it.tobytes() for it in read(path, "labels", "centers", "prepared/centers")]


def run(cli, *words):
    done = cli(*words)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("command", [("kmeans", "-k", 3), ("pic", "-k", 3), ("clubs",)])
def test_each_algorithm_gives_mean_rows_and_predict_repeats_it(cli, wind, command):
    table, truth = wind
    assert "direction" in run(cli, *command, "wind.csv", *WIND, "-o", "r.h5").stdout
    labels, centers, fitted = read("r.h5", "labels", "centers", "prepared/centers")
    inside = labels >= 0
    assert homogeneity_score(truth[inside], labels[inside]) == pytest.approx(1)
    assert inside.mean() > 0.9 and fitted.shape == (len(centers), 3)
    for label, center in enumerate(centers):
        own = table[labels == label]
        bearing = np.angle(np.exp(1j * np.radians(own["direction"])).sum(), deg=True) % 360
        assert np.allclose(center, [own["speed"].mean(), bearing], 1e-12)
    run(cli, "predict", "r.h5", "wind.csv", "-o", "p.h5")
    assert bits("p.h5") == bits("r.h5")
    assert np.array_equal(hpcluster.load("p.h5").predict(table), labels)


def test_the_report_and_a_start_from_a_result_use_the_inputs_columns(cli, wind):
    run(cli, "kmeans", "wind.csv", "-k", 3, *WIND, "-o", "r.h5")
    run(cli, "report", "r.h5", "-o", "r.html")
    assert "speed" in Path("r.html").read_text(encoding="utf-8")
    run(cli, "kmeans", "wind.csv", "--init", "r.h5", *WIND, "-o", "again.h5")
    assert bits("again.h5") == bits("r.h5")


def test_an_estimator(wind, tmp_path):
    table, _ = wind
    options = {"prepare": WIND[1], "column_weights": [4, 1], "random_state": 0}
    model = hpcluster.KMeans(3, **options).fit(table)
    radians = np.radians(table["direction"])
    rows = np.c_[2 * np.log1p(table["speed"]), np.cos(radians), np.sin(radians)]
    distances = np.linalg.norm(rows[:, None] - model.prepared_centers_, axis=2)
    assert np.allclose(model.transform(table), distances)
    assert np.isclose(model.inertia_, np.square(distances.min(axis=1)).sum())
    model.save(tmp_path / "m.h5", table)
    for twin in pickle.loads(pickle.dumps(model)), hpcluster.load(tmp_path / "m.h5"):
        assert np.array_equal(twin.transform(table), model.transform(table))
        assert np.array_equal(twin.fit(table).cluster_centers_, model.cluster_centers_)
    model.cluster_centers_ = np.array([model.cluster_centers_[2], [0, 90]])
    expected = np.c_[distances[:, 2], np.linalg.norm(rows - [0, 0, 1], axis=1)]
    assert np.allclose(model.transform(table), expected)


def test_a_sparse_file_streamed_or_resident_is_as_the_matrix(cli, cells):
    counts, truth = cells
    run(cli, *CELLS, "-o", "r.h5")
    run(cli, *CELLS, "--memory", "1K", "--threads", 3, "-o", "streamed.h5")
    model = hpcluster.KMeans(3, prepare=CELLS[-1], random_state=0).fit(sparse.csr_array(counts))
    expected = [
        it.tobytes() for it in (model.labels_, model.cluster_centers_, model.prepared_centers_)
    ]
    assert bits("r.h5") == bits("streamed.h5") == expected
    assert adjusted_rand_score(truth, model.labels_) == 1
    means = [counts[model.labels_ == label].mean(axis=0, dtype=float) for label in range(3)]
    assert np.allclose(model.cluster_centers_, means, 1e-13)
    assert np.array_equal(model.predict(counts), model.labels_)


def test_a_resumed_job_repeats_no_pass_of_the_components(cli, cells, monkeypatch):
    passes, times, keep = itertools.count(), Covariance.times, Checkpoints.keep
    monkeypatch.setattr(Covariance, "times", lambda *given: (next(passes), times(*given))[1])
    run(cli, *CELLS, "-o", "whole.h5")
    n_passes, passes = next(passes), itertools.count()

    def keep_and_signal(self, key, state):
        if key.startswith("preparation"):
            signal.raise_signal(signal.SIGUSR1)
        keep(self, key, state)

    monkeypatch.setattr(Checkpoints, "keep", keep_and_signal)
    stops = [cli(*CELLS, "-o", "r.h5").returncode != 0 for _ in range(n_passes + 2)]
    assert stops == [True] * (n_passes + 1) + [False] and next(passes) == n_passes > 1
    assert bits("r.h5") == bits("whole.h5")


def test_masked_rows_take_no_part_whatever_they_hold(cli, wind):
    rows, inside = wind[0].to_numpy(), np.arange(900) % 4 > 0
    np.save("some.npy", rows[inside]), np.save("mask.npy", inside), np.save("w.npy", [3.0, 1.0])
    np.save("all.npy", np.where(inside[:, None], rows, [np.nan, 1e300]))
    options = "-k", 3, "--scale", "standard", "--column-weights", "w.npy"
    run(cli, "kmeans", "some.npy", *options, "-o", "some.h5")
    done = run(cli, "kmeans", "all.npy", *options, "--mask", "mask.npy", "-o", "all.h5")
    assert "225 rows" in done.stdout and bits("all.h5")[1:] == bits("some.h5")[1:]
    (labels,), (expected,) = read("all.h5", "labels"), read("some.h5", "labels")
    assert np.array_equal(labels[inside], expected) and (labels[~inside] == -1).all()
    run(cli, "predict", "all.h5", "all.npy", "-o", "p.h5")
    assert bits("p.h5") == bits("all.h5")
    np.save("other.npy", rows)  # as many rows, but the file says nothing of them
    assert "no row is masked" in run(cli, "predict", "all.h5", "other.npy", "-o", "o.h5").stderr
    assert read("o.h5", "labels")[0].min() == 0
    Path("mask.npy").unlink()
    assert "--mask none" in cli("predict", "all.h5", "all.npy", "-o", "gone.h5").stderr


def test_predict_repeats_a_mask_that_the_new_input_holds(cli, wind):
    table, truth = wind
    table.assign(good=1 * (truth > 0)).to_csv("flagged.csv", index=False)
    table.assign(good=1 * (truth < 2)).to_csv("new.csv", index=False)
    run(cli, "kmeans", "flagged.csv", "-k", 2, "--mask", "good", "-o", "r.h5")
    cases = [("flagged.csv",), ("new.csv",), ("wind.csv",), ("new.csv", "--mask", "none")]
    for words, masked_kind in zip(cases, (0, 2, None, None), strict=True):
        run(cli, "predict", "r.h5", *words, "-o", "p.h5", "--overwrite")
        assert np.array_equal(read("p.h5", "labels")[0] < 0, truth == masked_kind)


def test_components_that_cannot_fit_are_refused(cli):
    io.mmwrite("wide.mtx", sparse.eye_array(9, 500_000, format="csr"))
    done = cli("kmeans", "wide.mtx", "-k", 2, "--prepare", "pca:5", "--memory", "100M")
    assert done.returncode == 2 and "pca:5 needs about" in done.stderr


@pytest.fixture(scope="module")
def alone():
    return digest()


def test_the_same_bits_on_any_ranks_and_threads(mpirun, alone):
    done = mpirun(4, SCRIPT)
    assert done.stdout.split() == [alone] == [digest(n_threads=3)], done.stderr


def test_ranks_that_divide_the_centres_of_a_masked_file(cli, mpirun, cells):
    np.save("mask.npy", np.arange(700) % 9)
    options = *CELLS, "--scale", "robust", "--mask", "mask.npy"
    run(cli, *options, "-o", "alone.h5")
    done = mpirun(2, "-m", "hpcluster", *options, "--split", "centers", "-o", "r.h5")
    assert done.returncode == 0 and bits("r.h5") == bits("alone.h5"), done.stderr


def test_the_same_bits_with_other_vectors(launch, alone):
    from hpcluster.kernels.base.simd import LANES

    done = launch(sys.executable, SCRIPT, env={"HPCLUSTER_LANES": str(24 - LANES)})
    assert done.stdout.split() == [alone], done.stderr
