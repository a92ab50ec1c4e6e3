"""k-means against plain NumPy, and the faults that other tools have had."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, costs, fit, labels_of, lloyd, open_shard, shard_of
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import hpcluster
from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.exact import NO_WEIGHTS
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.nearest import nearest_labeler
from hpcluster.metrics import EUCLIDEAN
from hpcluster.model import Shortfall
from hpcluster.shard.sampling import costliest, draw
from hpcluster.source import ArraySource

INITS = ("parallel", "k-means++", "random")


def column(*values):
    return np.array(values, np.float64)[:, None]


@pytest.mark.parametrize("search", ["auto", "full", "bounds", "grid"])
@pytest.mark.parametrize(
    ("d", "k", "dtype", "weighted"),
    [(2, 9, np.float32, False), (21, 40, np.float64, True), (150, 5, np.uint8, False)],
)
def test_from_given_centres_it_is_plain_lloyd(d, k, dtype, weighted, search):
    rows, _ = blobs(2500, d, k, spread=0.15, dtype=dtype)
    weights = np.random.default_rng(0).random(len(rows)) if weighted else None
    start = rows[:k].astype(np.float64)
    labels, centers, inertia = lloyd(rows, start, 12, weights)
    options = {"init": start, "max_iter": 12, "tol": 0, "search": search}
    model, found = fit(rows, weights, n_clusters=k, **options)
    np.testing.assert_array_equal(found, labels)
    np.testing.assert_allclose(model.centers, centers, rtol=1e-12)
    np.testing.assert_array_equal(model.sizes, np.bincount(labels))
    assert model.inertia == pytest.approx(inertia, rel=1e-12)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_it_stops_where_scikit_learn_does(tol):
    rows, _ = blobs(5000, 3, 6, spread=0.2, dtype=np.float64)
    theirs = KMeans(12, init=rows[:12], tol=tol).fit(rows)
    model, labels = fit(rows, n_clusters=12, init=rows[:12], tol=tol)
    assert (model.n_iter, model.converged) == (theirs.n_iter_, True)
    np.testing.assert_array_equal(labels, theirs.labels_)


@pytest.mark.parametrize("init", INITS)
def test_threads_and_searches_give_the_same_bits(init):
    rows, _ = blobs(60_000, 3, 12, spread=0.1)
    fits = [
        fit(rows, n_clusters=12, init=init, n_threads=n_threads, search=search, max_iter=30)
        for n_threads, search in ((1, "full"), (2, "bounds"), (5, "grid"))
    ]
    for model, labels in fits[1:]:
        assert model.inertia == fits[0][0].inertia
        assert model.centers.tobytes() == fits[0][0].centers.tobytes()
        np.testing.assert_array_equal(labels, fits[0][1])


def test_whole_weights_are_repeated_rows():
    rows, _ = blobs(3000, 4, 5, spread=0.2)
    weights = np.random.default_rng(0).integers(0, 4, len(rows))
    options = {"n_clusters": 5, "init": rows[:5]}
    weighted, _ = fit(rows, weights.astype(np.float64), **options)
    repeated, _ = fit(rows.repeat(weights, axis=0), **options)
    assert weighted.n_iter == repeated.n_iter
    np.testing.assert_allclose(weighted.centers, repeated.centers, rtol=1e-15)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-14)


def test_far_tight_clusters_are_told_apart():
    places, truth = column(-10000, -9999, 10000, 10001), np.arange(8000) % 4
    noise = np.random.default_rng(0).normal(0, 0.05, (8000, 1))
    rows = (places[truth] + noise).astype(np.float32)
    model, labels = fit(rows, n_clusters=4, init=places)
    np.testing.assert_array_equal(labels, truth)
    shard = shard_of(rows)
    shard.map(nearest_labeler(shard, model.centers, EUCLIDEAN))
    np.testing.assert_array_equal(labels_of(shard), truth)
    assert adjusted_rand_score(truth, fit(rows, n_clusters=4)[1]) == 1


def test_sums_do_not_saturate_past_two_to_the_24_rows():
    rows = np.tile(np.float32([[1], [3]]), (10**7, 1))
    model, _ = fit(rows, n_clusters=1)
    assert (model.centers.item(), model.inertia) == (2, 2e7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stray_value_blunts_no_other_centre(dtype):
    rows, truth = blobs(6000, 2, 3, seed=1, spread=0.005, dtype=dtype)
    rows[17], truth[17] = 1e30, 3
    model, labels = fit(rows, n_clusters=4, tol=0)
    assert adjusted_rand_score(truth, labels) == 1
    for label, center in enumerate(model.centers):
        own = rows[labels == label].astype(np.float64)
        np.testing.assert_allclose(center, [math.fsum(it) / len(own) for it in own.T], rtol=1e-15)


def test_inertia_covers_every_row_and_falls_with_k():
    rows = np.random.default_rng(0).random((20_000, 8), np.float32)
    models = [fit(rows, n_clusters=k)[0] for k in (2, 8, 32)]
    assert models[0].inertia > models[1].inertia > models[2].inertia
    for model in models:
        assert model.inertia == pytest.approx(costs(rows, model.centers).min(axis=1).sum(), 1e-12)


@pytest.mark.parametrize("copies", [1, 15_000])
@pytest.mark.parametrize("init", INITS)
def test_seeding_heeds_weights(init, copies):
    rows, weights = column(1, 1, 5, 5, 100, 100), np.array([1.0, 1, 1, 1, 0, 0])
    model, _ = fit(rows.repeat(copies, axis=0), weights.repeat(copies), n_clusters=2, init=init)
    assert sorted(model.centers.ravel()) == [1, 5]


@pytest.mark.parametrize("max_iter", [0, 1, 2, 300])
def test_empty_clusters_are_filled_and_labels_match_the_centres(max_iter):
    rows = blobs(300, 2, 3)[0].repeat(10, axis=0)
    start = np.concatenate([rows[:1], np.full((7, 2), 1e6)])
    model, labels = fit(rows, n_clusters=8, init=start, max_iter=max_iter)
    assert model.sizes.all()
    np.testing.assert_array_equal(labels, costs(rows, model.centers).argmin(axis=1))
    np.testing.assert_array_equal(model.sizes, np.bincount(labels))


@pytest.mark.parametrize("copies", [1, 12_000])
@pytest.mark.parametrize("init", [*INITS, column(0.0, 0.5, 9)])
def test_too_few_distinct_rows_are_refused(init, copies):
    with pytest.raises(Shortfall, match="only 2 distinct rows") as refusal:
        fit(np.tile(column(0.1, 0.1, 0.1, 0.7, 0.7), (copies, 1)), n_clusters=3, init=init)
    assert refusal.value.fit_anyway().n_iter < 10


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (np.eye(2), {"n_clusters": 8}, "exceeds the 2 rows"),
        (np.float32([[1, 2], [3, np.nan]]), {"n_clusters": 1}, "row 1, column 1"),
        (column(1, 1e200), {"n_clusters": 1}, "rescale"),
        (column(1e-200, 3e-200), {"n_clusters": 2}, "would vanish"),
        (np.eye(3), {"n_clusters": 2, "init": np.eye(2)}, "shape"),
        (np.eye(2), {"n_clusters": 2, "init": np.full((2, 2), np.nan)}, "NaN"),
    ],
)
def test_bad_input_is_named(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        hpcluster.KMeans(**options).fit(rows)


def test_skipped_rows_are_as_if_absent():
    rows, _ = blobs(9000, 3, 4)
    bad = np.arange(len(rows)) % 7 == 0
    clean, clean_labels = fit(rows[~bad], n_clusters=4)
    rows[bad, 1] = np.nan
    model, labels = fit(rows, n_clusters=4, missing="skip")
    assert model.centers.tobytes() == clean.centers.tobytes()
    assert (labels[bad] == -1).all() and (labels[~bad] == clean_labels).all()


def test_more_starts_keep_the_best():
    rows, _ = blobs(3000, 2, 15, spread=0.01)
    one, _ = fit(rows, n_clusters=15, init="random")
    best, labels = fit(rows, n_clusters=15, init="random", n_init=12)
    assert best.inertia < one.inertia
    np.testing.assert_array_equal(labels, costs(rows, best.centers).argmin(axis=1))


def test_row_numbers_past_two_to_the_31():
    rows, truth = blobs(6000, 2, 3, seed=1, spread=0.005)
    source = ArraySource(rows, first=2**32, n_samples=2**32 + len(rows))
    shard = open_shard(source, Group(), n_clusters=3)
    for block in shard.blocks:
        block.first += 2**32  # as if other ranks held the rows before
    fit_kmeans(shard, shard.options)
    assert adjusted_rand_score(truth, labels_of(shard)) == 1


def test_rows_are_drawn_in_proportion_to_mass_and_weight():
    shard = shard_of(np.zeros((4, 1)), np.array([1.0, 2, 0, 1]))
    firsts = [draw(shard, 2, key, lambda block: np.array([1.0, 3, 9, 3]))[0] for key in range(2000)]
    np.testing.assert_allclose(np.bincount(firsts) / 2000, [0.1, 0.6, 0, 0.3], atol=0.03)
    assert sorted(draw(shard, 9, 0, lambda block: NO_WEIGHTS)) == [0, 1, 3]
    assert list(costliest(shard, 9, lambda block: np.array([2.0, 0, 9, 2]))) == [0, 3]


@pytest.mark.parametrize(("n", "d", "k"), [(20_000, 48, 200), (100_000, 2, 30)])
def test_the_default_finds_every_cluster(n, d, k):
    rows, truth = blobs(n, d, k, seed=3, spread=0.004)
    means = np.array([rows[truth == label].mean(axis=0) for label in range(k)])
    best = fit(rows, n_clusters=k, init=means, tol=0)[0].inertia
    assert all(fit(rows, n_clusters=k, seed=seed)[0].inertia < 1.002 * best for seed in range(3))


def test_a_few_far_rows_among_many_get_their_own_centre():
    rows = np.random.default_rng(0).normal(size=(400_000, 2)).astype(np.float32)
    rows[5:8] += 1000
    for seed in range(3):
        assert sorted(fit(rows, n_clusters=2, seed=seed)[0].sizes) == [3, 399_997]


@pytest.mark.parametrize("name", ["s1", "s3", "a1", "a3", "d31", "unbalance", "birch1"])
def test_the_default_reaches_the_best_known_inertia(shared_data, name):
    rows = np.loadtxt(shared_data / f"battery/sipu/{name}.data.gz")
    truth = np.loadtxt(shared_data / f"battery/sipu/{name}.labels0.gz")
    means = np.array([rows[truth == label].mean(axis=0) for label in np.unique(truth)])
    best = KMeans(len(means), init=means, tol=0).fit(rows).inertia_
    found = [fit(rows, n_clusters=len(means), seed=seed)[0].inertia for seed in range(20)]
    assert sum(inertia <= 1.002 * best for inertia in found) >= 19


@settings(max_examples=120)
@given(
    values=st.lists(st.integers(-3, 3) | st.floats(-1e6, 1e6, width=32), min_size=2, max_size=80),
    k=st.integers(1, 6),
    init=st.sampled_from(INITS),
    seed=st.integers(0, 99),
)
def test_any_fit_is_consistent(values, k, init, seed):
    rows = np.array(values[: len(values) // 2 * 2], np.float32).reshape(-1, 2) + np.float32(0)
    if len(np.unique(rows, axis=0)) < k:
        with pytest.raises(InputError, match="at most"):
            fit(rows, n_clusters=k, init=init, seed=seed)
        return
    model, labels = fit(rows, n_clusters=k, init=init, seed=seed, tol=0)
    table = costs(rows, model.centers)
    np.testing.assert_array_equal(labels, table.argmin(axis=1))
    assert model.converged and model.sizes.all()
    assert model.inertia == pytest.approx(table.min(axis=1).sum(), rel=1e-12)


def unit_blobs(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    return rng.normal(0, 8, (k, d))[truth] + rng.normal(size=(n, d)), truth


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("value", [1700000000123456789, 1e20, -0.1])
@pytest.mark.parametrize("n", [900, 60_000])
def test_a_constant_column_changes_no_label(metric, value, n):
    rows, weights = unit_blobs(n, 4, 20)[0], np.random.default_rng(1).random(n)
    _, expected = fit(rows, weights, n_clusters=23, metric=metric)
    model, labels = fit(np.insert(rows, 1, value, axis=1), weights, n_clusters=23, metric=metric)
    assert np.array_equal(labels, expected) and (model.centers[:, 1] == value).all()


@pytest.mark.parametrize("init", ["parallel", "random"])
def test_the_default_stop_is_not_moved_by_a_stray(init):
    rows = np.random.default_rng(0).random((20_000, 4))
    rows[5, 2] = 99999
    default, _ = fit(rows, n_clusters=30, init=init)
    final, _ = fit(rows, n_clusters=30, init=default.centers, tol=0)
    assert default.n_iter > 5 and default.inertia < 1.005 * final.inertia
    assert fit(rows, n_clusters=30, init=init, tol=1e-4)[0].n_iter < 4  # as scikit-learn's does


@pytest.mark.parametrize("n, d, k", [(3000, 8, 10), (20_000, 8, 10), (6000, 256, 200)])
def test_the_default_start_serves_manhattan_among_strays(n, d, k):
    rows, truth = unit_blobs(n, d, k)
    rng = np.random.default_rng(2)
    rows[rng.choice(n, 20), rng.integers(d, size=20)] = rng.choice([-n, n], 20) / 10
    model, labels = fit(rows, n_clusters=k, metric="manhattan")
    assert adjusted_rand_score(truth, labels) > 0.99
    assert (
        model.inertia
        <= 1.0001 * fit(rows, n_clusters=k, metric="manhattan", init="k-means++")[0].inertia
    )
