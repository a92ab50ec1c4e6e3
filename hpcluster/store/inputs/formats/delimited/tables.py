"""The text tables of one input, end to end, for one rank or for all to parse."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.wording import plural
from hpcluster.source import Description
from hpcluster.store.inputs.arrow import ids_of
from hpcluster.store.inputs.converted.stream import Batch, Stream, in_threads, threads_within
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.formats.delimited.blocks import Block, blocks_of, can_be_cut, line_start
from hpcluster.store.inputs.formats.delimited.dialect import LineError, closes_its_quotes
from hpcluster.store.inputs.formats.delimited.parser import Parsed, Parser
from hpcluster.store.inputs.formats.delimited.structure import Structure
from hpcluster.store.inputs.formats.delimited.totals import are_totals, column_sums
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.parts import drop_ids, parts_note, parts_of
from hpcluster.store.inputs.reader import Request
from hpcluster.store.inputs.text import decoding, expansion_of
from hpcluster.store.inputs.vectors import Fields, wanted_vectors

FindStructure = Callable[[Path, InputOptions], Structure | None]
_FLOAT = np.dtype(np.float64)


def open_tables(files: list[Path], request: Request, find: FindStructure) -> Stream | None:
    """Only the first file with rows is looked at now. The others follow its choice of columns."""
    for number, path in enumerate(files):
        if structure := find(path, request.options):
            first = _Table(path, structure, request.options, request.like)
            tables = _Tables(files[number:], first, request.options, find)
            break
    else:
        return None
    about = replace(first.about, notes=[*structure.notes, *first.about.notes])
    about.name = request.name if len(files) > 1 else about.name

    def batches() -> Iterator[Batch]:
        share = tables.share(0, 1, n_threads=0)
        yield from share.batches()
        tables.conclude([share.report], about)

    stream = Stream(about, first.n_features, _FLOAT, batches(), divisible=tables)
    stream.estimate = int(tables.n_bytes * expansion_of(path) / structure.row_bytes)
    return stream


@dataclass
class _Progress:
    """How far the reading of a file, or of a range of its bytes, has come."""

    number: int  # of the file
    n_lines: int = 0
    n_rows: int = 0
    n_titles: int = 0
    n_skipped: int = 0  # among the rows
    first_skipped: int = 0  # lines are counted from 0 within the range
    n_stated_rows: int | None = None
    has_ids: bool = True
    has_totals: bool = False
    fault: LineError | InputError | None = None
    cut_in_quotes: bool = False


class _Table:
    """One file, and the choice of its columns."""

    def __init__(
        self, path: Path, structure: Structure, options: InputOptions, like: Description | None
    ) -> None:
        self.path, self.structure, self._markers = path, structure, options.na_numbers()
        schema = structure.schema
        fields = Fields(schema, wanted_vectors(schema, structure.vectors, options, like))
        choice = fields.choose(options, like)
        self.about, self.n_features = choice.about, len(choice.features)
        self._weighted = choice.weights is not None
        columns = (
            np.append(choice.features, choice.weights)
            if choice.weights is not None
            else choice.features
        )
        # Where the columns were not named, one that only starts empty must not be lost unnoticed.
        decided = {*fields.schema.find(options.exclude, "--exclude"), choice.weights, choice.ids}
        chosen = options.columns or like or fields.lengths
        watched = [] if chosen else [field for field in structure.unsure if field not in decided]
        ids = None if choice.ids is None else fields.field_of(choice.ids)
        self._parser = Parser(structure, fields.select(columns), ids, watched, options)
        structure.columns = []  # the sample has served, and need not be sent to other ranks

    def batches(self, span: range | None, progress: _Progress, n_threads: int) -> Iterator[Batch]:
        """A `LineError` is counted from `progress.n_lines`."""
        structure, sums = self.structure, np.zeros(self.n_features + self._weighted)
        progress.has_ids, progress.n_stated_rows = self.about.has_ids, structure.n_rows
        if not (span and span.start):
            progress.n_lines, progress.n_titles = structure.n_skipped, structure.n_titles
        cut_short = span is not None and span.stop < self.path.stat().st_size
        blocks = blocks_of(self.path, structure, span)
        with decoding(self.path):
            for block, parsed, batch, added in in_threads(
                partial(self._parse, cut_short, progress), blocks, n_threads
            ):
                if block.is_last and len(parsed.rows) == 1 and not cut_short:
                    progress.has_totals = are_totals(block.text, parsed.rows[0], sums)
                if parsed.n_skipped and not progress.n_skipped:
                    progress.first_skipped = progress.n_lines + parsed.first_skipped
                progress.n_skipped += parsed.n_skipped
                progress.n_lines += parsed.n_lines
                if not progress.has_totals:
                    with np.errstate(all="ignore"):
                        sums += added
                    progress.n_rows += len(parsed.rows)
                    yield batch

    def _parse(
        self, cut_short: bool, progress: _Progress, block: Block
    ) -> tuple[Block, Parsed, Batch, np.ndarray]:
        text = block.text
        if block.is_last and not cut_short:
            text = text.rstrip(b"\r\n")  # blank lines at the end shift no row
        elif block.is_last and self.structure.comments and b'"' in text:
            lines = text.decode("latin-1").splitlines(keepends=True)
            progress.cut_in_quotes = not closes_its_quotes(lines, self.structure.delimiter)
        parsed = self._parser.parse(text)
        rows = mask_values(parsed.rows, self._markers, _FLOAT) if self._markers else parsed.rows
        ids = None if parsed.ids is None else ids_of(parsed.ids, str(self.path))
        batch = Batch(rows[:, :-1], rows[:, -1], ids) if self._weighted else Batch(rows, None, ids)
        return block, parsed, batch, column_sums(parsed.rows)


class _Tables:
    """A `Divisible`. Its files' bytes, end to end, are divided evenly. A file that cannot be cut
    goes whole to the share that holds its middle.
    """

    def __init__(
        self, files: list[Path], first: _Table, options: InputOptions, find: FindStructure
    ) -> None:
        self._files, self._first, self._options, self._find = files, first, options, find
        self._ends = list(itertools.accumulate(path.stat().st_size for path in files))
        self.n_bytes = self._ends[-1]

    def share(self, number: int, n_shares: int, n_threads: int) -> _Share:
        low, high = (self.n_bytes * side // n_shares for side in (number, number + 1))
        n_threads = threads_within(self._options.budget, self._options.n_threads or n_threads)
        return _Share(partial(self._read, range(low, high), n_threads))

    def _read(self, mine: range, n_threads: int, report: list[_Progress]) -> Iterator[Batch]:
        for number, (start, end) in enumerate(itertools.pairwise([0, *self._ends])):
            wanted = range(max(start, mine.start) - start, min(end, mine.stop) - start)
            if not wanted:
                continue
            report.append(_Progress(number))
            if (table := self._table(number)) is None:
                continue
            if len(wanted) < end - start and can_be_cut(table.path, table.structure):
                if span := _whole_lines(table, wanted):
                    yield from table.batches(span, report[-1], n_threads)
            elif (end - start) // 2 in wanted:
                yield from table.batches(None, report[-1], n_threads)
            if report[-1].cut_in_quotes:
                return

    def _table(self, number: int) -> _Table | None:
        if number == 0:
            return self._first
        path, options = self._files[number], self._options
        structure = self._find(path, options)
        return None if structure is None else _Table(path, structure, options, self._first.about)

    def conclude(self, reports: list[list[_Progress]], about: Description) -> bool:
        ranges = list(itertools.chain.from_iterable(reports))
        n_lines, n_rows = [0] * len(self._files), [0] * len(self._files)
        skipped = []
        for item in ranges:
            path, above = self._files[item.number], n_lines[item.number]
            if item.cut_in_quotes:
                return False
            if isinstance(item.fault, LineError):
                line = above + item.n_lines + item.fault.line + 1
                raise InputError(f"line {line} of {path}{item.fault.cause}")
            if item.fault:
                raise item.fault
            if item.n_skipped:
                skipped.append(f"line {above + item.first_skipped + 1} of {path}")
            n_lines[item.number] += item.n_lines
            n_rows[item.number] += item.n_rows
        for item in ranges:
            if item.n_stated_rows not in (None, n_rows[item.number]):
                raise InputError(
                    f"{self._files[item.number]} has {n_rows[item.number]:,} rows, but its first "
                    f"line says {item.n_stated_rows:,}; copy it again, or correct that line"
                )
        if about.has_ids and (bare := next((it for it in ranges if not it.has_ids), None)):
            drop_ids(about, str(self._files[bare.number]))
        about.parts = parts_of(self._files, n_rows)
        about.notes[:0] = [parts_note(len(about.parts), self._files)] * bool(about.parts)
        if n_titles := sum(item.n_titles for item in ranges):
            about.notes.append(f"skipped {plural(n_titles, 'line')} above the data of {about.name}")
        if skipped:
            about.notes.append(
                f"skipped {plural(sum(item.n_skipped for item in ranges), 'empty or comment line')}"
                f", from {skipped[0]}; the rows are numbered without them"
            )
        for item in (item for item in ranges if item.has_totals):
            about.notes.append(f"skipped the totals in the last line of {self._files[item.number]}")
        return True


def _whole_lines(table: _Table, wanted: range) -> range:
    """The lines that start in these bytes. Those of the sample go with the file's first."""
    size, least = table.path.stat().st_size, table.structure.n_sampled_bytes
    with table.path.open("rb") as file:
        ends = (wanted.start, wanted.stop)
        return range(*(at and line_start(file, min(max(at, least), size)) for at in ends))


@dataclass
class _Share:
    read: Callable[[list[_Progress]], Iterator[Batch]]
    report: list[_Progress] = field(default_factory=list)
    failed: bool = False

    def batches(self) -> Iterator[Batch]:
        try:
            yield from self.read(self.report)
        except (LineError, InputError) as fault:
            self.report[-1].fault = fault
        except OSError as error:
            self.report[-1].fault = InputError(f"cannot read {error.filename}: {error.strerror}")
        self.failed = any(item.fault or item.cut_in_quotes for item in self.report)
