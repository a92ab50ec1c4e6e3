"""The searches for wide rows give the definition's labels, whichever sketch or bounds they use."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcluster import KMeans
from hpcluster.kernels.search.packing import BYTES_ARE_FAST, PAIRS_ARE_FAST
from hpcluster.kmeans.search.axes import AxesSearch
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.search.elkan import ElkanSearch
from hpcluster.kmeans.search.sketching import Sketches
from hpcluster.metrics import EUCLIDEAN

pytestmark = pytest.mark.skipif(not PAIRS_ARE_FAST, reason="this processor has no such search")


def rows_of(kind, n, d, rng):
    if kind == "ties":
        return rng.integers(2, size=(n, d)).astype(np.float32)
    rows = rng.standard_normal((n, d))
    if kind == "low rank":
        rows = rows[:, :3] @ rng.standard_normal((3, d))
    if kind == "heavy tails":
        rows *= rng.lognormal(size=(n, 1)) / np.arange(1, d + 1)
    return (rows + 100).astype(np.float32)


@settings(max_examples=40)
@given(
    st.sampled_from(["ties", "low rank", "heavy tails", "normal"]),
    st.sampled_from([24, 41, 130]),
    st.sampled_from([1, 2, 63, 200]),
    st.integers(0, 999),
)
def test_any_sketch_gives_exact_labels(kind, d, k, seed):
    rng, every = np.random.default_rng(seed), Sketches.trials
    rows = rows_of(kind, 333, d, rng)
    centers = rows[rng.integers(len(rows), size=k)].astype(float)
    shard = reference.shard_of(rows, n_threads=1)

    def one_trial(*given):
        trials = list(every(*given))
        return [trials[seed % len(trials)]]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sketches, "trials", one_trial)
        with make_search(shard, EUCLIDEAN, centers, "axes", 1 + seed % 2 * 5) as search:
            for step in 0, 0.01, 0.5, 1e6, 0:
                centers = centers + step * rng.standard_normal(centers.shape) * (
                    rng.random((k, 1)) < 0.5
                )
                search.aim(centers)
                shard.map(lambda block: search.relabel(block, block.labels))
                expected = reference.costs(rows, centers).argmin(axis=1)
                assert np.array_equal(reference.labels_of(shard), expected)


@pytest.mark.parametrize(("n", "k"), [(60, 70_000), (2200, 300)])
def test_more_centres_or_rows_than_are_met_at_once(n, k):
    rng = np.random.default_rng(0)
    rows, centers = np.split(rows_of("normal", n + k, 32, rng), [n])
    shard, centers = reference.shard_of(rows), centers.astype(float)
    centers[-50:] = centers[:50] = rows[:50]
    with make_search(shard, EUCLIDEAN, centers, "axes", 3) as search:
        assert isinstance(search, AxesSearch)
        for _ in range(3):
            search.aim(centers := centers[::-1].copy())
            shard.map(lambda block: search.relabel(block, block.labels))
            expected = [reference.costs(row[None], centers).argmin() for row in rows]
            assert np.array_equal(reference.labels_of(shard), expected)


@settings(max_examples=30)
@given(
    st.sampled_from(["ties", "low rank", "heavy tails", "normal"]),
    st.sampled_from([24, 41, 128]),  # NumPy adds longer rows in another order than the definition
    st.sampled_from([1, 2, 64, 200]),
    st.integers(0, 999),
)
def test_bounds_for_each_centre_give_exact_labels(kind, d, k, seed):
    rng = np.random.default_rng(seed)
    rows = rows_of(kind, 150, d, rng)
    centers = rows[rng.integers(len(rows), size=k)].astype(float)
    shard = reference.shard_of(rows, n_threads=1)
    (block,) = shard.blocks
    with make_search(shard, EUCLIDEAN, centers, "elkan", 1 + seed % 4) as search:
        # Jumps add up to more drift than a bound can hold. The last step leaves the rows behind.
        for step in (0, 1e-9, 0.003, 0.03, 0.03, 0.2, 0.01, *[1] * 8, 0.01, 0, 1e6, 0):
            pull = rows[rng.integers(len(rows), size=k)] - centers
            centers = centers + step * pull * (rng.random((k, 1)) < 0.7)
            before = block.labels.copy()
            search.aim(centers)
            moved, previous = search.relabel(block, block.labels)
            expected = reference.costs(rows, centers).argmin(axis=1)
            assert np.array_equal(block.labels, expected)
            assert np.array_equal(moved, np.flatnonzero(before != expected))
            assert np.array_equal(previous, before[moved])


def test_the_tiles_take_over_where_8_bits_leave_ties():
    rng = np.random.default_rng(0)
    rows = (rng.normal(0, 0.03, (1200, 24)) + rng.normal(size=(3, 24)).repeat(400, 0)).astype("f4")
    shard, centers = reference.shard_of(rows, n_threads=1), rows[::20].astype(float)
    with make_search(shard, EUCLIDEAN, centers, "elkan", 9) as search:
        assert isinstance(search, ElkanSearch)
        for _ in range(3):
            search.aim(centers := centers + rng.normal(0, 0.003, centers.shape))
            shard.map(lambda block: search.relabel(block, block.labels))
            expected = reference.costs(rows, centers).argmin(axis=1)
            assert np.array_equal(reference.labels_of(shard), expected)
        assert search._has_given_way or not BYTES_ARE_FAST


@pytest.mark.parametrize("search", ["axes", "elkan"])
def test_a_fit_has_the_bits_of_a_full_search(cli, search):
    np.save("in.npy", rows_of("heavy tails", 9000, 64, np.random.default_rng(1)))
    words = "kmeans", "in.npy", "-k", 50, "--init", "random", "--max-iter", 6, "--overwrite", "-o"
    assert cli(*words, "full.h5", "--search", "full").returncode == 0
    for more in (), ("--memory", "1M"):
        assert cli(*words, "axes.h5", "--search", search, *more).returncode == 0
        full, axes = KMeans.load("full.h5"), KMeans.load("axes.h5")
        assert np.array_equal(full.labels_, axes.labels_) and full.inertia_ == axes.inertia_
