"""Find the matrix in an HDF5 file."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import h5py

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.datasets import attribute, where
from hpcluster.store.inputs.options import InputOptions

_MAX_LISTED = 40
_MAX_DEPTH = 64


class Candidate(NamedTuple):
    node: h5py.HLObject
    path: str
    shape: tuple[int, ...]
    is_matrix: bool  # rather than a vector, or a group of vectors


def is_matlab(node: h5py.HLObject) -> bool:
    return "MATLAB_class" in node.attrs


def true_shape(dataset: h5py.Dataset) -> tuple[int, ...]:
    shape = dataset.shape or ()
    return shape[::-1] if is_matlab(dataset) else shape


def sparse_layout(node: h5py.HLObject) -> tuple[tuple[int, int], bool] | None:
    """The shape of a sparse group as rows × features, and whether it is stored by columns."""
    if not isinstance(node, h5py.Group):
        return None
    if "MATLAB_sparse" in node.attrs and all(name in node for name in ("data", "ir", "jc")):
        return (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1), True
    if not all(isinstance(node.get(name), h5py.Dataset) for name in ("data", "indices", "indptr")):
        return None
    stated = node.attrs.get("shape", node.attrs.get("h5sparse_shape", node.get("shape")))
    if stated is None or len(stated) != 2:
        raise InputError(f"the sparse matrix {where(node)} needs a `shape` attribute")
    n_rows, width = map(int, stated[:])
    if "barcodes" in node:  # 10x Genomics: genes × cells by columns, so cells × genes by rows
        return (width, n_rows), False
    encoding = "".join(attribute(node, n) for n in ("encoding-type", "h5sparse_format", "format"))
    by_columns = "csc" in encoding if encoding else len(node["indptr"]) != n_rows + 1
    return (n_rows, width), by_columns


def find_matrix(file: h5py.File, options: InputOptions, usual: str | None) -> h5py.HLObject | None:
    """The node that the user named, or the training input's, or the obvious one.

    None means that the file holds no rows, as some parts of a set do.
    """
    if options.dataset is not None:
        for name in (options.dataset, options.dataset.replace(".", "/")):
            if name and (node := file.get(name)) is not None:
                return node
        if len(file) == 0 or _has_no_such_particles(file, options.dataset):
            return None
        if isinstance(link := file.get(options.dataset or "/", getlink=True), h5py.ExternalLink):
            raise InputError(f"{link.filename}, to which {file.filename} links, is missing")
        raise InputError(f"{file.filename} has no dataset {options.dataset!r}{_listing(file)}")
    if usual and (node := file.get(usual)) is not None:
        return node
    if len(file) == 0 or (usual and _has_no_such_particles(file, usual)):
        return None
    if options.columns and all(name in file for name in options.columns):
        return file
    if "X" in file and "obs" in file:  # AnnData
        return file["X"]
    weights = file.get(options.weights) if options.weights else None
    candidates = [item for item in _walk(file, "", []) if item.node != weights]
    matrices = [item for item in candidates if item.is_matrix]
    if len(matrices or candidates) == 1:
        return (matrices or candidates)[0].node
    if not candidates:
        raise InputError(f"{file.filename} holds no numeric dataset")
    raise InputError(f"{file.filename} holds several matrices{_listing(file)}")


def _has_no_such_particles(file: h5py.File, path: str) -> bool:
    """A snapshot's part leaves out the group of a particle type that it has none of."""
    kind = path.strip("/").partition("/")[0]
    counts = file["Header"].attrs.get("NumPart_ThisFile", ()) if "Header" in file else ()
    return any(kind == f"PartType{index}" and n == 0 for index, n in enumerate(counts))


def _listing(file: h5py.File) -> str:
    found = sorted(_walk(file, "", []), key=lambda item: (not item.is_matrix, -prod(item.shape)))
    lines = [f"\n  {item.path}  {item.shape}" for item in found[:_MAX_LISTED]]
    if len(found) > _MAX_LISTED:
        lines.append(f"\n  and {len(found) - _MAX_LISTED:,} smaller ones")
    return "; choose one with --dataset:" + "".join(lines) if found else ""


def _walk(group: h5py.Group, path: str, above: list[h5py.Group]) -> Iterator[Candidate]:
    nodes = {name: node for name in group if (node := group.get(name)) is not None}
    bounds = {attribute(node, "bounds") for node in nodes.values()}  # of netCDF's coordinates
    vectors, above = [], [*above, group]  # links may lead back
    for name, node in nodes.items():
        here = f"{path}/{name}"
        if name.startswith(("#", "_i_")) or name in bounds:  # MATLAB's and PyTables' own
            continue
        if isinstance(node, h5py.Dataset):
            if (item := _candidate(node, here)) and item.is_matrix:
                yield item
            elif item:
                vectors.append(item)
        elif layout := sparse_layout(node):
            yield Candidate(node, here, layout[0], True)
        elif attribute(node, "pandas_type") == "frame_table":
            yield from filter(None, [_candidate(node["table"], here)])
        elif attribute(node, "pandas_type") == "frame" and "block0_values" in node:
            shape = [len(node[axis]) for axis in ("axis1", "axis0") if axis in node]
            yield Candidate(node, here, tuple(shape), True)
        elif isinstance(node, h5py.Group) and node not in above and len(above) < _MAX_DEPTH:
            yield from _walk(node, here, above)
    if len(vectors) > 1 and len({prod(item.shape) for item in vectors}) == 1:
        yield Candidate(group, path or "/", (prod(vectors[0].shape), len(vectors)), False)
    else:
        yield from vectors


def _candidate(dataset: h5py.Dataset, path: str) -> Candidate | None:
    shape, dtype = true_shape(dataset), dataset.dtype
    if not shape or attribute(dataset, "CLASS") == "DIMENSION_SCALE":
        return None
    if is_matlab(dataset) and (
        prod(shape) == 1
        or "MATLAB_empty" in dataset.attrs
        or attribute(dataset, "MATLAB_class") == "char"
    ):
        return None
    if dtype.names:
        width = sum(prod(dtype[n].shape) for n in dtype.names if dtype[n].base.kind in "biuf")
        return Candidate(dataset, path, (prod(shape), width), True) if width else None
    if dtype.base.kind not in "biuf":
        return None
    shape += dtype.shape
    return Candidate(dataset, path, shape, sum(length != 1 for length in shape) > 1)
