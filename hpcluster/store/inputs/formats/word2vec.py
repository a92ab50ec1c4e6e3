"""Word vectors as text, from word2vec, fastText and GloVe: a word and its values on each line."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from hpcluster.store.inputs.columns import Kind, Schema
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Head, Opened, Reader, Request
from hpcluster.store.inputs.text import encoding_of

if TYPE_CHECKING:
    from hpcluster.store.inputs.formats.delimited.structure import Structure

_SIZES = re.compile(r"([0-9]{1,12}) +([0-9]{1,6}) *\n")
_VALUE = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_MIN_UNSTATED_LENGTH = 25  # of vectors in a file that, like GloVe's, does not state its sizes
_N_TESTED_LINES = 10


def _shape(head: Head) -> tuple[int | None, int] | None:
    """The number of words, where the file states it, and the length of their vectors."""
    sizes = _SIZES.match(head.text)
    *lines, _ = head.text[sizes.end() if sizes else 0 :].split("\n", _N_TESTED_LINES)
    rows = [line.rstrip(" ").split(" ") for line in lines if line]
    if not rows:
        return None
    length = int(sizes[2]) if sizes else len(rows[0]) - 1
    sound = [row for row in rows if len(row) == length + 1 and all(map(_VALUE.fullmatch, row[1:]))]
    if sizes:
        return (int(sizes[1]), length) if length and 2 * len(sound) > len(rows) else None
    words = [row[0] for row in sound if not re.fullmatch(r'[-+.\deE]*\d|nan|NaN|".+"|', row[0])]
    is_glove = (
        sound == rows
        and 2 * len(words) > len(rows)
        and all("." in "".join(row[1:]) for row in rows)
    )
    return (None, length) if is_glove and length >= _MIN_UNSTATED_LENGTH else None


def _find_structure(path: Path, options: InputOptions) -> Structure | None:
    from hpcluster.store.inputs.formats.delimited.structure import Structure

    head = Head(path, options.encoding)
    if not (shape := _shape(head)):
        return None
    n_rows, width = shape[0], shape[1] + 1
    schema = Schema(str(path), width, None, {0: Kind.IDENTIFIER})
    encoding = encoding_of(path, options.encoding)
    structure = Structure(encoding, " ", int(n_rows is not None), width, schema, [[]] * width, None)
    structure.n_rows, structure.n_sampled_bytes = n_rows, len(head.data)
    structure.row_bytes = len(head.text) / head.text.count("\n")
    return structure


def _open(files: list[Path], request: Request) -> Opened | None:
    from hpcluster.store.inputs.formats.delimited.tables import open_tables

    return open_tables(files, request, _find_structure)


READER = Reader(
    name="word vectors",
    open_together=_open,
    recognizes=lambda head: _shape(head) is not None,
    text=True,
    modules=("pyarrow",),
    extra="tables",
)
