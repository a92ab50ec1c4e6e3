"""NumPy's .npy."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from hpcluster.store.outputs.export import Export
from hpcluster.store.outputs.formats.writer import Writer


def _write_labels(export: Export, path: Path) -> None:
    header = {"descr": np.dtype(np.int32).str, "fortran_order": False, "shape": export.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start, stop in export.spans():
            file.write(export.read("label", start, stop).data)


def _write_centers(export: Export, path: Path) -> None:
    header = np.lib.format.header_data_from_array_1_0(export.centers)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(export.centers.data)  # `np.save` would hide the cause of a failure


WRITER = Writer(
    name="NumPy",
    endings=(".npy",),
    write_labels=_write_labels,
    write_centers=_write_centers,
    newer_content="",
)
