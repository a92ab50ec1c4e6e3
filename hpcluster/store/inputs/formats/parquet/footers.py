"""What a Parquet file's footer tells of its columns."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import pyarrow.parquet as pq


class _ReachedData(Exception):
    pass


class _WithoutData(io.FileIO):
    def read(self, size: int | None = -1) -> NoReturn:
        raise _ReachedData


def may_hold_nulls(path: Path, footer: pq.FileMetaData, names: list[str]) -> bool:
    counts = (chunk.statistics for chunk in _chunks_of(path, footer, names))
    return any(not (item and item.has_null_count and item.null_count == 0) for item in counts)


def count_values(path: Path, footer: pq.FileMetaData, name: str) -> int:
    """Those in a column of lists. A null or an empty list counts as one."""
    return sum(chunk.num_values for chunk in _chunks_of(path, footer, [name]))


def _chunks_of(
    path: Path, footer: pq.FileMetaData, names: list[str]
) -> Iterator[pq.ColumnChunkMetaData]:
    """Those of the named fields, in every row group."""
    # PyArrow aborts the process when asked about a damaged chunk. In planning to read them all it
    # raises an exception instead, so it plans such a read first, and is stopped before any data.
    with suppress(_ReachedData), _WithoutData(path) as file:
        planner = pq.ParquetFile(file, metadata=footer, pre_buffer=True)
        next(planner.iter_batches(1, columns=names, use_threads=False), None)
    leaves = [footer.schema.column(number) for number in range(footer.num_columns)]
    wanted, prefixes = set(names), tuple(name + "." for name in names)
    chosen = [n for n, it in enumerate(leaves) if it.path in wanted or it.path.startswith(prefixes)]
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for number in chosen:
            chunk = group.column(number)
            if chunk.physical_type != leaves[number].physical_type:  # its statistics would abort
                raise OSError(f"column {leaves[number].path} has two types")
            yield chunk
