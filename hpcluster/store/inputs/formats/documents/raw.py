"""Raw text as TF-IDF, from JSON lines or from a file for each document."""

from __future__ import annotations

import itertools
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import is_identifier, shortened
from hpcluster.store.inputs.converted.stream import Stream
from hpcluster.store.inputs.formats.documents.corpus import (
    Corpus,
    Document,
    chosen_terms,
    numbered_lines,
)
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Reader, Request
from hpcluster.store.inputs.text import ending_of, open_text

_MIN_DOCUMENTS = 2  # a term in fewer cannot relate one document to another
_WORD = re.compile(r"\w\w+")


def _open(
    files: list[Path], read: Callable[[Path], Iterator[Document]], request: Request
) -> Stream:
    name, options, like = request.name, request.options, request.like
    if like is not None and "idf" not in like.recipe:
        raise InputError(
            f"{name} is raw text, but the saved result did not come from raw text, so it has "
            "no vocabulary to read it with; give rows like the training input's"
        )
    corpus = Corpus(files, read, request)
    if like is not None:
        idf = np.asarray(like.recipe["idf"])
        return corpus.stream(Description(name, columns=like.columns, recipe={"idf": idf}), idf)
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    common = itertools.compress(corpus.numbers, corpus.frequencies >= _MIN_DOCUMENTS)
    terms = chosen_terms(sorted(set(common) - ENGLISH_STOP_WORDS), name, options)
    if not terms:
        raise InputError(
            f"the {corpus.n_samples:,} documents of {name} share no word but stop words, so "
            "there is nothing to cluster them by; give more documents"
        )
    frequencies = corpus.frequencies[[corpus.numbers[term] for term in terms]]
    idf = 1 + np.log((1 + corpus.n_samples) / (1 + frequencies))
    note = f"TF-IDF of {len(terms):,} terms, each in two or more documents and no English stop word"
    recipe = {"idf": idf, "text_field": options.text_field}
    return corpus.stream(Description(name, columns=terms, notes=[note], recipe=recipe), idf)


def _count_words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(unicodedata.normalize("NFKC", text).lower()))


def _open_plain(files: list[Path], request: Request) -> Stream:
    if request.options.weights or request.options.ids:
        raise InputError("text files have no weights or identifiers in them; give weights as .npy")
    root = os.path.commonpath([path.absolute().parent for path in files])

    def read(path: Path) -> Iterator[Document]:
        with open_text(path, request.options.encoding) as file:
            text = file.read()
        yield Document(_count_words(text), str(path.absolute().relative_to(root)), len(text))

    return _open(files, read, request)


def _open_json_lines(files: list[Path], request: Request) -> Stream:
    return _open(files, lambda path: _json_lines(path, request.options), request)


def _json_lines(path: Path, options: InputOptions) -> Iterator[Document]:
    for line, place in numbered_lines(path, options):
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(f"{place} is not JSON ({cause}); write one object a line") from error
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object; write one object a line")
        text = _value(record, options.text_field, str | None, "--text-field", place)
        if options.ids:
            identifier = _value(record, options.ids, str | int, "--ids", place)
        else:
            names = sorted(filter(is_identifier, record), key=lambda key: (len(key), key))
            identifier = record[names[0]] if names else None
        weight = None
        if options.weights:
            weight = float(_value(record, options.weights, int | float, "--weights", place))
        yield Document(_count_words(text or ""), identifier, len(line), weight)


def _value(record: dict, field: str, kind: Any, option: str, place: str) -> Any:
    if field not in record:
        field = next((key for key in record if key.strip().lower() == field.lower()), field)
    if field not in record:
        raise InputError(
            f"{place} has no field {field!r}; its fields are {shortened(list(record))}. "
            f"Name another with {option}"
        )
    if not isinstance(record[field], kind):
        raise InputError(f"{place}: {field!r} is {record[field]!r:.40}, which {option} cannot use")
    return record[field]


def _are_prose(files: list[Path], request: Request) -> bool:
    """One .txt file by itself is a table, unless the training input was documents."""
    options, like = request.options, request.like
    if any(ending_of(path) != ".txt" for path in files) or options.columns or options.delimiter:
        return False
    if len(files) == 1 and not (like and like.documents):
        return False
    n_digits = n_letters = 0
    for path in files[:: 1 + len(files) // 8]:
        with open_text(path, options.encoding) as file:
            sample = file.read(4096)
        n_digits += sum(map(str.isdigit, sample))
        n_letters += sum(map(str.isalpha, sample))
    return n_letters > 2 * n_digits


JSON_LINES = Reader(
    name="JSON lines",
    open_together=_open_json_lines,
    endings=(".jsonl", ".ndjson"),
    recognizes=lambda head: bool(re.match(r'\s*\[?\s*\{\s*"', head.text)),
    text=True,
)
PLAIN_TEXT = Reader(
    name="a document",
    open_together=_open_plain,
    endings=(".txt",),
    claims=_are_prose,
    text=True,
    incidental=True,
)
