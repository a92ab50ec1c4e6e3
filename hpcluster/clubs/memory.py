"""The memory that CLUBS‖ takes beside the rows."""

from __future__ import annotations

from hpcluster.shard.memory.limits import MB
from hpcluster.shard.memory.needs import Capacity, Needs

_BYTES_PER_SAMPLED_VALUE = 48  # float64, as drawn, projected, jittered and sorted
_STATE_BYTES_PER_ROW = 6  # a label, and under the published rules the row's box


def clubs_needs(capacity: Capacity) -> Needs:
    source = capacity.source
    n_values = min(source.n_samples, 1 << 16) * source.n_features
    samples = min(_BYTES_PER_SAMPLED_VALUE * n_values, 64 * MB)
    return Needs(samples=samples, state_per_row=_STATE_BYTES_PER_ROW)
