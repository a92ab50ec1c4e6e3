"""What a step of preparation tells the pipeline."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, NoReturn

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.preparation.moments import Passes
from hpcluster.source import Csr, Rows

Arrays = dict[str, np.ndarray]


class Columns(NamedTuple):
    """What the rows are like between two steps."""

    width: int
    names: list[str] | None
    sparse: bool
    # The column of the input that each stands for, or -1; None while each is still its own.
    origins: np.ndarray | None = None
    added: int = 0  # the most values that the steps so far have added to a sparse row

    def listed_names(self) -> list[str]:
        return self.names or [f"col {at}" for at in range(self.width)]

    def listed_origins(self) -> np.ndarray:
        return np.arange(self.width) if self.origins is None else self.origins


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A function of each row alone. Building one refuses what cannot be done, and reads no row.

    A subclass gives `name` and `apply`. One that must first see the rows gives `shapes` and
    `learn`, and one that changes the columns gives `after`.
    """

    name: ClassVar[str]
    argument: ClassVar[str] = ""  # what the positive number after its colon is, if it takes one
    example: ClassVar[str] = ""  # of that number
    overwrites: ClassVar[bool] = True  # the rows that `apply` is given
    is_invertible: ClassVar[bool] = False  # by the result's `scaling`, or with nothing
    mixes_columns: ClassVar[bool] = False  # so that column weights must come before it
    domain: ClassVar[str] = "its result is too large"  # why it can give NaN or infinity

    text: str  # as the user wrote it
    before: Columns
    dtype: np.dtype  # of what it returns
    value: float = 0.0
    columns: np.ndarray | None = None  # those that it is limited to, ascending
    learnt: Arrays = field(default_factory=dict)

    @abstractmethod
    def apply(self, rows: Rows) -> Rows:
        """The rows after this step. Any thread may call it."""

    def after(self) -> Columns:
        return self.before

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the float64 arrays that it learns."""
        return {}

    def learn(self, rows: Passes, monitor: Monitor, key: str) -> Arrays:
        """Collective. The replicated arrays. It may keep unfinished work under `key`."""
        return {}

    def learning_bytes(self, n_threads: int) -> int:
        """The memory that `learn` takes on each rank."""
        return 0

    def periods(self) -> dict[int, float]:
        """The columns that this step takes to be periodic, and their periods."""
        return {}

    def chosen(self) -> np.ndarray:
        """For each column, whether this step applies to it."""
        flags = np.full(self.before.width, self.columns is None)
        if self.columns is not None:
            flags[self.columns] = True
        return flags

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"the step {self.text} {reason}")

    def overwrite_chosen(self, rows: Rows, overwrite: Callable[[Rows], None]) -> Rows:
        """Let `overwrite` change the chosen columns, as if there were no others."""
        if self.columns is None:
            overwrite(rows)
        elif isinstance(rows, Csr):
            entries = np.flatnonzero(self.chosen()[rows.indices])
            indptr = np.searchsorted(entries, rows.indptr)
            part = Csr(rows.data[entries], rows.indices[entries], indptr, rows.shape)
            overwrite(part)
            rows.data[entries] = part.data
        else:
            values = rows.take(self.columns, axis=1)
            overwrite(values)
            rows[:, self.columns] = values
        return rows
