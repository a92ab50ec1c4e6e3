"""The step that keeps the first principal components."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.core.wording import plural
from hpcluster.kernels.preparation.products import add_sparse_product
from hpcluster.preparation.algebra import orthonormal, padded, product, repeated
from hpcluster.preparation.axes import Axes, AxisSearch, block_width, principal_axes, search_bytes
from hpcluster.preparation.covariance import Covariance, batches
from hpcluster.preparation.moments import Passes
from hpcluster.preparation.remainder import Remainder, smaller_tiers
from hpcluster.preparation.steps.base import Arrays, Columns, Step
from hpcluster.source import Csr, Rows

_MOST_EXACT_COLUMNS = 1024  # beyond this, forming and solving the covariance is the slower way
_LEAST_BLOCKS = 4  # that the columns must fill, for a search to be worth its passes
_COVARIANCE_COPIES = 6
_NULL_VARIANCE = 2.0**-84  # of an axis's squared extent; the axes' own rounding leaves less
_SOUND_SHARE = 2.0**-20  # of the greatest variance, whose rounding then is too small to matter
_SOUND_MARGIN = 2.0**8  # over the resolution
_NOISE = 2.0**-44  # an entry of an axis that is smaller may be mere rounding


class Pca(Step):
    """The chosen columns give way to components, which follow any other columns."""

    name, argument, example = "pca", "a number of components", "50"
    overwrites, mixes_columns = False, True

    @property
    def count(self) -> int:
        return int(self.value)

    def after(self) -> Columns:
        before, count = self.before, self.count
        n_chosen = before.width if self.columns is None else len(self.columns)
        if count != self.value or count > n_chosen:
            self.refuse(
                f"has {plural(n_chosen, 'column')} to work on; "
                f"ask for a whole number of components up to {n_chosen}"
            )
        names, origins = [f"PC{at + 1}" for at in range(count)], np.full(count, -1)
        if self.columns is not None:
            others, every = np.flatnonzero(~self.chosen()), before.listed_names()
            if before.sparse and len(others) > _MOST_EXACT_COLUMNS:
                self.refuse(f"would make {len(others):,} other sparse columns dense; name them too")
            names = [every[at] for at in others] + names
            origins = np.concatenate((before.listed_origins()[others], origins))
        return Columns(len(names), names, False, origins)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        d = self.before.width
        return {"mean": (d,), "axes": (d, self.count), "variances": (self.count,)}

    def learning_bytes(self, n_threads: int) -> int:
        d = self.before.width
        if self._is_exact:
            return 8 * d * d * (_COVARIANCE_COPIES + n_threads)
        return search_bytes(d, self.count) + 8 * d * block_width(self.count) * n_threads

    def learn(self, rows: Passes, monitor: Monitor, key: str) -> Arrays:
        """Where the sums round the lesser axes away, as beside a stray, those are found again
        among the rows less their parts along the greater ones, and without the hugest rows.
        """
        chosen, count, d = self.chosen(), self.count, self.before.width
        covariance = whole = Covariance(rows, chosen)
        variances, axes, n_found = np.zeros(count), np.zeros((d, count)), 0
        used, pause = whole.used, monitor.journal.check
        tiers = smaller_tiers(rows, used)
        for turn in itertools.count():
            name = f"{key}/{n_found}{'+' * turn}"
            found = self._find(covariance, count - n_found, rows.group, monitor, name)
            # A component that is only rounding would pass for a real one, once it is scaled.
            real = found.variances > _NULL_VARIANCE * whole.squared_extents(found.axes)
            sound = found.variances >= _SOUND_SHARE * found.variances.max(initial=0)
            if self._is_exact:
                sound |= found.variances > _SOUND_MARGIN * covariance.resolution(found.axes)
            n_new = int(np.cumprod(real & sound).sum())
            variances[n_found : n_found + n_new] = found.variances[:n_new]
            axes[:, n_found : n_found + n_new] = found.axes[:, :n_new]
            if n_found and n_new:  # a stray would show the least overlap with the earlier axes
                with rows.group.together():
                    vectors = orthonormal(axes.T[: n_found + n_new].copy(), 0, pause)
                axes[:, : len(vectors)] = vectors.T
            n_found += n_new
            if n_found >= min(count, used.sum()):
                break
            if smaller := next(tiers, None):
                rows, whole = smaller, Covariance(smaller, used)
            elif not n_new:
                break
            axes[np.abs(axes) < _NOISE] = 0  # or they would spread a huge column over the others
            left = Remainder(rows, whole.means, axes[:, :n_found], pause)
            covariance = Covariance(left, used)
        return {"mean": whole.means, "axes": axes, "variances": variances}

    def apply(self, rows: Rows) -> Rows:
        mean, axes, width = self._mapping
        components = np.empty((rows.shape[0], width), self.dtype)
        for part, some in batches(rows, axes.shape[1]):
            if isinstance(some, Csr):
                found = repeated(self._at_zero, some.shape[0])
                add_sparse_product(found, some, np.zeros(len(mean)), axes)
            else:
                found = product(some - mean, axes)
            components[part] = found[:, :width]
        return components

    @property
    def _is_exact(self) -> bool:
        most = max(_MOST_EXACT_COLUMNS, _LEAST_BLOCKS * block_width(self.count))
        return self.before.width <= most

    @cached_property
    def _mapping(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The mean and the padded axes, with one for each column that is passed on; their count."""
        others = np.flatnonzero(~(chosen := self.chosen()))
        passed = np.zeros((len(chosen), len(others)))
        passed[others, np.arange(len(others))] = 1
        axes = np.hstack((passed, self.learnt["axes"]))
        return self.learnt["mean"] * chosen, padded(axes), axes.shape[1]

    @cached_property
    def _at_zero(self) -> np.ndarray:
        mean, axes, _ = self._mapping
        return -product(mean[None], axes)

    def _find(
        self, covariance: Covariance, count: int, group: Group, monitor: Monitor, key: str
    ) -> Axes:
        """Collective. Up to `count` axes. A search can resume after each pass over the rows."""
        pause, used = monitor.journal.check, covariance.used
        if self._is_exact:
            matrix = covariance.whole()[np.ix_(used, used)]
            with group.together():
                variances, among_used = principal_axes(matrix, count, pause)
            axes = np.zeros((len(used), len(variances)))
            axes[used] = among_used
            return Axes(variances, axes)
        state = monitor.recall(key)
        with group.together():
            search = AxisSearch(**state) if state else AxisSearch.start(used, count)
        while len(search.block):
            products = covariance.times(search.block.T)
            with group.together():
                search = search.advanced(products, pause)
            del products
            monitor.keep(key, search._asdict())
            monitor.listener.note(
                f"{self.text}, pass {search.n_products}: "
                f"the components hold a variance of {search.variances.sum():.6g}"
            )
        with group.together():
            return search.result(pause)
