"""The memory that CLUBS‖ takes beside the rows."""

from __future__ import annotations

from hpcluster.clubs.sample import sample_size
from hpcluster.clubs.space import MOST_AXES
from hpcluster.shard.memory.limits import MB
from hpcluster.shard.memory.needs import Capacity, Needs
from hpcluster.shard.preparing import check_memory

_BYTES_PER_SAMPLED_VALUE = (
    24  # float64, as drawn and as joined, and a share on the grid or jittered
)
_BYTES_PER_GRAPH_POINT = 2000  # 32 edges, and the working arrays of a step that visits them all
_MOST_GRAPH_POINTS = 1 << 14
_REGIONS_BYTES = 32 * MB  # the samples of a batch of regions, or of the outliers
_STATE_BYTES_PER_ROW = 6  # a label, and under the published rules the row's box


def clubs_needs(capacity: Capacity) -> Needs:
    """Collective. Refuses a sample that cannot fit."""
    n, d = capacity.source.n_samples, capacity.source.n_features
    sample = _BYTES_PER_SAMPLED_VALUE * min(n, sample_size(d)) * d
    if not capacity.source.in_memory:
        check_memory(sample, "the sample of CLUBS||", "fewer columns", capacity)
    # The graph of wide rows has twice the points, to find their communities.
    graph = _BYTES_PER_GRAPH_POINT * min(n, _MOST_GRAPH_POINTS * (1 + (d > MOST_AXES)))
    regions = min(_REGIONS_BYTES, 8 * n * (min(d, MOST_AXES) + 2))
    return Needs(samples=sample + max(graph, regions), state_per_row=_STATE_BYTES_PER_ROW)
