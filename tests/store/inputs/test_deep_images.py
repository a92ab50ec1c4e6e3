"""TIFF, GeoTIFF and images of 16 bits give the values that they store."""

import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 65536, (37, 41, 6)).astype("u2")
STORAGE = {
    "plain": {},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "strips": {"compression": "lzw", "predictor": True, "rowsperstrip": 8},
    "tiles": {"compression": "zlib", "tile": (16, 32), "byteorder": ">"},
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(("dtype", "n_bands"), [("u1", 4), ("u2", 3), ("f4", 6)])
def test_every_band(read, tmp_path, storage, planar, dtype, n_bands):
    pixels = PIXELS[..., :n_bands].astype(dtype)
    stored = pixels if planar == "contig" else pixels.transpose(2, 0, 1)
    how = {"photometric": "rgb" if n_bands < 6 else "minisblack", "planarconfig": planar}
    tifffile.imwrite(tmp_path / "a.tif", stored, **how, **STORAGE[storage])
    found = read(tmp_path / "a.tif")
    assert_array_equal(found.rows, pixels.reshape(-1, n_bands))
    assert found.about.image_shape == (37, 41)
    assert found.columns[2] == ("blue" if n_bands < 6 else "band3")


@pytest.mark.parametrize("writer", ["array", "appended", "pillow"])
def test_every_page(read, tmp_path, writer):
    pages, path = PIXELS.transpose(2, 0, 1), tmp_path / "a.tif"
    if writer == "pillow":
        first, *others = map(Image.fromarray, pages)
        first.save(path, save_all=True, append_images=others, compression="tiff_lzw")
    for part in {"array": [pages], "appended": pages, "pillow": []}[writer]:
        tifffile.imwrite(path, part, append=True, photometric="minisblack")
    volume = read(path)
    assert_array_equal(volume.rows, pages.reshape(-1, 1))
    assert volume.about.grid.row_dims == {"page": 6, "y": 37, "x": 41}
    assert_array_equal(read(path, feature_axis="page").rows, PIXELS.reshape(-1, 6))


def test_channels_are_columns(read, tmp_path):
    stack = PIXELS.transpose(2, 0, 1).reshape(3, 2, 37, 41)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    assert_array_equal(read(tmp_path / "a.tif").rows, np.moveaxis(stack, 1, -1).reshape(-1, 2))
    tifffile.imwrite(tmp_path / "b.tif", PIXELS)  # as 37 pages that are 6 pixels wide
    assert_array_equal(read(tmp_path / "b.tif").rows, PIXELS.reshape(-1, 6))


def test_images_of_different_kinds_are_listed_and_overviews_passed_over(read, refusal, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(PIXELS[..., 0], metadata=None)
        file.write(PIXELS[:7, :9, 0], subfiletype=1, metadata=None)
    assert_array_equal(read(path).rows.ravel(), PIXELS[..., 0].ravel())
    tifffile.imwrite(path, PIXELS[:30, :, 1], append=True, metadata=None)
    assert "1  (30, 41)" in refusal(path)
    assert_array_equal(read(path, dataset="1").rows.ravel(), PIXELS[:30, :, 1].ravel())


@pytest.mark.parametrize(("dtype", "nodata"), [("i2", "-9999"), ("f4", "-3.4028234663852886e+38")])
def test_a_geotiff(read, tmp_path, dtype, nodata):
    heights = (PIXELS[..., 0] // 8).astype(dtype)
    heights[:3] = float(nodata)
    tags = [[33550, 12, 3, [30.0, 20.0, 0.0]], [33922, 12, 6, [0.0, 0.0, 0.0, 500.0, 900.0, 0.0]]]
    extra = [(*tag, True) for tag in (*tags, (42113, 2, 0, nodata))]
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=extra)
    found = read(tmp_path / "a.tif")
    assert np.isnan(found.rows[: 3 * 41]).all()
    assert_array_equal(found.rows[3 * 41 :, 0], heights[3:].ravel())
    grid = found.about.grid
    assert grid.geotiff_tags == tags
    assert [grid.coordinates[name].values[1] for name in "xy"] == [545, 870]


@pytest.mark.parametrize("storage", ["plain", "tiles"])
def test_pixels_that_the_files_mask_hides_are_missing(read, tmp_path, storage):
    shown = PIXELS[..., 5] > 9000
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        how = {"metadata": None} | ({"tile": (16, 16)} if storage == "tiles" else {})
        file.write(PIXELS[..., :3], photometric="rgb", **how)
        file.write(shown, subfiletype=4, photometric="mask", **how)
    expected = np.where(shown[..., None], PIXELS[..., :3], np.nan)
    assert_array_equal(read(path).rows, expected.reshape(-1, 3))


@pytest.mark.parametrize("mode", ["P", "1"])
def test_a_palette_gives_its_colours(read, tmp_path, mode):
    image = Image.fromarray(PIXELS[..., :3].astype("u1")).convert(mode)
    image.save(tmp_path / "a.tif")
    expected = np.asarray(image.convert("RGB" if mode == "P" else "L"))
    assert_array_equal(read(tmp_path / "a.tif").rows, expected.reshape(37 * 41, -1))


@pytest.mark.parametrize("storage", ["plain", "tiles"])
def test_a_cut_tiff_is_named(refusal, tmp_path, storage):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS[..., 0], **STORAGE[storage])
    os.truncate(path, path.stat().st_size - 100)
    assert "a.tif is cut short" in refusal(path)


def test_a_tiff_cut_between_its_pages_is_named(refusal, tmp_path):
    for number in range(4):
        tifffile.imwrite(
            path := tmp_path / "a.tif", PIXELS[..., number], append=True, metadata=None
        )
    with tifffile.TiffFile(path) as file:
        os.truncate(path, file.pages[2].offset)
    assert "a.tif, which may be damaged" in refusal(path)


@pytest.mark.parametrize(("n_channels", "n_read"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_png_of_16_bits(read, write, n_channels, n_read):
    path = write("a.png", bytes(imagecodecs.png_encode(PIXELS[..., :n_channels].copy())))
    assert_array_equal(read(path).rows, PIXELS[..., :n_read].reshape(-1, n_read))


def test_ppm_of_16_bits(read, write):
    path = write("a.ppm", b"P6\n41 37\n65535\n" + PIXELS[..., :3].astype(">u2").tobytes())
    assert_array_equal(read(path).rows, PIXELS[..., :3].reshape(-1, 3))
