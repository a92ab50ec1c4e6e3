"""The memory that power iteration takes beside the rows."""

from __future__ import annotations

from hpcluster.core.errors import InputError
from hpcluster.kmeans.memory import fit_needs
from hpcluster.pic.landmarks import CANDIDATES, landmark_count, landmark_fit
from hpcluster.pic.options import PicOptions
from hpcluster.pic.power import block_width
from hpcluster.shard.memory.limits import size_text
from hpcluster.shard.memory.needs import ALLOWANCE, Capacity, Needs

_BLOCKS_OF_VECTORS = 8  # in the recurrence, in its temporaries, and kept for a checkpoint
_BYTES_PER_NODE = 64  # degrees, components, node numbers and labels
_BYTES_PER_ENTRY = 12  # of a graph's matrix
_TABLES_OF_LINKS = 2  # beside one for each thread


def pic_needs(options: PicOptions, capacity: Capacity) -> Needs:
    """Collective. Refuses what cannot fit, since neither vectors nor a graph can be streamed."""
    source, k = capacity.source, options.n_clusters
    if not options.takes_graph:
        m = landmark_count(options, source.n_samples, source.n_features)
        links = (capacity.n_threads + _TABLES_OF_LINKS) * 8 * m * CANDIDATES**2
        need = max(links, _vector_bytes(m, k)) + 8 * m * source.n_features
        _check(need, f"the vectors over {m:,} landmarks", "fewer --landmarks", capacity)
        try:
            return fit_needs(landmark_fit(options, m), capacity).or_else(Needs(model=need))
        except InputError as refusal:
            raise InputError(f"to place {m:,} landmarks, k-means has {refusal}") from None
    if options.affinity == "edges" and not source.sparse:
        return Needs()  # a plan, which cannot count the nodes of an edge list
    need = _vector_bytes(source.n_samples, k)
    need += _BYTES_PER_ENTRY * source.n_nonzero // capacity.group.size * source.sparse
    _check(need, f"the graph and vectors of {source.n_samples:,} nodes", "a smaller k", capacity)
    return Needs(model=need)


def _vector_bytes(n_nodes: int, k: int) -> int:
    return n_nodes * (_BLOCKS_OF_VECTORS * 8 * block_width(k) + _BYTES_PER_NODE)


def _check(need: int, what: str, remedy: str, capacity: Capacity) -> None:
    if need > ALLOWANCE and need > (have := capacity.budget.n_bytes) + ALLOWANCE:
        raise InputError(
            f"{what} need about {size_text(need)} of memory on each rank, which has "
            f"{size_text(have)}; choose {remedy}, a larger --memory, or fewer ranks on each node"
        )
