"""What each of the four phases hands to the next, and what a rule set must provide."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hpcluster.clubs.components import Components
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.records import stored_as
from hpcluster.clubs.sample import Draw
from hpcluster.clubs.tree import DROPPED, Boxes, History


@dataclass
class FitState:
    """Replicated. The mixture has one Gaussian for each component."""

    boxes: Boxes = stored_as("blocks")
    history: History = stored_as("history")
    components: Components = stored_as("pieces")
    mixture: Mixture = stored_as("mixture")

    def dropping(self, unwanted: np.ndarray) -> FitState:
        """Without these components, whose rows go to the noise."""
        history = replace(self.history)
        history.add(DROPPED, -1, self.components.numbers[unwanted])
        return FitState(
            self.boxes, history, self.components[~unwanted], self.mixture.subset(~unwanted)
        )

    def numbered(self) -> FitState:
        """With its clusters numbered from 0, without gaps."""
        numbers = np.unique(np.append(self.mixture.clusters, -1), return_inverse=True)[1][:-1] - 1
        return replace(self, mixture=replace(self.mixture, clusters=numbers.astype(np.int32)))

    def scaled(self, factor: float) -> FitState:
        """With every count and density multiplied by `factor`."""
        old, shift = self.components, math.log(factor)
        components = replace(old, counts=old.counts * factor, scatters=old.scatters * factor)
        offsets, level = self.mixture.offsets + shift, self.mixture.noise_level + shift
        mixture = replace(self.mixture, offsets=offsets, noise_level=level)
        return replace(self, components=components, mixture=mixture)

    def joined_by(self, extra: FitState) -> FitState:
        """With the components of a second search, whose tree of boxes gets a root of its own."""
        n_own, n_extra = len(self.boxes), len(extra.boxes)
        n_halves = int(self.history.unused_numbers(1, n_own)[0]) - n_own

        def own(numbers: np.ndarray) -> np.ndarray:
            return np.where(numbers < n_own, numbers, numbers + n_extra)

        def theirs(numbers: np.ndarray) -> np.ndarray:
            return np.where(numbers < 0, -1, numbers + n_own + n_halves * (numbers >= n_extra))

        history, components = History(), self.components + extra.components
        for events, renumber in (self.history, own), (extra.history, theirs):
            history.add(events.kind, renumber(events.kept), renumber(events.other), events.gain)
        components.numbers = np.append(
            own(self.components.numbers), theirs(extra.components.numbers)
        )
        boxes = self.boxes.grafted(extra.boxes)
        mixture = Mixture.join([self.mixture, extra.mixture], self.mixture.noise_level)
        return FitState(boxes, history, components, mixture)


class Rules(Protocol):
    """Every method is collective. None relies on per-row state that another leaves behind."""

    revision: int  # see `Monitor.step`

    def divide(self) -> FitState: ...

    def adjust(self, state: FitState) -> FitState: ...

    def merge(self, state: FitState) -> FitState: ...

    def refine(self, state: FitState) -> FitState: ...

    def outlier_rate(self, state: FitState) -> float:
        """The share of the odd rows (see `Mixture.odd`) that `rescue` should be given."""

    def rescue(self, state: FitState, outliers: Draw, rate: float) -> FitState:
        """Add the clusters that are found among a sample of the odd rows."""
