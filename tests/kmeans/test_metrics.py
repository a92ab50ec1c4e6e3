"""k-medians, MSD's cycles, and maxmin seeding."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcluster.core.monitor import Monitor
from hpcluster.kmeans.seeding.start import seed_start
from hpcluster.kmeans.update import medians

VALUES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "counts": lambda rng, shape: rng.poisson(0.7, shape).astype(np.uint8),
    "narrow": lambda rng, shape: (1e4 + rng.normal(size=shape)).astype(np.float32),
    "every scale": lambda rng, shape: (
        rng.choice([-1, 0, 1], shape) * 10 ** rng.uniform(-100, 100, shape)
    ),
}


def check_medians(rows, k, n_iter, weights=None):
    """One more iteration gives the medians of the labels before it."""
    given = {"n_clusters": k, "metric": "manhattan", "init": "random", "tol": 0, "n_threads": 2}
    before, labels = reference.fit(rows, weights, max_iter=n_iter, **given)
    after, _ = reference.fit(rows, weights, max_iter=n_iter + 1, **given)
    assert np.array_equal(labels, reference.costs(rows, before.centers, "manhattan").argmin(axis=1))
    if weights is not None:
        counts = np.rint(weights / weights[weights > 0].min()).astype(int)
        rows, labels = np.repeat(rows, counts, axis=0), np.repeat(labels, counts)
    expected = [np.median(rows[labels == label].astype(float), axis=0) for label in range(k)]
    assert np.array_equal(after.centers, expected)


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["normal", "counts", "narrow"]),
    st.sampled_from([60, 501, 6000]),
    st.sampled_from([3, 7, 20]),
    st.sampled_from([None, 1.0, 2.0**-70]),
)
def test_medians_are_exact(seed, kind, n, d, unit):
    rng = np.random.default_rng(seed)
    weights = unit and unit * rng.integers(4, size=n)
    check_medians(VALUES[kind](rng, (n, d)), 3, 2 + seed % 4, weights)


@pytest.mark.parametrize("kind", VALUES)
def test_medians_when_the_hits_cannot_be_kept(kind, monkeypatch):
    monkeypatch.setattr(medians, "_MOST_KEPT", 64)
    monkeypatch.setattr(medians, "_LISTED", 100)
    monkeypatch.setattr(medians, "_MOST_CELLS", 9)
    check_medians(
        VALUES[kind](np.random.default_rng(0), (4000, 3)), 1 if kind == "every scale" else 4, 2
    )


def test_equal_fractional_weights_split_the_middle():
    model, _ = reference.fit(
        np.arange(10.0)[:, None], np.full(10, 0.1), n_clusters=1, metric="manhattan"
    )
    assert model.centers.tolist() == [[4.5]]


def msd_states(rows, centers):
    """NumPy's centres, up to the first that repeat."""
    states = []
    while not any(np.array_equal(centers, state) for state in states):
        states.append(centers)
        labels = reference.costs(rows, centers, "msd").argmin(axis=1)
        centers = np.array([rows[labels == label].mean(axis=0) for label in range(len(centers))])
    return [*states, centers]


def test_msd_stops_when_it_cycles():
    rows = np.array([[4.0, 7], [1, 4], [9, 2], [6, 0], [6, 9], [8, 0]])
    states = msd_states(rows, rows[:2])
    assert not np.array_equal(states[-1], states[-2])
    model, labels = reference.fit(rows, n_clusters=2, init=rows[:2], metric="msd")
    assert not model.converged and "repeat every 2 iterations" in model.notes[0]
    assert model.n_iter == len(states) - 1 and np.array_equal(model.centers, states[-1])
    assert np.array_equal(labels, reference.costs(rows, model.centers, "msd").argmin(axis=1))


def test_msd_follows_numpy():
    rows = np.random.default_rng(0).integers(1000, size=(3000, 3)).astype(float)
    model, _ = reference.fit(rows, n_clusters=5, init=rows[:5], metric="msd", tol=0)
    assert model.converged and np.array_equal(model.centers, msd_states(rows, rows[:5])[-1])


def maxmin_start(rows, **options):
    shard = reference.shard_of(rows, init="maxmin", **options)
    return seed_start(shard, shard.options, 0, Monitor())["centers"]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "msd"])
def test_maxmin_starts_near_the_edge_and_then_takes_the_farthest(metric):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    for seed in range(5):
        start = maxmin_start(rows, n_clusters=6, metric=metric, seed=seed)
        lengths = np.linalg.norm(rows, axis=1)
        assert 0.5 < np.mean(lengths <= np.linalg.norm(start[0])) < 1
        for count in range(1, 6):
            farthest = reference.costs(rows, start[:count], metric).min(axis=1).argmax()
            assert np.array_equal(start[count], rows[farthest])


def test_theta_ends_the_farthest_rows():
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    plain, limited = (maxmin_start(rows, n_clusters=12, theta=theta) for theta in (0, 0.6))
    reach = [np.linalg.norm(plain[:at] - plain[at], axis=1).min() for at in range(1, 12)]
    n_passing = 1 + np.count_nonzero(np.array(reach) > 0.6 * reach[0])
    assert 2 < n_passing < 12 and len(np.unique(limited, axis=0)) == 12
    assert np.array_equal(limited[:n_passing], plain[:n_passing])
    assert not np.array_equal(limited[n_passing], plain[n_passing])


def test_smgk_with_and_without_its_grid():
    rows, _ = reference.blobs(6000, 3, 9)
    given = {"n_clusters": 9, "metric": "msd", "init": "maxmin"}
    (_, pruned), (_, full) = (reference.fit(rows, search=it, **given) for it in ("grid", "full"))
    assert np.array_equal(pruned, full)
