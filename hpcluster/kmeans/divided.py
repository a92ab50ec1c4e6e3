"""Lloyd with the centres divided among the ranks.

C consecutive ranks form a team. They hold the same rows, and each has one slice of the centres:
it finds each row's nearest among those, and the team keeps the best offer. The ranks that have
the same slice, one from each team, add up its sums as all ranks do when only rows are divided.
"""

from __future__ import annotations

import copy
import dataclasses
from contextlib import ExitStack

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.exact import NO_WEIGHTS, Bins
from hpcluster.kmeans.lloyd import Lloyd
from hpcluster.kmeans.nearest import own_costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.update.rules import make_means
from hpcluster.layout import possible_parts
from hpcluster.options import Options
from hpcluster.shard.memory.limits import find_budget
from hpcluster.shard.memory.plan import center_bytes
from hpcluster.shard.shard import Block, Shard
from hpcluster.source import ArraySource, stack_rows

_BATCH_ROWS = 1 << 20  # offers compared in one message
_FEW_VALUES = 1 << 20  # in all centres; fewer are not worth dividing
# What an iteration spends on a value of a row that a team shares, and on the row itself, in units
# of what every rank spends on a value of an undivided centre. See benchmarks/split.py.
_DENSE_VALUE, _SPARSE_VALUE, _ROW = 0.18, 1.0, 8.0


def open_lloyd(shard: Shard, options: Options, centers: np.ndarray) -> Lloyd:
    """Collective. The loop, in the layout that `options.split` asks for."""
    n_parts = choose_parts(shard, options) if shard.group.size > 1 else 1
    if n_parts == 1:
        return Lloyd(shard, options, centers)
    return DividedLloyd(shard, options, centers, n_parts)


def choose_parts(shard: Shard, options: Options) -> int:
    """Collective. The quickest C, among those whose centres fit in memory."""
    source, k, n_ranks = shard.source, options.n_clusters, shard.group.size
    possible, n_values = possible_parts(options.split, n_ranks), k * shard.n_features
    if len(possible) == 1 or n_values < _FEW_VALUES:
        return possible[0]
    budget = shard.block_cache.plan.budget if shard.block_cache else find_budget(shard.group)
    n_entries = (
        source.n_nonzero if shard.sparse else source.n_samples * shard.n_features
    ) / n_ranks
    sharing = n_entries * (_SPARSE_VALUE if shard.sparse else _DENSE_VALUE)
    sharing += _ROW * shard.n_samples / n_ranks

    def drawback(parts: int) -> tuple[float, float]:
        need = center_bytes(source, k, shard.n_threads, parts)
        rows = (
            0 if parts == 1 else (parts + 1) * n_entries * (shard.dtype.itemsize + 4 * shard.sparse)
        )
        crowded = need > budget.n_bytes or (parts > 1 and need + rows > budget.n_bytes)
        return need * crowded, n_values / min(parts, k) + sharing * (parts - 1)

    return shard.group.broadcast(min(possible, key=drawback))


class DividedLloyd(Lloyd):
    """Its centres are one slice, and then a spare whose cluster is all rows of other slices."""

    def __init__(self, shard: Shard, options: Options, centers: np.ndarray, n_parts: int) -> None:
        self.n_parts, self._resources = n_parts, ExitStack()
        self._edges = [len(centers) * part // n_parts for part in range(n_parts + 1)]
        team, part = divmod(shard.group.rank, n_parts)
        self._first, self._spare = self._edges[part], self._edges[part + 1] - self._edges[part]
        self._team = self._resources.enter_context(shard.group.split(team))
        self._peers = self._resources.enter_context(shard.group.split(part))
        super().__init__(shard, options, centers)

    def _open(self) -> None:
        world = self.shard.group
        self._shared = _team_shard(self.shard, self.options, self._team, self._peers)
        self._resources.callback(self._shared.close)
        # The same blocks, for passes in which a row counts only where its centre is.
        self._rows = copy.copy(self._shared)
        self._rows.group = world
        blocks = self._rows.blocks
        step = max(1, _BATCH_ROWS // max([1, *(len(block.span) for block in blocks)]))
        n_batches = max(world.gather_all(-(-len(blocks) // step)))
        self._batches = [blocks[at * step : (at + 1) * step] for at in range(n_batches)]
        self._searched = self.centers[:-1]
        with world.together():
            self.means = make_means(self._shared, self.metric, len(self.centers))
            if self._spare:
                options = self.options
                self._search = self._resources.enter_context(
                    make_search(
                        self._shared,
                        self.metric,
                        self._searched,
                        options.search,
                        options.max_iter + 1,
                    )
                )

    def close(self) -> None:
        self._resources.close()

    def own(self, whole: np.ndarray) -> np.ndarray:
        mine = whole[self._first : self._first + self._spare]
        return np.concatenate((mine, np.zeros((1, whole.shape[1]))))

    def whole(self, own: np.ndarray) -> np.ndarray:
        whole = np.zeros((self._edges[-1], *own.shape[1:]), own.dtype)
        whole[self._first : self._first + self._spare] = own[:-1]
        self._team.union(whole.view(np.uint8))  # in place, and in pieces
        return whole

    def finish(self) -> float:
        inertia = super().finish()
        self._return_labels()
        return inertia

    def _assign(self, centers: np.ndarray) -> int:
        self._searched = centers[:-1]
        with self.shard.group.together():
            if self._spare:
                self._search.aim(self._searched)
        n_changed = sum(map(self._assign_batch, self._batches))
        self.labelled_by = centers
        self.means.reduce()
        return self._peers.total(n_changed)

    def _assign_batch(self, blocks: list[Block]) -> int:
        ends = np.cumsum([0, *(block.n_rows for block in blocks)])
        places = {block: slice(*ends[at : at + 2]) for at, block in enumerate(blocks)}
        costs, winners = np.full(ends[-1], np.inf), np.empty(ends[-1], np.int32)

        def offer(block: Block) -> None:
            if block in places and self._spare:
                nearest = block.state("nearest", np.int32, -1)
                self._search.relabel(block, nearest)
                costs[places[block]] = own_costs(block.rows, nearest, self._searched, self.metric)
                winners[places[block]] = nearest + self._first

        def accept(block: Block) -> int:
            if block not in places:
                return 0
            new, old = winners[places[block]], block.state("winners", np.int32, -1)
            changed = np.flatnonzero(new != old)
            old[changed] = new[changed]
            labels = new[changed] - self._first
            labels[(labels < 0) | (labels > self._spare)] = self._spare
            moving = labels != block.labels[changed]
            moved = changed[moving].astype(np.int32)
            previous, block.labels[moved] = block.labels[moved], labels[moving]
            self.means.move(block, block.labels, (moved, previous))
            return len(changed)

        self._rows.map(offer)
        winners[costs > self._team.min(costs.copy())] = self._edges[-1]
        self._team.min(winners)  # ties go to the lowest index
        return sum(self._rows.map(accept))

    def _next_centers(self) -> np.ndarray:
        self.means.freeze(self._spare)
        with self.shard.group.together():  # medians make passes, in which only peers fail together
            return super()._next_centers()

    def _costs(self, block: Block) -> np.ndarray:
        return super()._costs(block) * (block.labels != self._spare)

    def _total_cost(self) -> float:
        def add(block: Block, bins: np.ndarray) -> None:
            Bins.add(bins, self._costs(block), block.weights)

        return float(Bins.to_floats(self._rows.sum(Bins.zeros, add))[0])

    def _place(self, numbers: np.ndarray, rows: np.ndarray) -> None:
        mine = (numbers >= self._first) & (numbers < self._first + self._spare)
        super()._place(numbers[mine] - self._first, rows[mine])

    def _return_labels(self) -> None:
        """Copy the labels of this rank's own rows into the shard that it was given."""
        for blocks in self._batches:
            parts = self._rows.map(
                lambda block: block.state("winners", np.int32).copy() if block in blocks else None  # noqa: B023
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


def _team_shard(shard: Shard, options: Options, team: Group, peers: Group) -> Shard:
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
    memory, n_threads = options.memory, min(team.gather_all(shard.n_threads))
    if shard.block_cache:
        plan = shard.block_cache.plan
        taken = center_bytes(source, options.n_clusters, n_threads, team.size) + plan.rows
        memory = max(plan.budget.n_bytes - taken, plan.budget.n_bytes // 4)
    # The centres have been counted; a share of them still sets the length of the blocks.
    n_clusters = min(options.n_clusters // team.size + 1, _FEW_VALUES // shard.n_features + 1)
    plain = dataclasses.replace(
        shard.options, n_clusters=n_clusters, n_threads=n_threads, memory=memory, split="rows"
    )
    with shard.group.together():
        return Shard(shared, peers, plain, shard.scaling)
