"""Number the terms of documents in one pass, and give them back as sparse rows."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.shard.memory.needs import require_room
from hpcluster.source import Csr, Description
from hpcluster.store.inputs.columns import Schema, renumber
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream, encode_ids
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.parts import parts_of
from hpcluster.store.inputs.reader import Request
from hpcluster.store.inputs.text import content_bytes, open_text

_BATCH_ENTRIES = 1 << 18
_TERM_BYTES = 250  # in the vocabulary, and in the lists that are made of it


class Document(NamedTuple):
    terms: Mapping[str, float]
    identifier: str | int | None
    n_characters: int  # that it was read from
    weight: float | None = None


class Corpus:
    """One pass over the documents, which numbers their terms and sets their rows aside."""

    def __init__(
        self, files: list[Path], read: Callable[[Path], Iterable[Document]], request: Request
    ) -> None:
        self.numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self.frequencies = np.zeros(0, np.int64)  # the documents that hold each term
        self.spool, self.n_samples, self.has_ids = Spool(request.scratch), 0, False
        waiting, n_entries, counts = [], 0, [0] * len(files)
        n_read, n_in_all = 0, content_bytes(files)
        for number, path in enumerate(files):
            for document in read(path):
                counts[number] += 1
                waiting.append(document)
                n_entries += len(document.terms) + 1
                n_read += document.n_characters
                if n_entries >= _BATCH_ENTRIES:
                    self._add(waiting)
                    waiting, n_entries = [], 0
                    request.listener.advance("counting terms", n_read, n_in_all)
                    what = f"the vocabulary of {request.name} so far"
                    require_room(_TERM_BYTES * len(self.numbers), request.options.budget, what)
        self._add(waiting)
        # Where each file is one document, the identifiers name the files already.
        self.parts = parts_of(files, counts) if max(counts) > 1 else ()

    def _add(self, documents: list[Document]) -> None:
        if not documents:
            return
        bags, ids, _, weights = zip(*documents, strict=True)
        terms = itertools.chain.from_iterable(bags)
        indices = np.fromiter(map(self.numbers.__getitem__, terms), np.int32)
        data = np.fromiter(itertools.chain.from_iterable(bag.values() for bag in bags), float)
        rows = Csr(data, indices, np.cumsum([0, *map(len, bags)]), (len(bags), len(self.numbers)))
        frequencies = np.bincount(indices, minlength=len(self.numbers))
        frequencies[: len(self.frequencies)] += self.frequencies
        self.frequencies, self.n_samples = frequencies, self.n_samples + len(bags)
        self.has_ids |= any(item is not None for item in ids)
        whole = all(type(item) is int and abs(item) < 1 << 63 for item in ids)
        texts = ("" if item is None else str(item) for item in ids)
        stored_ids = np.array(ids) if whole else encode_ids(list(texts))
        self.spool.add(Batch(rows, None if None in weights else np.array(weights), stored_ids))

    def stream(self, about: Description, idf: np.ndarray | None = None) -> Stream:
        """The rows over the terms in `about.columns`; any other term is dropped."""
        columns = {term: column for column, term in enumerate(about.columns or ())}
        places = np.array([columns.get(term, -1) for term in self.numbers], np.int32)
        width = len(about.columns or ())
        about.documents, about.has_ids, about.parts = True, self.has_ids, self.parts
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


def chosen_terms(terms: list[str], name: str, options: InputOptions) -> list[str]:
    """`--columns` names the only terms to keep, and `--exclude` further stop words."""
    if options.columns:
        columns = Schema(name, len(terms), terms).find(options.columns, "--columns")
        terms = [terms[column] for column in dict.fromkeys(columns)]
    excluded = {term.lower() for term in options.exclude}
    return [term for term in terms if term.lower() not in excluded]


def numbered_lines(path: Path, options: InputOptions) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, and its place as messages give it."""
    with open_text(path, options.encoding) as file:
        for number, line in enumerate(file, 1):
            if line := line.strip():
                yield line, f"line {number} of {path}"
