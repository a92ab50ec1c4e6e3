"""An output's name says what it holds, so HDF5 is never written under another format's ending."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.outputs.formats import WRITERS, Writer, writer_for

_OTHER_ENDINGS = frozenset(
    """
    arff arrow avro bmp bvecs bz2 cdf csv feather fit fits fvecs geotiff gif grib gz h5ad htm html
    ivecs jpeg jpg json jsonl libsvm loom mat mtx nc nc4 ndjson netcdf npy npz ods orc parq parquet
    pdf pgm pickle pkl png ppm pq pt rds safetensors sqlite svg svm svmlight tab tar tif tiff tsv
    txt vec webp xls xlsx xml xz yaml yml zarr zip zst
    """.split()  # noqa: SIM905
)


def check_name_for_hdf5(path: Path, or_else: str = "") -> None:
    if path.suffix[1:].lower() in _OTHER_ENDINGS:
        raise InputError(f"{path} would be an HDF5 file, whatever its name; end it in .h5{or_else}")


def check_name_for_labels(path: Path) -> None:
    """They are written as a result, or by the writer of that ending."""
    if writer := writer_for(path):
        writer.check_libraries()
    else:
        check_name_for_hdf5(path, f", or for the labels alone in {endings_of()}")


def endings_of(can: Callable[[Writer], object] = bool) -> str:
    """The usual ending of each format that `can` do something, as a message lists them."""
    *most, last = dict.fromkeys(writer.endings[0] for writer in WRITERS.values() if can(writer))
    return f"{', '.join(most)} or {last}"
