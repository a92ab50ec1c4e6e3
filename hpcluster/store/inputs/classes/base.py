"""One value for each row, which names its class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Read = Callable[[int, int], np.ndarray]  # of the rows from start to stop; never collective
TEXT_BYTES = 100


@dataclass
class Classes:
    name: str  # as messages call them
    n_rows: int
    read: Read  # numbers or str objects; NaN and an empty text are missing
    read_ids: Read | None = None
    row_bytes: int = TEXT_BYTES  # in memory
    shape: tuple[int, ...] | None = None  # if the rows lie on several axes
    note: str = ""
