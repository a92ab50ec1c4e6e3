"""However an array is stored, it reads as NumPy would index it."""

import os
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpcluster.core.parallel import Group
from hpcluster.store.inputs.formats.hdf5 import storage as hdf5_storage
from hpcluster.store.inputs.open import InputOptions, open_input

ROWS = np.random.default_rng(0).integers(0, 100, (5003, 7))
STORAGE = {
    "contiguous": {},
    "whole rows": {"chunks": (1200, 7)},
    "columns": {"chunks": (5003, 2)},
    "tiny": {"chunks": (3, 2), "compression": "gzip"},
    "gzip": {"chunks": (2500, 4), "compression": "gzip"},
    "shuffled": {"chunks": (2500, 4), "compression": "gzip", "shuffle": True},
    "checksum": {"chunks": (2500, 4), "compression": "lzf", "fletcher32": True},
    "zstd": {"chunks": (2500, 4), **hdf5plugin.Zstd()},
    "blosc": {"chunks": (20, 4), **hdf5plugin.Blosc()},
}
KEPT_AS = {
    "u1": "u1",
    "i1": "f4",
    ">i2": "f4",
    "f2": "f4",
    ">f4": "f4",
    "i4": "f8",
    "u8": "f8",
    "g": "f8",
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("dtype", ["u1", ">f4", "f8"])
def test_every_storage(read, hdf5, storage, dtype):
    assert_array_equal(read(hdf5("a.h5", {"x": ROWS.astype(dtype)}, **STORAGE[storage])).rows, ROWS)


@pytest.mark.parametrize("dtype", KEPT_AS)
def test_types_stay_as_narrow_as_they_can(read, hdf5, tmp_path, dtype):
    np.save(tmp_path / "a.npy", ROWS.astype(dtype))
    for path in (tmp_path / "a.npy", hdf5("a.h5", {"x": ROWS.astype(dtype)})):
        found = read(path)
        assert found.dtype == KEPT_AS[dtype]
        assert_array_equal(found.rows, ROWS)


@settings(max_examples=60)
@given(st.data())
def test_any_rows_along_any_axes(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=2, max_size=4))
    axes = data.draw(st.permutations(range(len(shape))))[
        : data.draw(st.integers(1, len(shape) - 1))
    ]
    array = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    expected = array.transpose(others + axes).reshape(np.prod([shape[a] for a in others]), -1)
    start, stop = sorted(data.draw(st.integers(0, len(expected))) for _ in range(2))
    folder = tmp_path_factory.mktemp("axes")
    np.save(folder / "c.npy", array)
    np.save(folder / "f.npy", np.asfortranarray(array))
    with h5py.File(folder / "a.h5", "w") as file:
        sides = tuple(data.draw(st.integers(1, length)) for length in shape)
        file.create_dataset("x", data=array, chunks=sides, compression="gzip")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcluster.store.inputs.formats.hdf5.datasets._SMALL_CHUNK_BYTES", 0)
        for path in folder.iterdir():
            with open_input([path], InputOptions(feature_axis=axes), Group()) as source:
                assert_array_equal(source.read(start, stop), expected[start:stop])


def test_the_last_axis_holds_the_features(read, refusal, hdf5):
    cube = np.arange(60.0).reshape(3, 4, 5)
    path = hdf5("a.h5", {"x": cube})
    found = read(path)
    assert_array_equal(found.rows, cube.reshape(12, 5))
    assert found.about.image_shape == (3, 4) and "--feature-axis" in found.notes
    assert read(path, feature_axis="1,-1").rows.shape == (3, 20)
    assert read(path, feature_axis="none").rows.shape == (60, 1)
    assert "axes are 0, 1, 2" in refusal(path, feature_axis="3")


def test_each_chunk_is_inflated_once(hdf5, monkeypatch):
    rows = np.random.default_rng(1).random((25_000, 8), np.float32)
    path = hdf5("a.h5", {"x": rows}, chunks=(6250, 2), compression="gzip")
    calls, inflate = [], hdf5_storage._inflate
    monkeypatch.setattr(hdf5_storage, "_inflate", lambda *given: calls.append(1) or inflate(*given))
    with open_input([path], InputOptions(), Group()) as source, ThreadPoolExecutor(3) as pool:
        pieces = pool.map(lambda start: source.read(start, start + 1000), range(0, 25_000, 1000))
        assert_array_equal(np.concatenate(list(pieces)), rows)
    assert len(calls) == 4 * 4


def test_a_small_cache_changes_nothing(read, hdf5):
    path = hdf5("a.h5", {"x": ROWS}, **STORAGE["gzip"])
    assert_array_equal(read(path, cache_bytes=1000).rows, ROWS)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_unwritten_chunks_are_missing_unless_there_is_a_fill_value(read, tmp_path, dtype):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, fill in (("plain", None), ("filled", 0)):
            file.create_dataset(name, (10, 4), dtype, chunks=(4, 2), fillvalue=fill)[:4] = 7
    assert_array_equal(read(tmp_path / "a.h5", dataset="plain").rows[:, 3], [7] * 4 + [np.nan] * 6)
    assert_array_equal(read(tmp_path / "a.h5", dataset="filled").rows[:, 3], [7] * 4 + [0] * 6)


def test_a_dataset_never_written_is_refused_even_behind_a_user_block(refusal, read, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("blank", (10, 4), "f4")
        file["full"] = ROWS
    assert "never written" in refusal(tmp_path / "a.h5", dataset="blank")
    assert_array_equal(read(tmp_path / "a.h5", dataset="full").rows, ROWS)


@pytest.fixture
def virtual(hdf5, tmp_path):
    """Rows 0-5 come from two parts, and rows 6-7 from none."""

    def virtual(fill=None, step=1):
        layout = h5py.VirtualLayout((8, 7), "f8")
        for part in range(2):
            hdf5(f"part{part}.h5", {"x": ROWS[3 * part : 3 * part + 3]})
            place = slice(3 * part, 3 * part + 3) if step == 1 else slice(part, 6, 2)
            layout[place] = h5py.VirtualSource(f"part{part}.h5", "x", (3, 7))
        with h5py.File(tmp_path / "all.h5", "w") as file:
            file.create_virtual_dataset("x", layout, fillvalue=fill)
        return tmp_path / "all.h5"

    return virtual


def test_virtual_datasets(read, virtual):
    assert_array_equal(read(virtual()).rows, np.r_[ROWS[:6], np.full((2, 7), np.nan)])
    assert_array_equal(read(virtual(-1)).rows, np.r_[ROWS[:6], np.full((2, 7), -1)])
    assert_array_equal(read(virtual(-1, step=2)).rows[:6], ROWS[[0, 3, 1, 4, 2, 5]])


def test_a_virtual_dataset_names_the_part_that_is_wrong(read, refusal, virtual, hdf5, tmp_path):
    path = virtual(0)
    before = read(path).about.fingerprint
    assert "count twice" in refusal(tmp_path)
    hdf5("part1.h5", {"x": ROWS[:3]})
    assert read(path).about.fingerprint != before
    hdf5("part1.h5", {"x": ROWS[:2]})
    assert "part1.h5" in refusal(path) and "(2, 7)" in refusal(path)
    hdf5("part1.h5", {"y": ROWS[:3]})
    assert "part1.h5 has no dataset x" in refusal(path)
    (tmp_path / "part1.h5").unlink()
    assert "part1.h5" in refusal(path) and "missing" in refusal(path)


def test_external_links(read, refusal, hdf5, tmp_path):
    hdf5("far.h5", {"x": ROWS})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["near"] = h5py.ExternalLink("far.h5", "x")
        file["loop"] = h5py.SoftLink("/")
    assert_array_equal(read(tmp_path / "a.h5", dataset="near").rows, ROWS)
    assert_array_equal(read(tmp_path / "a.h5").rows, ROWS)
    (tmp_path / "far.h5").unlink()
    assert "far.h5" in refusal(tmp_path / "a.h5", dataset="near")


def test_a_locked_file_opens(read, hdf5):
    import fcntl

    with hdf5("a.h5", {"x": ROWS}).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert_array_equal(read(file.name).rows, ROWS)


def test_cut_and_damaged_files_are_named(refusal, hdf5, tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    for path in (tmp_path / "a.npy", hdf5("a.h5", {"x": ROWS})):
        os.truncate(path, 20_000)
        assert path.name in refusal(path) and "cut short" in refusal(path)
    path = hdf5("b.h5", {"x": ROWS}, **STORAGE["gzip"])
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 100)
        file.write(bytes(200))
    assert "b.h5" in refusal(path) and "damaged" in refusal(path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.ones((3, 2), complex), "not real numbers"),
        (np.array([["a", "b"]]), "not real numbers"),
        (np.array([[1, None]]), "Python objects"),
        (np.float64(1), "a single value"),
        (np.ones((0, 3)), "no rows"),
        (np.ones((3, 0)), "no numeric column"),
    ],
)
def test_arrays_that_are_no_matrix_of_numbers(refusal, tmp_path, values, cause):
    np.save(tmp_path / "a.npy", values)
    assert cause in refusal(tmp_path / "a.npy")


def test_fvecs(read, refusal, write):
    records = np.c_[np.full(9, 7, "i4").view("f4"), ROWS[:9].astype("f4")]
    assert_array_equal(read(write("a.FVECS", records.tobytes())).rows, ROWS[:9])
    assert "cut short" in refusal(write("a.fvecs", records.tobytes()[:-4]))
    records[5, 0] = 1
    assert "row 5" in refusal(write("a.fvecs", records.tobytes()))


@pytest.mark.parametrize(
    "how", [{}, {"libver": "latest"}, {"userblock_size": 512, "track_order": True}], ids=str
)
def test_a_damaged_mapping_never_reaches_the_library(read, refusal, hdf5, tmp_path, how):
    hdf5("part.h5", {"x": ROWS[:3]})
    layout = h5py.VirtualLayout((6, 7), "f8")
    layout[:3] = layout[3:] = h5py.VirtualSource("part.h5", "x", (3, 7))
    with h5py.File(path := tmp_path / "whole.h5", "w", **how) as file:
        file.create_virtual_dataset("x", layout).attrs.update(dict.fromkeys("abcdefg", "text"))
    assert_array_equal(read(path).rows, np.r_[ROWS[:3], ROWS[:3]])
    content = path.read_bytes()
    name = content.index(b"part.h5")
    for at in range(name - 8, name + 60, 3):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :])
        assert "mapping of a virtual dataset does not match" in refusal(path)


def test_a_virtual_dataset_through_a_symbolic_link(read, virtual, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (link := tmp_path / "elsewhere/link.h5").symlink_to(virtual(0))
    assert_array_equal(read(link).rows[:6], ROWS[:6])


def test_a_missing_part_ends_two_ranks_with_a_refusal(mpirun, virtual, tmp_path):
    path = virtual(0)
    (tmp_path / "part1.h5").unlink()
    done = mpirun(2, "-m", "hpcluster.kmeans", path, "-k", 2, cwd=tmp_path)
    assert done.returncode == 2 and "part1.h5" in done.stderr, done


@pytest.mark.parametrize("n_files", [1, 2])
def test_external_storage(read, refusal, tmp_path, n_files):
    files = [tmp_path / f"{number}.raw" for number in range(n_files)]
    segments = [(str(path), 8, ROWS.nbytes // n_files) for path in files]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=ROWS, external=segments)
    before = read(path)
    assert_array_equal(before.rows, ROWS)
    files[-1].write_bytes(files[-1].read_bytes()[::-1])
    assert read(path).about.fingerprint != before.about.fingerprint
    os.truncate(files[-1], 1000)
    assert files[-1].name in refusal(path) and "cut short" in refusal(path)


@pytest.mark.parametrize("how", [{}, {"chunks": (1, 1000)}, {"chunks": True, "fillvalue": 1}])
def test_a_huge_unwritten_dataset_is_refused_without_memory(refusal, tmp_path, how):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10, 10**8), "f4", **how)
    tracemalloc.start()
    message = refusal(tmp_path / "a.h5")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "never written" in message and peak < 50e6


@pytest.mark.parametrize("user_block", [0, 512])
def test_a_text_that_claims_a_gigabyte_is_refused_unread(read, refusal, tmp_path, user_block):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file["data"], file["ids"] = ROWS[:3], list("abc")
        offset = file["ids"].id.get_offset()
    assert read(path).ids == list("abc")
    content = bytearray(path.read_bytes())
    content[offset + 3] = 0x40
    path.write_bytes(content)
    assert "/ids has texts of an impossible length" in refusal(path)


@pytest.mark.parametrize("heap", [0, -1])
def test_a_zeroed_heap_of_strings_is_refused(refusal, tmp_path, heap):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = ROWS
        file["x"].attrs["columns"] = list("abcdefg")
        file["ids"] = [f"row {number}" for number in range(len(ROWS))]
    content = bytearray(path.read_bytes())
    start = [found.start() for found in re.finditer(b"GCOL", content)][heap] + 64
    content[start : start + 512] = bytes(512)
    path.write_bytes(content)
    assert "a.h5" in refusal(path) and "damaged" in refusal(path)


def test_bfloat16(read, tmp_path):
    halves = (ROWS.astype("f4").view("u4") >> 16).astype("u2")
    np.save(tmp_path / "a.npy", halves.view("V2"))
    stored = h5py.h5t.IEEE_F32LE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_precision(16)
    stored.set_size(2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", ROWS.shape, h5py.Datatype(stored))[...] = ROWS.astype("f4")
    for name in ("a.npy", "a.h5"):
        assert_array_equal(read(tmp_path / name).rows, ROWS)
