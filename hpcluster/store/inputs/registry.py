"""Every input format. Where several would match a file, the first one reads it."""

from __future__ import annotations

from hpcluster.store.inputs.formats import (
    delimited,
    documents,
    hdf5,
    images,
    npy,
    parquet,
    svmlight,
    unread,
    vecs,
)
from hpcluster.store.inputs.reader import Reader

READERS: list[Reader] = [
    vecs.READER,  # first, since its numbers may look like any signature
    hdf5.READER,
    npy.READER,
    parquet.READER,
    images.READER,
    documents.JSON_LINES,
    svmlight.READER,
    documents.WEIGHTED_TERMS,
    documents.PLAIN_TEXT,
    delimited.READER,
    *unread.READERS,
]
DEFAULT = delimited.READER  # for text that no other reader recognises
