"""ARFF, the format of Weka and OpenML, with dense or sparse rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Csr
from hpcluster.store.inputs.columns import (
    Choice,
    Kind,
    Schema,
    choose,
    is_identifier,
    renumber,
)
from hpcluster.store.inputs.converted.stream import Batch, Stream, encode_ids
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.reader import Head, Reader, Request
from hpcluster.store.inputs.text import open_text

_BATCH_VALUES = 1 << 17
_FLOAT = np.dtype(np.float64)
# The library cuts the decimals off integers, and does not know dates.
_RETYPED = re.compile(
    r"""^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(?:(integer)|date)\b.*""", re.IGNORECASE
)


def _is_arff(head: Head) -> bool:
    lines = (line.lstrip() for line in head.text.splitlines())
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return first.lower().startswith("@relation")


def _lines(file: Iterator[str]) -> Iterator[str]:
    for line in file:
        line = line.strip()
        if line.startswith("@"):
            line = _RETYPED.sub(lambda it: it[1] + ("numeric" if it[2] else "string"), line)
            line = line.replace("\t", " ")
        yield line


@contextmanager
def _decoded(path: Path, encoding: str | None, sparse: bool) -> Iterator[dict[str, Any]]:
    import arff

    with open_text(path, encoding) as file:
        n_lines = itertools.count()
        lines = (line for line, _ in zip(_lines(file), n_lines, strict=False))
        try:
            yield arff.load(lines, return_type=arff.LOD_GEN if sparse else arff.DENSE_GEN)
        except (InputError, UnicodeError):
            raise
        except (arff.ArffException, ValueError, IndexError) as error:
            # The library's own text fails on a line that holds a per cent sign.
            cause = error.message if isinstance(error, arff.ArffException) else str(error)
            cause = re.sub(r",? *(at|in) line \S+", "", cause)
            raise InputError(
                f"line {next(n_lines)} of {path} is not sound ARFF ({cause:.200}); correct it"
            ) from error


def _is_sparse(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return next((line for line in _lines(file) if line[:1] not in "@%"), "").startswith("{")


def _open(path: Path, request: Request) -> Stream:
    options = request.options
    sparse = _is_sparse(path, options.encoding)
    with _decoded(path, options.encoding, sparse) as content:
        attributes = content["attributes"]
    schema = Schema(str(path), len(attributes), [name for name, _ in attributes])
    for column, (name, kind) in enumerate(attributes):
        if is_identifier(name):
            schema.kinds[column] = Kind.IDENTIFIER
        elif isinstance(kind, list) and all(
            re.fullmatch(r"-?\d+(\.\d+)?", it or "") for it in kind
        ):
            schema.kinds[column] = Kind.OPTIONAL  # classes that are numbered
        elif kind not in ("NUMERIC", "REAL"):
            schema.kinds[column] = Kind.TEXT
    choice, markers = choose(schema, options, request.like), options.na_numbers()

    def batches() -> Iterator[Batch]:
        with _decoded(path, options.encoding, sparse) as content:
            records, size = [], 0
            for record in content["data"]:
                records.append(record)
                size += len(record) + 1
                if size >= _BATCH_VALUES:
                    yield _batch(records, schema.width, choice, markers)
                    records, size = [], 0
            if records:
                yield _batch(records, schema.width, choice, markers)

    return Stream(choice.about, len(choice.features), _FLOAT, batches(), sparse)


def _batch(records: list[Any], width: int, choice: Choice, markers: list[float]) -> Batch:
    """Records are lists, or dictionaries by column if sparse. A missing value is None."""
    sparse = isinstance(records[0], dict)

    def numbers(values: Any) -> np.ndarray:
        return mask_values(np.array(values, object).astype(float), markers, _FLOAT)

    def column(number: int) -> list[Any]:
        return [record.get(number, 0.0) if sparse else record[number] for record in records]

    rows: Any
    if sparse:
        places = np.full(width, -1, np.int32)
        places[choice.features] = np.arange(len(choice.features))
        indices = np.fromiter(itertools.chain.from_iterable(records), np.int32)
        values = np.array([value for record in records for value in record.values()], object)
        values[places[indices] < 0] = 0
        indptr = np.cumsum([0, *map(len, records)])
        stored = Csr(numbers(values), indices, indptr, (len(records), width))
        rows = renumber(stored, places, len(choice.features))
    else:
        rows = numbers(np.array(records, object)[:, choice.features])
    weights = None if choice.weights is None else numbers(column(choice.weights))
    return Batch(rows, weights, None if choice.ids is None else _ids(column(choice.ids)))


def _ids(values: list[Any]) -> np.ndarray | None:
    if all(isinstance(it, float) and it.is_integer() and abs(it) < 1 << 53 for it in values):
        return np.array(values, np.int64)
    return encode_ids(["" if it is None else str(it) for it in values])


READER = Reader(
    name="ARFF",
    open=_open,
    endings=(".arff",),
    recognizes=_is_arff,
    text=True,
    modules=("arff",),
    extra="tables",
)
