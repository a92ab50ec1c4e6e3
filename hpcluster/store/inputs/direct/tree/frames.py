"""Data frames that pandas saved in HDF5, read without pandas or PyTables."""

from __future__ import annotations

import io
import pickle
from typing import Any, NoReturn

import numpy as np

from hpcluster.store.inputs.columns import Kind, Schema
from hpcluster.store.inputs.direct.fields import Field, row_view
from hpcluster.store.inputs.direct.sources import StoredTable
from hpcluster.store.inputs.direct.tables import Member, member_table
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node


class _PlainUnpickler(pickle.Unpickler):
    """Reads lists, tuples, text and numbers, and runs no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _unpickled(node: Node, name: str) -> Any:
    try:
        return _PlainUnpickler(io.BytesIO(node.attrs[name]), encoding="utf-8").load()
    except (pickle.UnpicklingError, KeyError, TypeError, ValueError, EOFError):
        return None


def _labels(labels: Any) -> list[str] | None:
    if not isinstance(labels, list):
        return None
    return [" ".join(map(str, item)) if isinstance(item, tuple) else str(item) for item in labels]


def appendable_frame(frame: Branch) -> StoredTable:
    """`format="table"`: records whose members each hold the columns of one type."""
    records = frame["table"]
    view, members = row_view(records.stored(), ()), []
    levels = _labels(_unpickled(frame, "levels")) or []
    for name in records.dtype.names or ():
        kind = _kind(records.attribute(f"{name}_dtype"))
        if _unpickled(records, f"{name}_meta") or records.attribute(f"{name}_meta") == "category":
            kind = Kind.TEXT
        names = None if name == "index" else _labels(_unpickled(records, f"{name}_kind"))
        members.append(
            Member(name, Field(view, name), names, Kind.IDENTIFIER if name in levels else kind)
        )
    axes = _unpickled(frame, "non_index_axes")
    return _in_order(member_table(members, str(frame)), _labels(axes[0][1]) if axes else None)


def fixed_frame(frame: Branch) -> StoredTable:
    """`format="fixed"`: a matrix for each type of column."""
    members, unreadable = [], []
    for block in range(int(frame.attrs["nblocks"])):
        values, items = frame[f"block{block}_values"], frame.variable(f"block{block}_items")
        names = None if items is None else items.texts()
        if values.dtype.hasobject or "shape" in values.attrs:  # pickled, or empty
            unreadable += names or []
            continue
        kind = _kind(values.attribute("value_type"))
        view = row_view(values.stored(), (1,) * (len(values.shape) - 1))
        members.append(Member(f"block{block}", Field(view), names, kind))
    if members and "axis1" in frame and frame["axis1"].dtype.kind in "iuS":
        members.insert(0, Member("index", Field(row_view(frame["axis1"].stored(), ()))))
    order = frame["axis0"].texts() if "axis0" in frame else None
    table = _in_order(member_table(members, str(frame)), order)
    if unreadable:
        table.notes.append(f"not numeric: {', '.join(unreadable)}")
    return table


def _kind(pandas_type: str) -> Kind | None:
    return Kind.TEXT if pandas_type.startswith(("datetime", "timedelta")) else None


def _in_order(table: StoredTable, columns: list[str] | None) -> StoredTable:
    """Put the columns back in the frame's own order, with its index last."""
    schema, places = table.schema, {name: place for place, name in enumerate(columns or ())}
    names = schema.names or []
    order = sorted(range(schema.width), key=lambda c: places.get(names[c], schema.width))
    kinds = {new: schema.kinds[old] for new, old in enumerate(order) if old in schema.kinds}
    table.schema = Schema(schema.origin, schema.width, [names[old] for old in order], kinds)
    table.order = np.array(order, np.int64)
    return table
