"""netCDF 3 and 4 read as netCDF4-python reads them, and pair their variables by dimension name."""

import os
import resource
import warnings

import netCDF4
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hpcluster.store.results import read_result

FORMS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
RNG = np.random.default_rng(0)
CUBE = ("time", "lat", "lon")
SST, WIND = RNG.normal(size=(2, 7, 4, 4))  # square, so that a mispairing keeps its shape
AREA, LAT = RNG.uniform(1, 2, (4, 4)), np.array([-60.0, -20, 10, 50])
LAND = RNG.random((4, 4)) < 0.3


@pytest.fixture
def netcdf(tmp_path):
    """netcdf(name, variable=(dimensions, values, attributes)) is the path of a new file."""

    def netcdf(name="a.nc", form="NETCDF4", **variables):
        with netCDF4.Dataset(tmp_path / name, "w", format=form) as file:
            file.title = "Dépôt"
            for key, (dims, values, *more) in variables.items():
                values, attributes = np.asarray(values), dict(*more)
                for dim, size in zip(dims, values.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, None if dim == "time" else size)
                fill = attributes.pop("_FillValue", None)
                variable = file.createVariable(key, values.dtype, dims, fill_value=fill)
                variable.set_auto_maskandscale(False)
                variable.setncatts(attributes)
                variable[...] = values
        return tmp_path / name

    return netcdf


def as_the_library_reads(path, name):
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        return np.ma.filled(file[name][...].astype(float), np.nan)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "valid",
    [{"valid_range": np.float32([185.16, 331.16])}, {"valid_min": -20000.0}, {"valid_max": 0.5}],
)
def test_packed_values(read, netcdf, form, valid):
    packed = np.random.default_rng(1).integers(-30000, 30000, (9, 4, 3)).astype("i2")
    packed[2, 1] = -999
    how = {"scale_factor": np.float32(0.01), "add_offset": np.float32(270), "_FillValue": -999}
    path = netcdf(form=form, air=(CUBE, packed, how | valid))
    expected = as_the_library_reads(path, "air")
    assert np.isnan(expected).mean() < 0.3
    assert_array_equal(read(path).rows, expected.reshape(-1, 3))
    assert_array_equal(read(path, feature_axis="time").rows, expected.reshape(9, -1).T)


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("n_bytes", [8, 500])
def test_netcdf_3_that_is_cut_short(refusal, netcdf, form, n_bytes):
    path = netcdf(form=form, lat=(["lat"], LAT, {"units": "degrees_north"}), sst=(CUBE, SST))
    os.truncate(path, path.stat().st_size - n_bytes)
    assert "a.nc is cut short" in refusal(path)


@pytest.fixture(params=FORMS[:2])
def ocean(netcdf, request):
    return netcdf(
        form=request.param,
        time=(["time"], np.arange(7.0), {"units": "days since 2001-01-01"}),
        lat=(["lat"], LAT, {"units": "degrees_north"}),
        crs=([], np.int32(0), {"grid_mapping_name": "latitude_longitude"}),
        sst=(CUBE, SST, {"grid_mapping": "crs"}),
        wind=(("time", "lon", "lat"), WIND.transpose(0, 2, 1)),
        wet=(CUBE, np.where(LAND, np.nan, SST)),
        area=(("lon", "lat"), AREA.T),
        sea=(("lon", "lat"), (~LAND.T).astype("i1")),
        band=(["lat"], AREA[:, 0]),
    )


def test_weights_and_masks_are_matched_by_name_and_broadcast(read, refusal, ocean):
    cells = {"dataset": "sst", "feature_axis": "time"}
    assert_array_equal(read(ocean, weights="area", **cells).weights, AREA.ravel())
    assert_array_equal(read(ocean, weights="band", **cells).weights, AREA[:, 0].repeat(4))
    cosines = np.cos(np.radians(LAT)).repeat(4)
    assert_allclose(read(ocean, weights="cos(lat)", **cells).weights, cosines)
    assert_array_equal(read(ocean, mask="sea", **cells).mask, ~LAND.ravel())
    every = read(ocean, dataset="sst", feature_axis="none", weights="area")
    assert_array_equal(every.weights, np.tile(AREA.ravel(), 7))
    assert "(time 7)" in refusal(ocean, weights="time", **cells)


def test_variables_in_different_orders(read, ocean):
    found = read(ocean, columns="sst,wind,area,band", feature_axis="time")
    expected = np.c_[
        SST.reshape(7, -1).T, WIND.reshape(7, -1).T, AREA.ravel(), AREA[:, 0].repeat(4)
    ]
    assert_array_equal(found.rows, expected)
    found = read(ocean, columns="wind,sst", feature_axis="lat,lon", column_weights="area")
    assert_array_equal(found.rows, np.c_[WIND.reshape(7, -1), SST.reshape(7, -1)])
    assert_array_equal(found.about.column_weights, np.tile(AREA.ravel(), 2))


def test_columns_that_are_always_missing_are_left_out_and_counted(read, ocean):
    sea = ~LAND.ravel()
    for choice, reason in (({"dataset": "wet"}, "missing"), ({"mask": "sea"}, "masked")):
        how = {"dataset": "sst", "feature_axis": "lat,lon"} | choice
        found = read(ocean, column_weights="area", **how)
        assert_array_equal(found.rows, SST.reshape(7, -1)[:, sea])
        assert_array_equal(found.about.column_weights, AREA.ravel()[sea])
        assert_array_equal(found.about.grid.places, np.flatnonzero(sea))
        assert f"{LAND.sum()} columns are {reason}" in found.notes and found.mask is None
        new = read(ocean, dataset="wind", like=found.about)
        assert_array_equal(new.rows, WIND.reshape(7, -1)[:, sea])


def test_a_column_with_one_late_value_stays(read, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcluster.store.inputs.empty_columns._STEP_BYTES", 100)
    rows = np.c_[np.arange(50.0), np.full((50, 2), np.nan)]
    rows[-1, 2] = 1
    np.save(tmp_path / "a.npy", rows)
    assert_array_equal(read(tmp_path / "a.npy").rows, rows[:, [0, 2]])


@pytest.mark.parametrize("converted", [False, True])
def test_a_result_keeps_dimensions_and_coordinates(cli, ocean, converted):
    words = [ocean, "--dataset", "sst", "--feature-axis", "time"]
    if converted:
        assert cli("convert", *words, "-o", "copy.h5").returncode == 0
    assert (
        cli("kmeans", *["copy.h5"] if converted else words, "-k", 2, "-o", "r.h5").returncode == 0
    )
    grid = read_result("r.h5").about.grid
    assert (grid.row_dims, grid.column_dims) == ({"lat": 4, "lon": 4}, {"time": 7})
    assert list(grid.coordinates_on(grid.row_dims)) == ["lat", "crs"]
    assert_array_equal(grid.coordinates["lat"].values, LAT)
    assert grid.coordinates["time"].attributes == {"units": "days since 2001-01-01"}
    mapping = grid.coordinates[grid.grid_mapping]
    assert mapping.attributes == {"grid_mapping_name": "latitude_longitude"}


def test_new_rows_keep_the_training_columns_whatever_their_order_of_axes(read, refusal, netcdf):
    like = read(netcdf(lat=(["lat"], LAT), v=(CUBE, SST)), feature_axis="1,2").about
    turned = netcdf("b.nc", v=(("time", "lon", "lat"), SST.transpose(0, 2, 1)))
    assert_array_equal(read(turned, like=like).rows, SST.reshape(7, -1))
    flipped = netcdf("c.nc", lat=(["lat"], LAT[::-1]), v=(CUBE, SST[:, ::-1]))
    assert "lat in another order" in refusal(flipped, like=like)


def year(netcdf, number, days, lat=LAT, form="NETCDF4", since=2000):
    how = {"scale_factor": 1.0 / number, "_FillValue": -1}
    return netcdf(
        f"{number}.nc",
        form,
        time=(["time"], np.arange(7.0)[days], {"units": f"days since {since}-01-01"}),
        lat=(["lat"], lat),
        v=(CUBE, (np.arange(112).reshape(7, 4, 4)[days] * number).astype("i2"), how),
        area=(("lat", "lon"), AREA),
    )


def test_yearly_files_are_joined_along_time(read, netcdf):
    whole = np.arange(112).reshape(7, -1)
    files = [year(netcdf, 1, np.s_[:2]), year(netcdf, 2, np.s_[2:4], form=FORMS[1])]
    files.append(year(netcdf, 4, np.s_[4:]))
    found = read(*files, feature_axis="time", weights="area")
    assert_array_equal(found.rows, whole.T)
    assert_array_equal(found.weights, AREA.ravel())
    assert_array_equal(found.about.grid.coordinates["time"].values, np.arange(7))
    assert "joined along time" in found.notes
    assert_array_equal(read(*files, like=found.about).rows, whole.T)
    stacked = read(*files, dataset="v", feature_axis="lat,lon")
    assert_array_equal(stacked.rows, whole)
    assert_array_equal(stacked.about.grid.coordinates["time"].values, np.arange(7))


def test_years_that_each_count_from_their_own_start_or_have_no_times(read, netcdf):
    files = [year(netcdf, n, np.s_[:2], since=2000 + n) for n in (1, 2)]
    assert read(*files, dataset="v", feature_axis="time").rows.shape == (16, 4)
    times = read(*files, dataset="v", feature_axis="lat,lon").about.grid.coordinates["time"]
    assert (times.values.tolist(), times.attributes["units"][11:15]) == ([0, 1, 365, 366], "2001")
    bare = [netcdf(f"{n}.nc", v=(CUBE, part)) for n, part in enumerate((SST, WIND))]
    assert_array_equal(read(*bare, feature_axis="time").rows, np.r_[SST, WIND].reshape(14, -1).T)


def test_a_series_of_more_files_than_can_be_open(read, netcdf, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcluster.store.inputs.direct.handles._MAX_OPEN", 4)
    for day in range(60):
        lat = (LAT / 3).astype("f4" if day % 2 else "f8")
        netcdf(f"{day}.nc", FORMS[day % 3], lat=(["lat"], lat), v=(CUBE, SST[:1] + day))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 16, limits[1]))  # noqa: PTH208
    try:
        found = read(tmp_path, feature_axis="time")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(found.rows, SST[0].reshape(-1, 1) + np.arange(60))


def test_tiles_are_stacked_and_a_mosaic_of_years_is_a_question(read, refusal, netcdf):
    tiles = [year(netcdf, 1, np.s_[:2]), year(netcdf, 2, np.s_[:2], LAT + 200)]
    found = read(*tiles, dataset="v", feature_axis="time")
    assert found.rows.shape == (32, 2) and found.about.grid.row_dims == {"lat": 8, "lon": 4}
    flipped = year(netcdf, 8, np.s_[2:4], LAT[::-1])
    assert "lat in another order" in refusal(tiles[0], flipped, dataset="v", feature_axis="time")
    later = year(netcdf, 4, np.s_[2:4])
    assert "4.nc continues" in refusal(*tiles, later, dataset="v", feature_axis="time")
