"""The scores against scikit-learn's, and the matching against SciPy's dense solver."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from hpcluster.comparison import compare as comparing
from hpcluster.comparison import matching
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group, world
from hpcluster.store.inputs.classes import Classes

SCORES = {
    "ari": metrics.adjusted_rand_score,
    "nmi": metrics.normalized_mutual_info_score,
    "homogeneity": metrics.homogeneity_score,
    "completeness": metrics.completeness_score,
    "rand": metrics.rand_score,
    "fowlkes_mallows": metrics.fowlkes_mallows_score,
}
ROWS, TRUTH = blobs(400, 2, 6)[:2]
SPECIES = np.array(["ant", "bée", "cat", "dog", "eel", "fox"])[TRUTH]
NAMES = [f"cell {row}" for row in range(400)]

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


class Labels:
    """As much of a result as a comparison reads."""

    def __init__(self, labels):
        self.n_samples, self.n_clusters = len(labels), int(labels.max()) + 1
        self.rows = lambda _, start, stop: labels[start:stop].astype(np.int32)


def compared(a, b, group):
    classes = Classes("b", len(b), lambda start, stop: b[start:stop])
    return comparing.compare(Labels(a), classes, group, Monitor(), memory=1)


def check(facts, a, b):
    for name, score in SCORES.items():
        assert facts[name] == pytest.approx(score(b, a), abs=1e-12), name
    table = metrics.cluster.contingency_matrix(a, b)
    most = table[linear_sum_assignment(table, maximize=True)].sum()
    assert facts["accuracy"] == most / len(a) or not facts["matching_is_best"]
    assert facts["purity"] == table.max(axis=1).sum() / len(a)
    for side in "ab":
        assert len({pair[side] for pair in facts["matching"]}) == len(facts["matching"])
    for pair in facts["matching"][:5] + facts["disagreements"][:5]:
        assert pair["rows"] == np.sum((a == pair["a"]) & (b == pair["b"]))


@settings(max_examples=40)
@given(st.integers(1, 300), st.integers(0, 40), st.integers(1, 40), st.floats(0, 1))
def test_any_labellings_score_as_in_scikit_learn(n, k_a, k_b, share_kept):
    rng = np.random.default_rng(n)
    a = rng.integers(-1, k_a, n)
    b = np.where(rng.random(n) < share_kept, a, rng.integers(0, k_b, n)) * [1, -7, 2**40][n % 3]
    facts = compared(a, b, Group())
    assert facts["matching_is_best"]
    check(facts, a, b)


@pytest.mark.parametrize("ranks", [Group, pytest.param(world, marks=pytest.mark.mpi)])
def test_a_table_too_large_for_the_memory_is_counted_in_passes(monkeypatch, ranks):
    rng = np.random.default_rng(0)
    a = rng.integers(-1, 90, 9000)
    b = np.where(rng.random(9000) < 0.5, a, rng.integers(0, 70, 9000)).astype(str).astype(object)
    whole = compared(a, b, Group())
    monkeypatch.setattr(comparing, "_LEAST_CELLS", 500)
    divided = compared(a, b, ranks())
    check(divided, a, b)
    assert divided["matching_is_best"] and divided["accuracy"] == divided["purity"]
    assert all(divided[name] == whole[name] for name in SCORES)


def test_a_matching_too_large_to_solve_is_greedy_and_says_so(monkeypatch):
    a, b, counts = np.array([[0, 0, 1], [0, 1, 0], [5, 4, 4]])
    assert matching.best_matching(a, b, counts, lambda: None)[0].tolist() == [1, 2]
    monkeypatch.setattr(matching, "_MOST_SOLVED_CELLS", 2)
    cells, exact = matching.best_matching(a, b, counts, lambda: None)
    assert (cells.tolist(), exact) == ([0], False)


@pytest.fixture
def labels(cli):
    """Those of fit.h5, from cells.csv."""
    table = pd.DataFrame({"id": NAMES, "x": ROWS[:, 0], "y": ROWS[:, 1], "species": SPECIES})
    table.assign(code=TRUTH).to_csv("cells.csv", index=False)
    cli("kmeans", "cells.csv", "--columns", "x,y", "-k", 4, "-o", "fit.h5")
    with h5py.File("fit.h5") as file:
        return file["labels"][()]


def facts_of(cli, words):
    done = cli("compare", "fit.h5", *words.split(), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_classes_come_from_wherever_people_keep_them(cli, labels):
    texts = pd.DataFrame({"id": NAMES, "species": SPECIES})
    texts.to_csv("texts.csv", index=False)
    texts.to_parquet("texts.parquet")
    texts[::-1].to_csv("reversed.csv", index=False)
    pd.read_csv("cells.csv")[::-1].to_parquet("reversed.parquet")
    np.save("codes.npy", TRUTH)
    np.save("texts.npy", SPECIES)
    with h5py.File("data.h5", "w") as file:
        file["X"], file["truth"], file["names"] = ROWS, TRUTH, SPECIES.tolist()
        file["obs/kind/codes"], file["obs/kind/categories"] = TRUTH, sorted(set(SPECIES.tolist()))
    tables = "cells.csv texts.csv texts.parquet reversed.csv reversed.parquet"
    named = [f"{name} --labels species" for name in tables.split()]
    for words in *named, "texts.npy", "data.h5 --labels names", "data.h5 --labels kind":
        check(facts_of(cli, words), labels, SPECIES)
    for words in "cells.csv --labels code", "codes.npy", "data.h5 --labels truth":
        check(facts_of(cli, words), labels, TRUTH)
    cli("export", "fit.h5")
    assert facts_of(cli, "fit.h5")["ari"] == facts_of(cli, "fit.csv")["nmi"] == 1


def test_rows_without_a_class_are_left_out_and_counted(cli, labels):
    known = np.arange(400) % 3 > 0
    table = pd.read_csv("cells.csv")
    table[known].to_csv("some.csv", index=False)
    table.loc[~known, ["species", "code"]] = None
    table.to_csv("gaps.csv", index=False)
    table[::-1].to_csv("turned.csv", index=False)
    table[["id", "species"]].fillna("NA").to_csv("marked.csv", index=False)
    for words in (
        "some.csv --labels species",
        "gaps.csv --labels species",
        "gaps.csv --labels code",
        "turned.csv --labels code",
        "marked.csv --labels species --na-values NA",
    ):
        facts = facts_of(cli, words)
        check(facts, labels[known], (TRUTH if "code" in words else SPECIES)[known])
        assert facts["n_left_out"] == 134
    np.save("outliers.npy", np.where(known, TRUTH, -1))
    check(facts_of(cli, "outliers.npy --clustered-only"), labels[known], TRUTH[known])
    assert "left out: 134 rows" in cli("compare", "fit.h5", "gaps.csv", "--labels", "code").stdout


def test_what_cannot_be_compared_is_refused(cli, labels):
    np.save("short.npy", TRUTH[1:])
    pd.read_csv("cells.csv").assign(id=[*NAMES[1:], "new"]).to_csv("shifted.csv", index=False)
    for words, cause in {
        "short.npy": "has 399",
        "cells.csv": "--labels",
        "cells.csv --labels genus": "genus",
        "absent.h5": "absent.h5",
        "shifted.csv --labels code": "--by-position",
    }.items():
        done = cli("compare", "fit.h5", *words.split())
        assert done.returncode == 2 and cause in done.stderr
    check(facts_of(cli, "shifted.csv --labels code --by-position"), labels, TRUTH)
