"""The centres are divided among the ranks.

C consecutive ranks form a team. They hold the same rows, and each has one slice of the centres:
it finds each row's nearest among those, and the team keeps the best offer. The ranks that have
the same slice, one from each team, add up its sums as all ranks do when only rows are divided.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.exact import NO_WEIGHTS, Bins
from hpcluster.kmeans.memory import center_bytes
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.kmeans.update.rules import make_means
from hpcluster.shard.block import Block, Key
from hpcluster.shard.sampling import costliest
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, stack_rows

T = TypeVar("T")

_BATCH_ROWS = 1 << 20  # offers compared in one message
_NEAREST = Key("nearest own centre", np.int32, fill=-1)
_WINNERS = Key("nearest centre of the team", np.int32, fill=-1)


class CenterSplit(RowSplit):
    """Its centres are one slice, and then a spare whose cluster is all rows of other slices."""

    holds_all_centers = False

    def __init__(
        self, shard: Shard, options: KMeansOptions, centers: np.ndarray, n_parts: int
    ) -> None:
        self._edges = [len(centers) * part // n_parts for part in range(n_parts + 1)]
        self._n_parts, part = n_parts, shard.group.rank % n_parts
        self._first, self._spare = self._edges[part], self._edges[part + 1] - self._edges[part]
        self.description = f"split {shard.group.size // n_parts}x{n_parts}: the centres are divided"
        super().__init__(shard, options, centers)

    def _open(self, centers: np.ndarray) -> None:
        world, keep = self.shard.group, self._resources.enter_context
        team, part = divmod(world.rank, self._n_parts)
        self._team, self._peers = keep(world.split(team)), keep(world.split(part))
        self._shared = _team_shard(self.shard, len(centers), self._team, self._peers)
        self._resources.callback(self._shared.close)
        blocks = self._shared.blocks
        step = max(1, _BATCH_ROWS // max([1, *(len(block.span) for block in blocks)]))
        n_batches = max(world.gather_all(-(-len(blocks) // step)))
        self._batches = [blocks[at * step : (at + 1) * step] for at in range(n_batches)]
        with world.together():
            self.means = make_means(self._shared, self.metric, self._spare + 1)
            if self._spare:
                self._open_search(self._shared, self.own(centers)[:-1])

    def own(self, whole: np.ndarray) -> np.ndarray:
        mine = whole[self._first : self._first + self._spare]
        return np.concatenate((mine, np.zeros((1, whole.shape[1]))))

    def whole(self, own: np.ndarray) -> np.ndarray:
        whole = np.zeros((self._edges[-1], *own.shape[1:]), own.dtype)
        whole[self._first : self._first + self._spare] = own[:-1]
        self._team.union(whole.view(np.uint8))  # in place, and in pieces
        return whole

    def center(self, own: np.ndarray, number: int) -> np.ndarray:
        place = number - self._first
        center = own[[place]] if 0 <= place < self._spare else np.zeros((1, own.shape[1]))
        self._team.union(center.view(np.uint8))
        return center

    def assign(self, centers: np.ndarray) -> int:
        searched = Costs(centers[:-1], self.metric)
        with self.shard.group.together():
            if self._spare:
                self._search.aim(searched.centers)
        n_changed = sum(self._assign_batch(blocks, searched) for blocks in self._batches)
        self.means.reduce()
        return self._peers.total(n_changed)

    def next_centers(self, centers: np.ndarray) -> np.ndarray:
        self.means.freeze(self._spare)
        with self.shard.group.apart():  # medians make passes of their own among the peers
            return super().next_centers(centers)

    def costliest(self, count: int, centers: np.ndarray, floors: np.ndarray) -> np.ndarray:
        costs = self._costs_above(centers, floors)

        def own_costs(block: Block) -> np.ndarray:
            return costs(block) * (block.labels != self._spare)

        return self.shard.take(costliest(self._shared, count, own_costs, among=self.shard.group))

    def place(self, centers: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mine = (numbers >= self._first) & (numbers < self._first + self._spare)
        return super().place(centers, numbers[mine] - self._first, rows[mine])

    def finish(self, centers: np.ndarray) -> float:
        costs_at = Costs(centers, self.metric)

        def add(block: Block, bins: np.ndarray) -> None:
            costs = costs_at.own(block.rows, block.labels) * (block.labels != self._spare)
            Bins.add(bins, costs, block.weights)

        with self.shard.group.apart():
            bins = self._shared.sum(Bins.zeros, add)
        self._return_labels()
        return float(Bins.to_floats(self._team.sum(bins))[0])

    def _map(self, visit: Callable[[Block], T]) -> list[T]:
        """A pass over the team's rows, whose failure is raised on all ranks."""
        with self.shard.group.apart():
            return self._shared.map(visit)

    def _assign_batch(self, blocks: list[Block], searched: Costs) -> int:
        ends = np.cumsum([0, *(block.n_rows for block in blocks)])
        places = {block: slice(*ends[at : at + 2]) for at, block in enumerate(blocks)}
        costs, winners = np.full(ends[-1], np.inf), np.empty(ends[-1], np.int32)

        def offer(block: Block) -> None:
            if block in places and self._spare:
                nearest = block.state(_NEAREST)
                self._search.relabel(block, nearest)
                costs[places[block]] = searched.own(block.rows, nearest)
                winners[places[block]] = nearest + self._first

        def accept(block: Block) -> int:
            if block not in places:
                return 0
            new, old = winners[places[block]], block.state(_WINNERS)
            changed = np.flatnonzero(new != old)
            old[changed] = new[changed]
            labels = new[changed] - self._first
            labels[(labels < 0) | (labels > self._spare)] = self._spare
            moving = labels != block.labels[changed]
            moved = changed[moving].astype(np.int32)
            previous, block.labels[moved] = block.labels[moved], labels[moving]
            self.means.move(block, block.labels, (moved, previous))
            return len(changed)

        self._map(offer)
        winners[costs > self._team.min(costs.copy())] = self._edges[-1]
        self._team.min(winners)  # ties go to the lowest index
        return sum(self._map(accept))

    def _return_labels(self) -> None:
        """Copy the labels of this rank's own rows into the shard that it was given."""
        for blocks in self._batches:
            parts = self._map(
                lambda block: block.state(_WINNERS).copy() if block in blocks else None  # noqa: B023
            )
            labels = np.concatenate(
                [np.empty(0, np.int32), *(it for it in parts if it is not None)]
            )
            first = blocks[0].first if blocks else 0

            def fill(block: Block, first: int = first, labels: np.ndarray = labels) -> None:
                start = max(first, block.first)
                stop = min(first + len(labels), block.first + block.n_rows)
                if start < stop:
                    mine = labels[start - first : stop - first]
                    block.labels[start - block.first : stop - block.first] = mine

            self.shard.map(fill)


def _team_shard(shard: Shard, k: int, team: Group, peers: Group) -> Shard:
    """Collective. The rows of the whole team, in the same blocks on each of its ranks."""
    source, blocks = shard.source, shard.blocks
    spans = team.gather_all([blocks[0].span.start, blocks[-1].span.stop] if blocks else [])
    ends = [end for span in spans for end in span] or [0]
    rows = range(ends[0], ends[-1])
    if (own := source.own_rows) is None:
        shared = copy.copy(source)
        shared.own_rows = rows
    else:
        read = source.read(own.start, own.stop), source.read_weights(own.start, own.stop)
        parts, weights = zip(*team.gather_all(read), strict=True)
        stacked = np.concatenate((NO_WEIGHTS, *weights)) if source.weighted else None
        shared = ArraySource(stack_rows(parts), stacked, rows.start, source.n_samples, source.about)
        shared.dtype, shared.n_nonzero = source.dtype, source.n_nonzero
    memory, n_threads = shard.resources.memory, min(team.gather_all(shard.n_threads))
    if shard.block_cache:
        plan = shard.block_cache.plan
        taken = center_bytes(source, k, n_threads, team.size) + plan.rows
        memory = max(plan.budget.n_bytes - taken, plan.budget.n_bytes // 4)
    # The centres have been counted; a share of them still sets the length of the blocks.
    needs = shard.needs._replace(model=0, samples=0, block_rows=shard.needs.block_rows // team.size)
    resources = dataclasses.replace(shard.resources, n_threads=n_threads, memory=memory)
    with shard.group.apart():
        return Shard(shared, peers, resources, shard.preparation, lambda _: needs)
