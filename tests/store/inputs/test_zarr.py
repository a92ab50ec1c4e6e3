"""Zarr 2 and 3 read as the zarr library reads them, with xarray's and AnnData's conventions."""

import base64
import struct

import numpy as np
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

CUBE = np.random.default_rng(0).integers(1, 100, (6, 9, 5))
pytestmark = pytest.mark.parametrize("version", [2, 3])


@pytest.mark.parametrize("least_chunk", [0, 1 << 18])
def test_an_array(read, tmp_path, monkeypatch, version, least_chunk):
    monkeypatch.setattr("hpcluster.store.inputs.formats.zarr._SMALL_CHUNK_BYTES", least_chunk)
    how = {"order": "F"} if version == 2 else {"shards": (4, 8, 3)}
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=CUBE.astype("f2"), chunks=(2, 4, 3), zarr_format=version, **how)
    assert_array_equal(read(path).rows, CUBE.reshape(-1, 5))
    assert_array_equal(read(path, feature_axis="0").rows, CUBE.reshape(6, -1).T)


def test_a_folder_of_stores_and_their_damage(read, refusal, tmp_path, version):
    for number, part in enumerate(CUBE[:2]):
        zarr.create_array(
            tmp_path / f"{number}.zarr", data=part, chunks=(5, 5), zarr_format=version
        )
    before = read(tmp_path)
    assert_array_equal(before.rows, CUBE[:2].reshape(-1, 5))
    chunk = tmp_path / "1.zarr" / ("1.0" if version == 2 else "c/1/0")
    chunk.write_bytes(chunk.read_bytes()[:20])
    assert "1.zarr" in refusal(tmp_path) and "damaged" in refusal(tmp_path)
    chunk.unlink()
    found = read(tmp_path / "1.zarr")
    assert_array_equal(found.rows, zarr.open(tmp_path / "1.zarr")[:])
    assert "1 of the 2 chunk files" in found.notes
    assert read(tmp_path).about.fingerprint != before.about.fingerprint


def test_xarrays_conventions(read, tmp_path, version):
    group = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=version)

    def put(name, dims, values, fill=None, **attributes):
        how = {"fill_value": fill} if version == 2 else {"dimension_names": dims}
        if version == 2:
            attributes["_ARRAY_DIMENSIONS"] = dims
        elif fill is not None:
            attributes["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
        group.create_array(name, data=values, attributes=attributes, **how)

    put("v", ["time", "y", "x"], CUBE.astype("f4"), 7.0, scale_factor=0.5, coordinates="lat")
    put("lat", ["y", "x"], CUBE[0] / 2, units="degrees_north")
    put("x", ["x"], np.arange(5))
    expected = np.where(CUBE == 7, np.nan, CUBE / 2).reshape(6, -1).T
    for named in (path, path / "v"):
        found = read(named, feature_axis="time", weights="x")
        assert_array_equal(found.rows, expected)
        assert_array_equal(found.weights, np.tile(np.arange(5), 9))
        assert_array_equal(found.about.grid.coordinates["lat"].values, CUBE[0] / 2)
        by_area = read(named, feature_axis="time", weights="cos(lat)")
        assert_array_equal(by_area.weights, np.cos(np.radians(CUBE[0] / 2)).ravel())


@pytest.mark.parametrize("encoding", ["csr", "csc"])
def test_anndata(read, tmp_path, version, encoding):
    counts = CUBE[0] * (CUBE[1] > 60)
    matrix = scipy.sparse.coo_array(counts).asformat(encoding)
    root = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=version)
    x = root.create_group("X", attributes={"encoding-type": f"{encoding}_matrix", "shape": [9, 5]})
    for name in ("data", "indices", "indptr"):
        x.create_array(name, data=getattr(matrix, name), chunks=(2,))
    cells, genes = [f"céll{i}" for i in range(9)], list("abcde")
    for frame, names in (("obs", cells), ("var", genes)):
        index = root.create_group(frame, attributes={"_index": "name"})
        index.create_array("name", shape=(len(names),), dtype=str)[:] = np.array(names, object)
    found = read(path)
    assert_array_equal(found.rows, counts)
    assert (found.sparse, found.ids, found.columns) == (True, cells, genes)
