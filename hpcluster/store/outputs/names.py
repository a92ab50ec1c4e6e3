"""An output's name says what it holds, so HDF5 is never written under another format's ending."""

from __future__ import annotations

from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.outputs.export import is_table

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
    """They are written as a result, or as a table."""
    if not is_table(path):
        check_name_for_hdf5(path, ", or for a table of labels in .csv, .tsv or .parquet")
