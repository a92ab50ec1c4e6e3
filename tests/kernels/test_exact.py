"""Sums that no order can change."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcluster.exact import NO_WEIGHTS, Bins
from hpcluster.preparation.preparer import Survey


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=40), st.sampled_from([1, 11]))
def test_fixed_point_adds_and_subtracts_exactly(values, d):
    rows = np.array(values)[:, None].repeat(d, axis=1)
    form = Survey.of(rows, NO_WEIGHTS).row_format()
    forwards, backwards = form.zeros(1, d), form.zeros(1, d)
    form.add(forwards, rows)
    form.add(backwards, rows[::-1].copy())
    np.testing.assert_array_equal(forwards, backwards)
    largest = np.abs(rows).max()
    assert form.to_floats(forwards)[0] == pytest.approx(math.fsum(values), abs=1e-14 * largest)
    form.add(forwards, -rows[1:])
    assert (form.to_floats(forwards) == values[0]).all()


@given(st.lists(st.floats(0, 1e300), max_size=40))
def test_bins_hold_any_range(values):
    bins = Bins.zeros()
    Bins.add(bins, np.array(values, np.float64))
    assert Bins.to_floats(bins)[0] == pytest.approx(math.fsum(values), rel=1e-15, abs=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("shape", [(1, 1), (500, 3), (70, 100)])
def test_a_survey_bounds_the_rows_and_notices_any_missing_value(shape, dtype):
    rows = (np.random.default_rng(0).random(shape) * 200 + 1).astype(dtype)
    survey = Survey.of(rows, NO_WEIGHTS)
    np.testing.assert_array_equal([survey.low, survey.high], [rows.min(0), rows.max(0)])
    for place in (0, rows.size // 2, -1) if dtype != np.uint8 else ():
        flawed = rows.copy()
        flawed.flat[place] = np.inf
        assert math.isnan(Survey.of(flawed, NO_WEIGHTS).resolution)


@pytest.mark.parametrize("octaves", [1, 30, 600])
def test_bins_are_the_same_whether_added_in_runs_or_one_by_one(octaves):
    rng = np.random.default_rng(octaves)
    values = 2.0 ** rng.uniform(-octaves, octaves, 1300) * (rng.random(1300) < 0.9)
    weights, together, singly = rng.random(1300), Bins.zeros(), Bins.zeros()
    Bins.add(together, values, weights)
    Bins.add(singly, values, weights, np.zeros(1300, np.int32))
    assert np.array_equal(together, singly)
    assert Bins.to_floats(together)[0] == pytest.approx(math.fsum(values * weights), rel=1e-15)
