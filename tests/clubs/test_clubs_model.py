"""A fitted model: its scores and probabilities, its index, and damage to it."""

import dataclasses

import numpy as np
import pytest
from scipy import sparse, special, stats

from benchmarks.clubs import mixtures
from hpcluster import CLUBS
from hpcluster.algorithms import ALGORITHMS
from hpcluster.clubs.mixture import Mixture
from hpcluster.core.errors import InputError

ROWS = mixtures.rotated(3000, 3, 4, 0.1, seed=1).rows


@pytest.fixture(scope="module")
def fitted():
    return CLUBS(n_threads=1, missing="skip").fit(ROWS)


def test_probabilities_follow_the_densities_and_name_the_label(fitted):
    parts = ALGORITHMS["clubs"].unpack(fitted._result.model)
    mixture, points = parts.mixture, parts.space.points_of(ROWS)
    logs = np.full((len(ROWS), 5), -np.inf)
    logs[:, 4] = mixture.noise_level
    for mean, whitener, _, offset, cluster in zip(
        *mixture.gaussians, mixture.clusters, strict=True
    ):
        bell = stats.multivariate_normal(mean, np.linalg.inv(whitener.T @ whitener))
        own = bell.logpdf(points) - bell.logpdf(mean) + offset
        logs[:, cluster] = np.maximum(logs[:, cluster], own)
    found = fitted.predict_proba(ROWS)
    np.testing.assert_allclose(found, special.softmax(logs, axis=1), atol=1e-3)
    assert np.array_equal(found.argmax(axis=1), fitted.labels_ % 5)
    assert np.array_equal(fitted.predict_proba(sparse.csr_array(ROWS)), found)
    odd = fitted.predict_proba([[np.nan, 0, 0], [1e100, -1e100, 0]])
    assert np.isnan(odd[0]).all()
    assert list(odd[1]) == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("rules", ["adaptive", "paper"])
@pytest.mark.parametrize("spread", [0, 1])
def test_labels_and_scores_agree_where_there_is_no_structure(rules, spread):
    rows = np.vstack([1 + spread * np.random.default_rng(0).random((5000, 2)), [[500, 700]]])
    estimator = CLUBS(rules=rules, n_threads=1).fit(rows)
    assert list(estimator.labels_) == [0] * 5000 + [-1]
    assert np.array_equal(estimator.outlier_scores(rows) > 0, estimator.labels_ < 0)


@pytest.mark.parametrize("offset", [0, 1e6])  # which takes float64
def test_the_index_changes_no_bit(offset, monkeypatch):
    random, k = np.random.default_rng(0), 700
    full, means = random.random(k) < 0.5, random.uniform(0, 60, (k, 3)) + offset
    means[1::7] = means[: k - 1 : 7]
    whiteners = np.tril(random.normal(size=(k, 3, 3)), -1) * full[:, None, None]
    whiteners += np.eye(3) * random.uniform(0.5, 4, (k, 1, 3))
    clusters = random.integers(-20, 300, k).clip(-1).astype(np.int32)
    mixture = Mixture(means, whiteners, full, random.normal(size=k), clusters, -6.0)
    points = random.normal(means[random.integers(k, size=5000)], 2)
    labels, scores = mixture.label(points)
    assert np.array_equal(mixture.label(points, scored=False)[0], labels)
    assert 0.1 < (labels < 0).mean() < 0.9
    monkeypatch.setattr("hpcluster.clubs.mixture._MOST_UNINDEXED", k)
    assert np.array_equal(mixture.label(points), (labels, scores))


def damages(values):
    yield None
    yield np.append(values, values)
    yield np.array("text")
    if values.size and values.dtype != bool:
        yield np.full_like(values, np.nan if values.dtype == float else 10**6)
    if values.ndim and values.size:
        yield values[:-1]


def test_any_damaged_array_is_refused(fitted):
    model = fitted._result.model
    names = [name for name in model.arrays if name.startswith(("clubs/space", "clubs/mixture"))]
    for name in set(names) - {"clubs/mixture/numbers"}:
        for damaged in damages(model.arrays[name]):
            arrays = {key: it for key, it in model.arrays.items() if key != name}
            arrays |= {} if damaged is None else {name: damaged}
            with pytest.raises(InputError, match="the model is damaged"):
                ALGORITHMS["clubs"].unpack(dataclasses.replace(model, arrays=arrays))
