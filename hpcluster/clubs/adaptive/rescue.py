"""A second search, among the outliers, for clusters that the first sample was too thin for."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.clubs.adaptive.search import Search
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.sample import Draw, PointSample
from hpcluster.clubs.state import FitState

_LEAST_RESCUED = 8  # rows
_WIDEST_RESCUED = 2.5  # times the widest known cluster
_SEED_EXCESS, _CLUSTER_EXCESS = 1.5, 2.0  # the least density, over the known mixture's
_PROBE_DEVIATIONS = 3.0  # from a new cluster's centre, the rows must be odd to the known mixture
_OUTLIER_VALUES = 1 << 21
_MOST_OUTLIERS = 1 << 18


def outlier_rate(first: Search, mixture: Mixture) -> float:
    """Collective. The share of all odd rows that the second search has room for."""
    seen = first.group.total(int(mixture.odd(*mixture.label(first.points)).sum()))
    most = (seen + 3 * math.sqrt(seen) + 5) / first.rate  # a Poisson count's upper bound
    return min(1.0, min(_OUTLIER_VALUES / first.sample.width, _MOST_OUTLIERS) / most)


def rescue(first: Search, state: FitState, outliers: Draw, rate: float) -> FitState:
    """Collective. Run the four phases on odd rows that were drawn at `rate`."""
    sample, known = PointSample(outliers, first.rows.parent, first.rows.seed), state.mixture
    if sample.total < _LEAST_RESCUED:
        return state
    search = Search(sample, rate, first.projected, outer=first.domain)
    scale = search.row_weight / first.row_weight

    def denser(extra: FitState, factor: float) -> FitState:
        level = math.log(factor / scale)
        return extra.dropping(first.group.on_root(lambda: _excess(extra.mixture, known) <= level))

    extra = search.refine(search.merge(search.adjust(denser(search.divide(), _SEED_EXCESS))))
    extra = denser(extra, _CLUSTER_EXCESS)
    extra = extra.dropping(extra.components.counts < 2 * search.sample.heaviest)
    extra = extra.dropping(~first.group.on_root(lambda: _stands_alone(extra, known)))
    return state.joined_by(extra.scaled(scale)) if len(extra.components) else state


def _excess(new: Mixture, known: Mixture) -> np.ndarray:
    """The log density of each new component over the known mixture's, at its centre.

    On many axes a Gaussian's peak is far above the density at its rows, so the latter is used.
    """
    tower = max(new.means.shape[1] / 2 - 1, 0)
    return np.asarray(new.offsets - tower - known.log_density(new.means))


def _stands_alone(extra: FitState, known: Mixture) -> np.ndarray:
    """Flags the components of new clusters, which outliers separate from every known one.

    The others are fringes of known clusters, which only seem to end where the outliers do.
    """
    new = extra.mixture
    real = extra.components.counts >= _LEAST_RESCUED
    if known.n_clusters:  # what is far wider than every cluster is the outliers' own spread
        widest = known.inverse_deviations()[known.clusters >= 0].min(axis=0)
        real &= np.median(widest / new.inverse_deviations(), axis=1) < _WIDEST_RESCUED
    clusters = np.where(real, new.clusters, -1)
    for component in np.flatnonzero(clusters >= 0):
        towards = known.means[known.clusters >= 0] - new.means[component]
        steps = np.einsum("ab,kb->ka", new.whiteners[component], towards)
        lengths = np.sqrt(np.square(steps).sum(axis=1))
        probes = (
            new.means[component]
            + towards * (_PROBE_DEVIATIONS / lengths.clip(_PROBE_DEVIATIONS))[:, None]
        )
        if not known.odd(*known.label(probes)).all():
            clusters[clusters == clusters[component]] = -1
    return np.asarray(clusters >= 0)
