"""Matrix Market files read as SciPy reads them, and 10x's folders by cell."""

import gzip
import io

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

COUNTS = np.random.default_rng(0).poisson(0.5, (12, 7))
SQUARE = np.triu(COUNTS[:7], 1)


def text_of(matrix, **how):
    scipy.io.mmwrite(file := io.BytesIO(), matrix, comment="made for a test", **how)
    return file.getvalue()


@pytest.mark.parametrize(
    ("matrix", "how"),
    [
        (COUNTS, {}),
        (COUNTS / 3, {}),
        (COUNTS, {"field": "pattern"}),
        (SQUARE + SQUARE.T + np.eye(7), {"symmetry": "symmetric"}),
        (SQUARE - SQUARE.T, {"symmetry": "skew-symmetric"}),
    ],
)
def test_entries_in_small_pieces(read, write, monkeypatch, matrix, how):
    monkeypatch.setattr("hpcluster.store.inputs.converted.transpose._STEP", 16)
    text = text_of(scipy.sparse.csc_array(matrix), **how)
    expected = scipy.io.mmread(io.BytesIO(text), spmatrix=False).toarray()
    for content in (text, text.replace(b"\n", b"\r\n") + b"\r\n", text.rstrip()):
        found = read(write("a.mtx", content))
        assert found.sparse
        assert_array_equal(found.rows, expected)


def test_a_dense_file(read, write):
    assert_array_equal(read(write("a.txt", text_of(COUNTS)), exclude="0").rows, COUNTS[:, 1:])


def test_damage_is_named(refusal, write):
    text = text_of(scipy.sparse.coo_array(COUNTS))
    assert "cut short" in refusal(write("a.mtx", text[: text.rindex(b"\n", 0, -1)]))
    assert "a.mtx is not a sound" in refusal(
        write("a.mtx", text.replace(b"\n12 7 ", b"\n11 7 ", 1))
    )
    assert "complex" in refusal(write("a.mtx", text_of(COUNTS * 1j)))


@pytest.mark.parametrize(
    ("prefix", "genes", "end"), [("", "features", ".gz"), ("s1_", "genes", "")]
)
def test_a_10x_folder(read, refusal, write, prefix, genes, end):
    cells, symbols = [f"AAC{i}-1" for i in range(12)], [f"Gene {i}" for i in range(7)]
    contents = {
        "barcodes.tsv": "\n".join(cells).encode(),
        f"{genes}.tsv": "".join(f"ENSG\t{name}\tGene Expression\n" for name in symbols).encode(),
        "matrix.mtx": text_of(scipy.sparse.coo_array(COUNTS.T)),
    }
    for name, content in contents.items():
        path = write(f"run/a/{prefix}{name}{end}", gzip.compress(content) if end else content)
    for named in (path, path.parent, path.parent.parent):
        found = read(named)
        assert_array_equal(found.rows, COUNTS)
        assert (found.ids, found.columns) == (cells, symbols)
    write(f"run/a/{prefix}barcodes.tsv{end}", "AAC0-1\n")
    assert "needs 12" in refusal(path.parent)
