"""Open the matrix of one tree of arrays, in whichever layout it is stored."""

from __future__ import annotations

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import Kind, Schema
from hpcluster.store.inputs.direct.arrays import MemoryArray
from hpcluster.store.inputs.direct.companions import attach_column_weights, attach_mask
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.inputs.direct.fields import Field, row_view
from hpcluster.store.inputs.direct.handles import damage_named
from hpcluster.store.inputs.direct.sources import Column, FileSource, StoredTable
from hpcluster.store.inputs.direct.sparse import CompressedMatrix, SparseSource
from hpcluster.store.inputs.direct.tables import matrix_table, record_table
from hpcluster.store.inputs.direct.tree import conventions, frames, variables
from hpcluster.store.inputs.direct.tree.groups import group_table
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.direct.tree.search import find_matrix, sparse_layout
from hpcluster.store.inputs.options import InputOptions


def tree_source(top: Node, options: InputOptions, like: Description | None) -> FileSource | None:
    """None where the file holds no rows."""
    with damage_named(top.path):
        node = find_matrix(top, options, like.recipe.get("dataset") if like else None)
        if node is None or (source := _source_of(node, options, like)) is None:
            return None
        if isinstance(top, Branch):
            linked = node.root is not top.root  # to another file
            source.about.recipe["dataset"] = (options.dataset or "") if linked else node.name
        conventions.restore_description(node, source.about)
        variables.check_order(source.about, like)
        _add_masks(source, node, options)
        return source


def _source_of(node: Node, options: InputOptions, like: Description | None) -> FileSource | None:
    if isinstance(node, Branch) and (layout := sparse_layout(node)):
        return _sparse_source(node, *layout, options, like)
    if isinstance(node, Variable) and node.shape and node.shape[0] == 0:
        return None
    table = dense_table(node, options, like)
    if not table.fields:
        raise InputError(f"{node} holds no numeric dataset; choose one with --dataset")
    if (n_rows := table.fields[0].view.n_rows) == 0:
        return None
    _add_neighbours(table, node, n_rows, options)
    if any(field.coding and field.coding.scale is not None for field in table.fields):
        table.notes.append("the file's scale and offset are applied")
    return DenseSource(table, options, like)


def _sparse_source(
    node: Branch,
    shape: tuple[int, int],
    by_columns: bool,
    options: InputOptions,
    like: Description | None,
) -> SparseSource | None:
    n_rows, width = shape
    if n_rows == 0:
        return None
    table = StoredTable(Schema(str(node), width, conventions.find_names(node, width)), [])
    _add_neighbours(table, node, n_rows, options)
    if options.weights and not table.weights:
        raise InputError(f"--weights: {node.path} has no dataset {options.weights!r}")
    matlab = conventions.is_matlab(node)
    indptr = _vector(node["jc" if matlab else "indptr"])
    if matlab and "data" not in node:  # MATLAB leaves out the entries of a matrix of zeros
        nothing = MemoryArray(
            indptr.field.view.array.handles, node.path, (0,), np.dtype(float), np.empty(0)
        )
        data = indices = Column(Field(row_view(nothing, ())))
    else:
        data, indices = _vector(node["data"]), _vector(node["ir" if matlab else "indices"])
    matrix = CompressedMatrix(
        str(node), data, indices, indptr, (width, n_rows) if by_columns else shape
    )
    return SparseSource(matrix, by_columns, table, options, like)


def dense_table(node: Node, options: InputOptions, like: Description | None) -> StoredTable:
    if conventions.is_matlab_object(node):
        raise InputError(
            f"{node} is a MATLAB {node.attribute('MATLAB_class')}, whose content only MATLAB can "
            "read; save its numbers as a matrix, as with X = table2array(T), or use writetable"
        )
    if isinstance(node, Branch):
        if node.attribute("pandas_type") == "frame":
            return frames.fixed_frame(node)
        if node.attribute("pandas_type") == "frame_table":
            return frames.appendable_frame(node)
        return group_table(node, options, like)
    if not isinstance(node, Variable) or not node.shape:
        raise InputError(f"{node} is not a matrix; choose one with --dataset")
    if node.parent and node.parent.attribute("pandas_type") == "frame_table":
        return frames.appendable_frame(node.parent)
    if node.dtype.names == ("real", "imag") or node.attribute("MATLAB_class") == "char":
        raise InputError(f"{node} holds text or complex numbers, not real numbers")
    if "MATLAB_empty" in node.attrs:  # its values are the sizes of its axes
        raise InputError(f"{node} is an empty matrix; choose another with --dataset")
    if node.dtype.names:
        table = record_table(row_view(node.stored(), ()), str(node))
    else:
        field = variables.matrix_field(node, options.feature_axis, like)
        table = matrix_table(field, str(node), conventions.find_names(node, field.width))
    table.grid = variables.grid_of(node, like)
    table.notes += node.notes()
    return table


def _vector(variable: Variable) -> Column:
    return Column(variables.flat_field(variable, decoded=False))


def _add_neighbours(table: StoredTable, node: Node, n_rows: int, options: InputOptions) -> None:
    """Weights and identifiers that are variables of their own, not columns of the table."""
    if options.weights and not _is_one_column(table, options.weights):
        weights = variables.find_companion(node, options.weights, "--weights")
        table.weights = Column(weights) if weights else None
    ids = None
    if options.ids and not table.schema.named(options.ids):
        ids = variables.find_beside(node, options.ids)
    if ids is not None and ids.shape != (n_rows,):
        raise InputError(f"--ids {options.ids} has the shape {ids.shape}, not ({n_rows},)")
    if not options.ids and Kind.IDENTIFIER not in table.schema.kinds.values():
        ids = conventions.find_ids(node, n_rows)
    if ids is not None:
        table.ids = _vector(ids)


def _is_one_column(table: StoredTable, name: str) -> bool:
    return len(table.schema.named(name)) == 1


def _add_masks(source: FileSource, node: Node, options: InputOptions) -> None:
    """The mask and the columns' weights, where they are variables of this tree."""
    for option, name, attach in (
        ("--mask", options.mask, attach_mask),
        ("--column-weights", options.column_weights, attach_column_weights),
    ):
        if name and (found := variables.find_companion(node, name, option)) is not None:
            attach(source, found, name)
    if source.masked and (mask := variables.find_beside(node, str(options.mask))):
        source.about.recipe["mask"] = mask.name
