"""How rows are divided into ranks and blocks, and what fits. No row is read to decide it."""

from __future__ import annotations

import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.exact import MAX_ROWS
from hpcluster.layout import possible_parts
from hpcluster.options import Options
from hpcluster.shard.memory.limits import MB, PROCESS_BYTES, Budget, find_budget, size_text
from hpcluster.source import Source

STATE_BYTES_PER_ROW = 12  # seeding keeps a cost and an owner; Lloyd a label and bounds
_BLOCK_BYTES = 16 * MB
_MOST_BLOCK_BYTES = 128 * MB
_ROWS_PER_CLUSTER = 128  # the search sorts a block's rows by cluster, and wants runs of each
_MOST_BLOCK_ROWS = 1 << 18
_LEAST_BLOCK_ROWS = 64
_LEAST_SHARED_VALUES = 1 << 15  # less is not worth handing to a thread
_VISIT_BYTES_PER_ROW = 64  # lists of rows, costs, and spilled state on loan
_ALLOWANCE = 24 * MB  # of working arrays, which a budget of any size permits
_SMALL_MODEL = 1 << 22  # values in all centres; no machine is too small for these


@dataclass(frozen=True)
class MemoryPlan:
    """The same on every rank. Sizes are in bytes, for the rank with the most rows."""

    budget: Budget
    n_rows: int
    block_rows: int
    row_bytes: int  # with its weight, as it is clustered
    model: int  # centres and sums, or the summary that seeds them
    samples: int  # rows drawn for seeding or for CLUBS||
    working: int  # the blocks being visited
    scratch: Path
    in_place: bool  # streamed rows are mapped from the input itself
    copied: bool  # if not, they are decoded once into `scratch`, or else at every pass

    @property
    def fixed(self) -> int:
        """What cannot go to disk."""
        return self.model + self.samples + self.working

    @property
    def room(self) -> int:
        """For the rows and state that stay in memory between visits."""
        return max(0, self.budget.n_bytes - max(0, self.fixed - _ALLOWANCE))

    @property
    def rows(self) -> int:
        return self.n_rows * self.row_bytes

    @property
    def state(self) -> int:
        return self.n_rows * STATE_BYTES_PER_ROW

    @property
    def streamed(self) -> bool:
        return self.rows + self.state > self.room

    def spare_bytes_per_row(self) -> float:
        """State is worth more than resident rows once some rows are streamed anyway."""
        return (self.room - (0 if self.streamed else self.rows)) / max(1, self.n_rows) - 4

    def describe(self) -> str:
        need = f"{size_text(self.rows)} of rows and {size_text(self.state)} of per-row state"
        budget = f"the budget of {size_text(self.budget.n_bytes)} a rank ({self.budget.origin})"
        if not self.n_rows:
            most = self.room // (self.row_bytes + STATE_BYTES_PER_ROW)
            return f"up to about {most:,} rows a rank are resident in {budget}; more are streamed"
        if not self.streamed:
            return f"resident: {need} fit in {budget}"
        text = f"streamed in blocks of {self.block_rows:,} rows: {need} exceed {budget}"
        if self.model > self.budget.n_bytes + _ALLOWANCE:
            text += f"; the centres and their seeding need about {size_text(self.model)} even so"
        if self.copied:
            text += f"; rows are decoded once into {self.scratch}"
        elif not self.in_place:
            text += f"; {self.scratch} has no room for decoded rows, so each pass decodes them"
        return text + (f"; state spills to {self.scratch}" if self.state > self.room else "")


def own_rows(source: Source, rank: int, n_ranks: int) -> range:
    """The rows that a rank starts with."""
    if source.n_samples > MAX_ROWS:
        raise InputError(f"{source.about.name} has more than {MAX_ROWS:,} rows; sample it")
    if source.own_rows is not None:
        return source.own_rows
    n, chunk = source.n_samples, source.chunk_rows
    step = chunk if n >= 4 * chunk * n_ranks else 1
    n_steps = math.ceil(n / step)
    return range(*(min(n, n_steps * (rank + side) // n_ranks * step) for side in (0, 1)))


def block_rows(source: Source, n_rows: int, n_threads: int, k: int, most: float = math.inf) -> int:
    """The length of the blocks of a rank with `n_rows`: whole chunks, unless that is too long."""
    n_values, chunk = _values_per_row(source), source.chunk_rows
    row_bytes = n_values * source.dtype.itemsize
    size = min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes)
    size = max(size, min(_ROWS_PER_CLUSTER * k, _MOST_BLOCK_BYTES // row_bytes))
    if n_threads > 1:
        size = min(size, max(math.ceil(n_rows / (4 * n_threads)), _LEAST_SHARED_VALUES // n_values))
    size = max(1, int(min(max(size, _LEAST_BLOCK_ROWS), most)))
    if chunk > most:
        return size
    return int(min(math.ceil(size / chunk), most / chunk)) * chunk


def spans(rows: range, size: int) -> list[range]:
    """Blocks start at multiples of `size`, as chunks do."""
    starts = [rows.start, *range(rows.start - rows.start % size + size, rows.stop, size)]
    return list(map(range, starts, [*starts[1:], rows.stop])) if rows else []


def plan_memory(
    source: Source, group: Group, options: Options, n_threads: int, scaled: bool = False
) -> MemoryPlan:
    """Collective. Refuses a k that cannot fit. `scaled` says that a saved scaling will apply."""
    budget = find_budget(group, options.memory)
    model = _check_model(source, group, options, n_threads, budget)
    model = max(model, _check_seeding(source, options, n_threads, budget))
    n_rows = max(group.gather_all(len(own_rows(source, group.rank, group.size))))
    prepared = scaled or options.scale != "none" or options.metric == "cosine"
    in_place = not prepared and source.locate(0, 0) is not None
    value_bytes = (8 if prepared else source.dtype.itemsize) + 4 * source.sparse
    row_bytes = _values_per_row(source) * value_bytes + 8 * source.sparse + 8 * source.weighted
    # Decoding, checking and scaling a block each make a copy of it, and one more is read ahead.
    copies = 1 if in_place and options.missing != "skip" else 5
    visit_bytes = n_threads * (copies * row_bytes + _VISIT_BYTES_PER_ROW)
    most = max(_ALLOWANCE, budget.n_bytes / 8) / visit_bytes
    size = block_rows(source, n_rows, n_threads, options.n_clusters, most)
    working = min(size, n_rows) * visit_bytes + 4 * MB * n_threads  # pages are mapped 2 MB at once
    if source.chunk_rows > size or source.sparse:
        working += min(budget.chunk_cache, 2 * source.chunk_rows * row_bytes * n_threads)
    samples = _sample_bytes(source, options.n_clusters, row_bytes, budget)
    scratch = Path(options.scratch or tempfile.gettempdir()).absolute()
    with group.together():
        if not scratch.is_dir() and options.scratch and group.rank == 0:
            raise InputError(f"--scratch {scratch} is not a folder")
    free = min(group.gather_all(shutil.disk_usage(scratch).free if scratch.is_dir() else 0))
    copied = not in_place and source.n_samples * (row_bytes + STATE_BYTES_PER_ROW) < free / 2
    return MemoryPlan(
        budget, n_rows, size, row_bytes, model, samples, working, scratch, in_place, copied
    )


def check_resident(source: Source, group: Group, options: Options, n_threads: int) -> None:
    """Collective. For rows that are in memory already, only the centres could fail to fit."""
    if options.n_clusters * source.n_features > _SMALL_MODEL:
        _check_model(source, group, options, n_threads, find_budget(group))


def seeding_rows(n_samples: int, n_features: int, k: int) -> int:
    """The size of the sample that k-means‖ summarises. Large input affords a larger one."""
    return max(64 * k + (1 << 15), min(n_samples // 16, (1 << 22) // (n_features + 8)))


def seeding_cells(n_samples: int, n_features: int, k: int) -> int:
    """The size of the summary: a few cells for each centre, and more while drawing them costs
    under two of Lloyd's passes. Few rows are quicker to search as they are.
    """
    if n_samples <= 4096:
        return n_samples
    affordable = 2 * k * n_samples // seeding_rows(n_samples, n_features, k)
    return max(6 * k + 800, min(affordable, 4096))


def _sample_bytes(source: Source, k: int, row_bytes: int, budget: Budget) -> int:
    """A larger sample of k-means is streamed. The others have a bounded size, and some copies."""
    n, width = source.n_samples, _values_per_row(source)
    thinned = min(2 * min(n, seeding_rows(n, width, k)) * (row_bytes + 8), budget.n_bytes // 4)
    if source.sparse:
        return max(thinned, 40 * min(source.n_nonzero, (16384 + 128 * k) * width, 1 << 23))
    return max(thinned, min(48 * min(n, 1 << 16) * width, 64 * MB))


def _values_per_row(source: Source) -> int:
    if source.sparse:
        return max(1, math.ceil(source.n_nonzero / max(source.n_samples, 1)))
    return source.n_features


def center_bytes(source: Source, k: int, n_threads: int, n_parts: int = 1) -> int:
    """A rank's centres and sums, when they are divided into `n_parts`."""
    # A centre and its sum take 24 bytes a value. A step also holds the last centres, a narrow
    # copy, each thread's changes and the message that adds them. A fit ends with whole centres.
    each = (56 + 16 * n_threads * (not source.sparse)) / n_parts + 8 * (n_parts > 1)
    return int(each * k * source.n_features)


def _check_model(
    source: Source, group: Group, options: Options, n_threads: int, budget: Budget
) -> int:
    """The bytes of a rank's centres and sums, divided as little as will fit."""
    k, d = min(options.n_clusters, source.n_samples), source.n_features
    for n_parts in possible_parts(options.split, group.size):
        least = (24 / n_parts + 8 * (n_parts > 1)) * k * d
        need = center_bytes(source, k, n_threads, n_parts)
        if need > budget.ceiling + _ALLOWANCE:
            have, remedy = budget.ceiling, "fewer ranks or threads on each node"
        elif least > budget.n_bytes + 2 * _ALLOWANCE:
            have, remedy = budget.n_bytes, "a larger --memory"
        else:
            return need
    if n_parts < group.size:
        remedy += "; --split centers divides them"
    raise InputError(
        f"n_clusters={options.n_clusters}: the centres and sums for {d:,} columns need about "
        f"{size_text(need)} of memory on each rank, which has {size_text(have)}; "
        f"choose a smaller k, fewer columns or {remedy}"
    )


def _check_seeding(source: Source, options: Options, n_threads: int, budget: Budget) -> int:
    """The bytes of the cells in which k-means|| sums up the rows, or of the rows if as few."""
    if source.sparse or not isinstance(options.init, str) or options.init != "parallel":
        return 0
    n_cells = seeding_cells(source.n_samples, source.n_features, options.n_clusters)
    need = 16 * source.n_samples * source.n_features
    if source.n_samples > n_cells:
        need = center_bytes(source, n_cells, n_threads)
    if need > budget.ceiling + PROCESS_BYTES:
        raise InputError(
            f"n_clusters={options.n_clusters}: the default seeding needs about {size_text(need)} "
            f"of memory on each rank, which has {size_text(budget.ceiling)}; choose a smaller k, "
            "or --init random or k-means++"
        )
    return need
