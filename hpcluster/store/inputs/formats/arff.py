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
from hpcluster.store.inputs.converted.stream import Batch, Stream
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Head, Reader, Request
from hpcluster.store.inputs.text import open_text

_BATCH_VALUES = 1 << 17
_FLOAT = np.dtype(np.float64)
_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(\w+)""")


def _is_arff(head: Head) -> bool:
    lines = (line.lstrip() for line in head.text.splitlines())
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return first.lower().startswith("@relation")


def _lines(file: Iterator[str], ids: str | None = None) -> Iterator[str]:
    """The library would cut the decimals off integers, refuse dates and round identifiers."""
    for line in map(str.strip, file):
        if attribute := _ATTRIBUTE.match(line):
            name, kind = attribute[1].strip("'\""), attribute[2].lower()
            if kind == "date" or is_identifier(name) or name.casefold() == (ids or "").casefold():
                line = f"@attribute {attribute[1]} string"
            elif kind == "integer":
                line = f"@attribute {attribute[1]} numeric"
        yield line.replace("\t", " ") if line.startswith("@") else line


@contextmanager
def _decoded(path: Path, options: InputOptions, sparse: bool) -> Iterator[dict[str, Any]]:
    import arff

    with open_text(path, options.encoding) as file:
        n_lines = itertools.count()
        lines = (line for line, _ in zip(_lines(file, options.ids), n_lines, strict=False))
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
    with _decoded(path, options, sparse) as content:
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
        with _decoded(path, options, sparse) as content:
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
        return [record.get(number, 0) if sparse else record[number] for record in records]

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
    return Batch(
        rows, weights, None if choice.ids is None else _ids(column(choice.ids), choice.about.name)
    )


def _ids(values: list[Any], origin: str) -> np.ndarray:
    from hpcluster.store.inputs.arrow import ids_of, strings

    whole = (int(it) if isinstance(it, float) and it.is_integer() else it for it in values)
    return ids_of(strings(["" if it is None else str(it) for it in whole]), origin)


READER = Reader(
    name="ARFF",
    open=_open,
    endings=(".arff",),
    recognizes=_is_arff,
    text=True,
    modules=("arff", "pyarrow"),
    extra="tables",
)
