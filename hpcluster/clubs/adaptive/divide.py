"""The default's first phase: cut the whole frontier of boxes in each round.

It cuts too finely on purpose. Merging can undo a cut, and costs no pass over the rows.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from hpcluster.clubs.components import Components
from hpcluster.clubs.domain import Domain
from hpcluster.clubs.sample import N_BINS, PointSample
from hpcluster.clubs.tree import Boxes
from hpcluster.kernels.clubs import boxes as clubs_boxes
from hpcluster.shard.block import Block, Key

_BOX = Key("box of a sampled row", np.int32)
MOST_COMPONENTS = 1024
_MOST_ROUNDS = 14
_SMALLEST_CUT = 32  # a box of fewer rows is left whole


class Reading(NamedTuple):
    """What the marginals say, by box and axis; see `read_histograms`."""

    valleys: np.ndarray
    valley_gains: np.ndarray
    halves: np.ndarray
    half_gains: np.ndarray
    cores: np.ndarray

    @classmethod
    def of(cls, histograms: np.ndarray) -> Reading:
        shape, flat = histograms.shape[:2], histograms.reshape(-1, N_BINS)
        m = len(flat)
        found = np.zeros((m, N_BINS), bool), np.zeros(m), np.zeros(m), np.zeros(m), np.zeros((m, 3))
        clubs_boxes.read_histograms(flat, *found)
        return cls(*(values.reshape(*shape, *values.shape[1:]) for values in found))


class Decision(NamedTuple):
    cuts: list[tuple[int, int, np.ndarray]]
    seeds: Components  # of the boxes that stay whole


def divide(sample: PointSample, domain: Domain) -> tuple[Boxes, Components]:
    """Collective. The tree of boxes, and a first Gaussian for each leaf."""
    boxes = Boxes.root(domain.low, domain.high)
    # Later passes cost leaves × axes, and few axes leave room for more clusters to touch.
    n_forced = min(max(1024 // sample.width, 48), 256, 64 * sample.width**2)
    largest_leaf = max(_SMALLEST_CUT, 4 * sample.width, sample.total / n_forced)
    frontier, seeds, rounds_left = np.zeros(1, np.int64), [], _MOST_ROUNDS
    while len(frontier):
        low, high, histograms = _marginals(sample, boxes, frontier)
        boxes.size[frontier] = histograms[:, 0].sum(axis=1)
        rounds_left -= 1
        room = MOST_COMPONENTS - int((boxes.axis < 0).sum()) if rounds_left else 0
        arguments = frontier, low, high, histograms, domain, largest_leaf, room
        decision = sample.group.on_root(functools.partial(_decide, *arguments))
        seeds.append(decision.seeds)
        frontier = boxes.cut(decision.cuts)
    sample.shard.drop_state(_BOX)
    return boxes, functools.reduce(Components.__add__, seeds)


def _marginals(sample: PointSample, boxes: Boxes, frontier: np.ndarray) -> tuple[np.ndarray, ...]:
    """Collective. Each box's tight bounds, and its histograms between them."""
    slots = boxes.slots(frontier)

    def slots_of(block: Block) -> np.ndarray:
        places = block.state(_BOX)
        boxes.route(block.rows, places)
        return np.asarray(slots[places])

    low, high = sample.bounds(slots_of, len(frontier))
    low, high = np.where(low <= high, low, 0.0), np.where(low <= high, high, 0.0)
    return low, high, sample.histograms(slots_of, low, high)


def _decide(
    frontier: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    histograms: np.ndarray,
    domain: Domain,
    largest_leaf: float,
    room: int,
) -> Decision:
    """Cut at every valley of the clearest axis; or else halve a large box; or else close it."""
    reading, steps = Reading.of(histograms), (high - low) / N_BINS
    counts = histograms[:, 0].sum(axis=1)
    half_gains = reading.half_gains * np.square(steps / domain.width)
    cuts, closed = [], counts > 0
    for at in np.argsort(-counts, kind="stable"):
        axis = reading.valley_gains[at].argmax()
        edges = np.flatnonzero(reading.valleys[at, axis])
        if not len(edges) and counts[at] > largest_leaf and half_gains[at].any():
            axis = half_gains[at].argmax()
            edges = reading.halves[at, axis, None]
        if 0 < len(edges) <= room:
            cuts.append((int(frontier[at]), int(axis), low[at, axis] + edges * steps[at, axis]))
            closed[at], room = False, room - len(edges)
    # The window that stands out on each axis finds a small cluster even in a box of noise.
    start, width, inside = np.moveaxis(reading.cores[closed], 2, 0)
    means = low[closed] + (start + width / 2) * steps[closed]
    variances = np.square(width * steps[closed]) / 8
    return Decision(
        cuts, Components.from_variances(frontier[closed], inside.min(axis=1), means, variances)
    )
