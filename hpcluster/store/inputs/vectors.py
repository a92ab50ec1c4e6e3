"""Tables in which a field may hold a vector, and so stand for many columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import Choice, Kind, Schema, choose
from hpcluster.store.inputs.options import InputOptions

_BAND = 32
_USUAL_SHARE = 0.7  # the rest are faults, to be named when they are read
_VALUE = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf)|\.\.\.", re.IGNORECASE)


@dataclass
class Selection:
    """The fields that hold some columns, and how to make rows of them."""

    scalars: list[int]
    vectors: list[int]
    order: np.ndarray | None  # the columns' places among those fields; None if all, in order

    def rows(self, scalars: np.ndarray | None, vectors: list[np.ndarray]) -> np.ndarray:
        """From a matrix of the scalar fields, if there are any, and one of each vector field."""
        blocks = vectors if scalars is None else [scalars, *vectors]
        rows = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return rows if self.order is None else rows.take(self.order, axis=1)


class Fields:
    """`stored` has a column for each field, and `schema` one for each value: v[0], v[1] and so on.

    `lengths` gives the length of each field that holds vectors.
    """

    def __init__(self, stored: Schema, lengths: dict[int, int]) -> None:
        self.stored, self.lengths, self.schema = stored, lengths, stored
        widths = np.ones(stored.width, np.int64)
        widths[list(lengths)] = list(lengths.values())
        self._firsts = np.concatenate(([0], np.cumsum(widths)))
        if not lengths:
            return
        self.schema = Schema(stored.origin, int(self._firsts[-1]))  # which checks the width
        self.schema.names = names = []
        for field in range(stored.width):
            if field in lengths:
                names += [f"{stored.label(field)}[{place}]" for place in range(lengths[field])]
            else:  # beside embeddings, single numbers are labels or metadata
                self.schema.kinds[len(names)] = stored.kinds.get(field, Kind.OPTIONAL)
                names.append(stored.names[field] if stored.names else str(field))

    def choose(self, options: InputOptions, like: Description | None) -> Choice:
        choice = choose(self.schema, options, like)
        if len(self.lengths) > 1 and not (options.columns or like):
            chosen = self.select(choice.features).vectors
            if len(chosen) > 1:
                raise InputError(
                    f"{self.stored.origin} has several columns of vectors "
                    f"({self.stored.listing(chosen)}); choose with --columns"
                )
        if choice.ids is not None and self.field_of(choice.ids) in self.lengths:
            raise InputError(f"--ids {options.ids} is part of a vector; name another column")
        return choice

    def field_of(self, column: int) -> int:
        return int(np.searchsorted(self._firsts, column, side="right")) - 1

    def select(self, columns: np.ndarray) -> Selection:
        owners = np.searchsorted(self._firsts, columns, side="right") - 1
        fields = list(dict.fromkeys(owners.tolist()))
        scalars = [field for field in fields if field not in self.lengths]
        vectors = [field for field in fields if field in self.lengths]
        widths = np.diff(self._firsts)[scalars + vectors]
        starts = np.zeros(self.stored.width, np.int64)
        starts[scalars + vectors] = np.cumsum(widths) - widths
        order = starts[owners] + columns - self._firsts[owners]
        in_order = len(order) == widths.sum() and (np.diff(order) == 1).all()
        return Selection(scalars, vectors, None if in_order else order)


def side_by_side(columns: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Columns as rows. Many are transposed a band at a time, which the cache favours."""
    if len(columns) <= _BAND:
        return np.stack(columns, axis=1, dtype=dtype)
    rows = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(columns), _BAND):
        rows[:, start : start + _BAND] = np.array(columns[start : start + _BAND], dtype).T
    return rows


def common_length(texts: Iterable[str]) -> int:
    """The usual length, if these texts are vectors of several numbers, and otherwise 0."""
    counts: Counter[int] = Counter()
    for text in texts:
        counts[_vector_length(text)] += 1
        if counts[0] > 1 + counts.total() // 2:
            return 0
    length, count = (counts.most_common(1) or [(0, 0)])[0]
    return length if length > 1 and count >= _USUAL_SHARE * counts.total() else 0


def wanted_vectors(
    stored: Schema, lengths: dict[int, int], options: InputOptions, like: Description | None
) -> dict[int, int]:
    """Of fields whose text spells vectors, those to read as numbers.

    A short one among many numeric columns, such as a bounding box, is read only if it is named.
    """
    if not lengths:
        return {}

    def among(names: Iterable[str]) -> dict[int, int]:
        bare = {name.partition("[")[0].casefold() for name in names}
        return {f: n for f, n in lengths.items() if stored.label(f).casefold() in bare}

    if asked := options.columns or (like and like.columns):
        return among(asked)
    n_numeric, excluded = stored.width - len(stored.kinds), among(options.exclude)
    return {f: n for f, n in lengths.items() if n >= n_numeric and f not in excluded}


def _vector_length(text: str) -> int:
    """The number of values in a text such as "[0.1, 0.2]", or 0 if it is no vector of numbers."""
    text = text.strip()
    if len(text) < 3 or text[0] + text[-1] not in ("[]", "{}"):
        return 0
    values = text[1:-1].split("," if "," in text else None)
    # NumPy prints a long array with its middle left out. It is a vector, to be refused as one.
    return len(values) if all(_VALUE.fullmatch(value.strip()) for value in values) else 0
