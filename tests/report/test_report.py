import base64
import dataclasses
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reference import blobs
from scipy import io, sparse
from scipy.spatial.distance import cdist

from hpcluster.core.monitor import Monitor
from hpcluster.report.maps import read_plane
from hpcluster.report.profiles import Profile
from hpcluster.report.quality import quality_of
from hpcluster.store.results import open_result, read_result


class Page(HTMLParser):
    """A report's tags, its text, and the text in each of its figures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.figures = set(), "", {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert attributes.get("href", "#").startswith("#")
        if tag == "section":
            self._section = attributes["id"]
        if "src" in attributes:
            drawing = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            self.figures[self._section] = "".join(ElementTree.fromstring(drawing).itertext())
            assert "mathdefault" not in self.figures[self._section]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_users_text_stays_text(cli, tmp_path):
    names = ["<script>alert(1)</script>", r"$\x$ {{ 7*7 }} 收入"]
    ids = ["<i>low</i>", "b", "c", "d", "<u>high</u>", "f"]
    rows = [[1, 1], [0, 0], [2, 2], [50, 70], [51, 71], [52, 72]]
    pd.DataFrame(rows, columns=names).assign(id=ids).to_parquet("<s>.parquet")
    cli("kmeans", "<s>.parquet", "-k", 2, "-o", "fit.h5")
    (tmp_path / "<s>.parquet").unlink()
    assert cli("report", "fit.h5", "--figures", "out", "--format", "pdf").returncode == 0
    page = Page(tmp_path / "fit.html")
    assert not page.tags & {"script", "i", "u", "s", "link"}
    for text in *names, "<i>low</i>, b, c", "<u>high</u>, d, f", "kmeans '<s>.parquet' -k 2":
        assert text in page.text
    assert set(page.figures) == {"view", "sizes", "profiles", "time"}
    assert all(name in page.figures[figure] for name in names for figure in ("view", "profiles"))
    saved = {path.stem: path.read_bytes()[:4] for path in (tmp_path / "out").iterdir()}
    assert saved == dict.fromkeys(page.figures, b"%PDF")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("d", "words"), [(1, "-k 1"), (5, "-k 300 --no-sample --max-iter 2")])
def test_extreme_results_have_reports(cli, tmp_path, d, words):
    np.save("rows.npy", blobs(2000, d, 3)[0])
    cli("kmeans", "rows.npy", *words.split(), "--init", "random", "-o", "fit.h5")
    assert cli("report", "fit.h5").returncode == 0
    assert (tmp_path / "fit.html").read_text().count('class="dot"') == int(words.split()[1])
    with h5py.File("fit.h5") as file:
        assert ("sample" in file) == ("--no-sample" not in words)


def test_the_sample_is_bounded_and_misses_no_small_cluster(cli, tmp_path):
    rows = np.random.default_rng(0).normal(size=(123_468, 4)).astype(np.float32) * [1, 2, 3, 4]
    rows[5000:5012] += 1000
    np.save("rows.npy", rows)
    np.save("start.npy", rows[[0, 5000]])
    cli("kmeans", "rows.npy", "--init", "start.npy", "-o", "fit.h5")
    result = read_result("fit.h5")
    assert np.bincount(result.sample.labels).tolist() == [6000, 12]
    np.testing.assert_array_equal(result.sample.rows, rows[result.sample.numbers])
    assert np.histogram(result.sample.numbers, 4)[0].min() > 1400
    np.testing.assert_allclose(Profile(result).deviations, rows.std(axis=0), 1e-4)
    assert cli("report", "fit.h5").returncode == 0
    assert "leaves out 12 far rows" in Page(tmp_path / "fit.html").text


def test_an_image_is_shown_segmented(cli, tmp_path):
    pixels = np.zeros((30, 40, 3), np.uint8)
    pixels[:10, 20:] = 200, 30, 30
    Image.fromarray(pixels).save("flag.png")
    cli("kmeans", "flag.png", "-k", 2, "-o", "fit.h5")
    with open_result("fit.h5") as file:
        thinned = read_plane(file, 0, 30, 40, step=4)
    np.testing.assert_array_equal(thinned != thinned[0, 0], pixels[::4, ::4, 0] > 0)
    assert cli("report", "fit.h5").returncode == 0
    page = Page(tmp_path / "fit.html")
    assert "picture" in page.figures and re.search("30 × 40 pixels", page.text)


def test_clubs_shows_its_blocks_tree_and_outliers(cli, tmp_path):
    cli("generate", "-o", "rows.h5", "--rows", 5000, "--dims", 3, "--clusters", 4)
    cli("clubs", "rows.h5", "--scale", "standard", "-o", "fit.h5")
    assert cli("report", "fit.h5").returncode == 0
    page = Page(tmp_path / "fit.html")
    assert {"blocks", "tree"} < set(page.figures) and "Outliers are grey" in page.text


def test_sparse_counts_get_the_dense_rows_report(cli, tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(4000) % 4
    rates = np.tile(rng.choice([0.0005, 0.05], 400), (4, 1))
    rates[range(4), [10, 20, 30, 40]] = 6
    counts = rng.poisson(rates[truth]).astype(np.float64)
    np.save("dense.npy", counts)
    np.save("start.npy", rates)
    io.mmwrite("sparse.mtx", sparse.coo_array(counts))
    pages = []
    for name in "dense.npy", "sparse.mtx":
        cli("kmeans", name, "--init", "start.npy", "-o", "fit.h5", "--overwrite")
        assert cli("report", "fit.h5", "--overwrite").returncode == 0
        pages.append(Page(tmp_path / "fit.html"))
        result = read_result("fit.h5")
        deviations = counts.std(axis=0)
        np.testing.assert_allclose(result.measures.deviations, deviations, 1e-6, 1e-12)
        from_sample = Profile(dataclasses.replace(result, measures=None)).deviations
        np.testing.assert_allclose(from_sample[deviations > 0.1], deviations[deviations > 0.1], 0.2)
    dense, table = (page.text.split("Marked by")[1].split("Sizes")[0] for page in pages)
    assert dense == table and set(re.findall(r"col (\d+)", table)) == {"10", "20", "30", "40"}
    assert (
        pages[0].figures["profiles"].split("cluster")[1]
        == pages[1].figures["profiles"].split("cluster")[1]
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_radii_neighbours_and_typical_rows_come_from_all_rows(cli, metric):
    rows = blobs(20_000, 4, 5)[0].astype(float)
    rows[::7, 0] = np.nan
    np.save("rows.npy", rows)
    cli("kmeans", "rows.npy", "-k", 6, "--metric", metric, "--missing", "skip", "-o", "fit.h5")
    result, measure = read_result("fit.h5"), metric.replace("manhattan", "cityblock")
    distances = np.nan_to_num(cdist(rows, result.centers, measure), nan=np.inf)
    own = np.where(distances == distances.min(axis=1, keepdims=True), distances, np.inf)
    np.testing.assert_array_equal(result.measures.nearest, own.argsort(axis=0)[:3].T)
    radii = own.mean(axis=0, where=np.isfinite(own))
    gaps = cdist(result.centers, result.centers, measure) + np.diag([np.inf] * 6)
    quality, root = quality_of(result, np.arange(6), Monitor()), 0.5 if metric == "cosine" else 1
    np.testing.assert_allclose(quality.radii, radii)
    np.testing.assert_array_equal(quality.neighbours, gaps.argmin(axis=1))
    reach = radii**root + radii[quality.neighbours] ** root
    np.testing.assert_allclose(quality.separations, gaps.min(axis=1) ** root / reach)


@pytest.mark.filterwarnings("error::RuntimeWarning:hpcluster")
def test_a_field_is_shown_on_its_coordinates(cli, tmp_path):
    xarray = pytest.importorskip("xarray")
    values = np.random.default_rng(0).normal(size=(30, 6, 5))
    values[:15, 2, 3] += 50
    coordinates = {
        "time": pd.date_range("2001-01-01", periods=30),
        "lon": ("lon", [0, 10, 20, 30, 50, 90], {"units": "degrees_east"}),
        "lat": ("lat", [40, 45, 50, 52.5, 55], {"units": "degrees_north"}),
    }
    xarray.Dataset({"z": (("time", "lon", "lat"), values)}, coordinates).to_netcdf("z.nc")
    for name, axes in ("regimes", "lon,lat"), ("zones", "time"):
        cli("kmeans", "z.nc", "--feature-axis", axes, "-k", 2, "-o", f"{name}.h5")
        assert cli("report", f"{name}.h5").returncode == 0
    regimes, zones = Page(tmp_path / "regimes.html"), Page(tmp_path / "zones.html")
    assert "▲ lon=20 lat=52.5" in regimes.text and "time=2001-01-" in regimes.text
    assert "lat (°N)" in regimes.figures["centers"] and "Jan" in regimes.figures["sequence"]
    assert "lon (°E)" in zones.figures["picture"] and "(3.3%)" in zones.figures["picture"]
    assert "col " not in regimes.text + zones.text


def test_many_clusters_of_embeddings_make_a_short_page(cli, tmp_path):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(2000, 70)).astype(np.float32))
    cli("kmeans", "rows.npy", "-k", 600, "--init", "random", "--max-iter", 1, "-o", "fit.h5")
    assert cli("report", "fit.h5").returncode == 0
    page = Page(tmp_path / "fit.html")
    assert "All 600 centres" in page.text and "the 200 largest" in page.text
    assert "radii" in page.figures and "Marked by" not in page.text
