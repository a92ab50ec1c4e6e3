"""What each of the four phases hands to the next, and what a rule set must provide."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.pieces import Pieces
from hpcluster.clubs.sample import Draw
from hpcluster.clubs.tree import DROPPED, Blocks, History


@dataclass
class Progress:
    """Replicated. The mixture has one Gaussian for each piece."""

    blocks: Blocks
    history: History
    pieces: Pieces
    mixture: Mixture

    def dropping(self, unwanted: np.ndarray) -> Progress:
        """Without these pieces, whose rows go to the noise."""
        history = replace(self.history)
        history.add(DROPPED, -1, self.pieces.numbers[unwanted])
        return Progress(
            self.blocks, history, self.pieces[~unwanted], self.mixture.subset(~unwanted)
        )

    def joined_by(self, extra: Progress) -> Progress:
        """With the pieces of a second search, whose tree of blocks gets a root of its own."""
        n_own, n_extra = len(self.blocks), len(extra.blocks)
        n_halves = int(self.history.unused_numbers(1, n_own)[0]) - n_own

        def own(numbers: np.ndarray) -> np.ndarray:
            return np.where(numbers < n_own, numbers, numbers + n_extra)

        def theirs(numbers: np.ndarray) -> np.ndarray:
            return np.where(numbers < 0, -1, numbers + n_own + n_halves * (numbers >= n_extra))

        history, pieces = History(), self.pieces + extra.pieces
        for events, renumber in (self.history, own), (extra.history, theirs):
            history.add(events.kind, renumber(events.kept), renumber(events.other), events.gain)
        pieces.numbers = np.append(own(self.pieces.numbers), theirs(extra.pieces.numbers))
        blocks = self.blocks.grafted(extra.blocks)
        return Progress(blocks, history, pieces, self.mixture.joined_by(extra.mixture))


class Rules(Protocol):
    """Every method is collective. None relies on per-row state that another leaves behind."""

    def divide(self) -> Progress: ...

    def adjust(self, progress: Progress) -> Progress: ...

    def merge(self, progress: Progress) -> Progress: ...

    def refine(self, progress: Progress) -> Progress: ...

    def outlier_rate(self, progress: Progress) -> float:
        """The share of the odd rows (see `Mixture.odd`) that `rescue` should be given."""

    def rescue(self, progress: Progress, outliers: Draw, rate: float) -> Progress:
        """Add the clusters that are found among a sample of the odd rows."""
