"""The manual's commands and programs run as they are printed, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpcluster
from hpcluster.algorithms import ALGORITHMS
from hpcluster.metrics import METRICS
from hpcluster.store.inputs.registry import READERS

REPOSITORY = Path(__file__).resolve().parents[2]
PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("data/*.md")]


def examples(page, language, section=""):
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    if section:
        text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def follow(cli, launch, tmp_path):
    """Runs a page's shell lines in a folder that looks like a clone; returns their output."""
    for name in "data", "slurm":
        (tmp_path / name).symlink_to(REPOSITORY / name)

    def follow(blocks, shell=launch):
        printed = ""
        for line in "".join(blocks).splitlines():
            if line.startswith("hpcluster "):
                done = cli(*shlex.split(line, comments=True)[1:])
            else:
                line = line.replace(" hpcluster ", " python -m hpcluster ")
                done = shell("bash", "-c", line, cwd=tmp_path)
            assert done.returncode == 0, (line, done.stderr)
            printed += done.stdout
        return printed

    return follow


def test_a_customer_table(follow):
    follow(examples("docs/walkthroughs.md", "sh", "A customer table"))
    segments, newcomers = pd.read_csv("segments.csv"), pd.read_csv("newcomers.csv")
    assert segments.equals(newcomers[["id", "label"]]) and segments["label"].nunique() > 1
    assert "Choosing k" in Path("customers.html").read_text(encoding="utf-8")


def test_documents(follow):
    assert "top terms" in follow(examples("docs/walkthroughs.md", "sh", "Documents"))
    labels = pd.read_parquet("topics.parquet")["label"].tolist()
    assert labels == hpcluster.load("topics.h5").labels_.tolist()
    assert Path("figures/view.svg").exists()


def test_embeddings_in_parquet(follow):
    exec(examples("docs/walkthroughs.md", "python", "Embeddings in Parquet")[0], {})
    follow(examples("docs/walkthroughs.md", "sh", "Embeddings in Parquet"))
    joined = pd.read_parquet("embeddings").merge(pd.read_parquet("labels.parquet"), on="id")
    assert len(joined) == 2000 and joined["label"].nunique() == 8
    assert (joined.groupby("label")["topic"].nunique() == 1).all()
    assert (
        pd.read_parquet("new-labels.parquet")["label"].tolist() == joined["label"][1500:].tolist()
    )


def test_raw_single_cell_counts(follow):
    page = "docs/walkthroughs.md", "Raw single-cell counts"
    exec(examples(page[0], "python", page[1])[0], names := {})
    follow(examples(page[0], "sh", page[1]))
    cells = names["cells"].obs.join(names["anndata"].read_h5ad("labels.h5ad").obs)
    assert cells["label"].nunique() == 4 == len(cells.drop_duplicates())
    assert pd.read_csv("new-labels.csv")["label"].tolist() == cells["label"].tolist()
    assert "gene-" in Path("cells.html").read_text(encoding="utf-8")


def test_regimes_of_a_climate_field(follow):
    page = "docs/walkthroughs.md", "Regimes of a climate field"
    exec(examples(page[0], "python", page[1])[0], names := {})
    follow(examples(page[0], "sh", page[1]))
    field, regimes, composites = map(
        names["xr"].load_dataset, ("sst.nc", "regimes.nc", "composites.nc")
    )
    labels = regimes["label"]
    assert len(set(zip(labels.values, names["regime"], strict=True))) == 3
    means = field["sst"].where(field["ocean"]).groupby(labels).mean()
    (found,) = composites.data_vars.values()
    assert found.values == pytest.approx(means.values, nan_ok=True)


def test_a_large_run_under_slurm(follow, with_slurm):
    if with_slurm.n_nodes < 2:
        pytest.skip("the walk-through asks for two nodes")
    blocks = examples("docs/walkthroughs.md", "sh", "A large run under SLURM")
    assert "on 4 ranks" in follow(blocks, shell=with_slurm)
    assert "32 clusters" in Path("result.html").read_text(encoding="utf-8")


def test_the_readme_and_the_reference_pages(follow):
    follow(examples("docs/generate.md", "sh"))
    follow(["hpcluster kmeans points.h5 -k 32\n"])
    for page in "report", "predict", "export", "members", "compare":
        follow(examples(f"docs/{page}.md", "sh")[:1])
    exec(examples("docs/results.md", "python")[0], {})
    own_files = examples("README.md", "sh")[2]
    assert "clubs: 32 clusters" in follow([own_files.replace("-n 16", "-n 2")])


def test_the_pages_on_documents_and_choosing_k(follow):
    assert "top terms" in follow(examples("docs/documents.md", "sh")[:1])
    assert "chosen" in follow(examples("docs/choosing-k.md", "sh")[:1])


def test_the_page_on_preparation(follow):
    assert "prepared: log1p" in follow(examples("docs/preparation.md", "sh"))


def test_the_python_page(launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *local, on_ranks = examples("docs/python.md", "python")
    names = {}
    exec("".join(local), names)
    assert names["clubs"].n_clusters_ == 3
    Path("example.py").write_text(on_ranks)
    command = on_ranks.splitlines()[0].removeprefix("# ").replace("-n 4", "-n 2").split()
    done = launch(*(sys.executable if word == "python" else word for word in command))
    assert done.stdout.count("(10000,)") == 2, done.stderr


def test_the_guide_to_extending(cli, monkeypatch, request):
    names = {}
    exec("".join(examples("docs/extending.md", "python")), names)
    monkeypatch.setitem(ALGORITHMS, "bands", names["Bands"]())
    monkeypatch.setitem(METRICS, "angle", names["Angle"]())
    READERS.insert(0, names["READER"])
    request.addfinalizer(lambda: READERS.remove(names["READER"]))
    rows = np.uint8([[0, 9], [1, 9], [5, 0], [8, 0], [9, 0]])
    Path("rows.grid").write_bytes(b"GRID\2" + rows.tobytes())

    assert cli("bands", "rows.grid", "--bands", 3).returncode == 0
    assert cli("report", "rows.bands.h5").returncode == 0
    assert cli("predict", "rows.bands.h5", "rows.grid", "-o", "bands.csv").returncode == 0
    assert pd.read_csv("bands.csv")["label"].tolist() == [0, 0, 1, 2, 2]

    assert cli("kmeans", "rows.grid", "-k", 2, "--metric", "angle").returncode == 0
    assert cli("predict", "rows.kmeans.h5", "rows.grid", "--scores", "-o", "a.csv").returncode == 0
    half = np.degrees(np.arctan(1 / 9)) / 2
    np.testing.assert_allclose(pd.read_csv("a.csv")["distance"], [half, half, 0, 0, 0], atol=1e-5)


def test_the_readme_lists_every_page_and_the_architecture_every_package():
    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    assert [it.name for it in REPOSITORY.glob("docs/*.md") if f"docs/{it.name}" not in readme] == []
    architecture = (REPOSITORY / "docs/architecture.md").read_text(encoding="utf-8")
    packages = [it.parent.name for it in REPOSITORY.glob("hpcluster/*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in architecture] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links(page):
    for target in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]
