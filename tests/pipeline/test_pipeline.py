"""The commands and the estimators fit and apply by one path, which any algorithm can join."""

import dataclasses
import json
import pickle
import pickletools
from pathlib import Path

import h5py
import numpy as np
import pytest
from halves import Halves
from reference import blobs, costs
from scipy import sparse

import hpcluster
from hpcluster import CLUBS, KMeans, PowerIterationClustering
from hpcluster.algorithms import ALGORITHMS
from hpcluster.core.errors import Stopped
from hpcluster.core.monitor import Monitor
from hpcluster.kernels.base import distance
from hpcluster.store import checkpoint

ROWS = blobs(300, 4, 5, dtype=float)[0]


def test_an_algorithm_is_one_file_and_one_line(cli, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "halves", Halves())
    np.save("in.npy", ROWS)
    np.save("new.npy", ROWS[::-3] + 1)
    middle = (ROWS[:, 2].min() + ROWS[:, 2].max()) / 2
    ran = cli("halves", "in.npy", "--axis", 2, "--json")
    assert json.loads(ran.stdout)["sizes"] == np.bincount(ROWS[:, 2] > middle).tolist()
    assert cli("predict", "in.halves.h5", "new.npy", "--scores", "-o", "p.h5").returncode == 0
    with h5py.File("p.h5") as file:
        labels = file["labels"][()]
        assert np.array_equal(labels, ROWS[::-3, 2] + 1 > middle)
        own = costs(ROWS[::-3] + 1, file["centers"][()])[np.arange(100), labels]
        np.testing.assert_allclose(file["distances"], np.sqrt(own))
    assert cli("report", "in.halves.h5").returncode == 0
    page = Path("in.halves.html").read_text(encoding="utf-8")
    assert "Two halves" in page and "axis=2" in page and "n_clusters=" not in page
    assert "at least 0" in cli("halves", "in.npy", "--axis", -1).stderr


@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(5, scale="standard"),
        CLUBS(scale="robust"),
        PowerIterationClustering(5, scale="standard"),
    ],
    ids=repr,
)
def test_a_model_that_centred_dense_rows_centres_sparse_ones(estimator):
    rows = ROWS * (np.quantile(ROWS, 0.3) < ROWS)
    assert np.array_equal(estimator.fit(rows).predict(sparse.csr_array(rows)), estimator.labels_)


@pytest.mark.parametrize(
    "estimator", [KMeans(5, metric="manhattan"), KMeans(5, metric="msd")], ids=repr
)
def test_a_model_of_dense_rows_refuses_the_sparse_ones_that_it_would_misread(estimator, cli):
    estimator.fit(ROWS).save("model.h5")
    for name in "predict", "transform", "score", "outlier_scores":
        if hasattr(estimator, name):
            with pytest.raises(ValueError, match="dense"):
                getattr(estimator, name)(sparse.csr_array(ROWS))
    lines = ("0 " + " ".join(f"{at + 1}:{it}" for at, it in enumerate(row)) for row in ROWS)
    Path("new.svm").write_text("\n".join(lines))
    ran = cli("predict", "model.h5", "new.svm")
    assert ran.returncode == 2 and "dense" in ran.stderr, ran.stderr


def test_centres_that_are_edited_in_place_again_and_again():
    model, rows = KMeans(5, random_state=0).fit(ROWS), sparse.csr_array(ROWS)
    for _ in range(3):
        model.cluster_centers_ *= 1.5
        table = costs(ROWS, model.cluster_centers_)
        np.testing.assert_allclose(model.transform(rows), np.sqrt(table))
        np.testing.assert_allclose(model.score(rows), -table.min(axis=1).sum())
        assert np.array_equal(model.predict(rows), table.argmin(axis=1))


@pytest.mark.mpi(min_size=2)
def test_one_ranks_labels_are_never_saved_as_all(tmp_path):
    from mpi4py.MPI import COMM_WORLD as comm

    fitted = KMeans(3, random_state=0, comm=comm).fit(ROWS[comm.rank :: comm.size])
    with pytest.raises(ValueError, match="labels"):
        pickle.loads(pickle.dumps(fitted)).save(tmp_path / "part.h5")
    assert not list(tmp_path.iterdir())


def test_fewer_labels_than_rows_are_never_saved(tmp_path):
    fitted = KMeans(3, random_state=0).fit(ROWS)
    fitted._result = dataclasses.replace(fitted._result, n_samples=600)  # as on one rank of two
    with pytest.raises(ValueError, match="300 of the fit's 600 labels"):
        pickle.loads(pickle.dumps(fitted)).save(tmp_path / "part.h5")


@pytest.mark.parametrize("kind", [KMeans, CLUBS, PowerIterationClustering])
def test_a_pickle_names_no_module_of_ours(kind):
    fitted = kind(scale="standard").fit(ROWS)
    content = pickle.dumps(fitted)
    texts = [it for _, it, _ in pickletools.genops(content) if isinstance(it, str)]
    assert {text for text in texts if text.startswith("hpcluster")} == {"hpcluster"}
    assert np.array_equal(pickle.loads(content).predict(ROWS), fitted.labels_)


@pytest.mark.parametrize(
    "words",
    [
        *(f"kmeans in.npy -k 2 -o labels.{end}" for end in ("tif", "NC", "h5ad", "mat", "txt")),
        "convert in.npy -o x.csv",
        "generate --rows 100 -o x.parquet",
    ],
)
def test_another_formats_name_never_holds_plain_hdf5(words, cli):
    np.save("in.npy", ROWS)
    ran, path = cli(*words.split()), Path(words.split()[-1])
    if ran.returncode:
        assert ran.returncode == 2 and not path.exists() and "hpcluster: error" in ran.stderr
    else:
        with pytest.raises(ValueError, match="no hpcluster result"):
            hpcluster.load(path)


def test_an_estimator_saves_no_hdf5_under_another_name(tmp_path):
    with pytest.raises(ValueError, match=r"end it in \.h5"):
        KMeans(2).fit(ROWS).save(tmp_path / "model.pkl")


def test_a_step_whose_state_no_longer_applies_is_redone_with_a_note(cli, monkeypatch):
    np.save("in.npy", ROWS)
    words, keep = ("kmeans", "in.npy", "-k", 5, "--init", "random", "-o"), Monitor.keep

    def keep_and_stop(self, *state):
        keep(self, *state)
        raise Stopped("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "keep", keep_and_stop)
        assert cli(*words, "r.h5").returncode == 75
    identity, states = checkpoint.read_checkpoint(Path("r.h5.checkpoint"))
    other = {key: {"revision of the step": 99} for key in states}
    checkpoint.write_checkpoint(
        Path("r.h5.checkpoint"), checkpoint.Checkpoint(identity | {"version": "9"}, other)
    )
    assert "does it again" in cli(*words, "r.h5").stderr
    assert cli(*words, "whole.h5").returncode == 0
    assert np.array_equal(hpcluster.load("r.h5").labels_, hpcluster.load("whole.h5").labels_)


def test_an_unknown_cost_is_never_taken_for_another():
    assert np.isnan(distance.all_costs(ROWS[:1], ROWS[1:2], 99)).all()
