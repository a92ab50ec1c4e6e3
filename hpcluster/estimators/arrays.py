"""From what Python callers pass to a `Source`, with no scan or copy that can be avoided.

Values are not checked here: the shard does that as it reads them.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.source import ArraySource, Csr, Rows, working_dtype


def as_rows(estimator: Any, X: Any, reset: bool) -> Rows:
    """Check X's form against the estimator's, or with `reset` make it the estimator's."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"
    if plain and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return _writable(X)
    X = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        ensure_all_finite=False,
        ensure_min_samples=int(estimator.comm is None),
    )
    return _as_csr(X) if sparse.issparse(X) else _writable(np.asarray(X))


def _as_csr(matrix: Any) -> Csr:
    if matrix.shape[1] > np.iinfo(np.int32).max:
        raise InputError(f"X has {matrix.shape[1]:,} columns; the most is 2,147,483,647")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    data = np.ascontiguousarray(matrix.data[: matrix.nnz], working_dtype(matrix.dtype, True))
    indices = np.ascontiguousarray(matrix.indices[: matrix.nnz], np.int32)
    indptr = np.ascontiguousarray(matrix.indptr, np.int64)
    return Csr(_writable(data), _writable(indices), _writable(indptr), matrix.shape)


def _writable(array: np.ndarray) -> np.ndarray:
    """The same memory. Nothing writes to it, but read-only types would compile all anew."""
    if array.flags.writeable:
        return array
    interface = array.__array_interface__
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        return np.full(n_rows, sample_weight, np.float64)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        order="C",
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}")
    return _writable(weights)


def as_column_weights(given: Any, n_columns: int) -> np.ndarray | None:
    if given is None:
        return None
    weights = check_array(
        given, ensure_2d=False, dtype=np.float64, copy=True, input_name="column_weights"
    )
    if weights.shape != (n_columns,):
        raise InputError(f"column_weights.shape == {weights.shape}, expected {(n_columns,)}")
    if weights.min() < 0 or not weights.any():
        raise InputError("column_weights must be 0 or more, and not all 0")
    return weights


class _Part(NamedTuple):
    n_rows: int
    form: str
    dtype: np.dtype
    n_nonzero: int
    weighted: bool


def as_source(rows: Rows, weights: np.ndarray | None, group: Group) -> ArraySource:
    """Collective. The ranks' rows as one matrix, in rank order."""
    source = ArraySource(rows, weights)
    if group.size == 1:
        return source
    form = f"{'sparse' if source.sparse else 'dense'} with {source.n_features} columns"
    mine = _Part(source.n_samples, form, source.dtype, source.n_nonzero, source.weighted)
    parts = group.gather_all(mine)
    for rank, part in enumerate(parts):
        if part.form != parts[0].form:
            raise InputError(f"X is {parts[0].form} on rank 0, but {part.form} on rank {rank}")
    dtype = np.result_type(*([part.dtype for part in parts if part.n_rows] or [np.dtype(float)]))
    if isinstance(rows, Csr):
        rows = rows._replace(data=rows.data.astype(dtype, copy=False))
    if weights is None and any(part.weighted for part in parts):
        weights = np.ones(mine.n_rows)
    counts = [part.n_rows for part in parts]
    source = ArraySource(rows, weights, sum(counts[: group.rank]), sum(counts))
    source.dtype, source.n_nonzero = dtype, sum(part.n_nonzero for part in parts)
    return source
