"""All that release 0.1.0 stored still opens, and gives the labels that it gave.

`write_samples.py` wrote the folder 0.1.0/ with that release. Never write it anew.
"""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from write_samples import load_rows

import hpcluster

STORED = Path(__file__).parent / "0.1.0"
SAMPLES = json.loads((STORED / "samples.json").read_text())
with np.load(STORED / "expected.npz") as archive:
    EXPECTED = dict(archive)
# From these steps on nothing is left to chance. An earlier step may be redone by newer rules,
# which must find the same clusters in these clear inputs but may number them otherwise.
SETTLED = {"kmeans-iterating", "kmeans-documents", "predict"}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def run(cli, tmp_path):
    """Runs a command among copies of the stored files, and expects it to succeed."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)

    def run(command):
        done = cli(*command.split())
        assert done.returncode == 0, done.stderr
        return done

    return run


def read(path, name="labels"):
    with h5py.File(path) as file:
        return file[name][()]


@pytest.mark.parametrize("name", SAMPLES["results"])
def test_a_result_predicts(run, name):
    command, rows = SAMPLES["results"][name]
    run(f"predict {name}.h5 {rows} -o out.h5" + " --scores" * ("--affinity" not in command))
    assert np.array_equal(read("out.h5"), EXPECTED[f"results/{name}/labels"])
    for kind in "distances", "outlier_scores":
        if (scores := EXPECTED.get(f"results/{name}/{kind}")) is not None:
            np.testing.assert_allclose(read("out.h5", kind), scores, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", SAMPLES["results"])
def test_a_result_loads_and_exports(run, name):
    rows, labels = SAMPLES["results"][name][1], read(f"{name}.h5")
    estimator = hpcluster.load(f"{name}.h5")
    assert np.array_equal(estimator.labels_, labels)
    assert np.array_equal(estimator.cluster_centers_, read(f"{name}.h5", "centers"))
    if rows.startswith("new") and name != "weighted":
        assert np.array_equal(
            estimator.predict(load_rows(rows)), EXPECTED[f"results/{name}/labels"]
        )
    run(f"export {name}.h5 -o out.csv")
    assert np.array_equal(pd.read_csv("out.csv")["label"], labels)


@pytest.mark.parametrize("name", ["range", "documents", "clubs-scaled", "pic-edges"])
def test_a_result_has_a_report(run, name):
    run(f"report {name}.h5 -o out.html")
    count = len(read(f"{name}.h5", "sizes"))
    assert f"{count} clusters" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", SAMPLES["converted"])
def test_a_converted_file_reads(run, name):
    result = SAMPLES["converted"][name][1]
    run(f"predict {result}.h5 converted-{name}.h5 -o out.h5")
    assert np.array_equal(read("out.h5"), EXPECTED[f"converted/{name}"])


def test_a_converted_table_keeps_its_names_identifiers_and_weights(run):
    run("kmeans converted-table.h5 -k 1 --weights weights --missing skip -o out.h5")
    table = pd.read_csv("table.csv", dtype={"id": str})
    assert read("out.h5", "ids").astype(str).tolist() == table["id"].tolist()
    assert read("out.h5", "columns").astype(str).tolist() == ["x", "y", "z"]
    whole = table.dropna()
    mean = np.average(whole[["x", "y", "z"]], axis=0, weights=whole["mass"])
    np.testing.assert_allclose(read("out.h5", "centers")[0], mean)


@pytest.mark.parametrize("name", SAMPLES["checkpoints"])
def test_a_checkpoint_resumes(run, name):
    Path(f"{name}.checkpoint").rename("out.h5.checkpoint")
    assert "resuming" in run(f"{SAMPLES['checkpoints'][name]} -o out.h5").stderr
    labels, expected = read("out.h5"), EXPECTED[f"checkpoints/{name}"]
    assert adjusted_rand_score(expected, labels) == 1
    assert name not in SETTLED or np.array_equal(labels, expected)
    assert not Path("out.h5.checkpoint").exists()


@pytest.mark.parametrize("name", SAMPLES["pickles"])
def test_a_pickle_predicts_saves_and_fits_again(name, tmp_path):
    estimator = pickle.loads((STORED / f"{name}.pickle").read_bytes())
    rows = load_rows(STORED / SAMPLES["pickles"][name])
    estimator.save(tmp_path / "saved.h5")
    for twin in pickle.loads(pickle.dumps(estimator)), hpcluster.load(tmp_path / "saved.h5"):
        for model in estimator, twin:
            assert np.array_equal(model.labels_, EXPECTED[f"pickles/{name}/labels"])
            assert np.array_equal(model.cluster_centers_, EXPECTED[f"pickles/{name}/centers"])
            assert np.array_equal(model.predict(rows), EXPECTED[f"pickles/{name}/predicted"])
    # A parameter that is newer than the pickle must have its default.
    fresh = type(estimator)(**estimator.get_params())
    assert np.array_equal(estimator.fit(rows).labels_, fresh.fit(rows).labels_)
