"""Matrix Market files, and the folders of 10x Genomics that hold one with its names."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.shard.memory.needs import require_room
from hpcluster.store.inputs.columns import Schema, canonical, choose, pick_sparse
from hpcluster.store.inputs.converted.stream import Batch, Stream, encode_ids
from hpcluster.store.inputs.converted.transpose import Entries, into_rows, step_within
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.parts import open_parts
from hpcluster.store.inputs.reader import Opened, Reader, Request
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES, natural_key, open_bytes, open_text

_DTYPE = np.dtype(np.float64)
_MAX_ROWS = np.iinfo(np.int32).max
_PIECE_BYTES = 4  # of text, for each entry of a step; a line has at least so many
_DENSE_BYTES = 64  # of a value in the array form: its text and its copies
_BLANK_LINES = re.compile(rb"\n\s*\n")


class _Header(NamedTuple):
    n_rows: int
    n_columns: int
    n_entries: int
    layout: str
    field: str
    symmetry: str


def _scipy_reads(function: str, text: bytes, path: Path, **options: Any) -> Any:
    import scipy.io

    try:
        return getattr(scipy.io, function)(io.BytesIO(text), **options)
    except (ValueError, OverflowError) as error:
        cause = re.sub(r"^Line \d+: ", "", str(error))  # it counts within one piece
        raise InputError(f"{path} is not a sound Matrix Market file: {cause}") from error


def _read_header(file: Any, path: Path) -> _Header:
    banner = file.readline()
    sizes = next((line for line in file if line.strip() and not line.startswith(b"%")), b"")
    header = _Header(*_scipy_reads("mminfo", banner + sizes, path))
    if header.field == "complex":
        raise InputError(f"{path} holds complex numbers, not real numbers")
    if max(header.n_rows, header.n_columns) > _MAX_ROWS:
        raise InputError(f"{path} has over {_MAX_ROWS:,} rows or columns; divide it into parts")
    return header


def _pieces(path: Path, n_bytes: int) -> Iterator[bytes]:
    """The entries, as small Matrix Market files, so that the whole is never in memory."""
    with open_bytes(path) as file:
        header, n_read = _read_header(file, path), 0
        field = "pattern" if header.field == "pattern" else "real"
        while lines := file.read(n_bytes) + file.readline():
            if lines := _BLANK_LINES.sub(b"\n", lines).strip():
                count = lines.count(b"\n") + 1
                n_read += count
                start = f"%%MatrixMarket matrix coordinate {field} {header.symmetry}\n"
                start += f"{header.n_rows} {header.n_columns} {count}\n"
                yield start.encode() + lines + b"\n"
    if n_read != header.n_entries:
        raise InputError(
            f"{path} holds {n_read:,} entries, but its header says {header.n_entries:,}; "
            "it may be cut short, so copy it again"
        )


def _beside(matrix: Path, *kinds: str) -> Path | None:
    """10x's file of this kind, which has the same prefix as the matrix."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")
    names = (f"{prefix}{kind}.tsv{end}" for kind in kinds for end in ("", *COMPRESSED_SUFFIXES))
    return next(filter(Path.is_file, map(matrix.with_name, names)), None) if found else None


def _names_in(path: Path, place: int, count: int, request: Request) -> list[str]:
    with open_text(path, request.options.encoding) as file:
        cells = [line.rstrip("\n").split("\t") for line in file if line.strip()]
    if len(cells) != count:
        raise InputError(
            f"{path} has {len(cells):,} lines, but the matrix beside it needs {count:,}; "
            "copy the files of one sample again"
        )
    return [line[min(place, len(line) - 1)] for line in cells]


def _open_file(path: Path, request: Request) -> Stream | None:
    with open_bytes(path) as file:
        header = _read_header(file, path)
    options, barcodes, genes = request.options, _beside(path, "barcodes"), None
    n_rows, width = header.n_rows, header.n_columns
    if barcodes:  # 10x Genomics stores genes × cells
        n_rows, width, genes = width, n_rows, _beside(path, "features", "genes")
    if n_rows == 0:
        return None
    if options.weights or options.ids:
        raise InputError(f"{path} has no column for --weights or --ids; give weights as a .npy")
    ids = encode_ids(_names_in(barcodes, 0, n_rows, request)) if barcodes else None
    names = _names_in(genes, 1, width, request) if genes else None
    choice = choose(Schema(str(path), width, names), options, request.like)
    choice.about.has_ids, markers = ids is not None, options.na_numbers()

    def parse(piece: bytes) -> Entries:
        matrix = _scipy_reads("mmread", piece, path, spmatrix=False)
        rows, columns = (matrix.col, matrix.row) if barcodes else (matrix.row, matrix.col)
        return mask_values(matrix.data, markers, _DTYPE), rows, columns

    def sparse_batches() -> Iterator[Batch]:
        shape, pieces = (n_rows, width), _pieces(path, _PIECE_BYTES * step_within(options.budget))
        for first, rows in into_rows(parse, pieces, shape, header.n_entries, _DTYPE, request):
            rows = (
                canonical(rows) if choice.keeps_all(width) else pick_sparse(rows, choice.features)
            )
            yield Batch(rows, None, None if ids is None else ids[first : first + rows.shape[0]])

    def dense_batches() -> Iterator[Batch]:
        with open_bytes(path) as file:
            text = file.read() + b"\n"
        if len(text) < header.n_entries:  # before memory is set aside for them
            raise InputError(f"{path} is cut short; copy it again")
        values = _scipy_reads("mmread", text, path)
        values = (values.T if barcodes else values)[:, choice.features]
        yield Batch(mask_values(values, markers, _DTYPE), None, ids)

    sparse = header.layout == "coordinate"
    if not sparse:
        require_room(
            _DENSE_BYTES * header.n_entries, options.budget, f"reading {path}", "save it as .npy"
        )
    batches = sparse_batches() if sparse else dense_batches()
    files = [path, *filter(None, (barcodes, genes))]
    return Stream(choice.about, len(choice.features), _DTYPE, batches, sparse, n_rows, files=files)


def _samples_in(folder: Path) -> list[Path]:
    matrices = [path for path in folder.glob("*matrix.mtx*") if _beside(path, "barcodes")]
    # A file that was unpacked beside its archive is the same sample.
    once = {path.name.rpartition("matrix.mtx")[0]: path for path in sorted(matrices, reverse=True)}
    return sorted((path for path in once.values() if path.name[0] != "."), key=natural_key)


def _open(path: Path, request: Request) -> Opened | None:
    return open_parts(_samples_in(path) if path.is_dir() else [path], _open_file, request)


READER = Reader(
    name="Matrix Market",
    open=_open,
    endings=(".mtx",),
    signatures=(b"%%MatrixMarket",),
    is_store=lambda folder: bool(_samples_in(folder)),
    text=True,
)
