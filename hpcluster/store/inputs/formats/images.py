"""PNG, JPEG and the other images that Pillow reads, as a row for each pixel."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.core.grid import Grid
from hpcluster.shard.memory.needs import require_room
from hpcluster.source import working_dtype
from hpcluster.store.inputs.columns import Kind, Schema, choose
from hpcluster.store.inputs.converted.stream import BATCH_BYTES, Batch, Stream
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.reader import Reader, Request

_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".ppm", ".pgm")
_CHANNELS = {
    1: ["grey"],
    2: ["grey", "alpha"],
    3: ["red", "green", "blue"],
    4: ["red", "green", "blue", "alpha"],
}
_KEPT_MODES = ("RGB", "RGBA", "L", "LA", "I", "F")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pillow = require("PIL.Image", "images", f"reading the image {path}")
    try:
        with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
            image = pillow.open(path)
        with image:
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, RuntimeError, pillow.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _plain(image: Any) -> Any:
    """The image in grey or in red, green and blue, whatever its own colour model."""
    if image.mode in _KEPT_MODES or image.mode.startswith("I;"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _pixel_bytes(image: Any) -> int:
    """In Pillow's memory, which pads a pixel of several bands to four bytes."""
    return 1 if image.mode in ("1", "L", "P") else 4


def _deep_pixels(image: Any, path: Path) -> np.ndarray | None:
    """The pixels of a colour image of 16 bits, of which Pillow would keep only 8."""
    if len(image.getbands()) == 1 or image.format not in ("PNG", "PPM"):
        return None
    codec, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and ";16" in arguments:
        return require("imagecodecs", "images", f"reading {path}").png_decode(path.read_bytes())
    if image.format == "PPM" and codec != "raw" and arguments[-1] > np.iinfo(np.uint8).max:
        if codec != "ppm":
            raise InputError(f"{path} is a PPM of 16 bits in plain text; convert it with pnmtopng")
        shape = (image.height, image.width, 3)
        return np.fromfile(path, ">u2", prod(shape), offset=offset).reshape(shape)
    return None


def _strips(path: Path, n_lines: int) -> Iterator[np.ndarray]:
    """The image, some lines at a time, as lines × pixels × channels."""
    with _opened(path) as image:
        deep = _deep_pixels(image, path)
        for top in range(0, image.height, n_lines):
            box = (0, top, image.width, min(top + n_lines, image.height))
            strip = _plain(image.crop(box)) if deep is None else deep[top : top + n_lines]
            yield np.atleast_3d(strip)


def image_stream(path: Path, request: Request) -> Stream:
    with _opened(path) as image:
        (width, height), n_frames = image.size, getattr(image, "n_frames", 1)
        need = width * height * _pixel_bytes(image)
    require_room(need, request.options.budget, f"decoding {path}", "save it as TIFF")
    line = next(_strips(path, 1))
    names = _CHANNELS[line.shape[2]]
    kinds = {len(names) - 1: Kind.OPTIONAL} if "alpha" in names else {}
    choice = choose(Schema(str(path), len(names), names, kinds), request.options, request.like)
    about = choice.about
    about.image_shape, about.has_ids = (height, width), False
    about.grid = Grid({"y": height, "x": width})
    if n_frames > 1:
        about.notes.append(f"only the first of the {n_frames} frames of {path} is read")
    markers = request.options.na_numbers()
    dtype = working_dtype(np.result_type(line.dtype, *[np.float32] * bool(markers)))

    def batches() -> Iterator[Batch]:
        for strip in _strips(path, max(1, BATCH_BYTES // (4 * width))):
            pixels = strip.reshape(-1, len(names))
            rows = pixels[:, choice.features]
            yield Batch(
                mask_values(rows, markers, dtype) if markers else rows,
                None if choice.weights is None else pixels[:, choice.weights],
            )

    return Stream(about, len(choice.features), dtype, batches(), False, width * height)


READER = Reader(
    name="an image",
    open=image_stream,
    endings=_ENDINGS,
    signatures=(b"\x89PNG", b"\xff\xd8\xff"),
    recognizes=lambda head: head.ending in _ENDINGS,
    incidental=True,
    modules=("PIL.Image",),
    extra="images",
)
