"""Which columns of an input are clustered, and which hold weights and identifiers."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.shard.memory.needs import require_room
from hpcluster.source import Csr, Description
from hpcluster.store.inputs.options import InputOptions

_MAX_COLUMNS = 100_000_000
_COLUMN_BYTES = 16  # its number, and its value in one row
_ENDS_IN_WORD_ID = re.compile(r"(?:^|[\W_\d])(?i:ids?)$|[a-z]I[Dd]s?$|[A-Z]{2}Ids?$")
_INDEX = re.compile(r"|index|_index|unnamed: ?0|__index_level_\d+__", re.IGNORECASE)


class Kind(Enum):
    """Why a column is not clustered by default."""

    IDENTIFIER = "identifier"
    TEXT = "not numeric"
    EMPTY = "empty"
    OPTIONAL = "used only if named"


@dataclass
class Schema:
    """All the columns of one file. Those not in `kinds` are plain numbers."""

    origin: str  # as messages call the file
    width: int
    names: list[str] | None = None
    kinds: dict[int, Kind] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.width > _MAX_COLUMNS:
            raise InputError(
                f"{self.origin} has {self.width:,} columns, over the limit of {_MAX_COLUMNS:,}; "
                "renumber sparse columns, or say --feature-axis 0 if an array is transposed"
            )

    def label(self, column: int) -> str:
        return (self.names and self.names[column]) or str(column)

    def listing(self, columns: Sequence[int] | np.ndarray) -> str:
        return shortened([self.label(column) for column in columns[:13]], len(columns))

    @cached_property
    def _lookups(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, loose = defaultdict(list), defaultdict(list)
        for column, name in enumerate(self.names or ()):
            exact[name].append(column)
            loose[_folded(name)].append(column)
            if member := re.fullmatch(r"(.+)\[\d+\]", name):
                loose[_folded(member[1])].append(column)
        return exact, loose

    def named(self, name: str) -> list[int]:
        """The columns of this name, in any letter case; `v` names `v[0]`, `v[1]` and so on."""
        exact, loose = self._lookups
        return exact.get(name) or loose.get(_folded(name), [])

    def find(self, items: Iterable[str], option: str) -> list[int]:
        """The columns that the user means by these names, numbers and inclusive ranges."""
        found = []
        for item in items:
            columns = self.named(item)
            if not columns and (span := re.fullmatch(r"(\d{1,18})(?:[-:](\d{1,18}))?", item)):
                low, high = int(span[1]), int(span[2] or span[1])
                columns = list(range(low, high + 1)) if high < self.width else []
            if not columns:
                names = f": {self.listing(range(self.width))}" if self.names else ""
                raise InputError(
                    f"{option}: {self.origin} has no column {item!r}; "
                    f"its columns are numbered 0 to {self.width - 1}{names}"
                )
            found += columns
        return found

    def find_one(self, item: str, option: str) -> int:
        found = self.find([item], option)
        if len(found) > 1:
            raise InputError(f"{option} takes one column, but {item!r} is {self.listing(found)}")
        return found[0]


@dataclass
class Choice:
    """Column numbers in a `Schema`."""

    features: np.ndarray
    weights: int | None
    ids: int | None
    about: Description

    def keeps_all(self, width: int) -> bool:
        return len(self.features) == width and bool((self.features[1:] > self.features[:-1]).all())


def is_identifier(name: str) -> bool:
    """Whether the name is, or ends in the word, ID, or is that of an unnamed or pandas index."""
    return bool(_ENDS_IN_WORD_ID.search(name) or _INDEX.fullmatch(name))


def shortened(items: Sequence[str], count: int | None = None) -> str:
    count = len(items) if count is None else count
    return ", ".join(items) if count <= 13 else f"{', '.join(items[:10])} and {count - 10:,} more"


def choose(schema: Schema, options: InputOptions, like: Description | None) -> Choice:
    """Apply the user's options, or else the training input's choice, or else the defaults."""
    what = f"numbering the {schema.width:,} columns of {schema.origin}"
    remedy = "renumber sparse columns, say --feature-axis 0 if an array is transposed"
    require_room(_COLUMN_BYTES * schema.width, options.budget, what, remedy)
    weights = None if options.weights is None else schema.find_one(options.weights, "--weights")
    ids = None if options.ids is None else schema.find_one(options.ids, "--ids")
    excluded = schema.find(options.exclude, "--exclude")
    excluded += schema.named(options.mask) if options.mask else []
    taken = [column for column in (weights, ids, *excluded) if column is not None]
    features = np.arange(schema.width, dtype=np.int32)
    if schema.kinds or taken:
        features = np.delete(features, [*schema.kinds, *taken])
    if options.columns:
        features = _named_by_user(schema, options, excluded)
    elif like is not None:
        features = _as_in(like, schema, features)
    _check(schema, features, weights, like)
    if ids is None and like is not None and "ids" in like.recipe:  # a column that counts the rows
        ids = next((c for c in schema.named(like.recipe["ids"]) if c not in features), None)
    if ids is None:
        candidates = (column for column, kind in schema.kinds.items() if kind is Kind.IDENTIFIER)
        ids = min((c for c in candidates if c not in excluded and c not in features), default=None)

    choice = Choice(features, weights, ids, Description(schema.origin, has_ids=ids is not None))
    about, everything = choice.about, choice.keeps_all(schema.width)
    about.recipe = {"n_features": len(features), "n_columns": schema.width}
    about.recipe["named"] = int(schema.names is not None)
    if not everything:
        about.recipe["positions"] = features
    if schema.names is not None or not everything:
        about.columns = [schema.label(column) for column in features.tolist()]
        about.notes = _notes(schema, choice, excluded)
    return choice


def pick_sparse(rows: Csr, features: np.ndarray) -> Csr:
    """These columns of sparse rows, in this order."""
    places = np.full(rows.shape[1], -1, np.int32)
    places[features] = np.arange(len(features))
    return renumber(rows, places, len(features))


def renumber(rows: Csr, places: np.ndarray, width: int) -> Csr:
    """Move each column to its place, dropping those whose place is -1."""
    indices = places[rows.indices].astype(np.int32, copy=False)
    kept = indices >= 0
    indptr = np.concatenate(([0], np.cumsum(kept)))[rows.indptr]
    return canonical(Csr(rows.data[kept], indices[kept], indptr, (rows.shape[0], width)))


def canonical(rows: Csr) -> Csr:
    """The same matrix with each row's columns sorted, and repeats added up."""
    ordered = np.ones(len(rows.indices) + 1, bool)
    np.greater(rows.indices[1:], rows.indices[:-1], out=ordered[1:-1])
    ordered[rows.indptr] = True
    if ordered.all():
        return rows
    keys = rows.row_of_entries() * rows.shape[1] + rows.indices
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    data = np.add.reduceat(rows.data[order], firsts)
    indptr = np.searchsorted(firsts, rows.indptr).astype(np.int64)
    return Csr(data, rows.indices[order[firsts]], indptr, rows.shape)


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _named_by_user(schema: Schema, options: InputOptions, excluded: list[int]) -> np.ndarray:
    features = np.array(list(dict.fromkeys(schema.find(options.columns, "--columns"))))
    return features[~np.isin(features, excluded)]


def _as_in(like: Description, schema: Schema, defaults: np.ndarray) -> np.ndarray:
    """The columns that `like` used: by name where both have names, otherwise by position."""
    if like.columns is not None and like.recipe.get("named", 1) and schema.names is not None:
        if list(like.columns) == schema.names:
            return np.arange(schema.width)
        seen: Counter[str] = Counter()
        features, absent = [], []
        for name in like.columns:
            # A repeated name stands for its repeats in order.
            matches = schema.named(name)[seen[name] :]
            seen[name] += 1
            features += matches[:1]
            absent += [] if matches else [repr(name)]
        if absent:
            raise InputError(
                f"{schema.origin} has no column {shortened(absent)}, which {like.name} has; "
                f"its columns are {schema.listing(range(schema.width))}. "
                "Rename them, or list their stand-ins in order with --columns"
            )
        return np.array(features)
    if like.recipe.get("n_columns") == schema.width:
        return np.asarray(like.recipe.get("positions", np.arange(schema.width)))
    return defaults


def _check(
    schema: Schema, features: np.ndarray, weights: int | None, like: Description | None
) -> None:
    texts = [column for column, kind in schema.kinds.items() if kind is Kind.TEXT]
    if unusable := [column for column in texts if column == weights or column in features]:
        raise InputError(
            f"column {schema.listing(unusable)} of {schema.origin} is not numeric; "
            "choose numeric columns with --columns and --weights"
        )
    if len(features) == 0:
        reasons = [f"{schema.label(c)} ({kind.value})" for c, kind in schema.kinds.items()]
        raise InputError(
            f"{schema.origin} has no numeric column to cluster"
            + (f"; left out: {shortened(reasons)}" if reasons else "")
            + "; choose with --columns"
        )
    if like is None:
        return
    expected = like.recipe.get("n_features", like.columns and len(like.columns))
    if expected and len(features) != expected:
        raise InputError(
            f"{schema.origin} has {len(features):,} columns to cluster, but {like.name} has "
            f"{expected:,}; choose the same ones with --columns"
        )


def _notes(schema: Schema, choice: Choice, excluded: list[int]) -> list[str]:
    notes = [f"columns: {schema.listing(choice.features)}"]
    reasons = {column: kind.value for column, kind in schema.kinds.items()}
    reasons.update(dict.fromkeys(excluded, "excluded"))
    if choice.weights is not None:
        reasons[choice.weights] = "weights"
    if choice.ids is not None:
        reasons[choice.ids] = "identifier, kept in /ids"
    others = np.delete(np.arange(schema.width), choice.features)
    if len(others):
        items = [f"{schema.label(c)} ({reasons.get(c, 'not chosen')})" for c in others[:13]]
        notes.append(f"left out: {shortened(items, len(others))}")
    return notes
