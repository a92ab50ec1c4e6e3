"""Complete an opened input with its mask and column weights, wherever they lie."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.source import Source
from hpcluster.store.inputs.checked import CheckedSource
from hpcluster.store.inputs.direct.companions import attach_column_weights, attach_mask
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import FileSource
from hpcluster.store.inputs.fingerprint import fingerprint
from hpcluster.store.inputs.formats.npy import npy_values
from hpcluster.store.inputs.options import InputOptions


def attach_files(source: FileSource, options: InputOptions, handles: Handles) -> None:
    """Add the mask and the column weights that are .npy files."""
    for name, attach in (
        (options.mask, attach_mask),
        (options.column_weights, attach_column_weights),
    ):
        if name and name.lower().endswith(".npy") and source.n_samples:
            if not Path(name).is_file():
                raise InputError(f"{name} does not exist")
            handles.version.record([Path(name)])
            attach(source, npy_values(Path(name), handles), name)
            _mark(source, attach.__name__, fingerprint([Path(name)], None))
        elif name:
            _mark(source, name, attach.__name__)
    if options.column_weights and source.n_samples and source.about.column_weights is None:
        raise InputError(
            f"--column-weights: {source.about.name} has no dataset {options.column_weights!r}; "
            "name one, or a .npy file"
        )


def attach_other_mask(
    source: CheckedSource,
    paths: list[Path],
    options: InputOptions,
    group: Group,
    open_other: Callable[[list[Path], InputOptions], CheckedSource],
) -> None:
    """Collective. A mask that is a column of the input, or another file, is opened as an input."""
    name = options.mask
    if not name or source.masked or source.about.column_mask is not None or options.dry_run:
        return
    plain = replace(options, mask=None, column_weights=None, weights=None, ids=None, exclude=())
    try:
        if Path(name).suffix and group.on_root(Path(name).exists):
            own = InputOptions(
                feature_axis=("none",), scratch=options.scratch, budget=options.budget
            )
            mask = open_other([Path(name)], own)
        elif dataset := source.about.recipe.get("mask"):  # a converted copy does not hold it
            mask = open_other(
                paths, replace(plain, dataset=dataset, columns=(), feature_axis=("none",))
            )
        else:
            mask = open_other(paths, replace(plain, columns=(name,)))
    except InputError as error:
        raise InputError(f"--mask {name}: {str(error).removeprefix('--columns: ')}") from error
    shapes = {item.about.grid.row_shape for item in (source, mask) if item.about.grid}
    if mask.sparse or (mask.n_samples, mask.n_features) != (source.n_samples, 1) or len(shapes) > 1:
        raise InputError(
            f"--mask {name} has {mask.n_samples:,} × {mask.n_features:,} values, which do not lie "
            f"as the {source.n_samples:,} rows of {source.about.name} do; give one value a row"
        )
    source.set_mask(mask)
    source.files = list(dict.fromkeys(source.files + mask.files))
    _mark(source, mask.about.fingerprint)


def check_column_weights(source: Source, name: str | None) -> None:
    weights = source.about.column_weights
    if weights is None:
        return
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        label = source.about.columns[bad[0]] if source.about.columns else bad[0]
        raise InputError(
            f"--column-weights {name} is {weights[bad[0]]} for column {label}; "
            "weights must be numbers of 0 or more"
        )
    if not weights.any():
        raise InputError(f"--column-weights {name} is 0 for every column; give some a weight")


def _mark(source: Source, *facts: str) -> None:
    """Make the fingerprint cover one more choice."""
    text = repr((source.about.fingerprint, *facts))
    source.about.fingerprint = hashlib.sha256(text.encode()).hexdigest()[:32]
    source.about.former_fingerprint = ""
