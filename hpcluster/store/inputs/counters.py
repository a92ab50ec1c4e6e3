"""Columns that only count the rows, such as a row number or the time of a log's entry.

Such a column says where a row stands, not what it is like, and its range soon outweighs all
others. A measurement by which the table happens to be sorted must not be taken for one.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from hpcluster.store.inputs.converted.stream import Stream
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Opened

_SAMPLE_VALUES = 1 << 18
_MAX_COLUMNS = 4096  # a wider input is a matrix of like measurements
_EDGE_COLUMNS = 3  # two nodes and a weight
_MIN_ROWS = 4  # where the name says so too
_MIN_ROWS_UNNAMED = 20
_EVEN_SHARE = 0.8  # of the steps; the others are gaps
_ROUNDING = 0.1  # of a step, in times that were saved with few digits
_STRAIGHT = 0.1  # of the range, that times may stray from an even pace
_EPOCH = 1e8  # seconds since 1970 are more than this
_DATE_RANGES = ((1e4, 8e4), (1900_01_01, 2100_01_01))  # the first is 1927 to 2119
_SECOND_AXES = ("col", "column", "j")  # beside which `row` or `i` is a coordinate

# Names are matched as their words, in lower case, with one space between them.
_COORDINATE = re.compile(r"[xyz] ?\d*")
_NUMBER = re.compile(
    r"(.* )?(no|nr|num|number|key|seq|sequence|serial|counter|idx|index|row|line|record|step"
    r"|frame|sample|obs)|(row|rec|line|seq|s)(no|nr|num|number)|n|i|"
)
_CLOCK = re.compile(
    r".*(timestamp|datetime|epoch|unix).*|(.* )?(ts|date|at|mjd|jd)|created|updated"
)
_DATE = re.compile(r"(.* )?date(time)?|date of .*")
_TIME = re.compile(r"(t|time|elapsed|elapsed time)( ([fpnuµm]?s|secs?|seconds|min|h|days))?")


def find_counters(opened: Opened) -> dict[str, bool]:
    """The counters among a table's clustered columns, and whether each holds whole numbers.

    They are judged by the first rows. A stream is left as it was.
    """
    about, width = opened.about, opened.n_features
    if opened.sparse or about.image_shape or not 1 < width <= _MAX_COLUMNS:
        return {}
    labels = about.columns or list(map(str, range(width)))
    repeats = Counter(labels)
    candidates = [
        (column, label)
        for column, label in enumerate(labels)
        if repeats[label] == 1 and not re.search(r"\[\d+\]$", label)
    ]
    if not candidates:
        return {}
    rows = _first_rows(opened, _SAMPLE_VALUES // width)
    names = list(map(_words, labels))
    if _may_be_edges(rows, names):
        return {}
    is_grid = not set(names).isdisjoint(_SECOND_AXES)
    found = {}
    for column, label in candidates:
        values = rows[:, column].astype(np.float64)
        present, words = values[~np.isnan(values)], names[column]
        if _counts(present, words, is_grid) or _are_dates(present, words):
            found[label] = _are_whole(values) and len(np.unique(values)) == len(values)
    return found if len(found) < width else {}


def note_on(label: str) -> str:
    what = "holds dates" if _DATE.fullmatch(_words(label)) else "only counts along the rows"
    return f"column {label} {what}, so it is left out; name it in --columns to cluster it"


def without(counters: dict[str, bool], options: InputOptions, has_ids: bool) -> InputOptions:
    """Options that leave the counters out. One of them identifies the rows, if nothing does."""
    usable = (label for label, whole in counters.items() if whole and not _is_time(_words(label)))
    ids = options.ids if has_ids else next(usable, None)
    others = [label for label in counters if label != ids]
    return replace(options, ids=ids, exclude=(*options.exclude, *others))


def _first_rows(opened: Opened, n_rows: int) -> np.ndarray:
    """They all come from the first file, since a count may start again in each."""
    if not isinstance(opened, Stream):
        n_first = opened.about.parts[0][1] if opened.about.parts else opened.n_samples
        return np.asarray(opened.read(0, min(n_rows, n_first)))
    for batch in opened.batches:
        if len(batch.rows):
            opened.batches = itertools.chain([batch], opened.batches)
            return np.asarray(batch.rows)[:n_rows]
    return np.empty((0, opened.n_features))


def _may_be_edges(rows: np.ndarray, names: list[str]) -> bool:
    """In a graph's list of edges, as of a tree or a chain, the nodes may well count up."""
    nodes = rows[:, :2]
    if rows.shape[1] > _EDGE_COLUMNS or not (_are_whole(nodes) and (nodes >= 0).all()):
        return False
    first, second = (bool(_NUMBER.fullmatch(name) or _is_time(name)) for name in names[:2])
    return first == second or names[1] in _SECOND_AXES


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _is_time(words: str) -> bool:
    return any(kind.fullmatch(words) for kind in (_CLOCK, _TIME, _DATE))


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _are_dates(values: np.ndarray, words: str) -> bool:
    """As a spreadsheet's numbers of days, or as 20240131, in any order."""
    if not _DATE.fullmatch(words) or len(values) < _MIN_ROWS:
        return False
    return any(low <= values.min() and values.max() <= high for low, high in _DATE_RANGES)


def _counts(values: np.ndarray, words: str, is_grid: bool) -> bool:
    if len(values) < _MIN_ROWS or not np.abs(values).max() < 1e20 or _COORDINATE.fullmatch(words):
        return False
    steps = np.diff(values)
    steps *= np.sign(np.sign(steps).sum())  # the newest may come first
    if not steps.any():
        return False
    usual, distinct = np.median(steps), bool(steps.all())
    is_clock = bool(_CLOCK.fullmatch(words) or ("time" in words.split() and values.min() > _EPOCH))
    even = distinct and np.mean(abs(steps - usual) <= _ROUNDING * usual) >= _EVEN_SHARE
    if (steps < 0).any():  # a log with some late entries, or a count that starts again
        if len(values) < _MIN_ROWS_UNNAMED or np.mean(steps[steps != 0] > 0) < _EVEN_SHARE:
            return False
        is_named = _TIME.fullmatch(words) or (words and _NUMBER.fullmatch(words) and not is_grid)
        return is_clock or bool(even and is_named)
    if is_clock:
        return True
    if _TIME.fullmatch(words):  # or else it may be a race's results
        strays = abs(values - np.linspace(values[0], values[-1], len(values)))
        steady = len(values) >= _MIN_ROWS_UNNAMED and strays.max() <= _STRAIGHT * np.ptp(values)
        return bool(even or steady)
    if not (distinct and _are_whole(values)):
        return False
    if _NUMBER.fullmatch(words):
        return True
    return len(values) >= _MIN_ROWS_UNNAMED and bool(np.mean(steps == usual) >= _EVEN_SHARE)
