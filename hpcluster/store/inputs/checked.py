"""The source that a job reads: one version of its files, without the columns that are left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from hpcluster.source import Csr, Place, Rows, Source, densify
from hpcluster.store.inputs.columns import pick_sparse
from hpcluster.store.inputs.direct.sources import FileSource, is_set
from hpcluster.store.inputs.version import Version

T = TypeVar("T")


class CheckedSource(Source):
    """After each read it looks at the files that were read, and refuses if one has changed."""

    def __init__(self, inner: FileSource, version: Version) -> None:
        for name in Source.__annotations__:
            setattr(self, name, getattr(inner, name))
        self.inner, self.files, self.version = inner, inner.files, version
        self._kept: np.ndarray | None = None
        self._mask: Source | None = None

    def keep_columns(self, kept: np.ndarray) -> None:
        """From now on, give only the inner source's columns with these numbers."""
        self._kept, self.n_features = kept, len(kept)

    def set_mask(self, mask: Source) -> None:
        """`mask` has one column, and a row for each of these."""
        self._mask, self.masked = mask, True

    def read(self, start: int, stop: int) -> Rows:
        rows = self._checked(self.inner.read, start, stop)
        if self._kept is None:
            return rows
        return pick_sparse(rows, self._kept) if isinstance(rows, Csr) else rows.take(self._kept, 1)

    def read_codes(self, start: int, stop: int) -> np.ndarray:
        codes = self._checked(self.inner.read_codes, start, stop)
        return codes if self._kept is None else codes.take(self._kept, 1)

    def locate(self, start: int, stop: int) -> Place | None:
        return self._checked(self.inner.locate, start, stop) if self._kept is None else None

    def locate_codes(self, start: int, stop: int) -> Place | None:
        return self._checked(self.inner.locate_codes, start, stop) if self._kept is None else None

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        return self._checked(self.inner.read_weights, start, stop) if self.weighted else None

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        return self._checked(self.inner.read_ids, start, stop) if self.about.has_ids else None

    def read_mask(self, start: int, stop: int) -> np.ndarray | None:
        if self._mask is not None:
            return is_set(densify(self._mask.read(start, stop)).ravel())
        return self._checked(self.inner.read_mask, start, stop) if self.masked else None

    def close(self) -> None:
        self.inner.close()

    def _checked(self, read: Callable[[int, int], T], start: int, stop: int) -> T:
        try:
            result = read(start, stop)
            files = self.inner.files_of(start, stop)
        except Exception:
            self.version.check()  # a change is the cause of whatever went wrong
            raise
        self.version.check(files)
        return result
