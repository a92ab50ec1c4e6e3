"""Every input format. Where several would match a file, the first one reads it."""

from __future__ import annotations

from hpcluster.store.inputs.formats import (
    arff,
    delimited,
    documents,
    fits,
    hdf5,
    images,
    matrix_market,
    netcdf3,
    npy,
    parquet,
    svmlight,
    tiff,
    unread,
    vecs,
    word2vec,
    zarr,
)
from hpcluster.store.inputs.reader import Reader

READERS: list[Reader] = [
    vecs.READER,  # first, since its numbers may look like any signature
    hdf5.READER,
    netcdf3.READER,
    zarr.READER,
    npy.READER,
    parquet.READER,
    fits.READER,
    tiff.READER,
    images.READER,
    matrix_market.READER,
    documents.JSON_LINES,
    arff.READER,
    svmlight.READER,
    word2vec.READER,
    documents.WEIGHTED_TERMS,
    documents.PLAIN_TEXT,
    delimited.READER,
    *unread.READERS,
]
DEFAULT = delimited.READER  # for text that no other reader recognises
