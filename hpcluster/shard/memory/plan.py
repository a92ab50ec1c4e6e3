"""How rows are divided into ranks and blocks, and what fits. No row is read to decide it."""

from __future__ import annotations

import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.exact import MAX_ROWS
from hpcluster.shard.memory.limits import MB, Budget, size_text
from hpcluster.shard.memory.needs import ALLOWANCE, Capacity, Needs, bytes_per_row
from hpcluster.source import Source

_BLOCK_BYTES = 16 * MB
_BORROWED_BLOCK_BYTES = 64 * MB  # of the caller's own rows, which need no room to be read into
_MOST_BLOCK_BYTES = 128 * MB
_MOST_BLOCK_ROWS = 1 << 18
_LEAST_BLOCK_ROWS = 64
LEAST_SHARED_VALUES = 1 << 15  # less is not worth handing to a thread
_LEAST_NARROW_BYTES = 32 * MB  # of a rank's widened rows; fewer are not worth widening again
_LEAST_SPARE_BYTES = 16  # for each narrow row, which is enough for a search's bounds
_WIDENED_BYTES = 8 * MB  # a block of this size is made in reused memory, and stays in the cache
_VISIT_BYTES_PER_ROW = 64  # lists of rows, costs, and spilled state on loan


@dataclass(frozen=True)
class MemoryPlan:
    """The same on every rank. Sizes are in bytes, for the rank with the most rows."""

    budget: Budget
    n_threads: int
    n_rows: int
    block_rows: int
    row_bytes: int  # with its weight, as it is kept
    needs: Needs  # the algorithm's
    working: int  # the blocks being visited
    scratch: Path
    in_place: bool  # streamed rows are mapped from the input itself
    copied: bool  # if not, they are decoded once into `scratch`, or else at every pass
    narrow: bool = False  # rows are kept as the source's codes, and widened for each visit
    unit_length: bool = False  # then narrow rows are also divided by their lengths
    keeps_nothing: bool = False  # in memory between visits, whatever the budget

    @property
    def fixed(self) -> int:
        """What cannot go to disk."""
        return self.needs.model + self.needs.samples + self.working

    @property
    def room(self) -> int:
        """For the rows and state that stay in memory between visits."""
        if self.keeps_nothing:
            return 0
        return max(0, self.budget.n_bytes - max(0, self.fixed - ALLOWANCE))

    @property
    def rows(self) -> int:
        return self.n_rows * self.row_bytes

    @property
    def state(self) -> int:
        return self.n_rows * self.needs.state_per_row

    @property
    def streamed(self) -> bool:
        return self.rows + self.state > self.room

    def spare_bytes_per_row(self) -> float:
        """State is worth more than resident rows once some rows are streamed anyway."""
        spare = (self.room - (0 if self.streamed else self.rows)) / max(1, self.n_rows) - 4
        # A search's own copy of narrow rows would take as much again as they do.
        return min(spare, max(_LEAST_SPARE_BYTES, self.row_bytes / 2)) if self.narrow else spare

    def describe(self) -> str:
        need = f"{size_text(self.rows)} of rows and {size_text(self.state)} of per-row state"
        budget = f"the budget of {size_text(self.budget.n_bytes)} a rank ({self.budget.origin})"
        if not self.n_rows:
            most = self.room // (self.row_bytes + self.needs.state_per_row)
            return f"up to about {most:,} rows a rank are resident in {budget}; more are streamed"
        if not self.streamed:
            return f"resident: {need} fit in {budget}"
        text = f"streamed in blocks of {self.block_rows:,} rows: {need} exceed {budget}"
        if self.needs.model > self.budget.n_bytes + ALLOWANCE:
            text += (
                f"; the centres and their seeding need about {size_text(self.needs.model)} even so"
            )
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


def block_rows(
    source: Source, n_rows: int, n_threads: int, least: int, most: float = math.inf
) -> int:
    """The length of the blocks of a rank with `n_rows`: whole chunks, unless that is too long."""
    n_values, chunk = source.values_per_row, source.chunk_rows
    row_bytes = n_values * source.dtype.itemsize
    n_bytes = _BORROWED_BLOCK_BYTES if source.in_memory else _BLOCK_BYTES
    size = min(_MOST_BLOCK_ROWS, n_bytes // row_bytes)
    size = max(size, min(least, _MOST_BLOCK_BYTES // row_bytes))
    if n_threads > 1:
        size = min(size, max(math.ceil(n_rows / (4 * n_threads)), LEAST_SHARED_VALUES // n_values))
    size = max(1, int(min(max(size, _LEAST_BLOCK_ROWS), most)))
    if chunk > most:
        return size
    return int(min(math.ceil(size / chunk), most / chunk)) * chunk


def spans(rows: range, size: int) -> list[range]:
    """Blocks start at multiples of `size`, as chunks do."""
    starts = [rows.start, *range(rows.start - rows.start % size + size, rows.stop, size)]
    return list(map(range, starts, [*starts[1:], rows.stop])) if rows else []


def plan_memory(capacity: Capacity, needs: Needs) -> MemoryPlan:
    """Collective."""
    source, group, budget = capacity.source.original, capacity.group, capacity.budget
    n_threads, row_bytes, preparation = capacity.n_threads, capacity.row_bytes, capacity.preparation
    n_rows = max(group.gather_all(len(own_rows(source, group.rank, group.size))))
    large = n_rows * row_bytes > min(_LEAST_NARROW_BYTES, budget.n_bytes / 2)
    # Scaling to length 1 is the only change that is quick enough to repeat at each visit.
    repeatable = not preparation._replace(unit_length=False).changes_rows
    codebook = source.codebook if large and repeatable else None
    if codebook:
        in_place = source.locate_codes(0, 0) is not None
    else:
        in_place = not preparation.changes_rows and source.locate(0, 0) is not None
    # Decoding, checking and scaling a block each make a copy of it, and one more is read ahead.
    as_stored = in_place and not preparation.changes_rows
    copies = 1 if as_stored and preparation.options.missing != "skip" and not source.masked else 5
    widest = max(row_bytes, bytes_per_row(source, preparation.dtype_of(source)))  # before a pca
    visit_bytes = n_threads * ((copies + bool(codebook)) * widest + _VISIT_BYTES_PER_ROW)
    most = max(ALLOWANCE, budget.n_bytes / 8) / visit_bytes
    if codebook:
        most = min(most, max(needs.block_rows, _WIDENED_BYTES / row_bytes, _LEAST_BLOCK_ROWS))
        saved = preparation.dtype_of(source).itemsize - codebook.code_bytes
        row_bytes += 8 * preparation.unit_length - source.n_features * saved
    size = block_rows(source, n_rows, n_threads, needs.block_rows, most)
    working = min(size, n_rows) * visit_bytes + 4 * MB * n_threads  # pages are mapped 2 MB at once
    if source.chunk_rows > size or source.sparse:
        working += min(budget.chunk_cache, 2 * source.chunk_rows * widest * n_threads)
    working += preparation.n_bytes
    asked = capacity.resources.scratch
    scratch = Path(asked or tempfile.gettempdir()).absolute()
    with group.together():
        if not scratch.is_dir() and asked and group.rank == 0:
            raise InputError(f"--scratch {scratch} is not a folder")
    free = min(group.gather_all(shutil.disk_usage(scratch).free if scratch.is_dir() else 0))
    copied = not in_place and source.n_samples * (row_bytes + needs.state_per_row) < free / 2
    return MemoryPlan(
        budget,
        n_threads,
        n_rows,
        size,
        row_bytes,
        needs,
        working,
        scratch,
        in_place,
        copied,
        narrow=bool(codebook),
        unit_length=preparation.unit_length,
    )
