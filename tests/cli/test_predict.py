"""Predict and export."""

import csv
import json

import h5py
import numpy as np
import pandas as pd
import pytest
from reference import blobs, costs

ROWS = blobs(500, 3, 4, dtype=np.float64)[0] * [1, 1000, 0.001]
AWKWARD = ["=1+1", "@x", "-2+3", "+cmd", "-5", "007", 'a "b", c', "名前", "two\nlines"]
IDS = AWKWARD + [f"c{at}" for at in range(len(AWKWARD), len(ROWS))]
TABLE = pd.DataFrame(ROWS, columns=["a", "b", "c"]).assign(id=IDS)


@pytest.mark.parametrize(
    "how",
    [
        "kmeans -k 4",
        "kmeans -k 4 --scale standard",
        "kmeans -k 4 --metric cosine",
        "clubs --scale standard",
        "pic -k 4 --scale standard",
    ],
)
def test_the_training_rows_get_the_training_labels(cli, how):
    holed = ROWS.copy()
    holed[3, 1] = np.nan
    np.save("rows.npy", holed)
    fit = cli(*how.split(), "rows.npy", "--missing", "skip", "-o", "fit.h5", "--json")
    again = cli("predict", "fit.h5", "rows.npy", "--scores", "--json")
    for fact in "sizes", "inertia", "n_skipped", "n_outliers":
        assert json.loads(again.stdout)[fact] == pytest.approx(json.loads(fit.stdout)[fact])
    with h5py.File("fit.h5") as fitted, h5py.File("rows.predict.h5") as predicted:
        np.testing.assert_array_equal(predicted["labels"], fitted["labels"])
        np.testing.assert_array_equal(predicted["centers"], fitted["centers"])
        scores = predicted["outlier_scores" if how.startswith("clubs") else "distances"][()]
        assert list(np.flatnonzero(np.isnan(scores))) == [3]


def test_new_rows_get_the_training_columns_and_scaling(cli):
    TABLE[:400].to_csv("old.csv", index=False)
    TABLE[400:].assign(extra=1.5)[["c", "extra", "id", "b", "a"]].to_parquet("new.parquet")
    cli("kmeans", "old.csv", "-k", 4, "--scale", "standard", "-o", "fit.h5")
    assert (
        cli("predict", "fit.h5", "new.parquet", "--distances", "-o", "out.parquet").returncode == 0
    )
    with h5py.File("fit.h5") as file:
        spread = ROWS[:400].std(axis=0)
        squares = costs(ROWS[400:] / spread, file["centers"][()] / spread)
    table = pd.read_parquet("out.parquet")
    assert table["id"].tolist() == IDS[400:]
    np.testing.assert_array_equal(table["label"], squares.argmin(axis=1))
    np.testing.assert_allclose(table["distance"], np.sqrt(squares.min(axis=1)), 1e-9)


def test_a_mismatch_is_named(cli):
    TABLE.to_csv("old.csv", index=False)
    TABLE.rename(columns={"b": "bee"}).to_csv("renamed.csv", index=False)
    np.save("narrow.npy", ROWS[:, :2])
    cli("kmeans", "old.csv", "-k", 4, "-o", "fit.h5")
    for name, cause in ("renamed.csv", "'b'"), ("narrow.npy", "2 columns"):
        done = cli("predict", "fit.h5", name)
        assert done.returncode == 2 and cause in done.stderr


def test_exported_identifiers_stay_text(cli, monkeypatch):
    monkeypatch.setattr("hpcluster.store.outputs.export.rows_at_once", lambda *_: 64)
    TABLE.to_parquet("rows.parquet")
    cli("kmeans", "rows.parquet", "-k", 4, "-o", "fit.h5")
    assert (
        cli("export", "fit.h5").returncode == cli("export", "fit.h5", "-o", "x.pq").returncode == 0
    )
    with h5py.File("fit.h5") as file, open("fit.csv", encoding="utf-8", newline="") as text:  # noqa: PTH123
        labels, lines = file["labels"][()].tolist(), list(csv.reader(text))
    guarded = ["'" + it for it in IDS[:4]] + IDS[4:]
    assert lines == [["id", "label"], *map(list, zip(guarded, map(str, labels), strict=True))]
    assert pd.read_parquet("x.pq").to_dict("list") == {"id": IDS, "label": labels}


def test_without_identifiers_rows_are_numbered(cli, tmp_path):
    np.save("rows.npy", [[0.0], [9], [1]])
    np.save("start.npy", [[0.0], [9]])
    assert cli("kmeans", "rows.npy", "--init", "start.npy", "-o", "labels.tsv").returncode == 0
    assert (tmp_path / "labels.tsv").read_text() == "row\tlabel\n0\t0\n1\t1\n2\t0\n"
    assert len(list(tmp_path.iterdir())) == 3
    cli("kmeans", "rows.npy", "--init", "start.npy", "-o", "labels.parquet")
    assert pd.read_parquet("labels.parquet").to_dict("list") == {
        "row": [0, 1, 2],
        "label": [0, 1, 0],
    }


def test_a_list_of_edges_gets_its_own_labels_and_no_other(cli):
    cliques = [(a, b) for a in range(10, 30) for b in range(10, a) if a // 10 == b // 10]
    np.save("edges.npy", [*cliques, (10, 20)])
    np.save("others.npy", np.add(cliques, 100))
    cli("pic", "edges.npy", "-k", 2, "--affinity", "edges", "-o", "fit.h5")
    assert cli("predict", "fit.h5", "edges.npy", "-o", "again.csv").returncode == 0
    cli("export", "fit.h5")
    assert pd.read_csv("again.csv").equals(pd.read_csv("fit.csv"))
    assert "cannot label another" in cli("predict", "fit.h5", "others.npy").stderr
