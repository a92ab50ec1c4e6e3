"""FITS tables and images read as Astropy reads them."""

import os

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_array_equal

RNG = np.random.default_rng(0)
N = 400
IDS = (np.arange(N) + (1 << 62) + 1).astype("u8")
FLUX, COUNT = RNG.random((N, 2)).astype("f4"), RNG.integers(0, 65536, N).astype("u2")


@pytest.fixture
def catalogue(tmp_path):
    table = fits.BinTableHDU.from_columns(
        [
            fits.Column("source_id", "K", array=IDS, bzero=1 << 63),
            fits.Column("name", "4A", array=["star"] * N),
            fits.Column("track", "PJ()", array=[[1] * (row % 3) for row in range(N)]),
            fits.Column("flux", "2E", array=FLUX),
            fits.Column("bits", "11X", array=np.zeros((N, 11), bool)),
            fits.Column("count", "I", array=COUNT, bzero=1 << 15),
            fits.Column("rank", "J", array=np.arange(N) % 5, null=4),
            fits.Column("scaled", "I", array=np.arange(N)),
            fits.Column("good", "L", array=COUNT % 2 == 1),
        ],
        name="STARS",
    )
    table.writeto(path := tmp_path / "a.fits")
    fits.setval(path, "TSCAL8", value=0.25, ext=1)
    return path


def test_a_binary_table(read, refusal, catalogue):
    stars, found = fits.getdata(catalogue), read(catalogue)
    rank = np.where(stars["rank"] == 4, np.nan, stars["rank"])
    assert_array_equal(found.rows, np.c_[stars["flux"], stars["count"], rank, stars["scaled"]])
    assert found.ids == IDS.tolist()
    assert_array_equal(read(catalogue, columns="good").rows[:, 0], stars["good"])
    assert_array_equal(read(catalogue, mask="good").mask, stars["good"])
    assert "not numeric" in refusal(catalogue, columns="track")


def test_a_cut_table_is_named(refusal, catalogue):
    os.truncate(catalogue, 12_000)
    assert "a.fits is cut short" in refusal(catalogue)


def test_several_units_are_listed(read, refusal, catalogue):
    columns = [fits.Column("x", "F8.2", array=[1.25, 2]), fits.Column("n", "I4", array=[3, 4])]
    cube = COUNT.reshape(4, 10, 10)
    with fits.open(catalogue, mode="append") as file:
        file.append(fits.TableHDU.from_columns(columns, name="TEXT"))
        file.append(fits.ImageHDU(cube, name="CUBE"))
    assert "2  TEXT" in refusal(catalogue)
    assert read(catalogue, dataset="text").rows.tolist() == [[1.25, 3], [2, 4]]
    assert_array_equal(read(catalogue, dataset="3", feature_axis="0").rows, cube.reshape(4, -1).T)


@pytest.mark.parametrize("kind", [fits.PrimaryHDU, fits.CompImageHDU])
def test_an_image(read, tmp_path, kind):
    kind(COUNT.reshape(40, 10)).writeto(tmp_path / "a.fits")
    assert_array_equal(read(tmp_path / "a.fits").rows, COUNT.reshape(40, 10))
