"""TIFF and GeoTIFF, of any bands, depth and pages, read in place by strips or tiles."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.inputs.direct.fields import Field, feature_axes, row_view
from hpcluster.store.inputs.direct.handles import damage_named
from hpcluster.store.inputs.direct.tables import matrix_table
from hpcluster.store.inputs.formats.images import image_stream
from hpcluster.store.inputs.formats.tiff.geo import georeference, nodata_coding
from hpcluster.store.inputs.formats.tiff.pages import MaskedArray, stacked_pages
from hpcluster.store.inputs.reader import Opened, Reader, Request

_AXIS_NAMES = {"Y": "y", "X": "x", "Z": "z", "T": "time", "S": "band", "C": "channel"}
_MOST_BANDS_AS_WIDTH = 32


def _open(path: Path, request: Request) -> Opened:
    import tifffile

    with damage_named(path), _logged_damage(), tifffile.TiffFile(path) as file:
        images = _chosen_images(file, path, request.options.dataset)
        page = images[0].keyframe
        if len(file.pages) == 1 and _is_for_display(page, request):
            stream = image_stream(path, request)
            stream.about.grid = georeference(page)
            return stream
        array, letters = stacked_pages(images, path, request.handles)
        size = (page.imagelength, page.imagewidth)
        if masks := [it for it in file.series if it.keyframe.is_mask and it.shape == size]:
            mask, _ = stacked_pages(masks[:1], path, request.handles)
            array = MaskedArray(array, mask, (letters.index("Y"), letters.index("X")))
        # tifffile writes an array of height × width × bands as pages that are a few pixels wide.
        narrow = array.shape[-1] <= min(_MOST_BANDS_AS_WIDTH, min(array.shape[:-1]) - 1)
        if images[0].kind == "shaped" and letters == "QYX" and narrow:
            letters = "YXS"
        names = _axis_names(letters)
        axes = tuple(axis for axis, letter in enumerate(letters) if letter in "SC")
        if request.options.feature_axis:
            axes = feature_axes(request.options.feature_axis, names, str(path))
        field = Field(row_view(array, axes, names=names), coding=nodata_coding(page))
        only_bands = all(letters[axis] == "S" for axis in axes)
        table = matrix_table(
            field, str(path), _band_names(page, field.width) if only_bands else None
        )
        table.grid = georeference(page)
        if len(names) > 2:
            table.notes = [f"the axes of {path} are {', '.join(names)}", *table.notes]
    return DenseSource(table, request.options, request.like)


@contextmanager
def _logged_damage() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with the pages before it."""
    logger, records = logging.getLogger("tifffile"), BufferingHandler(sys.maxsize)
    logger.addHandler(records)
    try:
        yield
    finally:
        logger.removeHandler(records)
    for record in records.buffer:
        if record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
            raise ValueError(record.getMessage())


def _chosen_images(file: Any, path: Path, dataset: str | None) -> list[Any]:
    """The series of pages that make up the input, without thumbnails and masks."""
    images = [it for it in file.series if not (it.keyframe.is_reduced or it.keyframe.is_mask)]
    if not images:
        raise InputError(f"{path} holds no image; it may be cut short")
    if dataset is not None and dataset.isdecimal() and int(dataset) < len(images):
        return [images[int(dataset)]]
    if dataset is None and len({(item.shape, item.keyframe.hash) for item in images}) == 1:
        return images
    listing = "".join(f"\n  {n}  {it.shape} {it.dtype}" for n, it in enumerate(images[:40]))
    raise InputError(f"{path} holds images of several kinds; choose one with --dataset:{listing}")


def _is_for_display(page: Any, request: Request) -> bool:
    """Whether the stored values are not the colours, which Pillow then works out."""
    model = page.photometric.name
    if model in ("SEPARATED", "CIELAB"):  # their bands are data, unless a model wants colours
        return request.like is not None and "red" in (request.like.columns or ())
    inverted = model == "MINISWHITE" and page.bitspersample <= 8 and page.samplesperpixel == 1
    return model == "PALETTE" or page.bitspersample == 1 or inverted


def _axis_names(letters: str) -> list[str]:
    names: list[str] = []
    for axis, letter in enumerate(letters):
        name = _AXIS_NAMES.get(letter, "page")
        names.append(f"{name}{axis}" if name in names else name)
    return names


def _band_names(page: Any, n_bands: int) -> list[str]:
    names = [f"band{number}" for number in range(1, n_bands + 1)]
    if page.photometric.name in ("RGB", "YCBCR") and n_bands >= 3:
        names[:3] = "red", "green", "blue"
    elif n_bands == 1 or (n_bands == 2 and any(page.extrasamples)):
        names[0] = "grey"
    if n_bands in (2, 4) and any(page.extrasamples):
        names[-1] = "alpha"
    return names


READER = Reader(
    name="TIFF",
    open=_open,
    endings=(".tif", ".tiff", ".btf"),
    signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    incidental=True,
    has_datasets=True,
    modules=("tifffile", "imagecodecs"),
    extra="images",
)
