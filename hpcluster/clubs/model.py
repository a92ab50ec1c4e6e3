"""What labels new rows, as read from a saved model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcluster.clubs.components import diagonals
from hpcluster.clubs.labeling import points_in
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.records import restore
from hpcluster.clubs.space import Space
from hpcluster.core.errors import InputError
from hpcluster.model import Model
from hpcluster.shard.block import Block


@dataclass
class ClubsModel:
    space: Space
    mixture: Mixture

    @classmethod
    def checked(cls, model: Model) -> ClubsModel:
        """Raises `InputError` for any array that a kernel could not trust."""
        try:
            parts = restore(cls, model.arrays, "clubs/")
        except KeyError as error:
            raise _damaged(f"/{error.args[0]} is missing") from None
        except (TypeError, ValueError, OverflowError):
            raise _damaged("a number under /clubs is not one") from None
        space, mixture, (n_clusters, d) = parts.space, parts.mixture, model.centers.shape
        _check("space/columns", space.columns, np.int64, (space.columns.size,), 0, d - 1)
        if not space.columns.size or (np.diff(space.columns) <= 0).any():
            raise _damaged("/clubs/space/columns is not a list of ascending columns")
        _check("space/origin", space.origin, np.float64, (d,))
        n_axes = space.axes.size // space.columns.size
        _check("space/axes", space.axes, np.float64, (space.columns.size if n_axes else 0, n_axes))
        tiny = np.finfo(np.float64).smallest_subnormal
        _check("space/scale", np.array(space.scale), np.float64, (), tiny)
        _check("space/floor", np.array(space.floor), np.float64, (), tiny if n_axes else 0)
        k, r = mixture.clusters.size, space.width
        _check("mixture/clusters", mixture.clusters, np.int32, (k,), -1, n_clusters - 1)
        _check("mixture/means", mixture.means, np.float64, (k, r))
        _check("mixture/whiteners", mixture.whiteners, np.float64, (k, r, r))
        _check("mixture/whiteners", diagonals(mixture.whiteners), np.float64, (k, r), tiny)
        _check("mixture/full", mixture.full, np.bool_, (k,))
        _check("mixture/offsets", mixture.offsets, np.float64, (k,))
        _check("mixture/noise_level", np.array(mixture.noise_level), np.float64, ())
        if mixture.noise_label not in (-1, 0) or not mixture.n_clusters:
            raise _damaged("/clubs/mixture names no cluster, or a wrong one for the noise")
        return parts

    def label(self, block: Block, scored: bool = True) -> np.ndarray | None:
        """Set the block's labels, with -1 for an outlier, and return the scores if `scored`.

        A score is the log of the noise's density over the best cluster's.
        """
        labels, scores = block.labels, np.empty(block.n_rows)
        for places, _, points in points_in(block, self.space):
            labels[places], scores[places] = self.mixture.label(points, scored)
        return scores if scored else None

    def probabilities(self, block: Block, n_clusters: int) -> np.ndarray:
        """For each of the block's rows, a column for each cluster and a last one for the noise."""
        found = np.empty((block.n_rows, n_clusters + 1))
        for places, _, points in points_in(block, self.space):
            found[places] = self.mixture.probabilities(points, n_clusters)
        return found


def _check(
    name: str,
    values: np.ndarray,
    dtype: type,
    shape: tuple[int, ...],
    low: float = -np.inf,
    high: float = np.inf,
) -> None:
    if values.dtype != dtype or values.shape != shape:
        expected = f"{np.dtype(dtype)} {shape}"
        raise _damaged(f"/clubs/{name} is {values.dtype} {values.shape}, and not {expected}")
    if not (np.isfinite(values) & (values >= low) & (values <= high)).all():
        raise _damaged(f"/clubs/{name} holds a value out of its range")


def _damaged(finding: str) -> InputError:
    return InputError(f"the model is damaged: {finding}; restore it from a copy, or fit again")
