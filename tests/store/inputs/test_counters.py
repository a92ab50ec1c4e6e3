"""A column that counts the rows is left out and named; a sorted measurement is not."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 3, 300)
XY = RANDOM.normal(size=(300, 2)).round(3) + 20 * np.eye(3)[TRUTH, :2]
GAPS = np.cumsum(RANDOM.integers(1, 9, 300))


def table(name, values):
    return pd.DataFrame({name: values, "x": XY[:, 0], "y": XY[:, 1]})


def save(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    elif path.suffix == ".npy":
        np.save(path, frame.to_records(index=False))
    elif path.suffix == ".arff":
        attributes = "".join(f"@attribute {name} numeric\n" for name in frame)
        path.write_text(
            f"@relation a\n{attributes}@data\n" + frame.to_csv(index=False, header=False)
        )
    else:
        with h5py.File(path, "w") as file:
            file["table"] = frame.to_records(index=False)
    return path


@pytest.mark.parametrize("ending", ["csv", "parquet", "npy", "h5", "arff"])
def test_every_tabular_format_leaves_a_counter_out(read, tmp_path, ending):
    frame = table("customer_no", 1000 + GAPS)
    paths = [
        save(frame[:200], tmp_path / f"a.{ending}"),
        save(frame[200:], tmp_path / f"b.{ending}"),
    ]
    found = read(*paths)
    assert_array_equal(found.rows, XY)
    assert found.ids == (1000 + GAPS).tolist()
    assert "column customer_no only counts" in found.notes
    assert read(paths[1], like=found.about).ids == found.ids[200:]
    assert read(*paths, columns="customer_no,x").columns == ["customer_no", "x"]


@pytest.mark.parametrize(
    ("name", "values", "counts"),
    [
        ("row", np.arange(300), True),
        ("anything", np.delete(np.arange(5, 308), [7, 50, 51]), True),
        ("OrderNumber", GAPS, True),
        ("timestamp", 1.7e9 + GAPS // 7, True),
        ("created_at", 1.7e12 - GAPS, True),
        ("Time (s)", np.arange(300) * 0.002, True),
        ("time", GAPS / 7, True),
        ("time", np.sort(XY[:, 0]) + 50, False),
        ("step", np.arange(300) % 100, True),
        ("t", np.arange(300) % 50 / 10, True),
        ("row", np.where(np.arange(300) == 7, np.nan, np.arange(300)), True),
        ("timestamp", 1.7e9 + 10 * np.arange(300) - 15 * (np.arange(300) % 17 == 3), True),
        ("number", RANDOM.permutation(300), False),
        ("salary", 1000 * GAPS, False),
        ("reaction_time", GAPS / 7, False),
        ("age", np.sort(RANDOM.integers(18, 90, 300)), False),
        ("row", np.arange(300) // 20, False),
        ("col", np.arange(300) % 100, False),
        ("z", np.arange(300), False),
        ("depth", np.arange(300) / 4, False),
    ],
)
def test_counters_are_told_from_measurements(read, tmp_path, name, values, counts):
    found = read(save(table(name, values), tmp_path / "a.parquet"))
    assert found.columns == [name, "x", "y"][counts:]
    assert (f"column {name} only counts" in found.notes) == counts


@pytest.mark.parametrize(
    ("name", "first", "is_date"),
    [
        ("OrderDate", 45_000, True),
        ("date", 20240101, True),
        ("date", 1850, False),
        ("pay", 45_000, False),
    ],
)
def test_dates_that_were_saved_as_numbers_are_left_out(read, tmp_path, name, first, is_date):
    found = read(save(table(name, first + np.arange(300) * 11 % 28), tmp_path / "a.csv"))
    assert found.columns == [name, "x", "y"][is_date:] and found.ids is None
    assert ("holds dates" in found.notes) == is_date


def test_a_grid_keeps_its_row_numbers(read, tmp_path):
    frame = table("row", np.arange(300) % 100).assign(col=np.arange(300) // 100)
    assert read(save(frame, tmp_path / "a.csv")).columns == ["row", "x", "y", "col"]


def test_a_table_without_a_header_or_anything_else(read, tmp_path):
    np.savetxt(tmp_path / "a.txt", table("row", np.arange(300)))
    assert_array_equal(read(tmp_path / "a.txt").rows, XY)
    np.savetxt(tmp_path / "a.txt", np.arange(600).reshape(300, 2))
    assert read(tmp_path / "a.txt").rows.shape == (300, 2)


def test_the_clusters_are_found_beside_a_counter(cli, tmp_path):
    save(table("row", np.arange(300)), tmp_path / "a.csv")
    assert "column row only counts" in cli("kmeans", "a.csv", "-k", 3, "-o", "a.h5").stderr
    assert cli("predict", "a.h5", "a.csv", "-o", "b.h5").returncode == 0
    for name in "a.h5", "b.h5":
        with h5py.File(tmp_path / name) as file:
            assert adjusted_rand_score(TRUTH, file["labels"][()]) == 1


@pytest.mark.parametrize("header", ["", "child,parent,weight", "row,col,value"])
def test_the_nodes_of_a_list_of_edges_stay(read, tmp_path, header):
    edges = np.c_[np.arange(1, 301), np.arange(300) // 2, abs(XY[:, 0])]
    np.savetxt(tmp_path / "a.csv", edges, delimiter=",", header=header, comments="")
    assert_array_equal(read(tmp_path / "a.csv").rows, edges)


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "a.svm"])
def test_any_other_column_with_nearly_all_the_variance_is_named(cli, tmp_path, name):
    frame = table("salary", 1000 * GAPS)
    frame.to_csv(tmp_path / "a.csv", index=False), np.save(tmp_path / "a.npy", frame)
    dump_svmlight_file(frame, TRUTH, str(tmp_path / "a.svm"))
    label, job = "salary" if name == "a.csv" else "0", ["kmeans", name, "-k", 3, "--overwrite"]
    assert f"column {label} has nearly all the variance" in cli(*job).stderr
    remedied = cli(*job, *(["--exclude", label] if name == "a.svm" else ["--scale", "standard"]))
    assert remedied.returncode == 0 and "variance" not in remedied.stderr
