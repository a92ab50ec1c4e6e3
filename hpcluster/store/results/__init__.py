"""The result file, as docs/results.md describes it. Reading needs no compiled code."""

from hpcluster.store.results.file import (
    ResultFile,
    is_result,
    open_result,
    read_result,
    result_from_bytes,
    result_to_bytes,
)
from hpcluster.store.results.layout import FORMAT_VERSION
from hpcluster.store.results.values import storable, to_json

__all__ = [
    "FORMAT_VERSION",
    "ResultFile",
    "is_result",
    "open_result",
    "read_result",
    "result_from_bytes",
    "result_to_bytes",
    "storable",
    "to_json",
]
