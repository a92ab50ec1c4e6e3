import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reference import blobs

from hpcluster.report import profiles
from hpcluster.report.view import read_picture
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
    assert set(page.figures) == {"view", "sizes", "profiles", "convergence", "time"}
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
    np.testing.assert_allclose(profiles.standard_deviations(result), rows.std(axis=0), 0.02)
    assert cli("report", "fit.h5").returncode == 0
    assert "leaves out 12 far rows" in Page(tmp_path / "fit.html").text


def test_an_image_is_shown_segmented(cli, tmp_path):
    pixels = np.zeros((30, 40, 3), np.uint8)
    pixels[:10, 20:] = 200, 30, 30
    Image.fromarray(pixels).save("flag.png")
    cli("kmeans", "flag.png", "-k", 2, "-o", "fit.h5")
    with open_result("fit.h5") as file:
        thinned = read_picture(file, (30, 40), side=10)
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
