"""Documents as sparse rows: raw text as TF-IDF, and terms that come with their weights."""

from __future__ import annotations

import itertools
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Csr, Description
from hpcluster.store.inputs.columns import Schema, is_identifier, renumber, shortened
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream, encode_ids
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES, open_text

_BATCH_ENTRIES = 1 << 19
_MIN_DOCUMENTS = 2  # a term in fewer cannot relate one document to another
_WORD = re.compile(r"\w\w+")


class Document(NamedTuple):
    terms: Mapping[str, float]
    identifier: str | int | None
    weight: float | None = None


class _Corpus:
    """One pass over the documents, which numbers their terms and sets their rows aside."""

    def __init__(self, documents: Iterable[Document], scratch: Path) -> None:
        self.numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self.frequencies = np.zeros(0, np.int64)  # the documents that hold each term
        self.spool, self.n_samples, self.has_ids = Spool(scratch), 0, True
        waiting, n_entries = [], 0
        for document in documents:
            waiting.append(document)
            n_entries += len(document.terms) + 1
            if n_entries >= _BATCH_ENTRIES:
                self._add(waiting)
                waiting, n_entries = [], 0
        self._add(waiting)

    def _add(self, documents: list[Document]) -> None:
        if not documents:
            return
        bags, ids, weights = zip(*documents, strict=True)
        terms = itertools.chain.from_iterable(bags)
        indices = np.fromiter(map(self.numbers.__getitem__, terms), np.int32)
        data = np.fromiter(itertools.chain.from_iterable(bag.values() for bag in bags), float)
        rows = Csr(data, indices, np.cumsum([0, *map(len, bags)]), (len(bags), len(self.numbers)))
        frequencies = np.bincount(indices, minlength=len(self.numbers))
        frequencies[: len(self.frequencies)] += self.frequencies
        self.frequencies, self.n_samples = frequencies, self.n_samples + len(bags)
        self.has_ids &= None not in ids
        whole = all(type(item) is int and abs(item) < 1 << 63 for item in ids)
        stored_ids = np.array(ids) if whole else encode_ids(list(map(str, ids)))
        self.spool.add(Batch(rows, None if None in weights else np.array(weights), stored_ids))

    def stream(self, about: Description, idf: np.ndarray | None = None) -> Stream:
        """The rows over the terms in `about.columns`; any other term is dropped."""
        columns = {term: column for column, term in enumerate(about.columns or ())}
        places = np.array([columns.get(term, -1) for term in self.numbers], np.int32)
        width = len(about.columns or ())
        about.documents, about.has_ids = True, self.has_ids
        about.recipe |= {"n_features": width, "n_columns": width, "named": 1}

        def batches() -> Iterator[Batch]:
            for batch in self.spool:
                rows = renumber(batch.rows, places, width)
                yield batch._replace(rows=rows if idf is None else _tf_idf(rows, idf))

        return Stream(about, width, np.dtype(float), batches(), True, self.n_samples)


def _tf_idf(counts: Csr, idf: np.ndarray) -> Csr:
    """(1 + ln count) × idf, in rows of unit length."""
    data, rows = (1 + np.log(counts.data)) * idf[counts.indices], counts.row_of_entries()
    return counts._replace(data=data / np.sqrt(np.bincount(rows, data * data))[rows])


def _chosen(terms: list[str], name: str, options: InputOptions) -> list[str]:
    """`--columns` names the only terms to keep, and `--exclude` further stop words."""
    if options.columns:
        columns = Schema(name, len(terms), terms).find(options.columns, "--columns")
        terms = [terms[column] for column in dict.fromkeys(columns)]
    excluded = {term.lower() for term in options.exclude}
    return [term for term in terms if term.lower() not in excluded]


def text_stream(
    files: list[Path],
    json_lines: bool,
    name: str,
    options: InputOptions,
    like: Description | None,
    scratch: Path,
) -> Stream:
    """Raw text, from JSON lines or from a file for each document."""
    if like is not None and "idf" not in like.recipe:
        raise InputError(
            f"{name} is raw text, but the saved result did not come from raw text, so it has "
            "no vocabulary to read it with; give rows like the training input's"
        )
    corpus = _Corpus(_json_lines(files, options) if json_lines else _plain(files, options), scratch)
    if like is not None:
        idf = np.asarray(like.recipe["idf"])
        return corpus.stream(Description(name, columns=like.columns, recipe={"idf": idf}), idf)
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    common = itertools.compress(corpus.numbers, corpus.frequencies >= _MIN_DOCUMENTS)
    terms = _chosen(sorted(set(common) - ENGLISH_STOP_WORDS), name, options)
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


def _plain(files: list[Path], options: InputOptions) -> Iterator[Document]:
    if options.weights or options.ids:
        raise InputError("text files have no weights or identifiers in them; give weights as .npy")
    root = os.path.commonpath([path.absolute().parent for path in files])
    for path in files:
        with open_text(path, options.encoding) as file:
            yield Document(_count_words(file.read()), str(path.absolute().relative_to(root)))


def _lines(files: list[Path], options: InputOptions) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, and its place as messages give it."""
    for path in files:
        with open_text(path, options.encoding) as file:
            for number, line in enumerate(file, 1):
                if line := line.strip():
                    yield line, f"line {number} of {path}"


def _json_lines(files: list[Path], options: InputOptions) -> Iterator[Document]:
    for line, place in _lines(files, options):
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
        yield Document(_count_words(text or ""), identifier, weight)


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


def terms_stream(
    files: list[Path], name: str, options: InputOptions, like: Description | None, scratch: Path
) -> Stream:
    """Lines of `id,term:weight,…`. A `.words` file beside them lists the terms in order."""
    if options.weights or options.ids:
        raise InputError(f"{name} has no column of weights or identifiers; give weights as .npy")
    corpus = _Corpus(_weighted_terms(files, options), scratch)
    if like is not None:
        if like.columns is None or "idf" in like.recipe:
            raise InputError(f"{name} holds weighted terms, but the training input did not")
        return corpus.stream(Description(name, columns=like.columns))
    bare = files[0].with_suffix("") if files[0].suffix.lower() in COMPRESSED_SUFFIXES else files[0]
    words = bare.with_suffix(".words")
    if not words.is_file():
        terms, note = sorted(corpus.numbers), f"no {words.name} lies beside it; terms are sorted"
    else:
        terms = list(dict.fromkeys(line for line, _ in _lines([words], options)))
        note = f"{len(terms):,} terms, from {words}"
        if unknown := sorted(corpus.numbers.keys() - set(terms)):
            raise InputError(
                f"{name} uses terms that {words} does not list: {shortened(unknown)}; "
                "add them, or remove that file"
            )
    stream = corpus.stream(Description(name, columns=_chosen(terms, name, options), notes=[note]))
    stream.files += [words] * words.is_file()
    return stream


def _weighted_terms(files: list[Path], options: InputOptions) -> Iterator[Document]:
    for line, place in _lines(files, options):
        identifier, *entries = line.split(",")
        terms: dict[str, float] = {}
        for entry in filter(None, map(str.strip, entries)):
            term, _, weight = entry.rpartition(":")
            try:
                terms[term] = terms.get(term, 0) + float(weight if term else "")
            except ValueError as error:
                raise InputError(f"{place}: {entry!r:.40} is not term:weight") from error
        whole = re.fullmatch(r"0|[1-9][0-9]{0,17}", identifier)
        yield Document(terms, int(identifier) if whole else identifier)
