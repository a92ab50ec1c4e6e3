"""From the text of `--prepare`, such as "log1p@A+B,pca:50", to steps."""

from __future__ import annotations

import csv
import difflib
import math
import re
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.preparation.steps import STEPS, Columns, Step


class Request(NamedTuple):
    """A step as it was written."""

    text: str
    kind: type[Step]
    value: float
    columns: str | None  # what follows the @

    def step(self, given: Columns, before: Columns, dtype: np.dtype) -> Step:
        """The columns are named as they are `given` by the input, whatever they have become."""
        columns = None
        if self.columns is not None:
            wanted, origins = self._positions(self.columns, given), before.listed_origins()
            if not np.isin(wanted, origins).all():
                raise InputError(
                    f"the step {self.text} names a column that an earlier step has replaced; "
                    "change the order of the steps"
                )
            columns = np.flatnonzero(np.isin(origins, wanted))
        return self.kind(self.text, before, dtype, self.value, columns)

    def _positions(self, listed: str, given: Columns) -> list[int]:
        by_name: dict[str, list[int]] = {}
        for at, name in enumerate(given.names or ()):
            by_name.setdefault(name.strip(), []).append(at)
        words, positions = listed.split("+"), []
        while words:
            # A name may itself hold a plus, as CD4+ does, so the longest that matches is taken.
            names = ("+".join(words[:count]).strip() for count in range(len(words), 0, -1))
            if (match := next(filter(by_name.__contains__, names), None)) is not None:
                positions += by_name[match]
                del words[: match.count("+") + 1]
            else:
                positions += self._numbered(words.pop(0).strip(), given)
        return positions

    def _numbered(self, word: str, given: Columns) -> range:
        if found := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", word):
            first, last = int(found[1]), int(found[2] or found[1])
            if first <= last < given.width:
                return range(first, last + 1)
        close = difflib.get_close_matches(word, given.names or (), 1)
        numbers = f"number them from 0 to {given.width - 1}"
        remedy = f"name clustered columns, or {numbers}" if given.names else numbers
        raise InputError(
            f"the step {self.text} finds no column {word!r}; "
            + (f"did you mean {close[0]!r}?" if close else remedy)
        )


def parse_steps(text: str | None) -> list[Request]:
    """A step that holds a comma stands in double quotes."""
    if text is None:
        return []
    if not isinstance(text, str):
        raise InputError(f"prepare={text!r} must be text, such as 'log1p,pca:50'")
    items = next(csv.reader([text.replace("\r", " ").replace("\n", " ")], skipinitialspace=True))
    return [_parse(item.strip()) for item in items if item.strip()]


def _parse(text: str) -> Request:
    head, at, columns = text.partition("@")
    name, colon, number = head.partition(":")
    kind, value = STEPS[name.strip()], 0.0
    if kind.argument:
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise InputError(
                f"the step {text} needs {kind.argument} above 0, as in {kind.name}:{kind.example}"
            )
    elif colon:
        raise InputError(f"the step {text} takes no number; write {kind.name}")
    return Request(text, kind, value, columns if at else None)
