"""Images, as a row for each pixel."""

from __future__ import annotations

from hpcluster.store.inputs.converted.images import image_stream
from hpcluster.store.inputs.reader import Reader

_ENDINGS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".ppm", ".pgm")

READER = Reader(
    name="an image",
    open=lambda path, request: image_stream(path, request.options, request.like),
    endings=_ENDINGS,
    signatures=(b"\x89PNG", b"\xff\xd8\xff"),
    recognizes=lambda head: head.ending in _ENDINGS,
    incidental=True,
    modules=("PIL.Image",),
    extra="images",
)
