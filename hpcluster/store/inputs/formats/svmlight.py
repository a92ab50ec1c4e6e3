"""The sparse text format of svmlight and LIBSVM."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.wording import plural
from hpcluster.source import Csr
from hpcluster.store.inputs.columns import Schema, choose, pick_sparse
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.parts import parts_of
from hpcluster.store.inputs.reader import Reader, Request
from hpcluster.store.inputs.text import content_bytes, open_text

_PIECE_CHARACTERS = 1 << 21
_FREE_WIDTH = 1 << 22
_COLUMNS_PER_ENTRY = 256  # beyond that; hashed features leave most columns unused
_LINE = re.compile(r"(?:[-+.,\deE]+)?(?:\s+qid:\S+)?(?:\s+\d+:[-+.\w]+)+\s*(?:#.*)?")


def _open(files: list[Path], request: Request) -> Stream:
    """Labels are left out. Indices count from 1, unless one of them is 0."""
    name, options, like = request.name, request.options, request.like
    if options.weights or options.ids:
        raise InputError(f"{name} has no column of weights or identifiers; give weights as .npy")
    spool, lowest, highest = Spool(request.scratch), sys.maxsize, -1
    counts, n_entries, n_lines = [0] * len(files), 0, 0
    n_read, n_in_all = 0, content_bytes(files)
    for number, path in enumerate(files):
        for rows, lines in _parse(path, options):
            n_lines, n_read = n_lines + len(lines), n_read + sum(map(len, lines))
            request.listener.advance("parsing", n_read, n_in_all)
            spool.add(rows)
            n_entries += len(rows.data)
            counts[number] += rows.shape[0]
            lowest = int(rows.indices.min(initial=min(lowest, 1)))
            highest = int(rows.indices.max(initial=highest))
    recipe = like.recipe if like else {}
    first = min(recipe.get("first_index", 1), lowest)
    # Sparse rows need not mention the last columns.
    width = max(highest + 1 - first, recipe.get("n_columns", 0))
    if width > max(_FREE_WIDTH, _COLUMNS_PER_ENTRY * n_entries, recipe.get("n_columns", 0)):
        raise InputError(
            f"{name} has the index {highest:,} but only {n_entries:,} entries, which is over the "
            "limit, since every centre holds a value for each index; number the columns that "
            "are in use from 1"
        )
    if first < recipe.get("first_index", 0):
        raise InputError(f"{name} has the index 0, but the training input counted from 1")
    choice = choose(Schema(name, width), options, like)
    choice.about.recipe["first_index"] = first
    choice.about.parts = parts_of(files, counts)
    choice.about.notes.append(f"svmlight indices count from {first}; labels are left out")
    if n_skipped := n_lines - sum(counts):
        choice.about.notes.append(f"skipped {plural(n_skipped, 'empty or comment line')} of {name}")
    markers, keeps_all = options.na_numbers(), choice.keeps_all(width)

    def batches() -> Iterator[Batch]:
        for data, indices, indptr, (count, _) in spool:
            data = mask_values(data, markers, data.dtype) if markers else data
            rows = Csr(data, indices - first, indptr, (count, width))
            yield Batch(rows if keeps_all else pick_sparse(rows, choice.features))

    return Stream(choice.about, len(choice.features), np.dtype(float), batches(), True, sum(counts))


def _parse(path: Path, options: InputOptions) -> Iterator[tuple[Csr, list[str]]]:
    """Rows, and the lines that they come from."""
    from sklearn.datasets import load_svmlight_file as load

    def parse(lines: list[str]) -> Csr:
        text = io.BytesIO("".join(lines).encode())
        matrix, _ = load(text, zero_based=True, multilabel=True)
        indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
        return Csr(matrix.data, indices, indptr, matrix.shape)

    def first_fault(lines: list[str]) -> int:
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                parse(lines[low:middle])
                low = middle
            except (ValueError, OverflowError):
                high = middle
        return low

    n_lines = 0
    with open_text(path, options.encoding) as file:
        while lines := file.readlines(_PIECE_CHARACTERS):
            try:
                rows = parse(lines)
            except (ValueError, OverflowError) as error:
                raise InputError(
                    f"line {n_lines + first_fault(lines) + 1} of {path} is not svmlight "
                    f"(label index:value …, indices rising): {error}"
                ) from error
            yield rows, lines
            n_lines += len(lines)


READER = Reader(
    name="svmlight",
    open_together=_open,
    endings=(".svm", ".svmlight", ".libsvm"),
    recognizes=lambda head: head.mostly(_LINE.fullmatch),
    text=True,
)
