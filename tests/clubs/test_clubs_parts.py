"""CLUBS||'s summaries and rules, against SciPy, scikit-learn and brute force."""

import numpy as np
import pytest
from reference import open_shard
from scipy import special, stats
from sklearn.metrics import calinski_harabasz_score

from hpcluster.clubs.adaptive.divide import Reading
from hpcluster.clubs.components import Components, fit_shapes
from hpcluster.clubs.domain import Domain
from hpcluster.clubs.mixture import Mixture, assign, chi_squared_quantile
from hpcluster.clubs.paper import divide as paper_divide
from hpcluster.clubs.paper import rules as paper
from hpcluster.clubs.sample import N_BINS, UNIT
from hpcluster.clubs.space import Space
from hpcluster.clubs.tree import Boxes
from hpcluster.core.parallel import Group
from hpcluster.source import ArraySource

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(1003, 9)) * 2
MEANS = RANDOM.normal(size=(3, 9))
FACTORS = np.tril(RANDOM.normal(size=(3, 9, 9)), -1) * [[[0]], [[0.3]], [[0.2]]] + 1.8 * np.eye(9)
COVARIANCES = FACTORS @ FACTORS.swapaxes(1, 2)
NOISE_LEVEL = -22.0
LOG_DENSITIES = np.column_stack(
    [stats.multivariate_normal(*it).logpdf(POINTS) for it in zip(MEANS, COVARIANCES, strict=True)]
    + [np.full(len(POINTS), NOISE_LEVEL)]
)


def mixture():
    offsets = -0.5 * np.linalg.slogdet(2 * np.pi * COVARIANCES)[1]
    full, clusters = np.array([False, True, True]), np.arange(3, dtype=np.int32)
    return Mixture(MEANS, np.tril(np.linalg.inv(FACTORS)), full, offsets, clusters, NOISE_LEVEL)


def shard_of(rows):
    return open_shard(ArraySource(rows), Group(), "clubs", n_threads=1)


def summary(*groups):
    scatters = [np.cov(rows.T, bias=True) * len(rows) for rows in groups]
    counts, means = [float(len(rows)) for rows in groups], [rows.mean(axis=0) for rows in groups]
    return Components(np.arange(len(groups)), *map(np.array, (counts, means, scatters)))


def test_labels_and_scores_follow_the_densities():
    labels, scores = mixture().label(POINTS)
    assert np.array_equal(labels % 4, LOG_DENSITIES.argmax(axis=1))
    np.testing.assert_allclose(scores, NOISE_LEVEL - LOG_DENSITIES[:, :3].max(axis=1), atol=1e-4)


def test_a_pass_gives_each_component_its_share_of_the_moments():
    weights = np.linspace(0.5, 2, len(POINTS))
    found = assign(
        shard_of(POINTS), lambda _: [(POINTS, weights * UNIT)], UNIT, mixture(), 99.0, True
    )
    shares = special.softmax(LOG_DENSITIES, axis=1)
    for component, owned in enumerate((shares * weights[:, None]).T[:3]):
        assert found.components.counts[component] == pytest.approx(owned.sum())
        np.testing.assert_allclose(
            found.components.means[component], np.average(POINTS, 0, owned), atol=1e-6
        )
        scatter = np.cov(POINTS.T, aweights=owned, bias=True) * owned.sum()
        np.testing.assert_allclose(
            found.components.scatters[component], scatter, rtol=1e-5, atol=1e-4
        )
    assert found.noise == pytest.approx(shares[:, 3] @ weights)
    entropies = weights @ special.entr(shares)
    np.testing.assert_allclose(np.diag(found.overlaps), entropies, rtol=1e-5)
    lost = entropies[:2].sum() - weights @ special.entr(shares[:, :2].sum(axis=1))
    assert found.overlaps[0, 1] == found.overlaps[1, 0] == pytest.approx(lost, rel=0.02)


def test_merged_summaries_are_those_of_the_joined_rows():
    parts, whole = (
        summary(POINTS[:100] + 5, POINTS[100:]),
        summary(np.vstack([POINTS[:100] + 5, POINTS[100:]])),
    )
    for joined in parts.merged(np.array([0]), np.array([1])), parts.pooled(np.zeros(2, int), 1):
        np.testing.assert_allclose(joined.means, whole.means)
        np.testing.assert_allclose(joined.scatters, whole.scatters)


def test_a_component_takes_a_full_covariance_only_if_it_needs_one():
    groups = POINTS * np.arange(1, 10), POINTS @ np.tril(np.ones((9, 9)))
    shapes = fit_shapes(summary(*groups), np.ones(9), np.full(9, 1e-12))
    assert list(shapes.full) == [False, True]
    for rows, whitener, likelihood in zip(
        groups, shapes.whiteners, shapes.likelihoods, strict=True
    ):
        fitted = stats.multivariate_normal(rows.mean(axis=0), np.linalg.inv(whitener.T @ whitener))
        assert likelihood == pytest.approx(fitted.logpdf(rows).sum() + 1003 * np.log(1003))


def test_histograms_show_their_valleys_and_their_core():
    bins = np.arange(N_BINS)
    peaks = sum(300 * np.exp(-0.5 * np.square((bins - at) / 3)) for at in (15, 55, 110))
    spike = 20.0 + 80 * (bins // 2 == 45)
    reading = Reading.of(np.array([[peaks, spike, np.full(N_BINS, 50.0)]]))
    np.testing.assert_allclose(np.flatnonzero(reading.valleys[0, 0]), [35, 83], atol=3)
    assert not reading.valleys[0, 1:].any()
    assert reading.cores[0, 1:, :2].tolist() == [[90, 2], [0, N_BINS]]
    assert reading.halves[0, 2] == N_BINS / 2


def test_the_papers_cut_is_the_best_and_subtracted_marginals_are_exact():
    rows = np.random.default_rng(1).integers(0, [2000, 900, 1500], (300, 3)) + 0.5
    domain = Domain(np.zeros(3), np.full(3, 2000.0), np.zeros(3), np.zeros(3, bool))
    space = Space(np.arange(3), 1.0, np.zeros(3), np.empty((0, 0)), 0.0)
    blocks = Boxes.root(domain.low, domain.high)
    examiner = paper_divide.Examiner(
        paper_divide.WeightedRows(shard_of(rows), space, 1.0, np.zeros(3), 0), domain, blocks
    )
    root = examiner.examine([0])[0]

    def squares(part):
        return np.square(part - part.mean(axis=0)).sum()

    cuts = [column < value for column in rows.T for value in np.unique(column)[1:]]
    best = min(cuts, key=lambda below: squares(rows[below]) + squares(rows[~below]))
    assert np.array_equal(rows[:, root.axis] < root.position, best)
    index = paper_divide.calinski_harabasz(root.squares, root.squares - root.gain, 2, 300)
    assert index == pytest.approx(calinski_harabasz_score(rows, best))
    blocks.cut([(0, root.axis, np.array([root.position]))])
    sides = examiner.examine([1, 2])
    expected = [squares(rows[best]), squares(rows[~best])]
    np.testing.assert_allclose([sides[1].squares, sides[2].squares], expected)
    np.testing.assert_allclose(root.side_squares, expected)


def test_a_dense_centre_makes_a_thin_block_a_cluster():
    counts, cores = np.array([500.0, 520, 510, 9e4, 9e4]), np.array([20.0, 300, 9, 0, 0])
    assert paper._noise_boxes(counts, np.ones((5, 2)), cores).tolist() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("degrees", [1, 2, 16, 32])
def test_the_ellipsoids_radius(degrees):
    expected = stats.chi2.ppf(0.999, degrees)
    assert chi_squared_quantile(0.999, degrees) == pytest.approx(expected)
