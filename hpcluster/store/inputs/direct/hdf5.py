"""Open the matrix of one HDF5 file, in whichever layout it is stored."""

from __future__ import annotations

from pathlib import Path

import h5py

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import Kind, Schema, shortened
from hpcluster.store.inputs.direct import conventions, frames
from hpcluster.store.inputs.direct.datasets import attribute, stored_array, text_of, where
from hpcluster.store.inputs.direct.fields import Field, feature_axes, row_view
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.search import find_matrix, is_matlab, sparse_layout, true_shape
from hpcluster.store.inputs.direct.sources import (
    Column,
    CompressedMatrix,
    DenseSource,
    FileSource,
    SparseSource,
    StoredTable,
)
from hpcluster.store.inputs.direct.tables import Member, matrix_table, member_table, record_table
from hpcluster.store.inputs.options import InputOptions


def hdf5_source(
    path: Path, options: InputOptions, like: Description | None, handles: Handles
) -> FileSource | None:
    """None where the file holds no rows."""
    try:
        file = handles.file(path)
        node = find_matrix(file, options, like.recipe.get("dataset") if like else None)
        source = None if node is None else _source_of(node, options, like, handles)
        if node is not None and source is not None:
            source.about.recipe["dataset"] = (
                node.name if node.file == file else options.dataset or ""
            )
            conventions.restore_description(node, source.about)
        return source
    except (OSError, KeyError, RuntimeError) as error:  # as h5py reports broken structures
        raise InputError(f"cannot read {path}, which may be damaged: {error}") from error


def _source_of(
    node: h5py.HLObject, options: InputOptions, like: Description | None, handles: Handles
) -> FileSource | None:
    if layout := sparse_layout(node):
        (n_rows, width), by_columns = layout
        if n_rows == 0:
            return None
        table = StoredTable(Schema(where(node), width, conventions.find_names(node, width)), [])
        _add_neighbours(table, node, n_rows, options, handles)
        if options.weights and not table.weights:
            raise InputError(f"--weights: {node.file.filename} has no dataset {options.weights!r}")
        names = ("data", "ir", "jc") if is_matlab(node) else ("data", "indices", "indptr")
        data, indices, indptr = (_vector(node[name], handles) for name in names)
        shape = (width, n_rows) if by_columns else (n_rows, width)
        matrix = CompressedMatrix(where(node), data, indices, indptr, shape)
        return SparseSource(matrix, by_columns, table, options, like)
    if isinstance(node, h5py.Dataset) and node.shape and node.size == 0 and not node.shape[0]:
        return None
    table = _dense_table(node, options, like, handles)
    if not table.fields:
        raise InputError(f"{where(node)} holds no numeric dataset; choose one with --dataset")
    if (n_rows := table.fields[0].view.n_rows) == 0:
        return None
    _add_neighbours(table, node, n_rows, options, handles)
    if any(field.coding and field.coding.scale is not None for field in table.fields):
        table.notes.append("the file's scale and offset are applied")
    return DenseSource(table, options, like)


def _dense_table(
    node: h5py.HLObject, options: InputOptions, like: Description | None, handles: Handles
) -> StoredTable:
    if isinstance(node, h5py.Group):
        if attribute(node, "pandas_type") == "frame":
            return frames.fixed_frame(node, handles)
        if attribute(node, "pandas_type") == "frame_table":
            return frames.appendable_frame(node, handles)
        return _group_table(node, options, like, handles)
    if not isinstance(node, h5py.Dataset) or not node.shape:
        raise InputError(f"{where(node)} is not a matrix; choose one with --dataset")
    if attribute(node.parent, "pandas_type") == "frame_table":
        return frames.appendable_frame(node.parent, handles)
    if node.dtype.names == ("real", "imag") or attribute(node, "MATLAB_class") == "char":
        raise InputError(f"{where(node)} holds text or complex numbers, not real numbers")
    if node.dtype.names:
        return record_table(row_view(stored_array(node, handles), ()), where(node))
    field = _field(node, options.feature_axis, handles)
    return matrix_table(field, where(node), conventions.find_names(node, field.width))


def _field(dataset: h5py.Dataset, asked: tuple[str, ...], handles: Handles) -> Field:
    axes = feature_axes(asked, conventions.axis_names(dataset), where(dataset))
    if not asked and (dataset.dtype.shape or (is_matlab(dataset) and _is_vector(dataset))):
        axes = ()  # MATLAB has no arrays of one axis
    view = row_view(stored_array(dataset, handles), axes, is_matlab(dataset))
    return Field(view, coding=conventions.coding_of(dataset))


def _is_vector(dataset: h5py.Dataset) -> bool:
    return sum(length != 1 for length in dataset.shape) <= 1


def _vector(dataset: h5py.Dataset, handles: Handles, decoded: bool = False) -> Column:
    member = dataset.dtype.names[0] if dataset.dtype.names else None
    coding = conventions.coding_of(dataset) if decoded else None
    return Column(Field(row_view(stored_array(dataset, handles), ()), member, coding))


def _group_table(
    group: h5py.Group, options: InputOptions, like: Description | None, handles: Handles
) -> StoredTable:
    """One dataset for each column, or for each few columns."""
    order = [text_of(name) for name in group.attrs.get("column-order", ())]
    asked = options.columns or (like and like.columns) or ()
    wanted = [name for name in (item.partition("[")[0] for item in asked) if name in group]
    members = []
    for name in dict.fromkeys([*order, *group, *wanted]):
        node = group.get(name)
        if not isinstance(node, h5py.Dataset) or not node.shape or node.dtype.names:
            continue
        if name not in wanted and (
            attribute(node, "CLASS") == "DIMENSION_SCALE"
            or attribute(node, "MATLAB_class") == "char"
        ):
            continue
        # Datasets of other shapes may lie in the group, unless the user chose among them.
        if wanted and true_shape(node)[0] != true_shape(group[wanted[0]])[0] and name not in wanted:
            continue
        field = _field(node, options.feature_axis if node.ndim > 1 else (), handles)
        is_index = name == attribute(group, "_index")
        members.append(Member(name, field, kind=Kind.IDENTIFIER if is_index else None))
    used = [item for item in members if (item.name in wanted if wanted else item.field.numeric)]
    lengths = {item.field.view.n_rows for item in used}
    if len(lengths) > 1:
        sizes = shortened([f"{item.name} ({item.field.view.n_rows:,})" for item in used])
        raise InputError(
            f"the datasets of {where(group)} differ in their number of rows: {sizes}; "
            "choose some with --columns, or one with --dataset"
        )
    table = member_table([m for m in members if m.field.view.n_rows in lengths], where(group))
    if unread := [name for name in order if name not in (item.name for item in members)]:
        table.notes.append(f"categorical or nullable, and so not read: {shortened(unread)}")
    return table


def _add_neighbours(
    table: StoredTable, node: h5py.HLObject, n_rows: int, options: InputOptions, handles: Handles
) -> None:
    """Weights and identifiers that are datasets of their own, not columns of the table."""

    def outside(name: str | None) -> h5py.Dataset | None:
        if not name or table.schema.named(name):
            return None
        places = (node.parent.get(name), node.file.get(name))
        return next((item for item in places if isinstance(item, h5py.Dataset)), None)

    if (weights := outside(options.weights)) is not None:
        if not weights.shape:
            raise InputError(f"--weights {options.weights} is a single value; give one a row")
        table.weights = _vector(weights, handles, decoded=True)
    ids = outside(options.ids)
    if ids is not None and ids.shape != (n_rows,):
        raise InputError(f"--ids {options.ids} has the shape {ids.shape}, not ({n_rows},)")
    if not options.ids and node.name != "/" and Kind.IDENTIFIER not in table.schema.kinds.values():
        ids = conventions.find_ids(node, n_rows)
    if ids is not None:
        table.ids = _vector(ids, handles)
