"""Each step's rows, against NumPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import open_shard
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import RobustScaler, StandardScaler

from hpcluster.core.errors import InputError
from hpcluster.source import ArraySource, Csr, Description, densify


def stored(rows, kind):
    if kind == "dense":
        return rows
    csr = sparse.csr_array(rows)
    return Csr(csr.data, csr.indices.astype(np.int32), csr.indptr.astype(np.int64), csr.shape)


def opened(rows, kind="dense", weights=None, names=None, column_weights=None, **options):
    about = Description("X", columns=names, column_weights=column_weights)
    return open_shard(ArraySource(stored(rows, kind), weights, about=about), **options)


def prepared(*given, **options):
    return np.concatenate(opened(*given, **options).map(lambda block: densify(block.rows)))


def counts(n, d, seed=0):
    """Of three kinds of row, with an empty row and an empty column."""
    rng = np.random.default_rng(seed)
    rows = rng.poisson(rng.gamma(0.3, 2, (3, d))[rng.integers(3, size=n)]).astype(float)
    rows[5] = rows[:, 1] = 0
    return rows


both_kinds = pytest.mark.parametrize("kind", ["dense", "sparse"])


def test_logarithms_are_right_to_the_last_digits():
    rng = np.random.default_rng(0)
    sizes = np.r_[0, 5e-324, 10 ** rng.uniform(-30, 110, 999), rng.uniform(0, 3, 999)][:, None]
    values = np.r_[sizes, -sizes[sizes < 1][:, None], [[-1 + 2**-53]]]
    assert np.allclose(prepared(values, prepare="log1p"), np.log1p(values), 1e-15, 1e-323)
    values = np.r_[sizes, -sizes]
    assert np.allclose(prepared(values, prepare="arcsinh:5"), np.arcsinh(values / 5), 1e-15, 1e-323)


@both_kinds
def test_normalize_and_steps_on_some_columns(kind):
    rows = counts(50, 7)
    totals = np.maximum(rows.sum(axis=1, keepdims=True), 1)
    assert np.allclose(prepared(rows, kind, prepare="normalize:100"), 100 * rows / totals)
    expected = rows.copy()
    expected[:, 2:5] /= np.maximum(rows[:, 2:5].sum(axis=1, keepdims=True), 1)
    expected[:, [0, 4, 6]] = np.log1p(expected[:, [0, 4, 6]])
    names = ["CD4+", "b", "c", "d", "e", "CD4", "x,y"]
    steps = 'normalize:1@2-4, "log1p@CD4++e+x,y"'
    assert np.allclose(prepared(rows, kind, names=names, prepare=steps), expected)
    assert opened(rows, kind, names=names, prepare=steps).sparse == (kind == "sparse")


@both_kinds
def test_angles(kind):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.poisson(1, 400), rng.uniform(-1000, 1000, 400), rng.poisson(1, 400)]
    rows[:9, 1] = np.arange(9) * 45
    radians = np.radians(rows[:, 1])
    expected = np.c_[rows[:, 0], np.cos(radians), np.sin(radians), np.log1p(rows[:, 2])]
    assert np.allclose(prepared(rows, kind, prepare="angle:360@1,log1p@2"), expected, 0, 1e-14)


@both_kinds
def test_components_are_scikit_learns(kind):
    rows = counts(300, 40)
    found, exact = prepared(rows, kind, prepare="pca:6"), PCA(6, svd_solver="full")
    assert np.allclose(found, exact.fit_transform(rows), 0, 1e-8)
    some = prepared(rows, kind, prepare="pca:2@0-29")
    assert np.allclose(some, np.c_[rows[:, 30:], PCA(2).fit_transform(rows[:, :30])], 0, 1e-8)


@both_kinds
def test_components_of_many_columns_hold_the_exact_variance(kind):
    rows, weights = counts(300, 1100), np.random.default_rng(0).integers(3, size=300)
    exact = PCA(10, svd_solver="full").fit(rows.repeat(weights, axis=0))
    rows[:, 1], rows[:, 2] = 1e20, rows[:, 2] + 1.7e9
    shard = opened(rows, kind, weights, prepare="pca:10")
    found = np.concatenate(shard.map(lambda block: block.rows)).repeat(weights, axis=0)
    assert np.allclose(found.mean(axis=0), 0, 0, 1e-5)
    assert np.allclose(found.var(axis=0), shard.preparation.steps[0].learnt["variances"])
    assert (found.var(axis=0, ddof=1) / exact.explained_variance_).min() > 0.99


@both_kinds
@pytest.mark.parametrize("d", [9, 1100])
@pytest.mark.parametrize("n_columns", [1, 9])
@pytest.mark.parametrize("strays", [[9999999999], [9.97e36, 1e20]])
def test_strays_take_one_component_and_spoil_no_other(kind, d, n_columns, strays):
    rows, direction = counts(200, d), (np.arange(d) < n_columns) / np.sqrt(n_columns)
    others = rows[(n := len(strays)) :]
    exact = PCA(2).fit_transform(others - np.outer(others @ direction, direction))
    if n > 1:  # their ordinary values may count, so they are made to move no axis
        rows[:n] = others.mean(axis=0)
    rows[:n, :n_columns] = np.array(strays)[:, None]
    assert np.allclose(prepared(rows, kind, prepare="pca:3")[n:, 1:], exact, 0, 0.01)


@both_kinds
@pytest.mark.parametrize("size", [1e10, 1e25])
def test_a_huge_column_takes_one_component_and_spoils_no_other(kind, size):
    rows = counts(200, 1100)
    exact = PCA(2).fit_transform(rows)
    rows[:, 1] = size * np.random.default_rng(0).random(200)
    found = prepared(rows, kind, prepare="pca:3")[:, 1:]
    assert np.linalg.norm(found - exact) < 0.2 * np.linalg.norm(exact)


@pytest.mark.parametrize("rows", [np.ones((9, 3)), np.ones((1, 3)), np.ones((9, 1100))])
def test_rows_that_do_not_vary_have_components_of_zero(rows):
    assert not prepared(rows, prepare="pca:2", scale="robust").any()


def test_components_beyond_the_rank_stay_zero_when_scaled():
    rows = np.random.default_rng(0).standard_normal((200, 2)) @ [[1, 2, 3, 4], [0, 1, 0, 5]]
    found = prepared(rows, prepare="pca:4", scale="standard")
    assert np.allclose(found.std(axis=0), [1, 1, 0, 0])


SCALERS = {"standard": StandardScaler, "robust": RobustScaler}


@settings(max_examples=25)
@given(st.sampled_from(list(SCALERS)), st.booleans(), st.booleans(), st.integers(0, 99))
def test_scales_are_scikit_learns_of_the_rows_repeated(scale, is_sparse, weighted, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(30, 400)
    rows = rng.standard_normal((n, 5)) * 10.0 ** rng.integers(-9, 9, 5) * (rng.random((n, 5)) < 0.8)
    rows[:, 3], rows[:, 4] = rng.integers(-2, 3, n), rng.standard_normal(n) + 1e6
    rows[0, 0] = -1e30
    weights = rng.integers(4, size=n) if weighted else np.ones(n, int)
    exact = SCALERS[scale]().fit(rows.repeat(weights, axis=0))
    kind = "sparse" if is_sparse else "dense"
    offset, spread = opened(
        rows, kind, weights if weighted else None, scale=scale
    ).preparation.scaling
    assert np.allclose(spread, exact.scale_, 1e-9, 0)
    middle = exact.mean_ if scale == "standard" else exact.center_
    centred = np.arange(5) == 4 if is_sparse else True
    assert np.allclose((offset - middle * centred) / spread, 0)


@both_kinds
@pytest.mark.parametrize("scale", SCALERS)
@pytest.mark.parametrize("constant", [1700000000123456789, 1e20, -0.1, 0])
def test_a_constant_column_changes_no_scaling(kind, scale, constant):
    rows = np.c_[
        np.random.default_rng(0).standard_normal((99, 2)), np.full((99, 2), constant * 1.0)
    ]
    rows[::3, 3] *= 1 + 2**-52
    found = prepared(rows, kind, scale=scale)
    assert np.array_equal(found[:, :2], prepared(rows[:, :2].copy(), kind, scale=scale))
    assert np.ptp(found[:, 2:], axis=0).max() < 1e-15 and np.abs(found[:, 2:]).max() < 1.1


@both_kinds
def test_the_robust_scale_of_a_column_of_mostly_zeros_has_no_units(kind):
    rows = np.zeros((100, 2))
    rows[:5, 0], rows[:5, 1] = [1, -2, 3, 4, 1e9], 1
    assert opened(rows * 1000, kind, scale="robust").preparation.scaling.spread.tolist() == [
        3e3,
        1e3,
    ]


def test_robust_quantiles_with_weights_that_are_not_whole():
    rows, weights = np.arange(5.0)[:, None], np.array([0.3, 0.1, 0.2, 0.05, 0.35]) * 1e-7
    offset, spread = opened(rows, weights=weights, scale="robust").preparation.scaling
    assert (offset[0], spread[0]) == (2, 4)


@both_kinds
def test_column_weights_come_after_a_scale_and_before_components(kind):
    rows, weights = counts(90, 5), np.array([4, 1, 0, 0.25, 9])
    scaled = prepared(rows, kind, scale="standard")
    found = prepared(rows, kind, column_weights=weights, scale="standard")
    assert np.allclose(found, scaled * np.sqrt(weights))
    found = prepared(rows, kind, column_weights=weights, prepare="log1p,pca:2")
    assert np.allclose(found, PCA(2).fit_transform(np.log1p(rows) * np.sqrt(weights)))


@pytest.mark.parametrize("dtype, kept", [("u1", "f4"), ("f4", "f4"), ("f8", "f8")])
def test_steps_widen_no_row(dtype, kept):
    rows = counts(40, 4).astype(dtype)
    for options in {"prepare": "log1p,pca:2", "metric": "cosine"}, {"scale": "robust"}:
        shard = opened(rows, **options)
        assert shard.dtype == shard.blocks[0].rows.dtype == kept
    assert np.array_equal(rows, counts(40, 4))


@both_kinds
def test_a_row_where_a_step_is_undefined_is_named_or_skipped(kind):
    rows = counts(30, 3) + 1
    rows[7, 2] = -1
    with pytest.raises(InputError, match=r"log1p is undefined at row 7, column 2 \(c\).*arcsinh"):
        opened(rows, kind, names=list("abc"), prepare="log1p,pca:2")
    rows[3, 0] = np.nan
    found = prepared(rows, kind, prepare="log1p,pca:2", missing="skip")
    assert np.array_equal(found, prepared(np.delete(rows, [3, 7], 0), kind, prepare="log1p,pca:2"))


@pytest.mark.parametrize(
    "steps, message",
    [
        ("log", "'log' is unknown; choose from log1p, arcsinh"),
        ("pca", "as in pca:50"),
        ("arcsinh:0", "a cofactor above 0"),
        ("angle:nan", "a period above 0"),
        ("log1p:2", "takes no number"),
        ("pca:4", "up to 3"),
        ("pca:1.5", "whole number"),
        ("log1p@incom", "did you mean 'income'"),
        ("log1p@3", "from 0 to 2"),
        ("log1p@", "finds no column"),
        ("pca:2,log1p@age", "an earlier step has replaced"),
        ("angle:360", "would make sparse rows dense"),
        (["log1p"], "must be text"),
    ],
)
def test_refusals(steps, message):
    with pytest.raises(InputError, match=message):
        opened(counts(9, 3), "sparse", names=["age", "income", "x"], prepare=steps)
