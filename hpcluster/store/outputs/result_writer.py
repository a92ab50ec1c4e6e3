"""Save a fit. Each rank writes its own rows' labels, and a part of the centres."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.result import Result, seconds_by_rank
from hpcluster.shard.block import SCORES, Block
from hpcluster.shard.memory.limits import find_budget
from hpcluster.shard.shard import Shard
from hpcluster.store.outputs.exporting import export_result
from hpcluster.store.outputs.formats import writer_for
from hpcluster.store.outputs.hdf5 import writing_hdf5
from hpcluster.store.outputs.identifiers import Identifiers
from hpcluster.store.outputs.output import Output, disk_errors
from hpcluster.store.outputs.slabs import Part, Piece, Slab, fill_slabs
from hpcluster.store.results import checksums, layout

_LABEL, _FLOAT = np.dtype("<i4"), np.dtype("<f8")
_NOTHING = np.empty(0)


def write_result(
    output: Output,
    result: Result,
    shard: Shard,
    monitor: Monitor,
    score_name: str | None = None,
) -> None:
    """Collective. The rows' scores are saved too if a dataset is named for them."""
    sample, measures, ids = result.sample, result.measures, None

    def piece_of(block: Block) -> Piece:
        arrays = [block.in_source_order(block.labels)]
        if score_name:
            arrays.append(block.in_source_order(block.state(SCORES), np.nan))
        if ids and ids.have_one_size:
            arrays.append(ids.stored(block.span))
        return block.span.start, arrays

    with _result_file(output, result, monitor, shard.resources.memory) as file:
        with monitor.phase("writing"):
            dtypes = {"labels": _LABEL} | ({score_name: _FLOAT} if score_name else {})
            if shard.source.about.has_ids:
                shown: list = [sample.numbers] if sample else [[]]
                shown += [measures.nearest] if measures else []
                ids = Identifiers(shard, np.concatenate(shown, axis=None).astype(np.int64))
                dtypes |= {"ids": ids.dtype} if ids.have_one_size else {}
            file.fill(dtypes, shard.blocks, shard.map, piece_of)
            if ids and not ids.have_one_size:
                file.runs["ids"] = file.edit(lambda hdf5: ids.copy_all(hdf5, monitor))
            if ids:
                ids_of = ids.finder()
                if sample:
                    sample.ids = ids_of(sample.numbers)
                if measures:
                    measures.ids = ids_of(measures.nearest)
            file.edit(lambda hdf5: layout.put_result(hdf5, result))
        result.seconds = seconds_by_rank(shard.group, monitor)


def write_labels(output: Output, result: Result, labels: np.ndarray) -> None:
    """Collective. Save a fit whose labels the ranks hold as arrays, in rank order."""
    group = output.group
    first = group.total_before(len(labels))

    def visit_all(visit: Callable[[int], Any]) -> list[Any]:
        with group.together():
            return [visit(first)]

    with _result_file(output, result, Monitor(), None) as file:
        file.fill({"labels": _LABEL}, [first], visit_all, lambda start: (start, [labels]))
        file.edit(lambda hdf5: layout.put_result(hdf5, result))


class _Centers(NamedTuple):
    """Some rows of one of the matrices of centres."""

    name: str
    rows: slice


class _Unfinished:
    """A result file that is being written. Its methods are collective."""

    def __init__(self, output: Output, path: Path, result: Result) -> None:
        self._output, self._path, self._n_rows = output, path, result.n_samples
        self._matrices = layout.center_matrices(result)
        self.runs: dict[str, np.ndarray] = {}  # the checksums of each per-row dataset
        self.checksums: dict[str, int] = {}  # and of each matrix

    def edit(self, act: Callable[[h5py.File], Any], mode: str = "r+") -> Any:
        """Rank 0 opens the file and acts on it."""

        def opened() -> Any:
            writing = writing_hdf5(self._path, mode, layout.LIBRARY_VERSIONS)
            with disk_errors(self._output.path), writing as file:
                return act(file)

        return self._output.group.on_root(opened)

    def fill(
        self,
        dtypes: dict[str, np.dtype],
        parts: Sequence[Part],
        visit_parts: Callable[[Callable[[Part], Any]], list[Any]],
        piece_of: Callable[[Part], Piece],
    ) -> None:
        """Begin the file with its per-row datasets and the centres. See `fill_slabs`."""
        n_rows, matrices, group = self._n_rows, self._matrices, self._output.group
        own = {name: it.parts(group.rank, group.size) for name, it in matrices.items()}
        centers = [_Centers(name, rows) for name in own for rows in own[name]]
        shares: dict[tuple[str, range], list] = {}  # a piece may be made twice, and counts once

        def summed_piece_of(part: Any) -> Piece:
            if isinstance(part, _Centers):
                rows = {part.name: matrices[part.name].rows(part.rows)}
                return part.rows.start, [rows.get(it, _NOTHING) for it in (*dtypes, *matrices)]
            first, arrays = piece_of(part)
            for (name, dtype), array in zip(dtypes.items(), arrays, strict=True):
                stored = np.asarray(array, dtype)
                span = range(first, first + len(stored))
                shares[name, span] = checksums.shares_of_runs(first, stored, n_rows)
            return first, [*arrays, *[_NOTHING] * len(matrices)]

        def visit_all(visit: Callable[[Any], Any]) -> list[Any]:
            visited = visit_parts(visit)
            with group.together():
                return [*visited, *map(visit, centers)]

        def reserve(file: h5py.File) -> list[Slab]:
            outlines = [(name, (n_rows,), dtype) for name, dtype in dtypes.items()]
            matrix_outlines = [(name, it.fitted.shape, _FLOAT) for name, it in matrices.items()]
            return [Slab.reserve(file, *outline) for outline in (*outlines, *matrix_outlines)]

        slabs = self.edit(reserve, "w")
        fill_slabs(self._output, self._path, slabs, [*parts, *centers], visit_all, summed_piece_of)
        for name, dtype in dtypes.items():
            mine = [share for (its, _), listed in shares.items() if its == name for share in listed]
            every = (share for listed in group.gather_all(mine) for share in listed)
            self.runs[name] = checksums.join_shares(every, n_rows, dtype.itemsize)
        self.checksums = {name: self._checksum(matrices[name], own[name]) for name in own}

    def _checksum(self, matrix: layout.Matrix, own: list[slice]) -> int:
        k, d = matrix.fitted.shape
        pieces = (np.asarray(matrix.rows(part), _FLOAT) for part in own)
        share = checksums.share_of(pieces, (k - own[-1].stop) * d * _FLOAT.itemsize if own else 0)
        blank = checksums.checksum_of_zeros(checksums.Outline(_FLOAT, (k, d)))
        return functools.reduce(operator.xor, self._output.group.gather_all(share), blank)


@contextmanager
def _result_file(
    output: Output, result: Result, monitor: Monitor, memory: int | None
) -> Iterator[_Unfinished]:
    """The file is then completed, and published or, if the name asks for that, exported."""

    def complete(hdf5: h5py.File) -> None:
        layout.put_seconds(hdf5, result)
        checksums.seal(hdf5, file.runs, file.checksums)

    writer = writer_for(output.path)
    with output.temporary() if writer else output.writing() as path:
        yield (file := _Unfinished(output, path, result))
        file.edit(complete)
        if writer:
            # The rows are still held, so the export takes only a part of the budget.
            export_result(
                path, output, writer, monitor, find_budget(output.group, memory).n_bytes // 8
            )
