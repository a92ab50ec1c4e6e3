"""An image as a row for each pixel."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.source import Description, working_dtype
from hpcluster.store.inputs.columns import Kind, Schema, choose
from hpcluster.store.inputs.converted.stream import BATCH_BYTES, Batch, Stream
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.options import InputOptions

_CHANNELS = {"R": "red", "G": "green", "B": "blue", "A": "alpha"}
_KEPT_MODES = ("RGB", "RGBA", "L", "LA", "I", "F")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pillow = require("PIL.Image", "images", f"reading the image {path}")
    try:
        with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
            image = pillow.open(path)
        with image:
            yield image
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _plain(image: Any) -> Any:
    """The image in grey or in red, green and blue, whatever its own colour model."""
    if image.mode in _KEPT_MODES or image.mode.startswith("I;"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def image_stream(path: Path, options: InputOptions, like: Description | None) -> Stream:
    with _opened(path) as image:
        (width, height), n_frames = image.size, getattr(image, "n_frames", 1)
        corner = _plain(image.crop((0, 0, 1, 1)))
    names = [_CHANNELS.get(band, "grey") for band in corner.getbands()]
    kinds = {len(names) - 1: Kind.OPTIONAL} if "alpha" in names else {}
    choice = choose(Schema(str(path), len(names), names, kinds), options, like)
    choice.about.image_shape, choice.about.has_ids = (height, width), False
    if n_frames > 1:
        choice.about.notes.append(f"only the first of the {n_frames} frames of {path} is read")
    markers = options.na_numbers()
    dtype = working_dtype(np.result_type(np.asarray(corner).dtype, *[np.float32] * bool(markers)))

    def batches() -> Iterator[Batch]:
        step = max(1, BATCH_BYTES // (4 * width))
        with _opened(path) as image:
            for top in range(0, height, step):
                strip = _plain(image.crop((0, top, width, min(top + step, height))))
                pixels = np.asarray(strip).reshape(-1, len(names))
                rows = pixels[:, choice.features]
                yield Batch(
                    mask_values(rows, markers, dtype) if markers else rows,
                    None if choice.weights is None else pixels[:, choice.weights],
                )

    return Stream(choice.about, len(choice.features), dtype, batches(), False, width * height)
