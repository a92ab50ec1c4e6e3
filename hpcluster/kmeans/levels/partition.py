"""Rounded rows in clusters, and the steps that improve them. Every step is collective."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kernels.base.hashing import uniforms_at
from hpcluster.kernels.kmeans import neighbourhoods as kernels
from hpcluster.kernels.kmeans.neighbourhoods import Coded, Offers, Slots
from hpcluster.kmeans.levels.clusters import Clusters
from hpcluster.kmeans.levels.coding import Grid
from hpcluster.kmeans.levels.neighbourhoods import Neighbourhoods
from hpcluster.kmeans.owners import Order
from hpcluster.kmeans.search.codes import PER_WORD
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.sampling import pick, total_weight
from hpcluster.shard.shard import Shard

CLUSTER = Key("cluster at this level", np.int32, fill=-1)
_CODES = {word: Key(f"rounded rows in {word.__name__}", word, Lifetime.CACHE) for word in PER_WORD}
_SUMS = Key("sums of a rounded row", np.int32, Lifetime.CACHE)
_CHOSEN = Key("rows of this level", np.int32, Lifetime.CACHE)
_PROBES = Key("probes", np.int32, Lifetime.CACHE)
_MASSES = Key("whole weights", np.float32)
_OFFERS = Key("own cost", np.float32), Key("rival's cost", np.float32), Key("rival", np.int32)
_NO_MASSES = np.empty(0, np.float32)
_LEAST_SLAB_ROWS = 2048
_ROWS_PER_NEIGHBOURHOOD = 48  # of a slab, so that a strip serves many while it is in the cache
# Rows move all at once, though each move is weighed alone. So only this share of them do, and of
# a cluster's weight no more than these shares enter and leave, on average.
_MOVING, _ENTERING, _LEAVING = 0.7, 1.0, 0.5
_AUDITED_ROWS = 512
# Shares of the audited rows' cost that neighbourhoods fail to save. Past the first, rows get a full
# search in this round. Past the second, in all later ones too, since a few lost rows cost much.
_MISSED_SOME, _MISSED_MUCH = 0.08, 0.3
_MOST_MET = 3000  # centres in a full search, averaged over all rows


class Pass(NamedTuple):
    cost: float  # before its moves, of the rows that had a cluster
    n_moved: int


class Partition:
    """The `chosen` rows take part. One that has no cluster joins one at the next pass."""

    def __init__(self, shard: Shard, grid: Grid, k: int, n_probes: int, spherical: bool) -> None:
        self.shard, self.grid, self._spherical, self._n_probes = shard, grid, spherical, n_probes
        self.clusters = Clusters(shard, grid, k, spherical)
        self.neighbourhoods: Neighbourhoods | None = None
        self.weight = 0  # of the chosen rows
        self._share = 0.0
        self._usual_weight = total_weight(shard) / shard.survey.n_weighted
        self._n_chosen: dict[Block, int] = {}
        # Whole weights add exactly, and a float32 holds them.
        heaviest = 2.0 ** min(24, 47 - shard.n_samples.bit_length())
        per_weight = heaviest / shard.survey.largest_weight

        def encode(block: Block, bins: np.ndarray) -> None:
            errors = grid.encode(block.rows, self._coded(block, write=True))
            if shard.weighted:
                block.state(_MASSES)[:] = np.ceil(block.weights * per_weight)
            Bins.add(bins[:1], errors, self._weights(block))
            Bins.add(bins[1:], np.ones(block.n_rows), self._weights(block))

        error, weight = Bins.to_floats(shard.sum(lambda: Bins.zeros(2), encode))
        self.noise = error / weight  # the mean squared distance that rounding moves a row

    def close(self) -> None:
        self.shard.drop_state(*_CODES.values(), _SUMS, _CHOSEN, _PROBES, _MASSES, *_OFFERS)

    def choose(self, share: float, key: int) -> None:
        """Let this share of the rows take part, which includes any smaller share.

        Heavy rows take part sooner, since late ones would upset the clusters that they join.
        """
        usual = self._usual_weight

        def choose(block: Block) -> int:
            rates = share * np.maximum(block.weights / usual, 1) if self.shard.weighted else share
            places = pick(block, key, rates, np.arange(block.n_rows))
            block.array(_CHOSEN, block.n_rows)[: len(places)] = places
            self._n_chosen[block] = len(places)
            return int(self._masses(block, places).sum())

        self._share, self.weight = share, self.shard.group.total(sum(self.shard.map(choose)))

    @property
    def slots(self) -> Slots:
        assert self.neighbourhoods
        return self.neighbourhoods.slots

    def gather(self) -> None:
        """Add up the rows that have clusters, in clusters that are still empty."""
        self.clusters.move(
            lambda block: self.order(block, np.flatnonzero(block.state(CLUSTER) >= 0)), self.codes
        )

    def join_first_cluster(self) -> None:
        self.relabel(lambda block: (self._chosen(block), np.zeros(self._n_chosen[block], np.int32)))

    def forget_neighbourhoods(self) -> None:
        self.neighbourhoods = None

    def probe(
        self, k: int, earlier: np.ndarray, n_probes: int, exhaustive: bool, key: int, keeps: bool
    ) -> bool:
        """Group the first k centres anew, and find the groups that each row is to meet.

        Those are the groups with the nearest means, unless a row `keeps` the ones that it has.
        Where centres lie every which way, a mean says little about them. An audit of a few rows
        finds that out, and the costliest rows then search all the centres for their groups. Returns
        whether that is to be done without an audit.
        """
        given = self.shard, self.grid, self.clusters, k, earlier, key, self._spherical
        self.forget_neighbourhoods()  # room for the new ones
        self.clusters.publish()
        self.neighbourhoods = groups = Neighbourhoods(*given, few=n_probes)
        if groups.count <= n_probes:
            self.shard.map(
                lambda block: np.copyto(
                    self._probes(block), np.arange(self._n_probes, dtype=np.int32)
                )
            )
            return exhaustive
        if not keeps:
            self.shard.map(lambda it: self._rank(it, self._chosen(it), groups.rank_by_means))
        missed, bar = self._audit(n_probes, key, _MOST_MET / k)

        def search_fully(block: Block) -> None:
            rows = self._chosen(block)
            if bar:
                rows = rows[self._urgencies(block, rows, n_probes, key)[1] >= bar]
            self._rank(block, rows, groups.rank_by_centers)

        if exhaustive or missed > _MISSED_SOME:
            self.shard.map(search_fully)
        return exhaustive or missed > _MISSED_MUCH

    def _audit(self, n_probes: int, key: int, share: float) -> tuple[float, float]:
        """How much more a few rows cost than after a full search, and the urgency that this share
        of them has at least.
        """
        groups, rate = (
            self.neighbourhoods,
            _AUDITED_ROWS / (self._share * self.shard.survey.n_weighted),
        )
        assert groups

        def audit(block: Block) -> np.ndarray:
            rows = pick(block, key, rate, self._chosen(block))
            found, urgencies = self._urgencies(block, rows, n_probes, key)
            self._rank(block, rows, groups.rank_by_centers)
            return np.column_stack(
                (found, self._urgencies(block, rows, n_probes, key)[0], urgencies)
            )

        mine = np.concatenate([np.empty((0, 3)), *self.shard.map(audit)])
        found, least, urgencies = np.concatenate(self.shard.group.gather_all(mine)).T
        bar = np.sort(urgencies)[int((1 - share) * len(found))] if share < 1 and len(found) else 0.0
        return math.fsum(found) / (math.fsum(least) or math.inf) - 1, bar

    def _urgencies(
        self, block: Block, rows: np.ndarray, n_probes: int, key: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least weighted cost, and the same times a chance, so that rows take turns."""
        self._weigh(block, rows, n_probes, 1)
        offers = self._offers(block)
        own = np.where(block.state(CLUSTER)[rows] < 0, np.inf, offers.own[rows])
        costs = np.minimum(own, offers.other[rows]) * self._masses(block, rows)
        return costs, costs * (1 + uniforms_at(key + 1, rows + np.int64(block.first)))

    def improve(self, n_probes: int, n_ranked: int, key: int) -> Pass:
        """Move rows by Hartigan's rule, among the centres of their first `n_probes` groups."""
        shard, slots, k = self.shard, self.slots, len(self.slots.slot_of)
        proposed: dict[Block, np.ndarray] = {}
        assert self.neighbourhoods
        self.neighbourhoods.renew(self.clusters.publish())

        def weigh(block: Block, totals: np.ndarray) -> None:
            chosen, labels, offers = self._chosen(block), block.state(CLUSTER), self._offers(block)
            self._weigh(block, chosen, n_probes, n_ranked)
            moving = np.empty(len(chosen) + 1, np.int32)
            per_chord = 1 / self.grid.scale**2
            count = kernels.propose(
                self._whole_weights(block), labels, chosen, slots, per_chord, offers, moving
            )
            proposed[block] = moving = moving[:count].copy()
            bins = totals[2 * k :].reshape(empty.shape)
            Bins.add(
                bins, offers.own.astype(np.float64), self._weights(block), np.minimum(labels, 0)
            )
            moving = moving[labels[moving] >= 0]
            rivals, masses = offers.rival[moving], self._masses(block, moving)
            np.add.at(totals, rivals, masses * (masses <= weights[rivals]))
            np.add.at(totals, k + labels[moving], masses)

        empty, weights = Bins.zeros(), self.clusters.weights[:k].astype(np.float64)
        totals = shard.sum(lambda: np.zeros(2 * k + empty.size, np.int64), weigh)
        if shard.weighted:
            self._leave_one_heavy(proposed, weights, key)
        entering = np.minimum(1, _ENTERING * weights / np.maximum(totals[:k], 1))
        leaving = np.minimum(1, _LEAVING * weights / np.maximum(totals[k : 2 * k], 1))

        def draw(block: Block, departing: np.ndarray) -> None:
            places = proposed[block]
            labels, rivals = block.state(CLUSTER)[places], self._offers(block).rival[places]
            chances = np.minimum(_MOVING, entering[rivals] * leaving[labels]) + (labels < 0)
            proposed[block] = places = places[
                uniforms_at(key, places + np.int64(block.first)) < chances
            ]
            np.add.at(departing, block.state(CLUSTER)[places], self._masses(block, places))

        def accept(block: Block) -> tuple[np.ndarray, np.ndarray]:
            places = proposed[block][keeps_rows[block.state(CLUSTER)[proposed[block]]]]
            return places, self._offers(block).rival[places]

        departing = shard.sum(lambda: np.zeros(k + 1, np.int64), draw)
        keeps_rows = np.append(departing[:k] < weights * (1 - 2.0**-22), True)  # none is emptied
        n_moved = self.relabel(accept)
        return Pass(float(Bins.to_floats(totals[2 * k :].reshape(empty.shape))[0]), n_moved)

    def _leave_one_heavy(
        self, proposed: dict[Block, np.ndarray], weights: np.ndarray, key: int
    ) -> None:
        """A row that outweighs its rival would take it over, so only one may go to each."""

        def heavy(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            places = proposed[block]
            rivals, is_labelled = (
                self._offers(block).rival[places],
                block.state(CLUSTER)[places] >= 0,
            )
            at = np.flatnonzero(is_labelled & (self._masses(block, places) > weights[rivals]))
            return at, rivals[at], uniforms_at(key, places[at] + np.int64(block.first))

        found, least = self.shard.map(heavy), np.ones(len(weights))
        for _, rivals, lots in found:
            np.minimum.at(least, rivals, lots)
        self.shard.group.min(least)
        for block, (at, rivals, lots) in zip(self.shard.blocks, found, strict=True):
            proposed[block] = np.delete(proposed[block], at[lots > least[rivals]])

    def relabel(self, changes: Callable[[Block], tuple[np.ndarray, np.ndarray]]) -> int:
        """Give new clusters, or -1, to the rows at the places that `changes` names. Their count."""
        counts = []

        def order(block: Block) -> Order:
            (places, new), labels = changes(block), block.state(CLUSTER)
            clusters, masses = np.append(new, labels[places]), self._masses(block, places)
            labels[places] = new
            counts.append(len(places))
            real = clusters >= 0
            return Order(np.tile(places, 2)[real], clusters[real], np.append(masses, -masses)[real])

        self.clusters.move(order, self.codes)
        return self.shard.group.total(sum(counts))

    def tallies(self, cost: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cluster, as of the last pass: its cost, what its rows would lose by going to
        their rivals, and the rival of the row that would lose least. `cost` is their total.
        """
        k = len(self.slots.slot_of)
        unit, most = max(cost, 1.0) * 2.0**-36, 2.0**37

        def add(block: Block, found: np.ndarray) -> None:
            chosen, offers = self._chosen(block), self._offers(block)
            labels, masses = block.state(CLUSTER)[chosen], self._masses(block, chosen) / unit
            own, other = (
                np.minimum(it[chosen] * masses, most).astype(np.int64) for it in offers[:2]
            )
            np.add.at(found[0], labels, own)
            np.add.at(found[1], labels, other)
            keys = offers.other[chosen].view(np.int32).astype(np.int64) << 32
            np.minimum.at(found[2], labels, keys | np.maximum(offers.rival[chosen], 0))

        def start() -> np.ndarray:
            return np.repeat([[0], [0], [np.iinfo(np.int64).max]], k + 1, axis=1)

        parts, group = np.array(self.shard.fold(start, add))[:, :, :k], self.shard.group
        costs, others = group.sum(parts[:, :2].sum(axis=0)) * unit
        rivals = np.minimum(group.min(parts[:, 2].min(axis=0)) & 0xFFFFFFFF, k - 1)
        return costs, others - costs, rivals

    def order(self, block: Block, places: np.ndarray) -> Order:
        """These rows, for the owners of their clusters."""
        return Order(places, block.state(CLUSTER)[places], self._masses(block, places))

    def codes(self, block: Block, write: bool = False) -> np.ndarray:
        shape = block.n_rows, self.grid.n_words
        return block.array(_CODES[self.grid.word], shape[0] * shape[1], write).reshape(shape)

    def _rank(self, block: Block, rows: np.ndarray, rank: Callable[..., None]) -> None:
        coded, probes = self._coded(block), self._probes(block)
        for start in range(0, len(rows), _LEAST_SLAB_ROWS):
            self.shard.heed_signals()
            rank(coded, rows[start : start + _LEAST_SLAB_ROWS], probes)

    def _weigh(self, block: Block, rows: np.ndarray, n_probes: int, n_ranked: int) -> None:
        n_groups = len(self.slots.squares) // kernels.SLOTS
        n_probes = min(n_probes, n_groups)
        step = max(_LEAST_SLAB_ROWS, _ROWS_PER_NEIGHBOURHOOD * n_groups // n_probes)
        given = self._coded(block), self._whole_weights(block), block.state(CLUSTER)
        rest = self._probes(block), n_probes, n_ranked, self.slots, self._offers(block)
        for start in range(0, len(rows), step):
            self.shard.heed_signals()
            kernels.weigh(*given, rows[start : start + step], *rest)

    def _whole_weights(self, block: Block) -> np.ndarray:
        return block.state(_MASSES) if self.shard.weighted else _NO_MASSES

    def _coded(self, block: Block, write: bool = False) -> Coded:
        sums = block.array(_SUMS, 2 * block.n_rows, write).reshape(-1, 2)
        return Coded(self.codes(block, write), sums)

    def _chosen(self, block: Block) -> np.ndarray:
        return block.array(_CHOSEN, block.n_rows, write=False)[: self._n_chosen[block]]

    def _probes(self, block: Block) -> np.ndarray:
        return block.array(_PROBES, block.n_rows * self._n_probes).reshape(-1, self._n_probes)

    def _offers(self, block: Block) -> Offers:
        return Offers(*map(block.state, _OFFERS))

    def _weights(self, block: Block) -> np.ndarray:
        return block.state(_MASSES).astype(np.float64) if self.shard.weighted else block.weights

    def _masses(self, block: Block, places: np.ndarray) -> np.ndarray:
        if not self.shard.weighted:
            return np.ones(len(places), np.int64)
        return block.state(_MASSES)[places].astype(np.int64)
