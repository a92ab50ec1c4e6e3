"""`members`, against a sort of what `predict --scores` gives."""

import h5py
import numpy as np
import pandas as pd
import pytest
from reference import blobs
from scipy import io, sparse

ROWS = np.round(blobs(3000, 3, 5)[0]).astype(float)  # rounded, so that many distances are equal
ROWS[::50, 1] = np.nan


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr("hpcluster.cli.listing._MOST_BATCH_ROWS", 450)
    monkeypatch.setattr("hpcluster.cli.listing._WINDOW_BYTES", 2000)

    def run(command):
        done = cli(*command.split())
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def scored(run):
    """Every labelled row of a.parquet and b.parquet, under fit.h5."""
    table = pd.DataFrame(ROWS, columns=list("xyz")).assign(id=[f"é{it}" for it in range(3000)])
    table[:1000].to_parquet("a.parquet")
    table[1000:].to_parquet("b.parquet")
    run("kmeans a.parquet b.parquet -k 7 --missing skip --scale standard -o fit.h5")
    run("predict fit.h5 a.parquet b.parquet --scores -o all.parquet")
    return pd.read_parquet("all.parquet").assign(row=range(3000)).query("label >= 0")


def assert_same(path, expected):
    found = pd.read_parquet(path)
    pd.testing.assert_frame_equal(found, expected[found.columns].reset_index(drop=True))
    assert set(found.columns) == set(expected.columns)


@pytest.mark.parametrize("count", [1, 130, 10**12])
def test_the_nearest_rows_are_exact(run, scored, count):
    run(f"members fit.h5 a.parquet b.parquet --nearest {count} --threads 2 -o near.parquet")
    ranked = scored.sort_values(["label", "distance", "row"])
    assert_same("near.parquet", ranked.groupby("label").head(count))


def test_all_rows_of_some_clusters_come_as_they_are_in_the_input(run, scored):
    expected = scored.query("label in (1, 4, 5)")
    for name in "some.parquet", "some.h5":
        run(f"members fit.h5 a.parquet b.parquet --clusters 4,1,5 -o {name}")
    assert_same("some.parquet", expected)
    with h5py.File("some.h5") as file:
        np.testing.assert_array_equal(file["data"], ROWS[expected["row"]])
        np.testing.assert_array_equal(file["label"], expected["label"])
    run("predict fit.h5 some.h5 -o again.parquet")
    assert_same("again.parquet", expected[["id", "label"]])


def test_a_draw_is_even_and_follows_from_its_seed(run, scored):
    draws = []
    for words in "--seed 1", "--seed 1 --threads 2 --memory 1M", "--seed 2":
        run(f"members fit.h5 a.parquet b.parquet --random 100 {words} -o draw.parquet --overwrite")
        draws.append(pd.read_parquet("draw.parquet"))
    assert_same("draw.parquet", scored.loc[draws[2]["row"]])
    assert draws[0].equals(draws[1]) and not draws[0].equals(draws[2])
    assert draws[0].groupby("label").size().equals(scored.groupby("label").size().clip(upper=100))
    assert draws[0]["row"].is_unique and abs(draws[0]["row"].mean() - 1500) < 150


def test_sparse_rows_stay_sparse(run):
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.3, (900, 20)).astype(np.float32))
    io.mmwrite("counts.mtx", counts)
    run("kmeans counts.mtx -k 3 -o fit.h5")
    run("members fit.h5 counts.mtx --random 200 -o some.h5")
    with h5py.File("some.h5") as file:
        parts = tuple(file[f"data/{name}"][()] for name in ("data", "indices", "indptr"))
        found = sparse.csr_array(parts, file["data"].attrs["shape"])
        assert found.shape[0] > 450 and (found != counts[file["row"][()]]).nnz == 0


def test_masked_rows_are_no_members(run):
    np.save("rows.npy", np.nan_to_num(ROWS))
    np.save("mask.npy", np.arange(3000) % 3 == 0)
    run("kmeans rows.npy -k 3 --mask mask.npy -o fit.h5")
    run("members fit.h5 rows.npy")
    assert pd.read_csv("rows.members.csv")["row"].tolist() == list(range(0, 3000, 3))


def test_the_nodes_of_a_graph_are_listed_without_scores(run):
    cliques = [(a, b) for a in range(10, 30) for b in range(10, a) if a // 10 == b // 10]
    np.save("edges.npy", [*cliques, (10, 20)])
    run("pic edges.npy -k 2 --affinity edges -o fit.h5")
    run("members fit.h5 edges.npy --random 4 -o some.csv")
    some = pd.read_csv("some.csv")
    assert list(some) == ["label", "row", "id"] and len(some) == 8
    assert (some["id"] // 10).groupby(some["label"]).nunique().tolist() == [1, 1]


def test_impossible_requests_are_refused(cli, scored):
    for words, cause in {
        "--clusters 7": "no cluster 7",
        "--nearest 0": "nearest",
        "--nearest 1 --random 1": "give one",
        "-o members.nc": ".parquet",
    }.items():
        done = cli("members", "fit.h5", "a.parquet", *words.split())
        assert done.returncode == 2 and cause in done.stderr


def test_ranks_write_the_same_result_and_choose_the_same_members(run, scored, mpirun, tmp_path):
    run("predict fit.h5 a.parquet b.parquet -o one.h5")
    words = "predict", "fit.h5", "a.parquet", "b.parquet", "-o", "two.h5"
    assert mpirun(2, "-m", "hpcluster", *words, cwd=tmp_path).returncode == 0
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        for group in "checksums", "measures":
            assert all(np.array_equal(it, two[group][name]) for name, it in one[group].items())
        assert two["ids"].asstr()[:].tolist() == [f"é{it}" for it in range(3000)]
    for words in "--nearest 40", "--clusters 2":
        command = f"members fit.h5 a.parquet b.parquet {words} --overwrite -o"
        run(f"{command} one.parquet")
        done = mpirun(2, "-m", "hpcluster", *command.split(), "two.parquet", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert_same("two.parquet", pd.read_parquet("one.parquet"))
