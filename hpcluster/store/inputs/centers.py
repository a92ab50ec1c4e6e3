"""Starting centres from a file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.results import open_result


def read_centers(name: str, seedings: Iterable[str]) -> np.ndarray:
    """The (k, d) float64 centres in a .npy or result file, in the input's units."""
    path = Path(name)
    if not path.is_file():
        raise InputError(f"--init {name} is no file, nor one of {', '.join(seedings)}")
    if path.suffix.lower() == ".npy":
        try:
            centers = np.load(path)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"cannot read the centres in {path}: {error}") from error
    else:
        with open_result(path) as file:
            centers = file.result(with_sample=False).centers
    if centers.ndim not in (1, 2) or not centers.size or centers.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {centers.dtype} of shape {centers.shape}; "
            "--init needs numbers, with a row for each centre"
        )
    if not np.isfinite(centers).all():
        raise InputError(f"a centre in {path} is NaN or infinite; fix or remove it")
    return np.ascontiguousarray(centers.reshape(len(centers), -1), np.float64)
