"""Text tables, parsed a block of lines at a time in several threads."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.arrow import ids_of, side_by_side
from hpcluster.store.inputs.columns import Choice, choose
from hpcluster.store.inputs.converted.stream import Batch, Stream, in_threads
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.formats.delimited.parser import LineError, Parser
from hpcluster.store.inputs.formats.delimited.structure import Structure, find_structure
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import open_bytes, open_text

_BLOCK_BYTES = 1 << 22
_MAX_QUOTED_BYTES = 1 << 24
_LINE_END = re.compile(rb"\r\n?|\n")
_TOTAL = re.compile(
    rb"""(?:^|(?<=[\r\n]))[\s",;|]*(?:grand )?(?:total[aes]?|totaal|sum(?:me?a?)?|gesamt\w*)\b"""
    rb"""[^\r\n]*[\s,;|]*\Z""",
    re.IGNORECASE,
)
_FLOAT = np.dtype(np.float64)


def table_stream(path: Path, options: InputOptions, like: Description | None) -> Stream | None:
    structure = find_structure(path, options)
    if structure is None:
        return None
    choice = choose(structure.schema, options, like)
    choice.about.notes[:0] = structure.notes
    # Where the columns were not named, one that only starts empty must not be lost unnoticed.
    decided = {*structure.schema.find(options.exclude, "--exclude"), choice.weights, choice.ids}
    watched = [] if options.columns or like else [c for c in structure.unsure if c not in decided]
    numeric = choice.features.tolist() + [choice.weights] * (choice.weights is not None)
    parser = Parser(structure, numeric, choice.ids, watched, options)
    reader = _Reader(path, structure, choice, parser, options.na_numbers())
    return Stream(
        choice.about, len(choice.features), _FLOAT, reader.batches(), estimate=structure.estimate
    )


class _Reader:
    def __init__(
        self, path: Path, structure: Structure, choice: Choice, parser: Parser, markers: list[float]
    ) -> None:
        self._path, self._structure, self._choice = path, structure, choice
        self._parser, self._markers = parser, markers

    def batches(self) -> Iterator[Batch]:
        totals, n_done = np.zeros(len(self._choice.features)), 0
        try:
            for batch, sums, labelled_total in in_threads(self._parse, self._blocks()):
                n_done += 1
                with np.errstate(all="ignore"):
                    adds_up = (np.isclose(sums, totals, 1e-3, 0) & (sums != 0)).any()
                    totals += sums
                if labelled_total and adds_up:
                    self._choice.about.notes.append(f"skipped the totals below {self._path}")
                else:
                    yield batch
        except LineError as error:
            # Lines are counted only now, so that sound files do not pay for it.
            above = itertools.islice(self._blocks(), n_done)
            n_lines = sum(len(block.splitlines()) for block, _ in above)
            line = self._structure.n_skipped + n_lines + error.line + 1
            raise InputError(f"line {line} of {self._path}{error.cause}") from error

    def _pieces(self) -> Iterator[bytes]:
        """The file as UTF-8."""
        if codecs.lookup(self._structure.encoding).name == "utf-8":
            with open_bytes(self._path) as binary:
                yield from iter(lambda: binary.read(_BLOCK_BYTES), b"")
        else:
            with open_text(self._path, self._structure.encoding) as file:
                yield from iter(lambda: file.read(_BLOCK_BYTES).encode(), b"")

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Whole records of data, and whether they are a last line that is labelled a total."""
        n_to_skip, rest = self._structure.n_skipped, b""
        for piece in self._pieces():
            block = rest + piece
            cut = _last_record_start(block)
            block, rest = block[:cut], block[cut:]
            if n_to_skip:
                ends = list(itertools.islice(_LINE_END.finditer(block), n_to_skip))
                block, n_to_skip = block[ends[-1].end() if ends else 0 :], n_to_skip - len(ends)
            if block:
                yield block, False
        lines = rest.splitlines(keepends=True)[n_to_skip:]
        yield b"".join(lines), bool(lines and _TOTAL.match(b"".join(lines)))

    def _parse(self, item: tuple[bytes, bool]) -> tuple[Batch, np.ndarray, bool]:
        block, labelled_total = item
        numbers, ids = self._parser.parse(block)
        if self._markers:
            numbers = [mask_values(values, self._markers, _FLOAT) for values in numbers]
        weights = None if self._choice.weights is None else numbers.pop()
        rows = side_by_side(numbers, _FLOAT)
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->j", rows)
        batch = Batch(rows, weights, None if ids is None else ids_of(ids, str(self._path)))
        return batch, sums, labelled_total


def _last_record_start(block: bytes) -> int:
    """Where the last line with content starts, so that it may be completed or be a total."""
    tail = block[-(1 << 16) :]
    end = len(block) - len(tail) + len(tail.rstrip(b" \t\r\n,;|"))
    newline = b"\n" if b"\n" in block else b"\r"
    cut = nearest = block.rfind(newline, 0, end) + 1
    if b'"' not in block:
        return cut
    quotes = np.frombuffer(block, np.uint8) == ord('"')
    inside = np.count_nonzero(quotes[:cut]) % 2
    for _ in range(10_000):  # lines in one cell; past that, the odd quote is a stray one
        if not inside:
            return cut if cut or len(block) < _MAX_QUOTED_BYTES else nearest
        earlier = block.rfind(newline, 0, cut - 1) + 1
        inside, cut = (inside + block.count(b'"', earlier, cut)) % 2, earlier
    return nearest
