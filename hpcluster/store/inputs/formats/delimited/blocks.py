"""A text table, or a range of its bytes, as blocks of whole records in UTF-8."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.formats.delimited.structure import MAX_LINE_BYTES, Structure
from hpcluster.store.inputs.formats.delimited.totals import total_label
from hpcluster.store.inputs.text import open_bytes

_BLOCK_BYTES = 1 << 22
_MAX_QUOTED_BYTES = 1 << 24
_MAX_QUOTED_LINES = 10_000  # in one cell; past either limit, an odd quote is a stray one
_TAIL_BYTES = 1 << 16
_LINE_END = re.compile(rb"\r\n?|\n")
_FILLER = b" \t\r\n,;|"


class Block(NamedTuple):
    text: bytes
    is_last: bool = False  # then it holds only the last record, and any empty lines below that


def can_be_cut(path: Path, structure: Structure) -> bool:
    """Whether ranges of the file's bytes can be parsed apart, each from the start of a line."""
    line_feed = "\n".encode(structure.encoding).removeprefix(codecs.BOM_UTF8)
    if structure.multiline or line_feed != b"\n":
        return False
    with path.open("rb") as stored, open_bytes(path) as content:
        head = stored.read(_TAIL_BYTES)
        compressed = head != content.read(_TAIL_BYTES)
        stored.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        tail = stored.read()
    # Telling totals from a row takes the sums of the whole file.
    last_line = tail.rstrip(_FILLER).rpartition(b"\n")[2]
    has_line_feeds = b"\n" in head or b"\r" not in head
    return not compressed and has_line_feeds and not total_label(last_line)


def line_start(file: BinaryIO, position: int) -> int:
    """The first at or after this position, or the file's end."""
    file.seek(position - 1)
    while (piece := file.readline(_TAIL_BYTES)) and not piece.endswith(b"\n"):
        pass
    return file.tell()


def blocks_of(path: Path, structure: Structure, span: range | None) -> Iterator[Block]:
    """The data in these stored bytes, or in the whole file."""
    n_to_skip, rest = 0 if span and span.start else structure.n_skipped, b""
    for piece in _as_utf8(_pieces(path, span), structure.encoding):
        block = rest + piece
        cut = _last_record_start(block, quoted=structure.comments is not None)
        block, rest = block[:cut], block[cut:]
        if n_to_skip:
            ends = list(itertools.islice(_LINE_END.finditer(block), n_to_skip))
            block, n_to_skip = block[ends[-1].end() if ends else 0 :], n_to_skip - len(ends)
        if block:
            yield Block(block)
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{path} has a line that is over the limit of 64 MB; correct it")
    yield Block(b"".join(rest.splitlines(keepends=True)[n_to_skip:]), is_last=True)


def _pieces(path: Path, span: range | None) -> Iterator[bytes]:
    if span is None:
        with open_bytes(path) as content:
            yield from iter(lambda: content.read(_BLOCK_BYTES), b"")
        return
    with path.open("rb") as file:
        file.seek(span.start)
        for start in span[::_BLOCK_BYTES]:
            yield file.read(min(_BLOCK_BYTES, span.stop - start))


def _as_utf8(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        return pieces  # the parser checks the cells that it uses
    return map(str.encode, codecs.iterdecode(pieces, encoding))


def _last_record_start(block: bytes, quoted: bool) -> int:
    """Where the last line with content starts, so that it may be completed or be a total."""
    tail = block[-_TAIL_BYTES:]
    end = len(block) - len(tail) + len(tail.rstrip(_FILLER))
    newline = b"\n" if b"\n" in block else b"\r"
    cut = nearest = block.rfind(newline, 0, end) + 1
    if not quoted or b'"' not in block:
        return cut
    quotes = np.frombuffer(block, np.uint8) == ord('"')
    inside = np.count_nonzero(quotes[:cut]) % 2
    for _ in range(_MAX_QUOTED_LINES):
        if not inside:
            return cut if cut or len(block) < _MAX_QUOTED_BYTES else nearest
        earlier = block.rfind(newline, 0, cut - 1) + 1
        inside, cut = (inside + block.count(b'"', earlier, cut)) % 2, earlier
    return nearest
