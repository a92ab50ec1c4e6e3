"""The conventions that other programs follow in HDF5."""

import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hpcluster.source import Csr, densify
from hpcluster.store.inputs.columns import canonical

ROWS = np.random.default_rng(0).integers(0, 100, (40, 3)).astype(float)
COUNTS = scipy.sparse.random_array((40, 9), density=0.3, rng=1).toarray()


def put_sparse(group, matrix, **attributes):
    group["data"] = matrix.data
    group["indices"], group["indptr"] = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    group.attrs.update(attributes)


def test_several_matrices_are_listed_with_their_shapes(read, refusal, hdf5):
    path = hdf5("a.h5", {"train": ROWS, "more/test": ROWS[:5], "labels": np.arange(40)})
    message = refusal(path)
    assert "/train  (40, 3)" in message and "/more/test  (5, 3)" in message
    assert "--dataset" in message and "/train" in refusal(path, dataset="tarin")
    assert_array_equal(read(path, dataset="more/test").rows, ROWS[:5])
    assert_array_equal(read(path, dataset="labels").rows, np.arange(40)[:, None])


def test_weights_and_identifiers_beside_a_matrix(read, refusal, hdf5, tmp_path):
    datasets = {"Coordinates": ROWS, "Masses": np.arange(40.0), "ParticleIDs": np.arange(40) + 7}
    path = hdf5("a.h5", {f"PartType1/{name}": values for name, values in datasets.items()})
    np.save(tmp_path / "w.npy", np.arange(40))
    np.save(tmp_path / "short.npy", np.arange(4))
    for weights in ("Masses", "PartType1/Masses", str(tmp_path / "w.npy")):
        found = read(path, weights=weights)
        assert_array_equal(found.weights, np.arange(40))
        assert found.ids == list(range(7, 47))
    by_column = read(path, weights="1")
    assert_array_equal(by_column.rows, ROWS[:, [0, 2]])
    assert_array_equal(by_column.weights, ROWS[:, 1])
    assert "4 values" in refusal(path, weights=str(tmp_path / "short.npy"))
    assert "'Mass'" in refusal(path, weights="Mass")
    assert read(path, dataset="PartType1", columns="masses,Coordinates").rows.shape == (40, 4)


def test_records_and_a_dataset_for_each_column(read, refusal, hdf5, tmp_path):
    columns = {"x": ROWS[:, 0], "y": ROWS[:, 1].astype(">i2"), "z": ROWS[:, 2].astype("f4")}
    columns |= {"name": np.array([b"a"] * 40), "star_id": np.arange(40), "seen": np.ones(40, bool)}
    records = np.rec.fromarrays(columns.values(), names=list(columns))
    np.save(tmp_path / "c.npy", records)
    for path in (hdf5("a.h5", {"t": records}), hdf5("b.h5", columns), tmp_path / "c.npy"):
        found = read(path)
        assert_array_equal(found.rows, ROWS)
        assert (found.columns, found.ids) == (["x", "y", "z"], list(range(40)))
        assert "name (not numeric)" in found.notes
        assert_array_equal(read(path, columns="z,x", weights="y").rows, ROWS[:, [2, 0]])
        assert read(path, exclude="y").columns == ["x", "z"]
        assert read(path, columns="x,seen").rows[:, 1].all()
        assert "not numeric" in refusal(path, columns="name")


def test_columns_of_unequal_length_are_named(read, refusal, hdf5):
    path = hdf5("a.h5", {"t/x": ROWS[:, 0], "t/y": ROWS[:, 1], "t/z": ROWS[:39, 2]})
    assert "z (39)" in refusal(path, dataset="t")
    assert_array_equal(read(path, dataset="t", columns="x,y").rows, ROWS[:, :2])
    assert_array_equal(read(path, columns="t/x,t/y").rows, ROWS[:, :2])


@pytest.mark.parametrize("encoding", ["array", "csr", "csc"])
def test_anndata(read, tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("hpcluster.store.inputs.converted.transpose._STEP", 16)
    cells, genes = [f"céll{i}" for i in range(40)], [f"ID{i}" for i in range(9)]
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        if encoding == "array":
            file["X"] = COUNTS
        else:
            how = {"encoding-type": f"{encoding}_matrix", "shape": COUNTS.shape}
            matrix = scipy.sparse.coo_array(COUNTS).asformat(encoding)
            put_sparse(file.create_group("X"), matrix, **how)
        file["obsm/X_pca"], file["obs/size"] = ROWS, np.arange(40)
        for frame, names in (("obs", cells), ("var", genes)):
            file[f"{frame}/_index"] = names
            file[frame].attrs["_index"] = "_index"
    found = read(path, weights="obs/size")
    assert_array_equal(found.rows, COUNTS)
    assert_array_equal(found.weights, np.arange(40))
    assert (found.sparse, found.ids, found.columns) == (encoding != "array", cells, genes)
    assert_array_equal(read(path, columns="ID7,ID2").rows, COUNTS[:, [7, 2]])
    reduced = read(path, dataset="obsm/X_pca")
    assert (reduced.rows.shape, reduced.ids, reduced.columns) == ((40, 3), cells, None)


def test_10x_is_stored_by_cell(read, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        put_sparse(file.create_group("matrix"), scipy.sparse.csc_array(COUNTS.T))
        file["matrix/shape"], file["matrix/barcodes"] = (9, 40), np.arange(40).astype("S")
        file["matrix/features/name"] = np.arange(9).astype("S")
    found = read(path)
    assert_array_equal(found.rows, COUNTS)
    assert (found.ids[-1], found.columns[-1]) == ("39", "8")


@pytest.mark.parametrize(("name", "value"), [("indices", 9), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_sparse_matrix_never_reaches_the_kernels(refusal, tmp_path, name, value):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        put_sparse(file.create_group("x"), scipy.sparse.csr_array(COUNTS), shape=COUNTS.shape)
        file["x"][name][5] = value
    assert "damaged" in refusal(path)


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), max_size=6), min_size=1, max_size=6))
def test_sparse_rows_are_sorted_and_their_repeats_added(lines):
    indices = np.array([index for line in lines for index in line], np.int32)
    indptr = np.cumsum([0, *map(len, lines)])
    given = (np.arange(1.0, len(indices) + 1), indices, indptr)
    rows = canonical(Csr(*given, (len(lines), 6)))
    assert_array_equal(densify(rows), scipy.sparse.csr_array(given, (len(lines), 6)).toarray())
    assert (np.diff(rows.row_of_entries() * 6 + rows.indices) > 0).all()


def test_netcdf_packing(read, hdf5):
    path = hdf5("a.nc", {"v": np.array([[0, 10], [-1, -2], [-20, 7]], "i2")})
    with h5py.File(path, "r+") as file:
        file["v"].attrs.update(_FillValue=np.int16(-1), missing_value=np.int16(7), _Unsigned="true")
        file["v"].attrs.update(valid_range=np.int16([0, -6]), scale_factor=0.5, add_offset=100.0)
        file["time"] = [0, 1, 2]
        file["time"].make_scale()
        file["v"].dims[0].attach_scale(file["time"])
    expected = np.array([[100, 105], [np.nan, np.nan], [100 + 65516 / 2, np.nan]])
    assert_array_equal(read(path).rows, expected)
    assert_array_equal(read(path, feature_axis="time").rows, expected[[0, 2]].T)


def test_markers_of_missing_values_match_at_the_stored_precision(read, hdf5):
    path = hdf5("a.h5", {"x": np.float32([[1, -99.9], [2, 3]]), "y": np.uint8([[255, 1], [2, 3]])})
    assert_array_equal(read(path, dataset="x", na_values="-99.9").rows, [[1, np.nan], [2, 3]])
    assert_array_equal(read(path, dataset="y", na_values="255,-1").rows, [[np.nan, 1], [2, 3]])


def test_matlab_stores_the_transpose(read, tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["X"], file["row"], file["title"] = ROWS.T, ROWS[:, :1], np.uint16([[104], [105]])
        sparse = scipy.sparse.csc_array(COUNTS)
        file["S/data"], file["S/ir"], file["S/jc"] = sparse.data, sparse.indices, sparse.indptr
        file["S"].attrs["MATLAB_sparse"] = 40
        for name in file:
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if name == "title" else "double")
    assert_array_equal(read(path, dataset="X").rows, ROWS)
    assert_array_equal(read(path, dataset="row").rows, ROWS[:, :1])
    assert_array_equal(read(path, dataset="S").rows, COUNTS)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle in a data file was run",)


def test_a_pandas_table_keeps_its_column_order_and_runs_no_pickle(read, tmp_path):
    blocks = [("index", "i8"), ("values_block_0", "f8", (2,)), ("values_block_1", "i8", (1,))]
    records = np.zeros(40, blocks)
    records["values_block_0"], records["values_block_1"] = ROWS[:, [0, 2]], ROWS[:, [1]]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["df/table"] = records
        file["df"].attrs["pandas_type"] = np.bytes_("frame_table")
        for node, name, value in (
            ("df", "non_index_axes", [(1, ["a", "b", "c"])]),
            ("df", "levels", Trap()),
            ("df/table", "values_block_0_kind", ["a", "c"]),
            ("df/table", "values_block_1_kind", ["b"]),
        ):
            file[node].attrs[name] = np.bytes_(pickle.dumps(value, 0))
    found = read(path)
    assert_allclose(found.rows, ROWS)
    assert found.columns == ["a", "b", "c"] and found.about.has_ids


def test_a_pandas_fixed_frame(read, hdf5):
    frame = {"axis0": [b"a", b"b", b"c"], "axis1": np.arange(40) * 2}
    frame |= {"block0_items": [b"b"], "block0_values": ROWS[:, [1]]}
    frame |= {"block1_items": [b"a", b"c"], "block1_values": ROWS[:, [0, 2]]}
    path = hdf5("a.h5", {f"df/{name}": values for name, values in frame.items()})
    with h5py.File(path, "r+") as file:
        file["df"].attrs.update(pandas_type="frame", nblocks=2)
    found = read(path)
    assert_array_equal(found.rows, ROWS)
    assert found.ids == list(range(0, 80, 2))


def test_netcdf_masks_its_default_fill_value_and_plain_hdf5_does_not(read, hdf5):
    values = {"v": np.uint16([[1, 65535], [2, 3]])}
    assert_array_equal(read(hdf5("a.nc", values)).rows, [[1, np.nan], [2, 3]])
    assert_array_equal(read(hdf5("a.h5", values)).rows, values["v"])


def test_pytables_booleans_are_bit_fields(read, tmp_path):
    stored = h5py.h5t.create(h5py.h5t.COMPOUND, 10)
    stored.insert(b"x", 0, h5py.h5t.IEEE_F64LE)
    stored.insert(b"flags", 8, h5py.h5t.array_create(h5py.h5t.STD_B8LE, (2,)))
    records = np.array([(1.5, (1, 0)), (2.5, (0, 1))], [("x", "<f8"), ("flags", "u1", (2,))])
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        table = file.create_dataset("t", (2,), h5py.Datatype(stored), chunks=(1,))
        table.id.write(h5py.h5s.ALL, h5py.h5s.ALL, records, stored)
    assert read(path).rows.tolist() == [[1.5], [2.5]]
    assert read(path, columns="flags").rows.tolist() == [[1, 0], [0, 1]]


def test_loom_is_stored_by_gene(read, hdf5):
    cells, genes = [f"cell{i}" for i in range(40)], [f"gene{i}" for i in range(9)]
    content = {"matrix": COUNTS.T, "layers/spliced": 2 * COUNTS.T, "col_attrs/X_umap": ROWS}
    path = hdf5("a.loom", content | {"col_attrs/CellID": cells, "row_attrs/Gene": genes})
    found = read(path)
    assert_array_equal(found.rows, COUNTS)
    assert (found.ids, found.columns) == (cells, genes)
    assert_array_equal(read(path, dataset="layers/spliced").rows, 2 * COUNTS)


def test_a_matlab_table_is_refused_and_a_sparse_matrix_of_zeros_is_read(read, refusal, hdf5):
    path = hdf5("a.mat", {"T": np.uint32([[3707764736, 2, 1, 1, 1, 1]]), "#refs#/a": ROWS})
    with h5py.File(path, "r+") as file:
        file["T"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
    assert "MATLAB table" in refusal(path) and "table2array" in refusal(path, dataset="T")
    path = hdf5("b.mat", {"S/jc": np.zeros(4, "u8")})
    with h5py.File(path, "r+") as file:
        file["S"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(5))
    assert_array_equal(read(path).rows, np.zeros((5, 3)))


def test_npy_with_any_field_names_and_many_fields(read, tmp_path):
    names = ["温度", *(f"measurement_{number}" for number in range(599))]
    rows = np.arange(1800.0).reshape(3, 600)
    with pytest.warns(UserWarning, match="3.0"):
        np.save(tmp_path / "a.npy", np.rec.fromarrays(rows.T, names=names))
    found = read(tmp_path / "a.npy")
    assert_array_equal(found.rows, rows)
    assert found.columns == names


def test_a_model_labels_the_converted_copy_of_its_cube(cli, read, tmp_path):
    np.save(tmp_path / "a.npy", ROWS.reshape(4, 10, 3))
    trained = read(tmp_path / "a.npy", feature_axis="0")
    assert cli("convert", "a.npy", "--feature-axis", "0", "-o", "a.h5").returncode == 0
    assert_array_equal(read(tmp_path / "a.h5", like=trained.about).rows, trained.rows)
