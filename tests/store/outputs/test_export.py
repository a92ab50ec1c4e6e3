"""Each export, opened by the library that users would open it with."""

import math
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcluster.store.outputs.export import Export, pieces_of

OLD = Path(__file__).parents[2] / "formats" / "0.1.0"
LAND = np.add.outer(np.arange(18), np.arange(20)) % 7 == 0

pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")


@pytest.fixture
def run(cli, monkeypatch):
    """Runs a command that must succeed. Pieces are small, so that each export has several."""
    monkeypatch.setattr("hpcluster.store.outputs.export.rows_at_once", lambda *_: 130)

    def run(command):
        done = cli(*command.split())
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def xarray():
    return pytest.importorskip("xarray")


@pytest.fixture
def ocean(run, xarray):
    """A field of (time, lat, lon) with land, in ocean.nc."""
    values = np.random.default_rng(0).normal(size=(6, 18, 20))
    values[:, LAND] = np.nan
    coordinates = {
        "time": pd.date_range("2001-01-01", periods=6),
        "lat": ("lat", 85 - 10.0 * np.arange(18), {"units": "degrees_north"}),
        "lon": ("lon", 9 + 18.0 * np.arange(20), {"units": "degrees_east"}),
    }
    field = xarray.Dataset({"sst": (("time", "lat", "lon"), values)}, coordinates)
    field.to_netcdf("ocean.nc")
    return field


def read(path, name="labels"):
    with h5py.File(path) as file:
        return file[name][()]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 50))
def test_pieces_are_boxes_of_consecutive_rows(shape, most):
    rows = np.arange(math.prod(shape)).reshape(shape)
    pieces = list(pieces_of(tuple(shape), most))
    assert [row for it in pieces for row in range(it.start, it.stop)] == list(range(rows.size))
    for piece in pieces:
        assert rows[piece.box].ravel().tolist() == list(range(piece.start, piece.stop))
        assert piece.stop - piece.start <= most


@pytest.mark.parametrize("name", ["map.nc", "map.zarr"])
def test_a_map_keeps_its_coordinates_and_its_land(run, ocean, xarray, name):
    run("kmeans ocean.nc --feature-axis time -k 3 --missing skip -o fit.h5")
    run(f"export fit.h5 -o {name}")
    run(f"predict fit.h5 ocean.nc --scores -o {name} --overwrite")
    with xarray.open_dataset(name) as exported:
        assert exported.label.dims == ("lat", "lon")
        assert exported.lat.identical(ocean.lat) and exported.lon.identical(ocean.lon)
        np.testing.assert_array_equal(exported.label.fillna(-1), read("fit.h5").reshape(18, 20))
        for variable in exported.label, exported.distance:
            np.testing.assert_array_equal(variable.isnull(), LAND)
    assert {path.name for path in Path().iterdir()} == {"ocean.nc", "fit.h5", name}


@pytest.mark.parametrize("ending", [".nc", ".zarr"])
def test_regimes_are_dated_and_their_centres_are_maps(run, ocean, xarray, ending):
    run("kmeans ocean.nc --feature-axis lat,lon -k 2 -o fit.h5")
    run(f"export fit.h5 -o days{ending}")
    run(f"export fit.h5 -o maps{ending} --centers")
    with xarray.open_dataset(f"days{ending}") as days, xarray.open_dataset(f"maps{ending}") as maps:
        means = ocean.sst.groupby(days.label).mean()
        assert maps.centers.dims == ("cluster", "lat", "lon") and maps.lat.identical(ocean.lat)
        np.testing.assert_allclose(maps.centers, means)


def test_latitudes_and_longitudes_become_a_georeference(run, ocean):
    rasterio = pytest.importorskip("rasterio")
    run("kmeans ocean.nc --feature-axis time -k 3 --missing skip -o map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.crs.to_epsg() == 4326 and raster.xy(2, 3) == (63, 65)
        np.testing.assert_array_equal(raster.read(1, masked=True).mask, LAND)


def test_degrees_on_another_body_are_not_placed_on_the_earth(run, ocean):
    rasterio = pytest.importorskip("rasterio")
    mars = ocean.assign_coords(crs=((), 0, {"crs_wkt": 'GEOGCS["Mars 2000"]'}))
    mars.sst.assign_attrs(grid_mapping="crs").to_netcdf("mars.nc")
    run("kmeans mars.nc --feature-axis time -k 3 --missing skip -o map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.crs is None and raster.xy(2, 3) == (63, 65)


def test_a_scene_keeps_its_georeference(run):
    rasterio = pytest.importorskip("rasterio")
    bands = np.random.default_rng(0).integers(1, 999, (5, 37, 300), np.int16)
    bands[:, 3, 280:] = -9999
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    with rasterio.open("scene.tif", "w", "GTiff", 300, 37, 5, dtype="int16", **place) as scene:
        scene.nodata = -9999
        scene.write(bands)
    run("kmeans scene.tif -k 4 --missing skip -o fit.h5")
    run("export fit.h5 -o classes.tif")
    with rasterio.open("classes.tif") as raster:
        assert (raster.crs, raster.transform) == (place["crs"], place["transform"])
        labels = raster.read(1, masked=True)
    np.testing.assert_array_equal(labels.data, read("fit.h5").reshape(37, 300))
    np.testing.assert_array_equal(labels.mask, bands[0] == -9999)
    run("export fit.h5 -o classes.nc")
    run("kmeans classes.nc --dataset label --feature-axis none -k 4 --missing skip -o again.tif")
    for name in "netcdf:classes.nc:label", "again.tif":
        with rasterio.open(name) as raster:
            assert (raster.crs, raster.transform) == (place["crs"], place["transform"])


def test_a_volume_keeps_its_shape(run):
    tifffile = pytest.importorskip("tifffile")
    np.save("volume.npy", np.random.default_rng(0).normal(size=(3, 20, 4, 2)))
    run("kmeans volume.npy --feature-axis 3 -k 3 -o fit.h5")
    for name in "labels.tif", "labels.npy", "centers.npy --centers", "centers.csv --centers":
        run(f"export fit.h5 -o {name}")
    for labels in tifffile.imread("labels.tif"), np.load("labels.npy"):
        np.testing.assert_array_equal(labels, read("fit.h5").reshape(3, 20, 4))
    np.testing.assert_array_equal(np.load("centers.npy"), read("fit.h5", "centers"))
    np.testing.assert_allclose(pd.read_csv("centers.csv").iloc[:, 2:], read("fit.h5", "centers"))


def test_rows_of_several_files_say_whose_they_are(run, xarray):
    anndata = pytest.importorskip("anndata")
    table = pd.DataFrame({"id": [f"é{row}" for row in range(300)], "x": np.arange(300.0) % 11})
    table.loc[7, "x"] = np.nan
    table[:100].to_csv("=a.csv", index=False)
    table[100:].to_csv("b.csv", index=False)
    run("kmeans =a.csv b.csv -k 3 --missing skip -o fit.h5")
    for name in "out.csv", "out.h5ad", "out.nc", "out.zarr":
        run(f"export fit.h5 -o {name}")
    lines, obs = pd.read_csv("out.csv"), anndata.read_h5ad("out.h5ad").obs
    assert lines["file"].tolist() == ["'=a.csv"] * 100 + ["b.csv"] * 200
    assert obs["file"].tolist() == ["=a.csv"] * 100 + ["b.csv"] * 200
    assert (
        lines["row_in_file"].tolist() == obs["row_in_file"].tolist() == [*range(100), *range(200)]
    )
    assert obs.index.tolist() == table["id"].tolist()
    assert obs.index[obs["label"].isna()].tolist() == ["é7"]
    np.testing.assert_array_equal(obs["label"].astype(float).fillna(-1), read("fit.h5"))
    for name in "out.nc", "out.zarr":
        with xarray.open_dataset(name) as exported:
            assert exported.label.id.values.tolist() == table["id"].tolist()


def test_version_1_exports_its_shape_and_says_what_it_lacks(run, xarray):
    assert "no dimension names" in run(f"export {OLD}/cube.h5 -o cube.nc").stdout
    with xarray.open_dataset("cube.nc") as exported:
        assert exported.label.ndim > 1
        np.testing.assert_array_equal(exported.label.values.ravel(), read(OLD / "cube.h5"))


def test_what_cannot_be_written_is_refused_and_the_input_is_spared(cli, run):
    np.save("rows.npy", np.arange(40.0).reshape(20, 2))
    run("kmeans rows.npy -k 2 -o fit.h5")
    Path("mine.zarr").mkdir()
    for words, cause in {
        "kmeans rows.npy -k 2 -o flat.tif": "no grid",
        "export fit.h5 -o out.xlsx": "tells no format",
        "export fit.h5 -o out.h5ad --centers": "centres cannot",
        "export fit.h5 -o rows.npy --overwrite": "is an input",
        "export fit.h5 -o mine.zarr --overwrite": "is a folder",
    }.items():
        done = cli(*words.split())
        assert done.returncode == 2 and cause in done.stderr
    assert {path.name for path in Path().iterdir()} == {"rows.npy", "fit.h5", "mine.zarr"}


@pytest.mark.parametrize("name", ["out.zarr", "out.nc", "out.tif", "out.csv"])
def test_a_signal_stops_an_export_and_leaves_nothing(cli, run, monkeypatch, name):
    np.save("picture.npy", np.random.default_rng(0).normal(size=(40, 30, 2)))
    run("kmeans picture.npy --feature-axis 2 -k 2 -o fit.h5")
    advance = Export.advance

    def signal_and_advance(self, done, total):
        if done:
            os.kill(os.getpid(), signal.SIGTERM)
        advance(self, done, total)

    monkeypatch.setattr(Export, "advance", signal_and_advance)
    assert cli("export", "fit.h5", "-o", name).returncode == 75
    assert {path.name for path in Path().iterdir()} == {"picture.npy", "fit.h5"}
