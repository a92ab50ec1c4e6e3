"""Name the columns of matrices, of records, and of fields side by side."""

from __future__ import annotations

from typing import NamedTuple

from hpcluster.store.inputs.columns import Kind, Schema, is_identifier
from hpcluster.store.inputs.direct.fields import Field, RowView
from hpcluster.store.inputs.direct.sources import StoredTable


class Member(NamedTuple):
    """A field of a table. Its columns are `name`, or `name[0]` and so on, unless given."""

    name: str
    field: Field
    names: list[str] | None = None
    kind: Kind | None = None


def matrix_table(field: Field, origin: str, names: list[str] | None = None) -> StoredTable:
    table, view = StoredTable(Schema(origin, field.width, names), [field]), field.view
    if len(view.array.shape) > 2:
        shape = " × ".join(map(str, view.row_shape))
        table.notes.append(
            f"{shape} rows of {field.width} columns each; --feature-axis chooses other axes"
        )
    return table


def record_table(view: RowView, origin: str) -> StoredTable:
    names = view.array.dtype.names or ()
    return member_table([Member(name, Field(view, name)) for name in names], origin)


def member_table(members: list[Member], origin: str) -> StoredTable:
    columns: list[str] = []
    kinds = {}
    for name, field, names, kind in members:
        if names is None or len(names) != field.width:
            names = [name] if field.width == 1 else [f"{name}[{i}]" for i in range(field.width)]
        for column in names:
            if found := kind or _kind_of(column, field):
                kinds[len(columns)] = found
            columns.append(column)
    return StoredTable(
        Schema(origin, len(columns), columns, kinds), [item.field for item in members]
    )


def _kind_of(name: str, field: Field) -> Kind | None:
    if is_identifier(name.rpartition("/")[2]) and field.stored.kind != "V":
        return Kind.IDENTIFIER
    if field.stored.kind == "b":
        return Kind.OPTIONAL
    return None if field.numeric else Kind.TEXT
