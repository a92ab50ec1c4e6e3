"""Rows of 8 or 16 bits stay narrow in a shard, and give the bits of their float32 copy."""

import h5py
import numpy as np
import pytest
from reference import open_shard

from hpcluster.core.parallel import Group
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.shard.memory import plan
from hpcluster.shard.memory.narrow import widening
from hpcluster.store.inputs.open import InputOptions, open_input

ROWS = np.random.default_rng(0).integers(-100, 100, (3000, 12)).astype("f4")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_BLOCK_ROWS", 500)
    monkeypatch.setattr(plan, "_LEAST_NARROW_BYTES", 0)
    monkeypatch.setattr(plan.MemoryPlan, "room", property(lambda self: self.budget.n_bytes))


def fitted(path, na_values=(), **options):
    with open_input([path], InputOptions(na_values=na_values), Group()) as source:
        shard = open_shard(source, n_clusters=3, n_threads=2, max_iter=5, **options)
        held = shard.block_cache.n_bytes_held
        model = fit_kmeans(shard, shard.options)
        labels = np.concatenate(shard.map(lambda block: block.in_source_order(block.labels).copy()))
        shard.close()
    return shard.block_cache.plan, held, (model.centers.tobytes(), model.inertia, labels.tobytes())


@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "i1", ">i2"])
def test_narrow_rows_resident_and_streamed(tmp_path, dtype):
    halves = (ROWS.view("u4") >> 16).astype("u2").view("V2")
    stored = halves if dtype == "bfloat16" else ROWS.astype(dtype)
    np.save(tmp_path / "narrow.npy", stored)
    np.save(tmp_path / "wide.npy", ROWS)
    *_, expected = fitted(tmp_path / "wide.npy")
    _, held, found = fitted(tmp_path / "narrow.npy")
    assert (held, found) == (stored.nbytes, expected)
    planned, _, found = fitted(tmp_path / "narrow.npy", memory=stored.nbytes)
    assert planned.streamed and planned.in_place and found == expected


@pytest.mark.parametrize("dtype", ["f2", "i2", "u2", "i1", ">f2"])
def test_every_code_is_widened_as_numpy_does(dtype):
    size = np.dtype(dtype).itemsize
    codes = np.arange(256**size, dtype=f"u{size}")
    values = codes.view(dtype).astype("f4")
    assert widening(values)(codes).tobytes() == values.tobytes()


@pytest.mark.parametrize("memory", [None, 50_000])
def test_rows_stay_narrow_under_cosine(tmp_path, memory):
    rows = (ROWS / 7).astype("f2")
    rows[::100] = 0  # these have no direction, and are skipped
    np.save(tmp_path / "narrow.npy", rows)
    np.save(tmp_path / "wide.npy", rows.astype("f4"))
    _, held, found = fitted(tmp_path / "narrow.npy", metric="cosine", memory=memory)
    assert held < 1.5 * rows.nbytes and found == fitted(tmp_path / "wide.npy", metric="cosine")[2]


@pytest.mark.parametrize("has_scratch", [True, False])
def test_skipped_rows_of_a_compressed_file(tmp_path, monkeypatch, has_scratch):
    if not has_scratch:
        usage = plan.shutil.disk_usage(".")._replace(free=0)
        monkeypatch.setattr(plan.shutil, "disk_usage", lambda _: usage)
    np.save(tmp_path / "wide.npy", np.where(ROWS == 7, np.nan, ROWS))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=ROWS.astype("i2"), chunks=(500, 12), compression="gzip")
    *_, expected = fitted(tmp_path / "wide.npy", missing="skip")
    for memory in (None, 20_000):
        planned, _, found = fitted(tmp_path / "a.h5", "7", missing="skip", memory=memory)
        assert planned.narrow and planned.streamed == bool(memory) and found == expected
