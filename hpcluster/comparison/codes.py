"""Small whole numbers that stand for classes of any kind."""

from __future__ import annotations

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group

MISSING = -1
_FIRST_NAMED = 1 << 30  # a whole number from -1 to below this has itself, plus 1, for its code


class Coder:
    """Classes that are text, or other numbers, get codes as this rank meets them."""

    def __init__(self, name: str, most_classes: int) -> None:
        self._name, self._most = name, most_classes
        self._mine: dict[object, int] = {}
        self._common: list = []  # those of all ranks, in order

    def encode(self, classes: np.ndarray) -> np.ndarray:
        """An empty text and NaN are `MISSING`."""
        if classes.dtype.kind == "O":
            return self._named(classes.tolist())
        if classes.dtype.kind == "i" and classes.min() >= -1 and classes.max() < _FIRST_NAMED - 1:
            return np.add(classes, 1, dtype=np.int32)
        plain = (classes >= -1) & (classes < np.int64(_FIRST_NAMED - 1))
        if classes.dtype.kind == "f":
            plain &= classes == np.floor(classes)
        codes = np.where(plain, classes, 0).astype(np.int32) + 1
        if not plain.all():
            others, places = np.unique(classes[~plain], return_inverse=True)
            codes[~plain] = self._named([it if it == it else "" for it in others.tolist()])[places]
        return codes

    def make_common(self, codes: np.ndarray, group: Group) -> np.ndarray:
        """Collective, once each rank has met all its rows. Codes that hold on all ranks."""
        met = group.combine(set(self._mine) - {""}, set.union)
        self._common = sorted(met, key=lambda it: (isinstance(it, str), it))
        place = {it: at for at, it in enumerate(self._common)}
        places = np.array([place.get(it, 0) for it in self._mine], np.int64)
        named = codes >= _FIRST_NAMED
        codes[named] = _FIRST_NAMED + places[codes[named] - _FIRST_NAMED]
        return codes

    def decode(self, codes: np.ndarray) -> list:
        """The classes of common codes."""
        named = self._common
        return [it - 1 if it < _FIRST_NAMED else named[it - _FIRST_NAMED] for it in codes.tolist()]

    def check_count(self, n_classes: int) -> None:
        if n_classes > self._most:
            raise InputError(
                f"{self._name} has more than {self._most:,} different values; name a column of "
                "classes with --labels, or allow more --memory"
            )

    def _named(self, classes: list) -> np.ndarray:
        known = self._mine
        for new in set(classes).difference(known):
            known[new] = MISSING if new == "" else _FIRST_NAMED + len(known)
        self.check_count(len(known))
        return np.fromiter(map(known.__getitem__, classes), np.int32, len(classes))
