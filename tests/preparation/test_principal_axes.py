"""Principal axes and their linear algebra, against LAPACK."""

import numpy as np
import pytest

from hpcluster.preparation.algebra import eigenpairs, product
from hpcluster.preparation.axes import leading_axes, principal_axes


def covariance_of(n, scales, seed=0):
    rows = np.random.default_rng(seed).standard_normal((n, len(scales))) * scales
    return rows.T @ rows / n


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 33), (301, 200, 7), (0, 4, 2), (2, 300, 999)])
def test_a_product_adds_its_terms_in_order(shape):
    rng, (n, n_terms, width) = np.random.default_rng(0), shape
    left, right = rng.standard_normal((n, n_terms)), rng.standard_normal((n_terms, width))
    expected = np.zeros((n, width))
    for term in range(n_terms):
        expected += left[:, term, None] * right[term]
    assert np.array_equal(product(left, right), expected)


@pytest.mark.parametrize(
    "matrix",
    [
        np.zeros((3, 3)),
        np.eye(4),
        np.array([[2.0]]),
        np.ones((6, 6)),
        covariance_of(300, np.ones(70)),
        covariance_of(10, np.ones(40)) * 1e200,
        covariance_of(99, np.ones(9)) * 1e-200 - np.eye(9) * 1e-200,
    ],
)
def test_eigenpairs(matrix):
    values, vectors = eigenpairs(matrix)
    error = 1e-13 * np.abs(matrix).max()
    assert np.allclose(values, np.linalg.eigvalsh(matrix)[::-1], 0, error)
    assert np.allclose(vectors @ vectors.T, np.eye(len(matrix)), 0, 1e-13)
    assert np.allclose(vectors @ matrix, values[:, None] * vectors, 0, error)


def test_a_huge_column_leaves_the_other_axes_their_digits():
    covariance = covariance_of(500, np.array([1, 2, 1e12, 3, 4]))
    rest = covariance - np.outer(covariance[2], covariance[2]) / covariance[2, 2]
    rest = np.delete(np.delete(rest, 2, 0), 2, 1)
    assert np.allclose(principal_axes(covariance).variances[1:], np.linalg.eigvalsh(rest)[::-1])


@pytest.mark.parametrize(
    "n, scales",
    [(2000, np.ones(400)), (500, 1 / np.arange(1, 401)), (500, np.r_[1e4, np.ones(399)])],
    ids=["noise", "falling", "one huge"],
)
def test_leading_axes_hold_the_variance_of_exact_ones(n, scales):
    covariance = covariance_of(n, scales)
    variances, axes = leading_axes(lambda block: covariance @ block, 400, 12)
    exact = np.linalg.eigvalsh(covariance)[:-13:-1]
    assert np.allclose(axes.T @ axes, np.eye(12), 0, 1e-12)
    assert np.allclose(np.diag(axes.T @ covariance @ axes), variances)
    assert (variances / exact).mean() > 0.995 and (variances <= exact * (1 + 1e-7)).all()


def test_leading_axes_of_few_rows():
    covariance = covariance_of(3, np.ones(100))
    found, exact = leading_axes(lambda it: covariance @ it, 100, 5), principal_axes(covariance, 5)
    assert np.allclose(found.variances, exact.variances)
    assert np.allclose(found.axes[:, :3], exact.axes[:, :3])
