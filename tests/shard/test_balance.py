"""Rows move between ranks when that pays, and the answer stays the same."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcluster.shard.balance import Judge
from hpcluster.shard.exchange import _transfers


def simulate(paces_of, costs, n_windows=200, move_cost=0.5):
    """A run whose rows cost `costs`: its seconds, and how often rows moved."""
    judge, before = Judge(), np.cumsum([0, *costs]) / np.sum(costs)
    n_ranks = len(paces_of(0))
    works = np.diff(before[np.linspace(0, len(costs), n_ranks + 1).astype(int)])
    seconds = n_moves = 0
    for window in range(n_windows):
        busies = works * paces_of(window)
        seconds += busies.max()
        shares = judge.shares(works, busies, busies.max())
        if shares is not None and judge.pays(move_cost):
            works, seconds, n_moves = shares, seconds + move_cost, n_moves + 1
            judge.restart()
    return seconds, n_moves


def jittered(paces, spread):
    random = np.random.default_rng(0)
    return lambda _: np.array(paces) * random.lognormal(0, spread, len(paces))


def test_slow_ranks_get_less():
    seconds, n_moves = simulate(jittered([2, 2, 1], 0.02), np.ones(300))
    assert seconds < 1.05 * 200 / 2 and n_moves == 1


def test_costly_rows_at_one_end_are_shared_out():
    seconds, n_moves = simulate(jittered([1] * 4, 0.02), np.repeat([1, 0], [100, 300]))
    assert seconds < 1.08 * 200 / 4 and n_moves == 1


def test_a_rank_that_slows_down_later_is_relieved():
    seconds, _ = simulate(lambda window: np.array([1, 1 + 2 * (window > 50)]), np.ones(100), 400)
    assert seconds < 1.1 * (50 / 2 + 350 * 3 / 4)


@pytest.mark.parametrize("spread", [0.02, 0.3])
def test_noise_is_not_chased(spread):
    seconds, n_moves = simulate(jittered([1] * 4, spread), np.ones(400))
    unmoved, _ = simulate(jittered([1] * 4, spread), np.ones(400), move_cost=np.inf)
    assert n_moves <= 2 * (spread > 0.1) and seconds <= 1.02 * unmoved


def test_a_run_too_short_to_repay_a_move_makes_none():
    assert simulate(jittered([2, 1], 0), np.ones(100), 10, move_cost=5)[1] == 0


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6))
def test_transfers_take_each_row_to_its_new_rank(cuts):
    old, new = ([0, *sorted(cut[side] for cut in cuts), 30] for side in (0, 1))
    owners, due = (np.repeat(range(len(ends) - 1), np.diff(ends)) for ends in (old, new))
    assert all(low <= high for low, high in pairwise(new))
    for giver, taker, rows in _transfers(old, new):
        assert giver != taker and (owners[rows] == giver).all()
        owners[rows] = taker
    assert np.array_equal(owners, due)


def test_on_three_ranks(mpirun, tmp_path):
    """Forced and measured moves, a failure during one, and the traffic of an iteration."""
    ran = mpirun(3, "-m", "mpi4py", Path(__file__).with_name("ranks_balance.py"), cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.split() == ["forced", "measured", "failure", "traffic"]
