"""Finding the columns that lie far from zero, such as a timestamp.

The cost of a sparse row takes the centre's squared length less the part that the row stores. Beside
such a column, the rounding of that difference exceeds the distances between rows. Dense rows suffer
only from a column so large that the rounding of its mean does.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.preparation.survey import Survey
from hpcluster.source import Csr

SAMPLED_ROWS = 33
FAR = 2.0**10  # times a usual distance; a nearer column costs a distance under 20 of its 53 bits
_FAR_FOR_DENSE = 2.0**40


def far_offsets(sample: Csr) -> np.ndarray | None:
    """Each column's median if that is far from zero, and otherwise 0; or None if none is far."""
    n, d = sample.shape
    columns, counts = np.unique(sample.indices, return_counts=True)
    if n < 2 or not len(columns := columns[2 * counts > n]):
        return None
    stored, owners = np.isin(sample.indices, columns), sample.row_of_entries()
    values = np.zeros((n, len(columns)))
    values[owners[stored], np.searchsorted(columns, sample.indices[stored])] = sample.data[stored]
    medians = np.sort(values, axis=0)[n // 2]
    # Each row less the one before it, in the cells that either stores.
    cells = np.concatenate((owners, (owners + 1) % n)) * d + np.tile(sample.indices, 2)
    cells, places = np.unique(cells, return_inverse=True)
    differences = np.bincount(places, np.concatenate((sample.data, -sample.data)))
    far = np.abs(medians) > FAR * _usual(np.bincount(cells // d, np.square(differences), n))
    if not far.any():
        return None
    offsets = np.zeros(d)
    offsets[columns[far]] = medians[far]
    return offsets


def may_lie_far(survey: Survey) -> np.ndarray:
    """Which columns of dense rows are worth a look. The means of a constant one are exact."""
    widths = survey.high - survey.low
    sizes = np.maximum(survey.high, -survey.low)
    return (widths > 0) & (sizes > _FAR_FOR_DENSE * widths.min(initial=np.inf, where=widths > 0))


def dense_offsets(sample: np.ndarray, suspects: np.ndarray) -> np.ndarray | None:
    """As `far_offsets`, for these columns of dense rows."""
    sample = sample.astype(np.float64)
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    usual = _usual(np.square(np.diff(sample, axis=0)).sum(axis=1))
    far = suspects & (np.abs(medians) > _FAR_FOR_DENSE * usual)
    return medians * far if usual and far.any() else None


def lie_far_out(centers: np.ndarray, mean_cost: float) -> bool:
    """Whether a model's centres have such a column. The cost stands in for a second centre."""
    some = centers[:: len(centers) // SAMPLED_ROWS + 1]
    usual = _usual(np.square(np.diff(some, axis=0)).sum(axis=1)) or math.sqrt(max(mean_cost, 0))
    far = np.abs(some) > FAR * usual
    return usual > 0 and bool((2 * far.sum(axis=0) > len(some)).any())


def _usual(squared_distances: np.ndarray) -> float:
    """The median of the distances that are not zero, if any."""
    apart = squared_distances[squared_distances > 0]
    return math.sqrt(np.median(apart)) if len(apart) else 0.0
