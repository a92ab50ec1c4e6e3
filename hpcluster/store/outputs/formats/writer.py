"""What an output format must say of itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.outputs.export import Export

Append = Callable[[dict[str, Any]], None]  # adds rows to a table, given as columns by name


@dataclass(frozen=True, kw_only=True, eq=False)
class Writer:
    """One output format. Import its library inside the functions, so that others do not load it.

    They run on rank 0, and are given an empty file or folder whose name tells nothing.
    """

    name: str  # as messages call the format
    endings: tuple[str, ...]  # in lower case, with the dot
    write_labels: Callable[[Export, Path], None]
    write_centers: Callable[[Export, Path], None] | None = None
    open_table: Callable[[Path], AbstractContextManager[Append]] | None = None  # for any table

    is_folder: bool = False
    least_axes: int = 1  # that the input's rows must have
    # What it holds that results of format version 1 do not.
    newer_content: str = "dimension names, coordinates or georeference"
    modules: tuple[str, ...] = ()  # the optional libraries that it imports
    extra: str = ""  # the extra of this package that installs them

    def check_libraries(self) -> None:
        for module in self.modules:
            require(module, self.extra, f"writing {self.name}")

    def check_shape(self, shape: tuple[int, ...], path: Path) -> None:
        if len(shape) < self.least_axes:
            raise InputError(
                f"{path} would be a picture, but the input's rows lie on no grid; "
                "end the name in .csv, .parquet, .nc or .npy"
            )
