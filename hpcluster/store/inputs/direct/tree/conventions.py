"""Where the conventions of other programs keep a matrix's identifiers and column names."""

from __future__ import annotations

import json

import numpy as np

from hpcluster.core.grid import Grid
from hpcluster.source import Description
from hpcluster.store.inputs.columns import is_identifier
from hpcluster.store.inputs.direct.coding import text_of
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable

# The root attribute in which a converted file keeps the rest of its description, as JSON.
DESCRIPTION = "hpcluster_input"
GRID = "/#grid"  # its coordinates; the search for a matrix passes over such a name
_ANNDATA_ROWS = ("X", "layers", "raw", "raw.X", "obsm", "obsp")
_ANNDATA_COLUMNS = {"X": "/var", "layers": "/var", "raw": "/raw/var", "raw.X": "/raw.var"}
_LOOM_CELLS = ("CellID", "obs_names", "cell_names", "CellName", "Barcode")
_LOOM_GENES = ("Gene", "var_names", "gene_names", "Accession")


def is_matlab(node: Node) -> bool:
    return "MATLAB_class" in node.attrs


def is_matlab_object(node: Node) -> bool:
    """A table, string array or other object. Its dataset holds only a handle to the content."""
    return "MATLAB_object_decode" in node.attrs


def is_loom(node: Node) -> bool:
    """Whether this is a Loom file's matrix or one of its layers, which are genes × cells."""
    if node.name != "/matrix" and not node.name.startswith("/layers/"):
        return False
    return all(isinstance(node.get(name), Branch) for name in ("/row_attrs", "/col_attrs"))


def is_converted(node: Node) -> bool:
    return node.name == "/data" and DESCRIPTION in node.root.attrs


def index_of(frame: Node | None) -> Node | None:
    """The index of an AnnData frame. In old files that is the first member of its records."""
    if isinstance(frame, Branch):
        frame = frame.get(frame.attribute("_index") or "_index")
    return frame.get("values") if isinstance(frame, Branch) else frame


def find_ids(node: Node, n_rows: int) -> Variable | None:
    """The variable beside a matrix that names its rows."""
    if node.parent is None:
        return None
    places = [node.get("barcodes")]
    if node.name.split("/")[1] in _ANNDATA_ROWS:
        places.insert(0, index_of(node.get("/obs")))
    if is_loom(node):
        places += [node.get(f"/col_attrs/{name}") for name in _LOOM_CELLS]
    places += [node.parent.child(name) for name in node.parent.names() if is_identifier(name)]
    fitting = (it for it in places if isinstance(it, Variable) and it.identity != node.identity)
    return next((item for item in fitting if item.shape == (n_rows,) and item.has_values), None)


def find_names(node: Node, width: int) -> list[str] | None:
    """The names of a matrix's columns."""
    for name in ("columns", "column_names"):
        if len(values := np.ravel(node.attrs.get(name, []))) == width:
            return [text_of(value) for value in values]
    places = [node.parent and node.parent.get("columns")]
    places += [node.get("features/name"), node.get("gene_names")]
    if frame := _ANNDATA_COLUMNS.get(node.name.split("/")[1]):
        places.append(index_of(node.get(frame)))
    if is_loom(node):
        places += [node.get(f"/row_attrs/{name}") for name in _LOOM_GENES]
    for item in places:
        fits = isinstance(item, Variable) and item.shape == (width,)
        if fits and isinstance(item, Variable) and (item.dtype.names or item.dtype.kind in "SOU"):
            return item.texts()
    return None


def restore_description(node: Node, about: Description) -> None:
    """Add what a converted file remembers of the input that it came from."""
    if not is_converted(node):
        return
    saved = json.loads(node.root.attribute(DESCRIPTION))
    about.documents = saved["documents"]
    about.image_shape = saved["image_shape"] and tuple(saved["image_shape"])
    about.recipe = saved["recipe"] | about.recipe
    if "grid" in saved:
        stored = node.get(GRID)
        count = len(stored.names()) if isinstance(stored, Branch) else 0
        parts = filter(None, (node.variable(f"{GRID}/{number}") for number in range(count)))
        about.grid = Grid.unpack(saved["grid"], [part.native_values() for part in parts])
        if (chosen := about.recipe.get("positions")) is not None and about.grid.column_dims:
            about.grid.places = chosen if about.grid.places is None else about.grid.places[chosen]
    if idf := node.variable("/idf"):
        about.recipe["idf"] = idf.values()[about.recipe.get("positions", slice(None))]
