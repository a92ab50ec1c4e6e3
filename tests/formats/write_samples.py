"""Write samples of everything that the installed release stores, for later releases to open.

    python tests/formats/write_samples.py FOLDER

Run it once for a release that changes a format, and never for a folder that exists. The inputs
are stored too, since a checkpoint holds a digest of their bytes. `samples.json` lists the commands,
and `expected.npz` holds what the release computed.
"""

import json
import os
import pickle
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import hpcluster
from hpcluster.cli.main import run

DATA = Path(__file__).resolve().parents[2] / "data"

# Each result's command, and the rows that `predict` then labels with it.
RESULTS = {
    "euclidean": ("kmeans blobs.npy -k 4", "new.npy"),
    "cosine": ("kmeans blobs.npy -k 4 --metric cosine", "new.npy"),
    "manhattan": ("kmeans blobs.npy -k 4 --metric manhattan", "new.npy"),
    "msd": ("kmeans blobs.npy -k 4 --metric msd --init maxmin", "new.npy"),
    "scaled": ("kmeans table.csv -k 4 --scale standard --missing skip --exclude mass", "new.csv"),
    "weighted": ("kmeans table.csv -k 4 --columns y,x --weights mass --missing skip", "new.csv"),
    "sparse": ("kmeans counts.svm -k 3", "counts.svm"),
    "documents": ("kmeans articles.jsonl -k 4", "articles.jsonl"),
    "cube": ("kmeans cube.npy -k 4 --feature-axis 0", "cube.npy"),
    "range": ("kmeans blobs.npy -k 2:6", "new.npy"),
    "auto": ("kmeans blobs.npy -k auto", "new.npy"),
    "clubs": ("clubs blobs.npy", "new.npy"),
    "clubs-scaled": ("clubs table.csv --scale standard --missing skip --exclude mass", "new.csv"),
    "clubs-paper": ("clubs many.npy --rules paper --no-sample", "new.npy"),
    "clubs-projected": ("clubs wide.npy", "new-wide.npy"),
    "pic": ("pic blobs.npy -k 4 --landmarks 40", "new.npy"),
    "pic-cosine": ("pic counts.svm -k 3 --landmarks 12 --metric cosine", "counts.svm"),
    "pic-edges": ("pic edges.csv -k 3 --affinity edges", "edges.csv"),
    "pic-precomputed": ("pic affinities.npy -k 3 --affinity precomputed", "affinities.npy"),
    "predict": ("predict clubs.h5 new.npy --scores", "blobs.npy"),
}
# Each conversion, and a result that labels the converted file.
CONVERTED = {
    "table": ("convert table.csv --weights mass", "clubs-scaled"),
    "counts": ("convert counts.svm", "sparse"),
    "articles": ("convert articles.jsonl", "documents"),
    "cube": ("convert cube.npy --feature-axis 0", "euclidean"),
}
# Each command, and a step: the first checkpoint that holds the step is kept.
CHECKPOINTS = {
    "kmeans-summary": ("kmeans many.npy -k 4", "kmeans/0/seeding/summary"),
    "kmeans-greedy": ("kmeans blobs.npy -k 4 --init k-means++", "kmeans/0/seeding/2"),
    "kmeans-iterating": ("kmeans even.npy -k 7", "kmeans/0/lloyd"),
    "kmeans-starts": ("kmeans blobs.npy -k 4 --n-init 3", "kmeans/1"),
    "kmeans-documents": ("kmeans articles.jsonl -k 4", "kmeans/0/lloyd"),
    "range": ("kmeans blobs.npy -k 2:6", "selection/4"),
    "clubs": ("clubs many.npy", "clubs/merging"),
    "clubs-paper": ("clubs many.npy --rules paper", "clubs/adjusting"),
    "pic": ("pic blobs.npy -k 4 --landmarks 40", "pic/links"),
    "pic-edges": ("pic edges.csv -k 3 --affinity edges", "pic/modes/power"),
    "predict": ("predict euclidean.h5 new.npy", None),
}
# Each estimator, with the rows that it is fitted on and the rows that it then labels.
PICKLES = {
    "kmeans": (hpcluster.KMeans(4), "blobs.npy", "new.npy"),
    "kmeans-frame": (hpcluster.KMeans(4, metric="manhattan", scale="standard"), "new.csv", None),
    "kmeans-sparse": (hpcluster.KMeans(3, metric="cosine"), "counts.npz", None),
    "kmeans-range": (hpcluster.KMeans(range(2, 7)), "blobs.npy", "new.npy"),
    "clubs": (hpcluster.CLUBS(), "blobs.npy", "new.npy"),
    "clubs-paper": (hpcluster.CLUBS(rules="paper"), "many.npy", "new.npy"),
    "pic": (hpcluster.PowerIterationClustering(4, n_landmarks=40), "blobs.npy", "new.npy"),
}


def load_rows(path):
    """A stored input, as an estimator takes it."""
    path = Path(path)
    if path.suffix == ".csv":
        return pd.read_csv(path)[["x", "y", "z"]]
    return sparse.load_npz(path) if path.suffix == ".npz" else np.load(path)


def write_inputs():
    random = np.random.default_rng(0)
    centers = np.array([[40, 40, 200], [200, 60, 90], [90, 200, 40], [150, 150, 150]])

    def blobs(n):
        return centers[random.integers(4, size=n)] + 6 * random.normal(size=(n, 3)).clip(-2.5, 2.5)

    def write_table(path, rows, columns):
        table = pd.DataFrame(rows * [1, 100, 0.01], columns=["x", "y", "z"]).round(3)
        table["id"] = [f"{number:04}" for number in range(len(rows))]
        table["mass"] = random.integers(1, 5, len(rows))
        table[columns].to_csv(path, index=False)

    rows = blobs(240)
    new = np.vstack([blobs(40), random.uniform(0, 250, (60, 3))])
    np.save("blobs.npy", rows)
    np.save("new.npy", new)
    np.save("cube.npy", rows.T.reshape(3, 12, 20).astype(np.float32))
    np.save("many.npy", blobs(8000).astype(np.float32))
    np.save("even.npy", random.integers(256, size=(6000, 2), dtype=np.uint8))
    rows[7, 1] = np.nan
    write_table("table.csv", rows, ["id", "x", "y", "z", "mass"])
    write_table("new.csv", new, ["z", "id", "x", "y"])

    wide = random.normal(size=(3, 40))[np.arange(340) % 3] * 8 + random.normal(size=(340, 40))
    wide[-20:] += random.normal(size=(20, 40)) * np.linspace(0, 6, 20)[:, None]
    np.save("wide.npy", wide[:300].astype(np.float32))
    np.save("new-wide.npy", wide[300:].astype(np.float32))

    groups = np.arange(90) % 3
    counts = random.poisson(np.where(groups[:, None] == np.arange(60) % 3, 1.0, 0.05))
    dump_svmlight_file(counts, groups, "counts.svm", zero_based=False)
    sparse.save_npz("counts.npz", sparse.csr_array(counts.astype(float)))

    linked = np.triu(random.random((90, 90)) < np.where(groups[:, None] == groups, 0.3, 0.01), 1)
    np.save("affinities.npy", (linked | linked.T).astype(np.uint8))
    pd.DataFrame(np.argwhere(linked) * 3 + 5, columns=["a", "b"]).to_csv("edges.csv", index=False)
    shutil.copy(DATA / "articles.jsonl", ".")


def outputs_of(command):
    """Run a command, and return the labels and any scores that it writes."""
    assert run([*command.split(), "-o", "out.h5", "--quiet"]) == 0, command
    with h5py.File("out.h5") as file:
        names = {"labels", "distances", "outlier_scores"} & set(file)
        found = {name: file[name][()] for name in names}
    Path("out.h5").unlink()
    return found


def write_checkpoint(name, command, step):
    """Run a command to its end, and copy the first checkpoint that holds `step` as it appears."""
    kept, watching = Path(f"{name}.checkpoint"), [True]

    def watch(event, arguments):
        if watching and event == "os.rename" and str(arguments[1]).endswith(".checkpoint"):
            with zipfile.ZipFile(arguments[0]) as archive:
                steps = json.loads(archive.read("manifest.json"))["states"]
            if any(it.startswith(step) for it in steps):
                shutil.copyfile(arguments[0], kept)
                watching.clear()

    sys.addaudithook(watch)
    labels = outputs_of(f"{command} --checkpoint-every 0")["labels"]
    assert not watching, f"{command} never saved {step}"
    return labels


def write_stopped_checkpoint(name, command):
    """A command of one pass has no steps. It leaves a checkpoint only if a signal stops it."""
    labels, watching = outputs_of(command)["labels"], [True]

    def watch(event, arguments):
        if watching and event == "open" and str(arguments[0]).endswith(".npy"):
            watching.clear()
            signal.raise_signal(signal.SIGUSR1)

    sys.addaudithook(watch)
    assert run([*command.split(), "-o", "out.h5", "--quiet"]) == 75, command
    Path("out.h5.checkpoint").rename(f"{name}.checkpoint")
    return labels


def write_samples():
    write_inputs()
    expected = {}
    for name, (command, rows) in RESULTS.items():
        assert run([*command.split(), "-o", f"{name}.h5", "--quiet"]) == 0, command
        scores = "" if "--affinity" in command else "--scores"
        for kind, values in outputs_of(f"predict {name}.h5 {rows} {scores}").items():
            expected[f"results/{name}/{kind}"] = values
    for name, (command, result) in CONVERTED.items():
        assert run([*command.split(), "-o", f"converted-{name}.h5", "--quiet"]) == 0, command
        found = outputs_of(f"predict {result}.h5 converted-{name}.h5")
        expected[f"converted/{name}"] = found["labels"]
    for name, (command, step) in CHECKPOINTS.items():
        expected[f"checkpoints/{name}"] = (
            write_checkpoint(name, command, step)
            if step
            else write_stopped_checkpoint(name, command)
        )
    for name, (estimator, training, rows) in PICKLES.items():
        estimator.set_params(random_state=0).fit(load_rows(training))
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[f"pickles/{name}/labels"] = estimator.labels_
        expected[f"pickles/{name}/centers"] = estimator.cluster_centers_
        expected[f"pickles/{name}/predicted"] = estimator.predict(load_rows(rows or training))
    np.savez_compressed("expected.npz", **expected)
    listing = {
        "results": RESULTS,
        "converted": CONVERTED,
        "checkpoints": {name: command for name, (command, _) in CHECKPOINTS.items()},
        "pickles": {name: rows or training for name, (_, training, rows) in PICKLES.items()},
    }
    Path("samples.json").write_text(json.dumps(listing, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_samples()
