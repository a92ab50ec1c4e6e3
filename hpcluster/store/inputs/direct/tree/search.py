"""Find the matrix in a tree of arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from math import prod
from typing import NamedTuple

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.coding import is_numeric
from hpcluster.store.inputs.direct.tree.conventions import is_loom, is_matlab, is_matlab_object
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.options import InputOptions

_MAX_LISTED = 40
_MAX_DEPTH = 64


class Candidate(NamedTuple):
    node: Node
    path: str
    shape: tuple[int, ...]
    is_matrix: bool  # rather than a vector, or a group of vectors


def true_shape(variable: Variable) -> tuple[int, ...]:
    return variable.shape[::-1] if is_matlab(variable) else variable.shape


def sparse_layout(node: Node) -> tuple[tuple[int, int], bool] | None:
    """The shape of a sparse group as rows × features, and whether it is stored by columns."""
    if not isinstance(node, Branch):
        return None
    if "MATLAB_sparse" in node.attrs and "jc" in node:
        return (int(node.attrs["MATLAB_sparse"]), node["jc"].shape[0] - 1), True
    if not all(node.variable(name) for name in ("data", "indices", "indptr")):
        return None
    stated = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    if stated is None and "shape" in node:
        stated = node["shape"].values()
    if stated is None or len(stated) != 2:
        raise InputError(f"the sparse matrix {node} needs a `shape` attribute")
    n_rows, width = map(int, stated)
    if "barcodes" in node:  # 10x Genomics: genes × cells by columns, so cells × genes by rows
        return (width, n_rows), False
    encoding = "".join(map(node.attribute, ("encoding-type", "h5sparse_format", "format")))
    by_columns = "csc" in encoding if encoding else node["indptr"].shape != (n_rows + 1,)
    return (n_rows, width), by_columns


def find_matrix(top: Node, options: InputOptions, usual: str | None) -> Node | None:
    """The node that the user named, or the training input's, or the obvious one.

    None means that the file holds no rows, as some parts of a set do.
    """
    if options.dataset is not None:
        return _named(top, options.dataset)
    if not isinstance(top, Branch) or sparse_layout(top):
        return top
    if usual and (node := top.get(usual)) is not None:
        return node
    if not top.names() or (usual and _has_no_such_particles(top, usual)):
        return None
    if options.columns and all(name in top for name in options.columns):
        return top
    if "X" in top and "obs" in top:  # AnnData
        return top.get("X")
    if (node := top.get("matrix")) is not None and is_loom(node):
        return node
    companions = (options.weights, options.mask, options.column_weights)
    taken = [node.identity for name in companions if name and (node := top.get(name))]
    candidates = [item for item in _walk(top, "", []) if item.node.identity not in taken]
    matrices = [item for item in candidates if item.is_matrix]
    if len(matrices or candidates) == 1:
        return (matrices or candidates)[0].node
    if not candidates:
        raise InputError(f"{top.path} holds no numeric dataset")
    raise InputError(f"{top.path} holds several matrices{_listing(top)}")


def _named(top: Node, dataset: str) -> Node | None:
    for name in (dataset, dataset.replace(".", "/")):
        if name and (node := top.get(name)) is not None:
            return node
    if not isinstance(top, Branch):
        raise InputError(f"{top.path} is a single array; leave out --dataset")
    if not top.names() or _has_no_such_particles(top, dataset):
        return None
    folder, _, name = dataset.rpartition("/")
    if isinstance(branch := top.get(folder), Branch) and (missing := branch.missing_file(name)):
        raise InputError(f"{missing}, to which {top.path} links, is missing")
    raise InputError(f"{top.path} has no dataset {dataset!r}{_listing(top)}")


def _has_no_such_particles(top: Branch, path: str) -> bool:
    """A snapshot's part leaves out the group of a particle type that it has none of."""
    kind, header = path.strip("/").partition("/")[0], top.get("Header")
    counts = header.attrs.get("NumPart_ThisFile", ()) if header else ()
    return any(kind == f"PartType{index}" and n == 0 for index, n in enumerate(counts))


def _listing(top: Branch) -> str:
    found = sorted(_walk(top, "", []), key=lambda item: (not item.is_matrix, -prod(item.shape)))
    lines = [f"\n  {item.path}  {item.shape or 'a MATLAB object'}" for item in found[:_MAX_LISTED]]
    if len(found) > _MAX_LISTED:
        lines.append(f"\n  and {len(found) - _MAX_LISTED:,} smaller ones")
    return "; choose one with --dataset:" + "".join(lines) if found else ""


def _walk(branch: Branch, path: str, above: list[Hashable]) -> Iterator[Candidate]:
    nodes = dict(branch.children())
    # CF's cell bounds and auxiliary coordinates describe other variables, and are no data.
    described = (
        node.attribute(key) for node in nodes.values() for key in ("bounds", "coordinates")
    )
    auxiliary = set(" ".join(described).split())
    vectors, above = [], [*above, branch.identity]  # links may lead back
    for name, node in nodes.items():
        here = f"{path}/{name}"
        if name.startswith(("#", "_i_")) or name in auxiliary:  # MATLAB's and PyTables' own
            continue
        if is_matlab_object(node):
            yield Candidate(node, here, (), node.attribute("MATLAB_class").endswith("table"))
        elif isinstance(node, Variable):
            if (item := _candidate(node, here)) and item.is_matrix:
                yield item
            elif item:
                vectors.append(item)
        elif isinstance(node, Branch) and node.identity not in above and len(above) < _MAX_DEPTH:
            yield from _branch_candidates(node, here, above)
    if len(vectors) > 1 and len({prod(item.shape) for item in vectors}) == 1:
        yield Candidate(branch, path or "/", (prod(vectors[0].shape), len(vectors)), False)
    else:
        yield from vectors


def _branch_candidates(branch: Branch, path: str, above: list[Hashable]) -> Iterator[Candidate]:
    if layout := sparse_layout(branch):
        yield Candidate(branch, path, layout[0], True)
    elif branch.attribute("pandas_type") == "frame_table":
        yield from filter(None, [_candidate(branch["table"], path)])
    elif branch.attribute("pandas_type") == "frame" and "block0_values" in branch:
        shape = [branch[axis].shape[0] for axis in ("axis1", "axis0") if axis in branch]
        yield Candidate(branch, path, tuple(shape), True)
    else:
        yield from _walk(branch, path, above)


def _candidate(variable: Variable, path: str) -> Candidate | None:
    shape, dtype = true_shape(variable), variable.dtype
    if not shape or variable.is_dimension:
        return None
    if is_matlab(variable) and (
        prod(shape) == 1
        or "MATLAB_empty" in variable.attrs
        or variable.attribute("MATLAB_class") == "char"
    ):
        return None
    if dtype.names:
        width = sum(prod(dtype[n].shape) for n in dtype.names if is_numeric(dtype[n].base))
        return Candidate(variable, path, (prod(shape), width), True) if width else None
    if not is_numeric(dtype.base):
        return None
    shape += dtype.shape
    return Candidate(variable, path, shape, sum(length != 1 for length in shape) > 1)
