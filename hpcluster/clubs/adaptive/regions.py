"""More clusters than one sample can show: cut the space into regions, and search each in turn.

A region gets a sample of its own, which travels to the rank that searches it. One that is still
crowded is cut again. At the end, clusters that a cut went through are joined.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from hpcluster.clubs.adaptive.graph import LEAST_PART, NeighbourGraph
from hpcluster.clubs.adaptive.search import Search
from hpcluster.clubs.components import Components
from hpcluster.clubs.labeling import batch_rows
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.records import flatten, restore
from hpcluster.clubs.sample import Draw, PointSample, draw_of, sample_size
from hpcluster.clubs.sharing import share_out
from hpcluster.clubs.space import Space
from hpcluster.clubs.state import FitState
from hpcluster.clubs.tree import Boxes, History
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.base import hashing
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource

VALUES_AT_ONCE = 1 << 22  # in the samples that a rank holds
_KEY = "clubs/refining/region {}"  # of a finding, in a checkpoint
_REVISION = 2
_MOST_CLUSTERS = 128  # that one search is trusted with
_LEAST_SEEN = 40  # a cluster of fewer sampled rows suggests that smaller ones were missed
_LEAST_CLUMP = 16  # rows; smaller clumps are not worth a closer look
_GUIDE_POINTS = 4096  # that place a region's cuts
_CUT_RANGE = 0.3, 0.7  # quantiles between which a cut seeks the emptiest place
_CUT_WINDOWS = 64
# A component that is nearer to a face was cut by it: half a bell is 1.3 away, and a tile 1.7.
_CUT_DEVIATIONS = 1.85
_HALF_BELL_DEVIATIONS = 1.5  # the lesser piece of a bell is nearer still
_CUT_STEP = 2.0  # the most that its log density may differ from that across the face


@dataclasses.dataclass
class Finding:
    """What the search of one region gave. Counts are in units of the input's weight."""

    components: Components
    mixture: Mixture
    n_pieces: int  # into which the region must be cut
    guide: np.ndarray  # some of its points, if it needs any


def pieces_before_search(search: Search) -> int:
    """Collective. As `pieces_after_search`, but 1 unless the neighbour graph alone shows a crowd.

    A search of a crowded sample is the slowest of all, does not divide among the ranks, and would
    be thrown away.
    """
    plainly_many = 2 * _MOST_CLUSTERS
    if _most_clumps(search) <= plainly_many or (graph := search.graph_for(None)) is None:
        return 1
    clumps = search.group.on_root(graph.count_clumps)
    return _pieces_for(clumps) if plainly_many < clumps < _most_clumps(search) else 1


def pieces_after_search(
    search: Search, state: FitState, graph: NeighbourGraph, least_small: int
) -> int:
    """Into how many pieces the space must be cut before a search can see all the clusters in each.

    It is too crowded if it has many, or unexplained clumps, or `least_small` barely visible ones.
    """
    sizes = np.bincount(state.mixture.clusters + 1, state.components.counts)[1:]
    expected, clumps = int(np.count_nonzero(sizes)), graph.count_clumps()
    if 2 * expected < clumps < _most_clumps(search):
        expected = clumps
    thin = search.rate < 0.5 and ((sizes > 0) & (sizes < _LEAST_SEEN)).sum() >= least_small
    return _pieces_for(expected) if expected > _MOST_CLUSTERS or thin else 1


def _most_clumps(search: Search) -> float:
    return search.sample.n_points / search.rate / _LEAST_CLUMP


def _pieces_for(n_clusters: int) -> int:
    """At most half of the most in each. A power of two divides evenly among the usual ranks."""
    return max(4, 1 << math.ceil(math.log2(max(2 * n_clusters / _MOST_CLUSTERS, 1))))


def search_regions(first: Search, space: Space, graph: NeighbourGraph, n_pieces: int) -> FitState:
    """Collective. The clusters of all regions. The boxes are the regions; there is no history.

    Regions take their turns in the order of their making, so batches change no number and no bit.
    """
    shard, boxes = first.rows.parent, Boxes.root(first.domain.low, first.domain.high)
    boxes.size[0] = shard.survey.n_weighted
    waiting = _cut(boxes, 0, graph.points, graph.units, n_pieces)
    findings: dict[int, Finding] = {}
    while waiting:
        values = np.minimum(boxes.size[waiting], sample_size(space.width)) * (space.width + 2)
        count = max(shard.group.size, (values.cumsum() <= VALUES_AT_ONCE * shard.group.size).sum())
        batch, waiting = waiting[:count], waiting[count:]
        for region, found in _findings(first, space, boxes, batch).items():
            pieces = _cut(boxes, region, found.guide, graph.units, found.n_pieces)
            if len(pieces) > 1:
                waiting += pieces
            else:
                findings[region] = found
        if shard.monitor:
            shard.monitor.listener.note(f"searched {len(batch):,} regions; {len(waiting):,} wait")
    return shard.group.on_root(lambda: _assembled(boxes, findings).scaled(1 / first.row_weight))


def _findings(first: Search, space: Space, boxes: Boxes, regions: list[int]) -> dict[int, Finding]:
    """Collective. Search these regions, but for those that a checkpoint holds."""
    shard, seed = first.rows.parent, first.rows.seed
    monitor = shard.monitor or Monitor()
    states = {region: monitor.recall(_KEY.format(region), _REVISION) for region in regions}
    if len(new := np.array([region for region in regions if states[region] is None])):
        new = new[np.argsort(-boxes.size[new], kind="stable")]  # so the ranks get even shares
        rates = np.minimum(sample_size(space.width) / boxes.size[new], 1)
        draws = _samples(shard, space, boxes, new, rates, seed)
        work = functools.partial(_search, shard, seed, space.projected, draws, rates)
        found = share_out(shard, "searching regions", len(new), work)
        for region, finding in zip(new.tolist(), found, strict=True):
            states[region] = state = flatten(finding) if finding else {}
            monitor.keep(_KEY.format(region), state, _REVISION)
    return {region: restore(Finding, state) for region, state in states.items() if state}


def _cut(boxes: Boxes, region: int, guide: np.ndarray, units: np.ndarray, count: int) -> list[int]:
    """Cut a region into `count` of like size, each time across its widest axis where few lie."""
    if count == 1 or len(guide) < LEAST_PART:
        return [region]
    axis = int((np.subtract(*np.quantile(guide, [0.9, 0.1], axis=0)) / units).argmax())
    values, window = np.sort(guide[:, axis]), max(1, len(guide) // _CUT_WINDOWS)
    first, last = (int(len(values) * share) for share in _CUT_RANGE)
    first += int((values[first + window : last + window] - values[first:last]).argmax())
    first += int(np.diff(values[first : first + window + 1]).argmax())
    first = max(first, int(np.searchsorted(values, values[0], side="right")) - 1)  # past ties
    position = values[first : first + 2].mean()
    below = guide[:, axis] < position
    if not below.any():
        return [region]
    sides = boxes.cut([(region, axis, np.array([position]))])
    boxes.size[sides] = boxes.size[region] * np.array([below.mean(), 1 - below.mean()])
    n_below = min(max(round(count * below.mean()), 1), count - 1)
    lower = _cut(boxes, int(sides[0]), guide[below], units, n_below)
    return lower + _cut(boxes, int(sides[1]), guide[~below], units, count - n_below)


def _samples(
    shard: Shard, space: Space, boxes: Boxes, regions: np.ndarray, rates: np.ndarray, seed: int
) -> dict[int, Draw]:
    """Collective. One pass. The samples that this rank will search, by their place in `regions`."""
    key, slots = stream_key(seed, "clubs regions"), boxes.slots(regions)
    chances = np.append(rates, 0)

    def draw(block: Block) -> list[tuple[Draw, np.ndarray]]:
        picked, found = pick(block, key, rates.max(), np.arange(block.n_rows)), []
        for places in np.array_split(picked, 1 + len(picked) // (4 * batch_rows(block))):
            points, leaves = space.points_of(block.take(places)), np.zeros(len(places), np.int32)
            boxes.route(points, leaves)
            kept = hashing.uniforms_at(key, block.first + places) < chances[slots[leaves]]
            found.append((draw_of(block, places[kept], points[kept]), slots[leaves[kept]]))
        return found

    group, drawn = shard.group, [it for found in shard.map(draw) for it in found]
    parcels: list[list[tuple[Draw, np.ndarray]]] = [[] for _ in range(group.size)]
    while drawn:
        some, owners = drawn.pop()
        for rank, places in _places_by(owners % group.size):
            parcels[rank].append((some.where(places), owners[places]))
    drawn = [it for parcel in group.exchange(parcels) for it in parcel]
    del parcels
    parts: dict[int, list[Draw]] = {it: [] for it in range(group.rank, len(regions), group.size)}
    while drawn:
        some, owners = drawn.pop()
        for slot, places in _places_by(owners):
            parts[slot].append(some.where(places))
    return {slot: Draw.join(parts.pop(slot), space.width) for slot in list(parts)}


def _places_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key that occurs, and its places in ascending order."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def _search(
    shard: Shard, seed: int, projected: bool, draws: dict[int, Draw], rates: np.ndarray, slot: int
) -> Finding | None:
    """The four phases on one region's sample, by this thread alone."""
    draw, resources = draws.pop(slot), dataclasses.replace(shard.resources, n_threads=1)
    if not len(draw.points):  # a few heavy rows made it seem large
        return None
    silent = Monitor(journal=shard.monitor.journal if shard.monitor else None)
    alone = Shard(ArraySource(draw.points), Group(), resources, monitor=silent)
    search = Search(PointSample(draw, alone, seed), rates[slot], projected)
    state, needed = search.divide(), pieces_before_search(search)
    if needed == 1:
        state = search.refine(search.merge(search.adjust(state)))
    graph = search.graph_for(state if needed == 1 else None)
    if graph and needed == 1:
        state = search.with_shapes(state, graph)
        needed = pieces_after_search(search, state, graph, least_small=1)
    state, guide = state.scaled(search.row_weight), draw.points[:0]
    if graph and needed > 1:
        guide = graph.points[:: 1 + len(graph) // _GUIDE_POINTS].copy()
    return Finding(state.components, state.mixture, needed, guide)


def _assembled(boxes: Boxes, findings: dict[int, Finding]) -> FitState:
    """One mixture, over the noise of the quieter regions: clusters that touch pass for noise."""
    levels = [found.mixture.noise_level for found in findings.values()]
    mixture = Mixture.join(
        [it.mixture for it in findings.values()], float(np.quantile(levels, 0.25))
    )
    components = Components.join([found.components for found in findings.values()])
    homes = np.repeat(list(findings), [len(found.components) for found in findings.values()])
    # A region's first component has its number, as a leaf's seed does.
    firsts = np.diff(homes, prepend=-1) > 0
    components.numbers = np.where(firsts, homes, len(boxes) + np.arange(len(homes)))
    mixture.clusters = _rejoined(boxes, homes, mixture)
    return FitState(boxes, History(), components, mixture)


def _rejoined(boxes: Boxes, homes: np.ndarray, mixture: Mixture) -> np.ndarray:
    """The clusters, after each component that a face cut has joined what lies across that face."""
    from scipy.sparse import coo_array, csgraph

    faces = np.stack([boxes.low[homes], boxes.high[homes]], axis=2)
    inside = (faces > boxes.low[0, :, None]) & (faces < boxes.high[0, :, None])
    scales = mixture.inverse_deviations()
    gaps = (faces - mixture.means[:, :, None]) * scales[:, :, None]
    cut, axes, sides = np.nonzero(
        inside & (np.abs(gaps) < _CUT_DEVIATIONS) & (mixture.clusters >= 0)[:, None, None]
    )
    # A probe lies where its component is densest on the face, and just beyond it.
    factors, gaps, each = mixture.subset(cut).factors(), gaps[cut, axes, sides], np.arange(len(cut))
    slopes = np.einsum("pab,pb->pa", factors, factors[each, axes]) * scales[cut, axes, None]
    probes = mixture.means[cut] + slopes * gaps[:, None]
    probes[each, axes] = np.nextafter(faces[cut, axes, sides], np.where(sides, np.inf, -np.inf))
    regions, others = np.zeros(len(cut), np.int32), np.full(len(cut), -1)
    boxes.route(probes, regions)
    for region, asked in _places_by(regions):
        theirs = np.flatnonzero(homes == region)
        across = mixture.subset(theirs)
        steps = (
            across.log_density(probes[asked]) - (mixture.offsets[cut] - np.square(gaps) / 2)[asked]
        )
        found = np.append(theirs, -1)[across.owners(probes[asked])]
        others[asked] = np.where(np.abs(steps) < _CUT_STEP, found, -1)
    # Two whole bells that overlap may lie on the two sides of a face too.
    beyond = (probes[each, axes] - mixture.means[others, axes]) * scales[others, axes]
    both = np.abs([gaps, beyond])
    pieces = (both.min(axis=0) < _HALF_BELL_DEVIATIONS) | (both.mean(axis=0) < _CUT_DEVIATIONS)
    ends = mixture.clusters[np.stack([cut, others])[:, pieces & (others >= 0)]]
    k = mixture.clusters.max(initial=0) + 1
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (k, k))
    joined = csgraph.connected_components(links, False)[1]
    return np.append(joined, -1).astype(np.int32)[mixture.clusters]
