"""Every search gives the label that the definition gives, however the centres move."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, costs, shard_of

from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import METRICS

SEARCHES = ("full", "bounds", "grid", "auto")


def check_walk(rows, centers, metric="euclidean", n_steps=7, seed=0, searches=SEARCHES, **options):
    """Move centres by ever smaller steps, with one jump, and compare each pass with NumPy."""
    rng = np.random.default_rng(seed)
    walk = [centers.astype(np.float64)]
    for step in range(n_steps):
        pull = rows[rng.integers(len(rows), size=len(centers))] - walk[-1]
        moved = walk[-1] + pull * 0.2 ** (step + 1) * (rng.random((len(centers), 1)) < 0.7)
        if step == 4:
            moved[-1] = rows[rng.integers(len(rows))]
        walk.append(moved)
    expected = [costs(rows, step, metric).argmin(axis=1) for step in walk]
    for name in searches:
        shard = shard_of(rows, n_threads=1, **options)
        (block,) = shard.blocks
        with make_search(shard, METRICS[metric], walk[0], name, n_passes=20) as search:
            for step, right in zip(walk, expected, strict=True):
                before = block.labels.copy()
                search.aim(step)
                moved, previous = search.relabel(block, block.labels)
                np.testing.assert_array_equal(block.labels, right, err_msg=name)
                assert sorted(moved) == list(np.flatnonzero(before != right))
                np.testing.assert_array_equal(previous, before[moved])
    return search


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(3001, 2, 40), (2500, 17, 3), (2100, 70, 75), (3300, 9, 50), (33, 1, 1)]
)
def test_searches_follow_the_definition(n, d, k, dtype):
    rows, _ = blobs(n, d, k, dtype=dtype)
    check_walk(rows, rows[:k])


@pytest.mark.parametrize("metric", ["manhattan", "msd"])
@pytest.mark.parametrize("stray", [0, 1e30])
@pytest.mark.parametrize(("n", "d", "k"), [(3001, 2, 20), (2100, 9, 11), (2100, 40, 35)])
def test_other_metrics(n, d, k, metric, stray):
    rows, _ = blobs(n, d, k, dtype=np.float64)
    rows[-1, 0] += stray
    check_walk(rows, rows[:k], metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "msd"])
def test_ties_go_to_the_lowest_index(metric):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 6, (2500, 3)).astype(np.float64)
    check_walk(rows, rows[:30] + 0.5 * rng.integers(0, 2, (30, 3)), metric)


def test_float32_takes_over_where_16_bits_leave_ties():
    rng = np.random.default_rng(0)
    offsets = rng.choice([-1e4, 1e4], 20_000)[:, None]
    rows = (offsets + rng.normal(0, 0.3, (20_000, 2))).astype(np.float32)
    search = check_walk(rows, rows[:16], n_steps=3)
    assert not search.frame.pairs


@pytest.mark.parametrize("reach", [1, 1.5, 30, 3000, 1e6, 1e12])
@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 120])
def test_sums_of_16_bit_products_never_overflow(d, reach):
    """Rows in the corners of their box have the longest codes, and meet opposite centres."""
    rng = np.random.default_rng(d)
    rows = rng.choice([-1.0, 1.0], (300, d)) * rng.choice([1, 0.99, 0.5], (300, 1))
    centers = np.concatenate([rows[:9] * 0.9, -rows[:3] * reach])
    check_walk(rows, centers, n_steps=3, searches=SEARCHES[:2])


@pytest.mark.parametrize("memory", [40_000, 100_000])
def test_a_small_budget_changes_nothing(memory):
    rows, _ = blobs(3000, 24, 30)
    check_walk(rows, rows[:30], memory=memory)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    n=st.integers(1, 400),
    d=st.sampled_from([1, 2, 3, 8, 15, 16, 33]),
    k=st.integers(1, 40),
    scale=st.sampled_from([1e-30, 1e-6, 1.0, 1e25]),
    offset=st.sampled_from([0.0, 1e3, -1e6]),
    stray=st.sampled_from([1.0, 1.0, 1e4, 1e9]),
    spread=st.sampled_from([0.0, 1e-5, 0.05]),
    dtype=st.sampled_from([np.float32, np.float64]),
    far_centers=st.sampled_from([1.0, 1.0, 300.0]),
)
def test_any_scale_offset_and_stray(
    seed, n, d, k, scale, offset, stray, spread, dtype, far_centers
):
    rng = np.random.default_rng(seed)
    rows, _ = blobs(n, d, 5, seed, spread, np.float64)
    rows[rng.integers(n)] *= stray
    rows = ((rows + offset) * scale).astype(dtype)
    centers = rows[rng.integers(n, size=k)].astype(np.float64)
    centers[0] *= far_centers
    metric = "euclidean" if dtype == np.float32 else ("euclidean", "manhattan", "msd")[seed % 3]
    check_walk(rows, centers, metric, seed=seed, searches=SEARCHES[:3])
