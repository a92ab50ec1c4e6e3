"""A damaged result is refused by name, or else reads as the sound one does."""

import pickle
import shutil
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs

import hpcluster
from hpcluster.core.errors import InputError
from hpcluster.store.results import checksums, read_result

OLD = Path(__file__).parents[2] / "formats" / "0.1.0"


@pytest.fixture
def fitted(cli):
    table = pd.DataFrame(blobs(300, 3, 4)[0], columns=list("xyz"))
    table.assign(id=[f"né{row}" for row in range(300)]).to_csv("rows.csv", index=False)
    cli("kmeans", "rows.csv", "-k", 4, "--scale", "standard", "-o", "first.h5")
    assert cli("predict", "first.h5", "rows.csv", "--scores", "-o", "fit.h5").returncode == 0
    return Path("fit.h5")


def places(path):
    """Where each dataset of numbers or padded text begins."""
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset) and item.size and item.dtype.kind != "O":
            found[name] = item.id.get_offset()

    with h5py.File(path) as file:
        file.visititems(note)
    return found


def damaged(path, offset, zeros=0):
    content = bytearray(path.read_bytes())
    end = min(offset + zeros, len(content))
    content[offset : max(end, offset + 1)] = bytes(end - offset) or [content[offset] ^ 1]
    Path("damaged.h5").write_bytes(content)
    return "damaged.h5"


def test_a_flipped_bit_in_any_dataset_is_named(cli, fitted):
    offsets = places(fitted)
    assert {"labels", "ids", "distances", "centers", "scaling/spread"} < set(offsets)
    for name, offset in offsets.items():
        with pytest.raises(InputError, match=f"damaged.h5 is damaged: /{name}"):
            read_result(damaged(fitted, offset + 1))
    damaged(fitted, offsets["centers"])
    for words in "predict damaged.h5 rows.csv", "report damaged.h5", "export damaged.h5":
        done = cli(*words.split())
        assert done.returncode == 2 and "/centers does not match" in done.stderr
    assert "/centers" in cli("kmeans", "rows.csv", "--init", "damaged.h5").stderr


def test_zeros_anywhere_are_refused_or_change_nothing(fitted):
    sound, n_refused = pickle.dumps(read_result(fitted)), 0
    offsets = range(0, fitted.stat().st_size, 1300)
    for offset in offsets:
        try:
            assert pickle.dumps(read_result(damaged(fitted, offset, 512))) == sound
        except InputError as error:
            n_refused += "damaged.h5 is damaged" in str(error)
    assert n_refused > len(offsets) / 2


def test_a_large_result_is_checked_as_it_is_read(cli, monkeypatch):
    monkeypatch.setattr("hpcluster.store.results.file._WHOLE_BYTES", 0)
    np.save("rows.npy", blobs(40_000, 2, 3)[0])
    cli("kmeans", "rows.npy", "-k", 3, "-o", "fit.h5")
    damaged(Path("fit.h5"), places("fit.h5")["labels"] + 4 * 39_000)
    assert "rows 32,768 to 39,999" in cli("export", "damaged.h5", "-o", "labels.npy").stderr
    assert not Path("labels.npy").exists()
    with pytest.raises(InputError, match="/labels"):
        hpcluster.load("damaged.h5")


def test_a_user_may_add_to_a_result_strip_it_or_unseal_it(cli, fitted):
    with h5py.File(fitted, "r+") as file:
        file["names"], file.attrs["project"] = list("abcd"), "mine"
        del file["sample"], file["ids"], file["measures"]
    assert cli("report", fitted).returncode == cli("export", fitted).returncode == 0
    with h5py.File(fitted, "r+") as file:
        file["labels"][:] = 2
    assert "delete its root attribute 'checksums'" in cli("export", fitted, "-o", "2.csv").stderr
    with h5py.File(fitted, "r+") as file:
        del file.attrs["checksums"]
    assert (hpcluster.load(fitted).labels_ == 2).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("labels", 77),
        ("labels", -1),
        ("sizes", -5),
        ("centers", 1e9),
        ("scaling/centers", np.nan),
        ("scaling/spread", 0),
        ("sample/labels", 77),
    ],
)
def test_version_1_is_refused_where_its_parts_disagree(tmp_path, name, value):
    path = shutil.copy(OLD / "scaled.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file[name][1] = value
    with pytest.raises(InputError, match=r"scaled\.h5 is damaged"):
        read_result(path)


def test_version_1_is_refused_if_a_centre_has_moved(tmp_path):
    path = shutil.copy(OLD / "euclidean.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["centers"][1] = -file["centers"][1]
    with pytest.raises(InputError, match="/centers and the labels of /sample disagree"):
        read_result(path, with_sample=False)


def test_a_type_that_would_crash_the_library_is_refused(tmp_path):
    content = bytearray((OLD / "scaled.h5").read_bytes())
    content[content.index(b"algorithm\0") + 17] ^= 2  # neither a text nor a sequence
    (tmp_path / "damaged.h5").write_bytes(content)
    with pytest.raises(InputError, match="algorithm has an impossible type"):
        read_result(tmp_path / "damaged.h5")


def test_a_text_attribute_that_claims_a_gigabyte_is_refused_unread(tmp_path):
    content = bytearray((OLD / "scaled.h5").read_bytes())
    length = content.index(len("kmeans").to_bytes(4, "little"), content.index(b"algorithm\0") + 40)
    content[length + 3] = 0x40
    (tmp_path / "damaged.h5").write_bytes(content)
    with pytest.raises(InputError, match="an attribute has an impossible length"):
        read_result(tmp_path / "damaged.h5")


def test_a_damaged_pickle_is_refused():
    model = hpcluster.KMeans(3, random_state=0).fit(blobs(100, 2, 3)[0])
    center = model.cluster_centers_[0].tobytes()
    with pytest.raises(InputError, match="pickled estimator is damaged: /centers"):
        pickle.loads(pickle.dumps(model).replace(center, bytes(len(center))))


@settings(max_examples=30)
@given(st.integers(1, 50_000), st.lists(st.floats(0, 1), max_size=5))
def test_the_shares_of_any_ranks_join_to_the_crc_of_each_run(n_rows, cuts):
    labels = np.random.default_rng(n_rows).integers(-1, 99, n_rows, np.int32)
    edges = sorted([0, n_rows, *(int(cut * n_rows) for cut in cuts)])
    shares = [
        share
        for start, stop in zip(edges, edges[1:], strict=False)  # noqa: RUF007
        for share in checksums.shares_of_runs(start, labels[start:stop], n_rows)
    ]
    expected = [zlib.crc32(labels[at : at + 16_384]) for at in range(0, n_rows, 16_384)]
    assert checksums.join_shares(shares, n_rows, 4).tolist() == expected


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 7))
def test_the_shares_of_any_ranks_join_to_the_crc_of_a_matrix(k, d, n_ranks):
    matrix = np.random.default_rng(k).standard_normal((k, d))
    joined, n_after = checksums.checksum_of_zeros(checksums.Outline(matrix.dtype, (k, d))), k
    for part in np.array_split(matrix, n_ranks):
        n_after -= len(part)
        joined ^= checksums.share_of(np.array_split(part, 2), n_after * d * 8)
    assert joined == zlib.crc32(f"<f8 {(k, d)}".encode() + matrix.tobytes())


@pytest.mark.parametrize("options", [(), ("--scale", "standard"), ("--prepare", "pca:2")])
def test_centres_that_more_ranks_than_clusters_write_are_whole(cli, mpirun, options):
    np.save("rows.npy", blobs(300, 5, 2)[0])
    words = "kmeans", Path("rows.npy").resolve(), "-k", 2, *options, "-o"
    assert cli(*words, "one.h5").returncode == 0
    ran = mpirun(3, "-m", "hpcluster", *words, Path("three.h5").resolve())
    assert ran.returncode == 0, ran.stderr
    one, three = read_result("one.h5"), read_result("three.h5")  # which checks the checksums
    assert np.array_equal(one.centers, three.centers)
    assert np.array_equal(one.model.centers, three.model.centers)


@pytest.mark.parametrize("longest", [9, 5000])
def test_identifiers_are_kept_whether_padded_or_not(cli, longest):
    ids = ["é" * longest, "ends in a space ", *(f"row {row}" for row in range(298))]
    pd.DataFrame({"id": ids, "x": np.arange(300.0) % 7}).to_parquet("rows.parquet")
    cli("kmeans", "rows.parquet", "-k", 2, "-o", "fit.h5")
    with h5py.File("fit.h5") as file:
        assert file["ids"].asstr()[:].tolist() == ids
        assert (file["ids"].dtype.kind == "S") == (longest == 9)
    result = read_result("fit.h5")
    assert result.sample.ids.tolist() == [ids[row] for row in result.sample.numbers]
    assert result.measures.ids[0].tolist() == [ids[row] for row in result.measures.nearest[0]]
