"""A shard past its budget gives the bits of a resident one, and stays within the budget."""

import os
import sys
import threading
from dataclasses import replace

import h5py
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import open_shard
from sklearn.datasets import dump_svmlight_file
from trials import bits

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.kmeans import memory
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.shard.block import Key, Lifetime
from hpcluster.shard.memory import disk, plan
from hpcluster.source import ArraySource, Csr, Source, densify
from hpcluster.store.inputs.open import InputOptions, open_input
from hpcluster.store.workload import Workload

ROWS = Workload(6000, 5, 6, noise=0.05, seed=3).read(0, 6000)


class Unheld(ArraySource):
    """Rows that the shard takes to be on disk. It notes each read."""

    in_memory = False

    def __init__(self, *arguments, **more):
        super().__init__(*arguments, **more)
        self.reads = []

    def read(self, start, stop):
        self.reads.append((start, threading.current_thread().name))
        return super().read(start, stop)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    """So that a few thousand rows make many blocks, and a budget counts from its first byte."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_MOST_BLOCK_ROWS", 500)
        patch.setattr(memory, "_ROWS_PER_CLUSTER", 1)
        patch.setattr(plan.MemoryPlan, "room", property(lambda self: self.budget.n_bytes))
        yield


def without_scratch_space(monkeypatch):
    usage = plan.shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(plan.shutil, "disk_usage", lambda _: usage)


def fitted(source, **options):
    options = {"n_clusters": 7, "n_threads": 2, "tol": 0} | options
    shard = open_shard(source, **options)
    model = fit_kmeans(shard, shard.options)
    labels = np.concatenate(shard.map(lambda block: block.in_source_order(block.labels).copy()))
    shard.close()
    return shard, (model.centers.tobytes(), model.inertia, model.n_iter, labels.tobytes())


@pytest.fixture
def opened(tmp_path):
    def opened(rows=ROWS, **layout):
        with h5py.File(tmp_path / "in.h5", "w") as file:
            file.create_dataset("data", data=rows, **layout)
        return open_input([tmp_path / "in.h5"], InputOptions(), Group())

    return opened


def test_streamed_labels_are_those_of_plain_lloyd(opened):
    with opened() as source:
        shard, (centers, _, n_iter, labels) = fitted(source, init=ROWS[:7], memory=1)
    expected = reference.lloyd(ROWS, ROWS[:7], n_iter)
    assert shard.streamed and shard.block_cache.plan.in_place
    assert np.array_equal(np.frombuffer(labels, np.int32), expected[0])
    np.testing.assert_allclose(np.frombuffer(centers).reshape(7, 5), expected[1], rtol=1e-9)


@pytest.mark.parametrize("search", ["full", "bounds", "grid"])
@pytest.mark.parametrize("memory", [1, 40_000, 150_000, 200_000])
def test_any_budget_gives_the_same_bits(opened, search, memory):
    with opened() as source:
        shard, streamed = fitted(source, memory=memory, search=search)
    assert streamed == fitted(ArraySource(ROWS))[1]
    assert shard.block_cache.n_bytes_held <= memory


@pytest.mark.parametrize("space", [True, False])
@pytest.mark.parametrize("how", [{}, {"scale": "standard"}, {"metric": "cosine"}])
def test_weighted_skipped_and_scaled_rows(monkeypatch, space, how):
    rows, weights = ROWS.copy(), np.arange(len(ROWS)) % 4 / 2
    rows[::97, 1] = rows[1000:1500, 0] = weights[5] = np.nan  # one block is skipped whole
    if not space:
        without_scratch_space(monkeypatch)
    source = Unheld(rows, weights)
    shard, streamed = fitted(source, memory=20_000, missing="skip", **how)
    assert streamed == fitted(ArraySource(rows, weights), missing="skip", **how)[1]
    n_readings = len(source.reads) / len(shard.blocks)
    assert n_readings == 1 + ("scale" in how) if space else n_readings > 5


@pytest.mark.parametrize("layout", [{"compression": "gzip", "chunks": (700, 2)}, {"dtype": ">f4"}])
def test_rows_that_cannot_be_mapped(opened, layout):
    with opened(**layout) as source:
        shard, streamed = fitted(source, memory=1)
    assert shard.block_cache.plan.copied
    assert streamed == fitted(ArraySource(ROWS))[1]


def test_the_seeding_sample_is_streamed_too(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_BLOCK_ROWS", 5000)
    monkeypatch.setattr(memory, "_summary_needs", lambda least, *_: least)
    rows = Workload(60_000, 5, 6, noise=0.05).read(0, 60_000)
    assert fitted(Unheld(rows), memory=1, max_iter=1)[1] == fitted(ArraySource(rows), max_iter=1)[1]


def test_parts_are_mapped_except_where_a_block_spans_two(tmp_path):
    for number, part in enumerate(np.split(ROWS, [1234, 4000])):
        np.save(tmp_path / f"{number}.npy", part)
    with open_input([tmp_path], InputOptions(), Group()) as source:
        assert fitted(source, memory=1)[1] == fitted(ArraySource(ROWS))[1]


def test_sparse_rows_come_back_from_scratch():
    dense = np.where(ROWS > 1200, ROWS, 0)
    dense[500:1000] = 0
    rows, columns = np.nonzero(dense)
    starts = np.searchsorted(rows, np.arange(len(dense) + 1))
    sparse = Csr(dense[rows, columns], columns.astype(np.int32), starts, dense.shape)
    shard = open_shard(Unheld(sparse), Group(), memory=1)
    assert np.array_equal(np.concatenate(shard.map(lambda block: densify(block.rows))), dense)
    assert np.array_equal(shard.take(np.array([5999, 3, 700])), dense[[5999, 3, 700]])
    shard.close()


KEYS = {
    kind + letter: Key(f"test {kind} {letter}", np.int64, lifetime, fill=None)
    for kind, lifetime in (("state", Lifetime.STATE), ("array", Lifetime.CACHE))
    for letter in "ab"
}


@settings(max_examples=40)
@given(
    st.integers(1, 300_000),
    st.lists(st.tuples(st.sampled_from(["state", "array", "drop"]), st.sampled_from("ab"))),
)
def test_state_is_never_lost_and_never_over_budget(memory, steps):
    shard = open_shard(Unheld(ROWS), Group(), memory=memory, n_threads=2)
    counts = {}

    def count_visit(block, kind, name):
        if kind == "state":
            values = block.state(KEYS[name])
        else:
            if counts[name]:
                assert block.array(KEYS[name], 900, write=False)[-1] >= block.first
            values = block.array(KEYS[name], 900)
            assert values.ctypes.data % 64 == 0
        values[: 0 if counts[name] else None] = block.first
        assert (values == block.first + counts[name]).all()
        assert np.array_equal(block.rows, ROWS[block.span.start : block.span.stop])
        values += 1

    for kind, letter in steps:
        if kind == "drop":
            names = [name for name in counts if name.endswith(letter)]
            shard.drop_state(*map(KEYS.get, names))
            counts |= dict.fromkeys(names, 0)
            continue
        name = kind + letter
        counts.setdefault(name, 0)
        shard.map(lambda block, kind=kind, name=name: count_visit(block, kind, name))
        counts[name] += 1
        held = [values for block in shard.blocks for values in block.held.values()]
        assert sum(values.nbytes for values in held) == shard.block_cache.n_bytes_held <= memory
    shard.close()


def test_blocks_that_pruning_settles_are_not_read(opened):
    """Most rows lie in one far, tight cluster, while the others take long to divide."""
    random = np.random.default_rng(0)
    rows = random.random((12_000, 5), np.float32)
    rows[1000:] = 50 + rows[1000:] / 100
    start = np.concatenate([rows[:6], rows[-1:]])
    with opened(rows) as source:
        pruned, (*_, n_iter, _) = fitted(source, init=start, memory=1, search="bounds")
        full, _ = fitted(source, init=start, memory=1, search="full")
    assert n_iter > 20
    assert full.block_cache.n_blocks_read > n_iter * len(full.blocks)
    assert pruned.block_cache.n_blocks_read < full.block_cache.n_blocks_read / 3


def test_the_next_block_is_read_while_this_one_is_visited(monkeypatch):
    without_scratch_space(monkeypatch)
    source = Unheld(ROWS)
    shard = open_shard(source, Group(), memory=1, n_threads=1)
    source.reads.clear()
    shard.map(lambda block: block.labels.sum())
    assert not source.reads
    shard.map(lambda block: block.rows.sum())
    readers = dict(source.reads)
    assert len(source.reads) == len(shard.blocks)
    assert readers.pop(0) == "MainThread"
    assert all(name.startswith("hpcluster-read") for name in readers.values())
    shard.close()


def test_pages_that_are_not_cached_are_fetched_ahead(opened, monkeypatch):
    fetched = []
    monkeypatch.setattr(disk.DiskFile, "is_cached", lambda *_: False)
    monkeypatch.setattr(disk.Mapped, "prepare", lambda self: fetched.append(self.offset))
    with opened() as source:
        shard = open_shard(source, Group(), memory=1, n_threads=1)
        shard.close()
        assert fetched == [source.locate(block.first, 0).offset for block in shard.blocks[1:]]


def test_an_input_that_changes_under_a_streamed_job_is_named(opened, tmp_path):
    with opened() as source:
        shard = open_shard(source, Group(), memory=1)
        os.truncate(tmp_path / "in.h5", 50_000)
        with pytest.raises(InputError, match=r"in\.h5: it has changed"):
            shard.map(lambda block: block.rows.sum())
        shard.close()


def test_the_first_bad_row_is_named_when_streamed(opened):
    rows = ROWS.copy()
    rows[[2222, 5000], 3] = np.nan
    with opened(rows) as source, pytest.raises(InputError, match="row 2222, column 3"):
        fitted(source, memory=1)


@pytest.mark.parametrize(
    "words",
    [
        ("clubs",),
        ("clubs", "--rules", "paper"),
        ("pic", "-k", 4),
        ("kmeans", "-k", "2:5"),
        ("kmeans", "-k", 5, "--metric", "manhattan"),
        ("kmeans", "-k", 5, "--metric", "msd", "--init", "maxmin"),
        ("predict", "model.h5", "--scores"),
    ],
    ids=lambda words: " ".join(map(str, words)),
)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_every_command_streams(cli, words, sparse):
    if sparse and {"manhattan", "msd"} & set(words):
        words = ("kmeans", "-k", 5, "--metric", "cosine", *words[5:])
    name = "in.svm" if sparse else "in.npy"
    if sparse:
        dump_svmlight_file(np.where(ROWS > 600, ROWS, 0), np.zeros(len(ROWS)), name)
    else:
        np.save(name, ROWS)
    assert cli("kmeans", name, "-k", 3, "-o", "model.h5").returncode == 0
    resident = cli(*words, name, "-o", "resident.h5", "--memory", "1G")
    streamed = cli(*words, name, "-o", "streamed.h5", "--memory", 1)
    assert "streamed in" in streamed.stderr and "streamed in" not in resident.stderr
    assert bits("streamed.h5") == bits("resident.h5")


class FarRows(Source):
    """The last rows of an input of over 2³² rows."""

    def __init__(self, first):
        self.n_samples, self.n_features, self.dtype = first + len(ROWS), 5, ROWS.dtype
        self.own_rows, self.about = range(first, self.n_samples), ArraySource(ROWS).about

    def read(self, start, stop):
        return ROWS[start - self.own_rows.start : stop - self.own_rows.start]


@pytest.mark.parametrize("first", [2**31 - 3000, 2**32 + 7])
def test_row_numbers_past_32_bits(first):
    from hpcluster.shard.sampling import costliest, draw

    shard = open_shard(FarRows(first), Group(), memory=1)
    for block in shard.blocks:
        block.first += first  # as if other ranks held the rows before
    farthest = costliest(shard, 5, lambda block: block.rows[:, 0].astype(float))
    assert np.array_equal(farthest, first + np.argsort(-ROWS[:, 0], kind="stable")[:5])
    assert np.array_equal(shard.take(farthest), ROWS[farthest - first])
    drawn = draw(shard, 400, 1, lambda block: np.empty(0))
    assert len(set(drawn)) == 400 and abs(np.mean(drawn - first) - 3000) < 400
    model = fit_kmeans(shard, replace(shard.options, n_clusters=6, init="k-means++"))
    labels = np.concatenate(shard.map(lambda block: block.labels.copy()))
    assert np.array_equal(labels, reference.costs(ROWS, model.centers).argmin(axis=1))
    shard.close()


PEAK = """
import resource, sys
from hpcluster.cli.main import run
for name in "tiny", "large":
    assert run(["kmeans", name + ".npy", "-k", "9", "--max-iter", "4", "--memory", "16M"]) == 0
    print("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_peak_memory_is_the_budget_and_at_most_50_mb(launch, tmp_path):
    np.save(tmp_path / "tiny.npy", ROWS)
    np.save(tmp_path / "large.npy", np.tile(ROWS, (1500, 1)))  # 180 MB, and 108 MB of state
    for _ in range(2):  # the first may compile, which takes more memory than the rows
        for result in tmp_path.glob("*.h5"):
            result.unlink()
        ran = launch(sys.executable, "-c", PEAK, cwd=tmp_path)
    tiny, large = (int(line[5:]) for line in ran.stdout.splitlines() if line.startswith("peak"))
    assert "streamed" in ran.stderr
    assert (large - tiny) * 1024 < (16 << 20) + 50e6
    assert {path.suffix for path in tmp_path.iterdir()} == {".npy", ".h5"}
