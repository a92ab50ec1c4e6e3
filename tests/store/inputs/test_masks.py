"""Masks and weights in files of their own, or in a column."""

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpcluster.store.inputs.direct.arrays import MemoryArray
from hpcluster.store.inputs.direct.dimensions import spread
from hpcluster.store.inputs.direct.fields import Field, row_view

CUBE = np.random.default_rng(0).random((3, 5, 2))
KEPT = CUBE[..., 0] > 0.4


@pytest.fixture
def npy(tmp_path):
    def npy(name, values):
        np.save(tmp_path / name, values)
        return str(tmp_path / name)

    return npy


@pytest.mark.parametrize("stored", [KEPT, KEPT.ravel(), KEPT.T, np.where(KEPT, 7, np.nan)])
def test_a_mask_without_names_is_paired_by_its_shape(read, npy, stored):
    assert_array_equal(read(npy("a.npy", CUBE), mask=npy("m.npy", stored)).mask, KEPT.ravel())


def test_weights_without_names_are_broadcast_only_where_that_is_unambiguous(read, refusal, npy):
    cube, square = npy("a.npy", CUBE), npy("b.npy", CUBE[:, :3])
    assert_array_equal(read(cube, weights=npy("w.npy", [1, 2, 3])).weights, np.repeat([1, 2, 3], 5))
    assert "(3, 3)" in refusal(square, weights=npy("w.npy", [1, 2, 3]))
    by_line = read(square, weights=npy("w.npy", [[1], [2], [3]]))
    assert_array_equal(by_line.weights, np.repeat([1, 2, 3], 3))
    assert "neither the rows (3, 5)" in refusal(cube, mask=npy("m.npy", np.ones(4)))


@settings(max_examples=60)
@given(st.lists(st.integers(1, 3), min_size=4, max_size=4), st.permutations("abcd"), st.data())
def test_any_dimensions_in_any_order_are_spread_by_name(sizes, order, data):
    dims = dict(zip("abcd", sizes, strict=True))
    names = order[: data.draw(st.integers(1, 4))]
    values = np.random.default_rng(0).random([dims[name] for name in names])
    array = MemoryArray(None, None, values.shape, values.dtype, values)
    expected = np.einsum(f"{''.join(names)},abcd->abcd", values, np.ones(sizes)).ravel()
    start, stop = sorted(data.draw(st.integers(0, len(expected))) for _ in range(2))
    found = spread(Field(row_view(array, (), names=names)), dims).read(start, stop)
    assert_array_equal(found.ravel(), expected[start:stop])


def test_a_mask_in_a_column_or_another_file(read, refusal, write):
    table = write("a.csv", "x,good,y\n1,1,2\n3,0,4\n5,,6\n")
    found = read(table, mask="good")
    assert (found.columns, found.mask.tolist()) == (["x", "y"], [True, False, False])
    assert read(table, mask=str(write("m.csv", "m\n0\n1\n1\n"))).mask.tolist() == [0, 1, 1]
    assert "--mask bad" in refusal(table, mask="bad")
    assert "2 × 1" in refusal(table, mask=str(write("m.csv", "m\n0\n1\n")))


@pytest.mark.parametrize("encoding", ["csr", "csc"])
def test_masks_of_cells_and_of_genes(read, tmp_path, encoding):
    counts = (CUBE[..., 0] * KEPT).T
    matrix = scipy.sparse.coo_array(counts).asformat(encoding)
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        file.update({f"X/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")})
        file["X"].attrs.update({"encoding-type": f"{encoding}_matrix", "shape": counts.shape})
        file["obs/passed"], file["var/variable"] = KEPT[0], np.array([True, False, True])
    assert_array_equal(read(path, mask="passed").mask, KEPT[0])
    assert_array_equal(read(path, mask="variable").rows, counts[:, [0, 2]])


def test_column_weights_follow_the_chosen_columns(read, refusal, npy):
    rows, weights = npy("a.npy", CUBE[..., 0]), npy("w.npy", [1, 2, 3, 4, 5])
    assert read(rows, columns="4,1", column_weights=weights).about.column_weights.tolist() == [5, 2]
    assert "column 1" in refusal(rows, column_weights=npy("w.npy", [1, -2, 3, 4, 5]))
    assert "one number a column" in refusal(rows, column_weights=npy("w.npy", [1, 2]))
    assert "no dataset 'area'" in refusal(rows, column_weights="area")


def test_the_fingerprint_covers_the_mask(read, npy):
    cube = npy("a.npy", CUBE)
    masked = [read(cube, mask=npy("m.npy", mask)).about.fingerprint for mask in (KEPT, ~KEPT)]
    assert len({read(cube).about.fingerprint, *masked}) == 3
