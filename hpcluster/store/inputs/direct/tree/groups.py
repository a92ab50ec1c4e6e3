"""A branch as a table: one variable for each column, or for each few columns."""

from __future__ import annotations

from hpcluster.core.errors import InputError
from hpcluster.source import Description
from hpcluster.store.inputs.columns import Kind, shortened
from hpcluster.store.inputs.direct.coding import text_of
from hpcluster.store.inputs.direct.dimensions import arranged
from hpcluster.store.inputs.direct.fields import Field, RowView
from hpcluster.store.inputs.direct.sources import StoredTable
from hpcluster.store.inputs.direct.tables import Member, member_table
from hpcluster.store.inputs.direct.tree.conventions import is_matlab_object
from hpcluster.store.inputs.direct.tree.nodes import Branch, Variable
from hpcluster.store.inputs.direct.tree.search import true_shape
from hpcluster.store.inputs.direct.tree.variables import flat_field, grid_of, matrix_field
from hpcluster.store.inputs.options import InputOptions


def group_table(branch: Branch, options: InputOptions, like: Description | None) -> StoredTable:
    order = [text_of(name) for name in branch.attrs.get("column-order", ())]
    asked = options.columns or (like and like.columns) or ()
    stems = dict.fromkeys(item.partition("[")[0] for item in asked)
    wanted = [name for name in stems if branch.variable(name)]
    variables = _variables(branch, [*order, *branch.names(), *wanted], wanted)
    # The variable with the most dimensions decides which of them are rows.
    named = [it for name, it in variables.items() if name in (wanted or variables) and all(it.dims)]
    lead = max(named, key=lambda item: len(item.dims), default=None)
    lead_view = lead and _own_field(lead, options, like).view
    members = []
    for name, variable in variables.items():
        try:
            field = _aligned(variable, lead_view, name in wanted) if lead_view else None
            field = field or _own_field(variable, options, like)
        except InputError:
            if wanted and name not in wanted:
                continue
            raise
        is_index = name == branch.attribute("_index")
        members.append(Member(name, field, kind=Kind.IDENTIFIER if is_index else None))
    used = [item for item in members if (item.name in wanted if wanted else item.field.numeric)]
    lengths = {item.field.view.n_rows for item in used}
    if len(lengths) > 1:
        sizes = shortened([f"{item.name} ({item.field.view.n_rows:,})" for item in used])
        raise InputError(
            f"the datasets of {branch} differ in their number of rows: {sizes}; "
            "choose some with --columns, or one with --dataset"
        )
    table = member_table([m for m in members if m.field.view.n_rows in lengths], str(branch))
    table.grid = grid_of(lead, like) if lead else None
    if unread := [name for name in order if name not in (item.name for item in members)]:
        table.notes.append(f"categorical or nullable, and so not read: {shortened(unread)}")
    return table


def _variables(branch: Branch, names: list[str], wanted: list[str]) -> dict[str, Variable]:
    """Those that may be columns. Others of any shape may lie in the branch, if some are wanted."""
    found = {}
    length = true_shape(branch[wanted[0]])[:1] if wanted else None
    for name in dict.fromkeys(names):
        variable = branch.variable(name)
        if not variable or not variable.shape or variable.dtype.names or is_matlab_object(variable):
            continue
        is_data = not variable.is_dimension and variable.attribute("MATLAB_class") != "char"
        if name in wanted or (is_data and length in (None, true_shape(variable)[:1])):
            found[name] = variable
    return found


def _own_field(variable: Variable, options: InputOptions, like: Description | None) -> Field:
    return matrix_field(variable, options.feature_axis if len(variable.shape) > 1 else (), like)


def _aligned(variable: Variable, lead: RowView, may_broadcast: bool) -> Field | None:
    """The variable with the rows of `lead`, if its dimensions' names tell how."""
    flat = flat_field(variable)
    names = flat.view.names
    axes = {name: axis for axis, name in enumerate(names) if name in lead.row_dims}
    if not names or any(variable.shape[axis] != lead.row_dims[n] for n, axis in axes.items()):
        return None
    if len(axes) < len(lead.row_dims) and not (may_broadcast and set(names) <= set(lead.names)):
        return None
    columns = dict.fromkeys(n for n in (*lead.column_dims, *names) if n in names and n not in axes)
    return arranged(flat, lead.row_dims, axes, tuple(map(names.index, columns)))
