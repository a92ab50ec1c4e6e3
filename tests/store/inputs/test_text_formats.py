"""ARFF, word vectors, and the formats that are refused by name."""

import gzip
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import scipy.io.arff
from numpy.testing import assert_array_equal

NAN = np.nan
ARFF = """% A comment
@RELATION flowers

@ATTRIBUTE 'sepal length'\tREAL
@attribute petals integer
@attribute seen date "yyyy-MM-dd"
@attribute class {0,1}
@attribute kind {a,'b c'}
@DATA
5.1,3,2020-01-02,0,a
% another
?,4,2020-01-03,1,a
"""


def test_arff(read, refusal, write):
    path = write("a.arff", ARFF)
    found, reference = read(path), scipy.io.arff.loadarff(path)[0]
    assert found.columns == ["sepal length", "petals"]
    assert_array_equal(found.rows, reference[found.columns].tolist())
    assert read(write("a.txt.gz", gzip.compress(ARFF.encode())), columns="class").rows.tolist() == [
        [0],
        [1],
    ]
    assert read(write("a.arff", ARFF.replace(",3,", ",3.5,"))).rows[0, 1] == 3.5
    for fault in "5.1,x,", "5.1,":
        assert "line 10 of" in refusal(write("a.arff", ARFF.replace("5.1,3,", fault)))


def test_sparse_arff(read, write):
    header = "@relation a\n@attribute id string\n@attribute x real\n@attribute y real\n@data\n"
    found = read(write("a.arff", header + "{0 p, 2 5}\n{0 q}\n{2 ?, 1 2, 0 r}\n"))
    assert found.sparse and found.ids == ["p", "q", "r"]
    assert_array_equal(found.rows, [[0, 5], [0, 0], [2, NAN]])


@pytest.mark.parametrize(("sizes", "end"), [("9 30\n", "\n"), ("9 30\n", " \r\n"), ("", "\n")])
def test_word_vectors(read, write, sizes, end):
    words = ["the", ",", '"', "#", "null", "2", "it's", "né", "a\u00a0b"]
    rows = np.random.default_rng(0).normal(size=(9, 30)).round(4)
    lines = [" ".join([word, *map(str, row)]) + end for word, row in zip(words, rows, strict=True)]
    found = read(write("a.txt", sizes + "".join(lines)))
    assert found.ids == words
    assert_array_equal(found.rows, rows)


def test_word_vectors_that_are_cut_short(refusal, write):
    assert "first line says 3" in refusal(write("a.vec", "3 2\ncat 1.5 2\ndog 3 4\n"))
    assert "line 4" in refusal(write("a.vec", "3 2\ncat 1.5 2\ndog 3 4\nox 5"))


def test_other_formats_are_refused_by_name(refusal, write, tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]})
    frame.to_feather(tmp_path / "Feather"), frame.to_stata(tmp_path / "Stata", version=117)
    frame.to_orc(tmp_path / "ORC.orc"), frame.to_pickle(tmp_path / "pickle.gz")
    np.savez(tmp_path / "NumPy.npz", frame)
    with closing(sqlite3.connect(tmp_path / "SQLite")) as database:
        frame.to_sql("a", database)
    with tarfile.open(tmp_path / "tar.tgz", "w:gz") as archive:
        archive.add(tmp_path / "Stata", "a")
    write("word2vec.bin", b"1 2\ncat " + np.float32([0.1, 0.2]).tobytes())
    write("Iceberg/metadata/v1.metadata.json", "{}")
    for path in tmp_path.iterdir():
        assert path.stem in refusal(path).removeprefix(str(path)), path
