"""Delta Lake. Its folders keep the files of deleted and rewritten rows beside the live ones."""

from __future__ import annotations

from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.inputs.partitions import partition_folders
from hpcluster.store.inputs.text import natural_key

_REMEDY = (
    "write it as plain Parquet, as with polars.scan_delta(FOLDER).sink_parquet('rows.parquet')"
)


def is_table(folder: Path) -> bool:
    return (folder / "_delta_log").is_dir()


def live_files(paths: list[Path]) -> tuple[list[Path], list[str]]:
    """The Parquet files to read for these files and tables, and notes for the user.

    A file that lies in a table is read only if the table's newest version holds it.
    """
    tables: dict[Path, dict[Path, None] | None] = {}
    files, notes = [], []
    for path in paths:
        root = path.absolute() if path.is_dir() else _root_above(path)
        if root not in tables:
            tables[root] = None
            if is_table(root):
                version, tables[root] = _newest(root)
                notes.append(f"the rows of version {version} of the Delta Lake table {root.name}")
        live = tables[root]
        if live is not None and path.is_dir():
            files += [path / name for name in live]
        elif live is None or path.absolute().relative_to(root) in live:
            files.append(path)
    return files, notes


def _root_above(file: Path) -> Path:
    return [file.absolute(), *partition_folders(file)][-1].parent


def _newest(root: Path) -> tuple[int, dict[Path, None]]:
    """The version's number, and its files in natural order, from the table's folder."""
    library = require("deltalake", "delta", f"reading the Delta Lake table {root}")
    try:
        table = library.DeltaTable(root)
        renamed = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        marked = "deletionVectors" in (table.protocol().reader_features or ())
        marked = marked and any(batch.num_rows for batch in table.deletion_vectors())
        names = [Path(name).resolve().relative_to(root.resolve()) for name in table.file_uris()]
    except (library.exceptions.DeltaError, OSError, ValueError) as error:
        raise InputError(f"cannot read the Delta Lake table {root} ({error}); {_REMEDY}") from error
    if renamed or marked:
        feature = "column mapping" if renamed else "deletion vectors"
        raise InputError(f"{root} is a Delta Lake table with {feature}; {_REMEDY}")
    return table.version(), dict.fromkeys(sorted(names, key=natural_key))
