"""The memory that k-means takes beside the rows. No row is read to work it out."""

from __future__ import annotations

from hpcluster.core.errors import InputError
from hpcluster.kmeans.levels.sizes import grows_by_levels, rows_to_thin_to
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.owners import round_bytes
from hpcluster.kmeans.split.names import possible_parts
from hpcluster.shard.memory.limits import MB, size_text
from hpcluster.shard.memory.needs import ALLOWANCE, Capacity, Needs
from hpcluster.source import Source

_STATE_BYTES_PER_ROW = 12  # seeding keeps a cost and an owner; Lloyd a label and bounds
_LABELLING_BYTES_PER_ROW = 12  # a label and a score
_ROWS_PER_CLUSTER = 128  # the search sorts a block's rows by cluster, and wants runs of each
_LEVEL_BYTES_PER_ROW = 100  # beside its rounded values: its cluster, probes and offers
_SLICED_BYTES_PER_ROW = 64  # of every rank's rows: labels, a weight, a cost and their order
_BLOCK_WORK = 1e12  # products of a block with all centres; they take seconds, deaf to signals
_SUMMARY_BYTES_PER_VALUE = 40  # the candidates, their means, and the search's copies
_MOST_SAMPLED_ENTRIES, _BYTES_PER_SAMPLED_ENTRY = 1 << 23, 40
# Up to this many columns, sparse rows are seeded as dense rows are, and get the same start.
MOST_DENSE_COLUMNS = 2048
ROUGH_CENTERS = 128  # that tell which rows lie far out, when rows are thinned for many clusters
_SMALL_MODEL = 1 << 22  # values in all centres; no machine is too small for these
_SEARCH_BYTES_PER_VALUE = 12  # a centre, and its narrow copy


def fit_needs(options: KMeansOptions, capacity: Capacity) -> Needs:
    """Collective. Refuses a k that cannot fit."""
    source, k = capacity.source, options.n_clusters
    block_rows = min(_ROWS_PER_CLUSTER * k, int(_BLOCK_WORK / (k * source.values_per_row)))
    least = Needs(state_per_row=_STATE_BYTES_PER_ROW, block_rows=block_rows)
    if options.split == "columns" and capacity.group.size > 1:
        _check_slice(k, capacity)
    if source.in_memory:  # only the centres could fail to fit
        is_small = k * source.n_features <= _SMALL_MODEL
        return least._replace(model=0 if is_small else _model_bytes(options, capacity))
    model, needs = _model_bytes(options, capacity), least
    if grows_by_levels(options, source.n_features, source.sparse):
        needs = _level_needs(least, k, capacity)
    elif isinstance(options.init, str) and options.init == "parallel":
        needs = _summary_needs(least, k, capacity)
    if needs.model > _most_bytes(capacity):
        raise InputError(
            f"n_clusters={k}: the default seeding needs about {_budget_for(needs.model)} of memory "
            f"on each rank, which has {size_text(capacity.budget.n_bytes)}; choose a larger "
            "--memory, or --init random or k-means++"
        )
    model = max(model, needs.model)
    return needs._replace(model=model, samples=min(needs.samples, _most_bytes(capacity) - model))


def search_needs(k: int, capacity: Capacity) -> Needs:
    """Collective. What labelling rows with k centres takes. Refuses those that cannot fit."""
    model = _SEARCH_BYTES_PER_VALUE * k * capacity.source.n_features
    if not capacity.source.in_memory and model > _most_bytes(capacity):
        raise InputError(
            f"the model's {k:,} centres need about {_budget_for(model)} of memory on each rank, "
            f"which has {size_text(capacity.budget.n_bytes)}; choose a larger --memory"
        )
    return Needs(model, state_per_row=_LABELLING_BYTES_PER_ROW)


def sparse_sample_rows(k: int, values_per_row: float) -> int:
    """The size of the sample on which wide sparse rows are seeded."""
    return max(8 * k, min(16384 + 128 * k, int(_MOST_SAMPLED_ENTRIES / values_per_row)))


def seeding_rows(n_samples: int, n_features: int, k: int) -> int:
    """The size of the sample that k-means‖ summarises. Large input affords a larger one."""
    return max(64 * k + (1 << 15), min(n_samples // 16, (1 << 22) // (n_features + 8)))


def pilot_rows(k: int) -> int:
    """The size of the sample that gives k rough centres."""
    return 8 * k + 256


def seeding_cells(n_samples: int, n_features: int, k: int) -> int:
    """The size of the summary: a few cells for each centre, and more while drawing them costs
    under two of Lloyd's passes. Few rows are quicker to search as they are.
    """
    if n_samples <= 4096:
        return n_samples
    affordable = 2 * k * n_samples // seeding_rows(n_samples, n_features, k)
    return max(6 * k + 800, min(affordable, 4096))


def center_bytes(source: Source, k: int, n_threads: int, n_parts: int = 1) -> int:
    """A rank's centres and sums, when they are divided into `n_parts`."""
    # A centre and its sum take 24 bytes a value. A step also holds the last centres and narrow
    # copies, and the changes of each thread or, if sparse, of the rank. The last centres are whole.
    each = (56 if source.sparse else 44 + 16 * n_threads) / n_parts + 8 * (n_parts > 1)
    return int(each * k * source.n_features)


def slice_bytes(k: int, capacity: Capacity) -> int:
    """What a rank holds beside its own rows when the columns are divided."""
    source, n_ranks = capacity.source, capacity.group.size
    k = min(k, source.n_samples)
    each_row = (capacity.row_bytes + 8 * k) // n_ranks + _SLICED_BYTES_PER_ROW
    return center_bytes(source, k, 0, n_ranks) + source.n_samples * each_row


def _check_slice(k: int, capacity: Capacity) -> None:
    need, have = slice_bytes(k, capacity), capacity.budget.n_bytes
    if need > have + ALLOWANCE:
        raise InputError(
            f"split='columns' keeps a slice of every row in memory, which with the centres needs "
            f"about {size_text(need)} on each rank, and a rank has {size_text(have)}; "
            "choose auto, more ranks or a larger --memory"
        )


def _level_needs(least: Needs, k: int, capacity: Capacity) -> Needs:
    """The rounded rows are per-row state, or else a sample is taken. Some rows are in transit."""
    source, n_ranks = capacity.source, capacity.group.size
    n, state = source.n_samples, _LEVEL_BYTES_PER_ROW + source.n_features
    in_transit = 3 * round_bytes(n * source.n_features // n_ranks, n_ranks)
    if count := rows_to_thin_to(n, source.n_features, k):
        sample = count * (2 * capacity.row_bytes + state) // n_ranks
        sample = in_transit + min(sample, capacity.budget.n_bytes // 4)
        pilot = _SUMMARY_BYTES_PER_VALUE * pilot_rows(ROUGH_CENTERS) * source.n_features
        return least._replace(model=pilot, samples=sample)
    return least._replace(samples=in_transit, state_per_row=state)


def _summary_needs(least: Needs, k: int, capacity: Capacity) -> Needs:
    """The summary or the sparse sample must be in memory. The thinned rows may be streamed."""
    source = capacity.source
    n, d, width = source.n_samples, source.n_features, source.values_per_row
    if source.sparse and d > MOST_DENSE_COLUMNS:
        n_entries = min(source.n_nonzero, sparse_sample_rows(k, width) * width)
        return least._replace(model=_BYTES_PER_SAMPLED_ENTRY * n_entries + 16 * k * d)
    thinned = 2 * min(n, seeding_rows(n, d, k)) * (capacity.row_bytes + 8)
    summary = _SUMMARY_BYTES_PER_VALUE * min(n, seeding_cells(n, d, k)) * d
    return least._replace(model=summary, samples=min(thinned, capacity.budget.n_bytes // 4))


def _most_bytes(capacity: Capacity) -> int:
    """Of what cannot go to disk. The blocks that are being visited take the rest of the budget."""
    budget = capacity.budget
    return (budget.ceiling if capacity.source.in_memory else budget.n_bytes * 7 // 8) + ALLOWANCE


def _budget_for(need: int) -> str:
    """The --memory whose `_most_bytes` hold so much."""
    return size_text(max(need, (need - ALLOWANCE) * 8 // 7 + MB))


def _model_bytes(options: KMeansOptions, capacity: Capacity) -> int:
    """The bytes of a rank's centres and sums, divided as little as will fit."""
    source, budget, n_ranks = capacity.source, capacity.budget, capacity.group.size
    k, d = min(options.n_clusters, source.n_samples), source.n_features
    if options.split == "columns" and n_ranks > 1:
        return slice_bytes(k, capacity)
    for n_parts in possible_parts(options.split, n_ranks):
        if (need := center_bytes(source, k, capacity.n_threads, n_parts)) <= _most_bytes(capacity):
            return need
    have, remedy = budget.n_bytes, "a larger --memory"
    if need > budget.ceiling:
        have, remedy = budget.ceiling, "fewer ranks or threads on each node"
    if n_parts < n_ranks:
        remedy += "; --split centers divides them"
    raise InputError(
        f"n_clusters={options.n_clusters}: the centres and sums for {d:,} columns need about "
        f"{size_text(need)} of memory on each rank, which has {size_text(have)}; "
        f"choose a smaller k, fewer columns or {remedy}"
    )
