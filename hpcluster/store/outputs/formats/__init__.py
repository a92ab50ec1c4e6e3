"""The formats that labels can be written in beside the result file. Each is one `Writer`."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.outputs.formats import anndata, geotiff, netcdf, npy, tables, zarr
from hpcluster.store.outputs.formats.writer import Writer

__all__ = ["WRITERS", "Writer", "writer_for"]

_ALL = (*tables.WRITERS, netcdf.WRITER, zarr.WRITER, geotiff.WRITER, anndata.WRITER, npy.WRITER)
WRITERS: dict[str, Writer] = {ending: writer for writer in _ALL for ending in writer.endings}


def writer_for(path: Path | str) -> Writer | None:
    """The writer that the name's ending asks for."""
    return WRITERS.get(Path(path).suffix.lower())
