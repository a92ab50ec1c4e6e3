"""What the conventions built on HDF5 say about a matrix: its coding, names and identifiers."""

from __future__ import annotations

import json

import h5py
import numpy as np

from hpcluster.source import Description
from hpcluster.store.inputs.columns import is_identifier
from hpcluster.store.inputs.direct.datasets import attribute, load_filters, text_of, texts_of
from hpcluster.store.inputs.direct.fields import Coding

# The root attribute in which a converted file keeps the rest of its description, as JSON.
DESCRIPTION = "hpcluster_input"
# What netCDF writes for a missing value of a variable that sets no _FillValue.
_NETCDF_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def _is_netcdf(dataset: h5py.Dataset) -> bool:
    marks = ("_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates")
    named = dataset.file.filename.lower().endswith((".nc", ".nc4"))
    return named or any(mark in dataset.attrs or mark in dataset.file.attrs for mark in marks)


def coding_of(dataset: h5py.Dataset) -> Coding | None:
    """netCDF's fill values, valid range, scale and offset, where the dataset has any."""
    stored = dataset.dtype
    if stored.kind not in "iuf":
        return None
    unsigned = stored.kind == "i" and attribute(dataset, "_Unsigned").lower() == "true"

    def numbers(name: str, packed: bool = True) -> list:
        values = np.ravel(dataset.attrs.get(name, []))
        if values.dtype.kind not in "iuf":
            return []
        if packed and stored.kind == "f":
            values = values.astype(stored)
        elif packed and unsigned and values.dtype.kind == "i":
            values = values.astype(f"u{stored.itemsize}")
        return list(values)

    missing = numbers("_FillValue")
    if not missing and stored.str[1:] in _NETCDF_FILLS and _is_netcdf(dataset):
        fill = np.array(_NETCDF_FILLS[stored.str[1:]], stored)
        missing = [fill.astype(f"u{stored.itemsize}")[()] if unsigned else fill[()]]
    missing = [value for value in missing + numbers("missing_value") if not np.isnan(value)]
    low, high = [*numbers("valid_min"), None][0], [*numbers("valid_max"), None][0]
    if len(valid := numbers("valid_range")) == 2:
        low, high = valid
    scale, offset = ([*numbers(name, False), None][0] for name in ("scale_factor", "add_offset"))
    coding = Coding(unsigned, missing, low, high, scale, offset)
    return None if coding == Coding() else coding


def axis_names(dataset: h5py.Dataset) -> list[str]:
    """netCDF's names of the axes, or empty ones."""
    if "DIMENSION_LIST" not in dataset.attrs and "DIMENSION_LABELS" not in dataset.attrs:
        return [""] * dataset.ndim
    return [dim.label or (dim[0].name.rpartition("/")[2] if dim else "") for dim in dataset.dims]


def index_of(frame: h5py.HLObject | None) -> h5py.Dataset | None:
    """The index of an AnnData frame. In old files that is the first member of its records."""
    if isinstance(frame, h5py.Group):
        frame = frame.get(attribute(frame, "_index") or "_index")
    return frame.get("values") if isinstance(frame, h5py.Group) else frame


def find_ids(node: h5py.HLObject, n_rows: int) -> h5py.Dataset | None:
    """The dataset beside a matrix that names its rows."""
    places = [node.parent.get(name) for name in node.parent if is_identifier(name)]
    if isinstance(node, h5py.Group):
        places.insert(0, node.get("barcodes"))
    if node.name.split("/")[1] in ("X", "layers", "raw", "raw.X", "obsm", "obsp"):
        places.insert(0, index_of(node.file.get("obs")))
    fitting = (item for item in places if isinstance(item, h5py.Dataset) and item != node)
    return next((item for item in fitting if item.shape == (n_rows,)), None)


def find_names(node: h5py.HLObject, width: int) -> list[str] | None:
    """The names of a matrix's columns."""
    for name in ("columns", "column_names"):
        if len(values := np.ravel(node.attrs.get(name, []))) == width:
            return [text_of(value) for value in values]
    places = [node.parent.get("columns")]
    if isinstance(node, h5py.Group):
        places += [node.get("features/name"), node.get("gene_names")]
    frames = {"X": "var", "layers": "var", "raw": "raw/var", "raw.X": "raw.var"}
    if frame := frames.get(node.name.split("/")[1]):
        places.append(index_of(node.file.get(frame)))
    for item in places:
        if isinstance(item, h5py.Dataset) and item.shape == (width,):
            if item.dtype.names:
                load_filters(item)
                return [text_of(value) for value in item[item.dtype.names[0]]]
            if item.dtype.kind in "SO":
                return texts_of(item)
    return None


def restore_description(node: h5py.HLObject, about: Description) -> None:
    """Add what a converted file remembers of the input that it came from."""
    if node.name != "/data" or DESCRIPTION not in node.file.attrs:
        return
    saved = json.loads(attribute(node.file, DESCRIPTION))
    about.documents = saved["documents"]
    about.image_shape = saved["image_shape"] and tuple(saved["image_shape"])
    about.recipe = saved["recipe"] | about.recipe
    if "idf" in node.file:
        about.recipe["idf"] = node.file["idf"][()][about.recipe.get("positions", slice(None))]
