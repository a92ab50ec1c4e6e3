"""NumPy's .npy."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hpcluster.store.outputs.export import Export
from hpcluster.store.outputs.formats.writer import Writer


def _write_labels(export: Export, path: Path) -> None:
    _write(path, export.shape, np.int32, (export.read("label", *span) for span in export.spans()))


def _write_centers(export: Export, path: Path) -> None:
    shape = export.n_clusters, export.n_columns
    pieces = export.centers(max(1, export.piece_rows // export.n_columns))
    _write(path, shape, np.float64, (piece for _, piece in pieces))


def _write(path: Path, shape: tuple[int, ...], dtype: type, pieces: Iterable[np.ndarray]) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            file.write(np.asarray(piece, dtype).data)  # `np.save` would hide the cause of a failure


WRITER = Writer(
    name="NumPy",
    endings=(".npy",),
    write_labels=_write_labels,
    write_centers=_write_centers,
    newer_content="",
)
