"""From one cluster to k, in rounds that cut some clusters in two and then move rows.

Until there are k, a round adds the best cuts, and more rows take part as the clusters grow. After
that it trades the clusters that are missed least for cuts that gain more. The labels decide all
else, so they are what a checkpoint keeps.
"""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.levels.clusters import Clusters
from hpcluster.kmeans.levels.coding import choose_grid
from hpcluster.kmeans.levels.efforts import Effort
from hpcluster.kmeans.levels.halving import Halvings
from hpcluster.kmeans.levels.partition import CLUSTER, Partition
from hpcluster.kmeans.levels.trades import Trades
from hpcluster.shard.shard import Shard
from hpcluster.shard.spooling import restore_state, spool_state

_CUT_GROWTH = 1.5  # of the number of clusters, in one step of cutting
_LEVEL_GROWTH = _CUT_GROWTH**3  # and from one level to the next, where rows move
_LEAST_ROWS = 1024  # that take part
_REFINING_ROWS = 256  # for each cluster; further rows join once these gain no more
_BEST_PROBES = 3
_LEAST_SIGNAL = 50  # the mean cost over the rounding's, below which the grid is too coarse
_FIRST_GAIN = 0.02  # of the first round of refinement, on real rows, unless trades promise more
# Trades are no longer trusted once so many rounds have saved under this share of their promise.
_KEPT_PROMISE, _MOST_LETDOWNS = 1 / 8, 2
_CHEAP_CLUSTERS = 4000
_MOST_ROUNDS = 40
_REVISION = 2  # of the state in a checkpoint


def _none(dtype: type) -> np.ndarray:
    return field(default_factory=lambda: np.zeros(0, dtype))


@dataclass
class Progress:
    """Replicated, between two rounds."""

    n_rounds: int = 0
    level: int = 0
    n_clusters: int = 1
    bits: int = 8
    share: float = 0.0  # of the rows, which take part
    mean_cost: float = math.inf
    gain: float = 1.0  # the share of it that the next round may save, to judge by the last
    n_letdowns: int = 0  # rounds in a row whose trades have broken their promise
    is_coarse: bool = False
    has_converged: bool = False
    exhaustive: bool = (
        False  # neighbourhoods have missed near centres, so costly rows meet them all
    )
    slots: np.ndarray = _none(np.int32)
    # For each cluster; see `Partition.tallies`.
    costs: np.ndarray = field(default_factory=lambda: np.ones(1))
    losses: np.ndarray = _none(float)
    rivals: np.ndarray = _none(int)
    # For each round of refinement.
    changed: np.ndarray = _none(int)
    shifts: np.ndarray = _none(float)


class Levels:
    """Collective throughout. `run` leaves each row's cluster under the key `CLUSTER`."""

    def __init__(
        self,
        shard: Shard,
        k: int,
        spherical: bool,
        effort: Effort,
        key: int,
        monitor: Monitor,
        name: str,
    ) -> None:
        self._shard, self._k, self._spherical, self._effort = shard, k, spherical, effort
        self._key, self._monitor, self._name = key, monitor, f"{name}/levels"
        # The more clusters there are, the longer a round takes, and the more it must save.
        self._least_gain = effort.least_round_gain * math.sqrt(max(1, k / _CHEAP_CLUSTERS))
        self._sizes = [k]
        while self._sizes[0] > 2:
            self._sizes.insert(0, math.ceil(self._sizes[0] / _LEVEL_GROWTH))
        self._now = Progress()
        # Neighbourhoods change little once there are k clusters, so probes serve for two rounds.
        self._keeps_probes = False

    def run(
        self, most_rounds: float, on_round: Callable[[int, int, float, float], None]
    ) -> Progress:
        """`on_round` hears of each round of refinement as a listener does of an iteration."""
        self._begin()
        now, self._on_round = self._now, on_round
        most_rounds = min(most_rounds, _MOST_ROUNDS)
        try:
            while now.n_clusters < self._k and self._grow(counts=most_rounds > 0):
                self._keep()
            while (trades := self._next_trades()) and len(now.changed) < most_rounds:
                self._refine(trades)
                self._keep()
        finally:
            self._partition.close()
        now.has_converged = trades is None
        return now

    def _begin(self) -> None:
        shard, saved = self._shard, self._monitor.recall(self._name, _REVISION)
        shard.drop_state(CLUSTER)
        if saved:
            restore_state(shard, CLUSTER, saved.pop("labels"))
            self._now = Progress(**saved)
        self._round_rows()
        if not saved:
            self._admit(_LEAST_ROWS)
            self._partition.join_first_cluster()

    def _round_rows(self) -> None:
        grid = choose_grid(
            self._shard, self._now.bits, self._spherical, stream_key(self._key, "grid")
        )
        self._partition = Partition(
            self._shard, grid, self._k, self._effort.probes, self._spherical
        )
        self._partition.choose(self._now.share, stream_key(self._key, "rows"))
        self._partition.gather()

    def _admit(self, n_rows: float) -> None:
        share = min(1.0, max(n_rows, _LEAST_ROWS) / self._shard.survey.n_weighted)
        if share > self._now.share:
            self._now.share, self._keeps_probes = 1.0 if share > 0.75 else share, False
            self._partition.choose(self._now.share, stream_key(self._key, "rows"))

    def _grow(self, counts: bool) -> bool:
        """One level. False if no cluster can be cut, although all rows take part.

        The one that reaches k `counts` as the first round of refinement.
        """
        now, sizes = self._now, self._sizes
        wanted, had_all = sizes[bisect.bisect(sizes, now.n_clusters)], now.share == 1
        start = self._start_of_round() if wanted == self._k and counts else None
        n_cut = self._cut_until(wanted)
        if had_all and not n_cut and now.level >= len(sizes):
            return False
        now.level = max(now.level + 1, bisect.bisect(sizes, now.n_clusters))
        if now.level < len(sizes):
            self._admit(self._effort.rows_per_cluster * sizes[now.level])
        else:
            self._admit(_REFINING_ROWS * self._k if now.n_clusters == self._k else math.inf)
        _, n_moved = self._move_rows(self._effort.growing_probes, 1)
        if start and now.n_clusters == self._k:
            self._record(start, n_cut + n_moved)
        now.gain = _FIRST_GAIN
        self._monitor.listener.advance("growing the clusters", now.n_clusters, self._k)
        return True

    def _cut_until(self, wanted: int) -> int:
        """Make the best cuts, in steps, so that a costly cluster can be cut more than once.

        Returns how many rows moved.
        """
        now, tried, n_moved = self._now, self._now.costs > 0, 0
        while (count := now.n_clusters) < wanted:
            halvings = Halvings(self._partition, tried, self._round_key("halving", count))
            most = min(wanted, math.ceil(_CUT_GROWTH * count)) - count
            best = np.argsort(-halvings.gains, kind="stable")[:most]
            if not len(best := best[halvings.gains[best] > 0]):
                break
            siblings = np.full(count, -1)
            siblings[best] = count + np.arange(len(best))
            n_moved += halvings.cut(siblings, np.zeros(count, bool))
            now.n_clusters, tried = count + len(best), np.append(tried, tried[best])
        return n_moved

    def _next_trades(self) -> Trades | None:
        """Those of the next round of refinement, or None if it would not pay."""
        now = self._now
        losses = now.losses if now.n_clusters == self._k else np.full(now.n_clusters, np.inf)
        trades = Trades(self._partition, now.costs, losses, now.rivals, self._round_key("halving"))
        if now.n_letdowns < _MOST_LETDOWNS:
            now.gain = max(now.gain, trades.outlook)
        return trades if now.share < 1 or now.gain > self._least_gain else None

    def _refine(self, trades: Trades) -> None:
        now, effort = self._now, self._effort
        share, before, start = now.share, now.mean_cost, self._start_of_round()
        n_traded = trades.make()
        if now.gain <= self._least_gain:
            self._admit(math.inf)
        first, n_moved = self._move_rows(effort.probes, effort.n_passes)
        # New rows cost more than those that the centres were fitted to.
        before = before if now.share == share else first
        saved = 1 - now.mean_cost / before if before else 0.0
        now.n_letdowns = 0 if saved >= _KEPT_PROMISE * trades.promise else now.n_letdowns + 1
        now.gain = abs(saved)  # what a round has lost, the next can win back
        self._record(start, n_traded + n_moved)

    def _start_of_round(self) -> tuple[float, Clusters, np.ndarray]:
        clusters = self._partition.clusters
        return time.perf_counter(), clusters, clusters.own_centers()

    def _record(self, start: tuple[float, Clusters, np.ndarray], n_moved: int) -> None:
        now, (began, clusters, centers) = self._now, start
        shift = clusters.shift_from(centers)
        now.changed, now.shifts = np.append(now.changed, n_moved), np.append(now.shifts, shift)
        self._on_round(len(now.changed), n_moved, shift, time.perf_counter() - began)

    def _move_rows(self, n_probes: int, n_passes: int) -> tuple[float, int]:
        """The mean cost once every row has a cluster, and how many moves there were."""
        now, partition = self._now, self._partition
        given = now.n_clusters, now.slots, n_probes, now.exhaustive, self._round_key("probing")
        now.exhaustive = partition.probe(*given, self._keeps_probes)
        self._keeps_probes = now.n_clusters == self._k and not self._keeps_probes
        passes = [partition.improve(n_probes, _BEST_PROBES, self._round_key("pass", 0))]
        for turn in range(n_passes):
            passes.append(partition.improve(_BEST_PROBES, 1, self._round_key("pass", turn + 1)))
        now.slots, now.n_rounds = partition.slots.slot_of, now.n_rounds + 1
        now.costs, now.losses, now.rivals = partition.tallies(passes[-1].cost)
        per_cost = 1 / (partition.weight * partition.grid.scale**2)
        now.mean_cost = passes[-1].cost * per_cost
        now.is_coarse = passes[-1].cost / partition.weight < _LEAST_SIGNAL * partition.noise
        if now.is_coarse and now.bits == 8:
            partition.close()
            now.bits, now.costs = 16, now.costs + 1e-300  # rows that were equal may now differ
            now.losses = np.full(now.n_clusters, np.inf)  # they were in the old grid's units
            self._keeps_probes = False
            self._round_rows()
        return passes[1].cost * per_cost, sum(it.n_moved for it in passes)

    def _round_key(self, *purpose: str | int) -> int:
        return stream_key(self._key, "round", self._now.n_rounds, *purpose)

    def _keep(self) -> None:
        if self._keeps_probes or not self._monitor.journal.remembers:  # a checkpoint has no probes
            return
        labels = spool_state(self._shard, CLUSTER, self._monitor.journal.folder)
        if labels is None:  # which is no reason to lose the job
            self._monitor.listener.note("the disk cannot take this round's checkpoint")
            return
        state: State = {it.name: getattr(self._now, it.name) for it in fields(Progress)}
        self._monitor.keep(self._name, state | {"labels": labels}, _REVISION)
