"""Documents whose terms come with their weights."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.converted.stream import Stream
from hpcluster.store.inputs.formats.documents.corpus import (
    Corpus,
    Document,
    chosen_terms,
    numbered_lines,
)
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Reader, Request
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES

_LINE = re.compile(r"[^,]*(?:,[^,:\s]+:[-+.\deE]+)+")
_CLOCK = re.compile(r",[-/\dT]+:\d\d(?=,|$)")  # 12:30 is no term with a weight


def _open(files: list[Path], request: Request) -> Stream:
    """Lines of `id,term:weight,…`. A `.words` file beside them lists the terms in order."""
    name, options, like = request.name, request.options, request.like
    if options.weights or options.ids:
        raise InputError(f"{name} has no column of weights or identifiers; give weights as .npy")
    corpus = Corpus(files, lambda path: _weighted_terms(path, options), request)
    if like is not None:
        if like.columns is None or "idf" in like.recipe:
            raise InputError(f"{name} holds weighted terms, but the training input did not")
        return corpus.stream(Description(name, columns=like.columns))
    bare = files[0].with_suffix("") if files[0].suffix.lower() in COMPRESSED_SUFFIXES else files[0]
    words = bare.with_suffix(".words")
    if not words.is_file():
        terms, note = sorted(corpus.numbers), f"no {words.name} lies beside it; terms are sorted"
    else:
        terms = list(dict.fromkeys(line for line, _ in numbered_lines(words, options)))
        note = f"{len(terms):,} terms, from {words}"
        if unknown := sorted(corpus.numbers.keys() - set(terms)):
            raise InputError(
                f"{name} uses terms that {words} does not list: {shortened(unknown)}; "
                "add them, or remove that file"
            )
    stream = corpus.stream(
        Description(name, columns=chosen_terms(terms, name, options), notes=[note])
    )
    stream.files += [words] * words.is_file()
    return stream


def _weighted_terms(path: Path, options: InputOptions) -> Iterator[Document]:
    for line, place in numbered_lines(path, options):
        identifier, *entries = line.split(",")
        terms: dict[str, float] = {}
        for entry in filter(None, map(str.strip, entries)):
            term, _, weight = entry.rpartition(":")
            try:
                terms[term] = terms.get(term, 0) + float(weight if term else "")
            except ValueError as error:
                raise InputError(f"{place}: {entry!r:.40} is not term:weight") from error
        whole = re.fullmatch(r"0|[1-9][0-9]{0,17}", identifier)
        yield Document(terms, int(identifier) if whole else identifier, len(line))


WEIGHTED_TERMS = Reader(
    name="weighted terms",
    open_together=_open,
    recognizes=lambda head: head.mostly(lambda line: _LINE.fullmatch(_CLOCK.sub("", line.strip()))),
    text=True,
)
