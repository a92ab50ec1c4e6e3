"""The default rules: a Gaussian mixture on a sample, and then a closer look where that falls short.

The mixture finds bells. A neighbour graph adds clusters of other shapes, or communities in wide
rows. Crowded data is searched region by region, and a second search examines the outliers.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hpcluster.clubs.adaptive import regions, rescue
from hpcluster.clubs.adaptive.communities import with_communities
from hpcluster.clubs.adaptive.divide import MOST_COMPONENTS
from hpcluster.clubs.adaptive.search import Search
from hpcluster.clubs.sample import Draw, PointSample
from hpcluster.clubs.space import Space
from hpcluster.clubs.state import FitState

_CLEAR = math.log(10)  # a peak this far above the noise shows that the noise is real
_MANY_SMALL = 8  # barely visible clusters; `rescue` finds the others where there are fewer
_LEAST_GROWTH = 1.02  # regions must find this many times the clusters that one sample did


class AdaptiveRules:
    """Building them is collective. `rows` is the sample in its own columns, drawn at `rate`."""

    revision = 2

    def __init__(self, rows: PointSample, rate: float, space: Space) -> None:
        self.space, self.search = space, Search(space.sample_of(rows), rate, space.projected, rows)

    def divide(self) -> FitState:
        return self.search.divide()

    def adjust(self, state: FitState) -> FitState:
        return self.search.adjust(state)

    def merge(self, state: FitState) -> FitState:
        return state if self._n_pieces > 1 else self.search.merge(state)

    def refine(self, state: FitState) -> FitState:
        search, divided = self.search, None
        if self._n_pieces > 1 and (graph := search.graph_for(None)):
            divided = regions.search_regions(search, self.space, graph, self._n_pieces)
            # With fewer, one search may find as many, and it follows large shapes better.
            if divided.mixture.n_clusters > MOST_COMPONENTS:
                return divided
            state = search.merge(state)
        state = self._with_or_without_noise(state)
        if (graph := search.graph_for(state)) is None:
            return state
        shaped = search.with_shapes(state, graph)
        count = search.group.on_root(
            lambda: regions.pieces_after_search(search, shaped, graph, _MANY_SMALL)
        )
        if count > 1:
            divided = divided or regions.search_regions(search, self.space, graph, count)
            known = shaped.mixture.n_clusters
            if divided.mixture.n_clusters > max(_LEAST_GROWTH * known, known + _MANY_SMALL / 2):
                return divided
        return with_communities(search, self.space, shaped, graph) or shaped

    @functools.cached_property
    def _n_pieces(self) -> int:
        """Collective. Over 1 if the regions come first, and the whole is merged only after them."""
        return regions.pieces_before_search(self.search)

    def outlier_rate(self, state: FitState) -> float:
        """Regions have had their closer look, and are known by their lack of a history."""
        if len(state.boxes) > 1 and not len(state.history.kind):
            return 0.0
        if self.search.rate == 1 and not state.mixture.n_clusters:
            return 0.0  # the outliers are the very rows that were searched
        return rescue.outlier_rate(self.search, state.mixture)

    def rescue(self, state: FitState, outliers: Draw, rate: float) -> FitState:
        return rescue.rescue(self.search, state, outliers, rate) if rate else state

    def _with_or_without_noise(self, state: FitState) -> FitState:
        """Flat clusters that fill most of the domain pass for noise. So where nothing stands
        clear of the noise, the phases run again without it.
        """
        search, state = self.search, self.search.refine(state)
        if state.mixture.offsets.max(initial=-np.inf) > state.mixture.noise_level + _CLEAR:
            return state
        search.noisy = False
        again = search.refine(search.merge(search.adjust(search.divide())))
        search.noisy = True
        return again if again.mixture.n_clusters > max(state.mixture.n_clusters, 1) else state
