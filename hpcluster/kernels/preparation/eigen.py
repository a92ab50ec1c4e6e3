"""The steps of a symmetric eigensolver, whose bits, unlike LAPACK's, depend on no processor.

Householder reflections make the matrix tridiagonal, and implicit QL sweeps make that diagonal
(Golub and Van Loan, Matrix Computations, section 8.3). Each call does one short step, so that its
caller can stop between two.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, kernel
from hpcluster.kernels.base.simd import get, put

_SUMS = 8  # partial sums of a dot product, on any processor
_EPSILON = 2.0**-52
_NEGLIGIBLE = 1e-140  # beside a greatest entry of 1; its square still is a normal number
_MOST_SWEEPS = 60  # for one eigenvalue; two or three are usual


@bare
def _dot(first: np.ndarray, at: int, second: np.ndarray, other: int, count: int) -> float:
    sums, whole = simd.splat(0.0, _SUMS), count - count % _SUMS
    for done in range(0, whole, _SUMS):
        sums += simd.load(first, at + done, _SUMS) * simd.load(second, other + done, _SUMS)
    total = simd.total(sums)
    for done in range(whole, count):
        total += get(first, at + done) * get(second, other + done)
    return total


@bare
def _subtract(
    target: np.ndarray, at: int, factor: float, source: np.ndarray, other: int, count: int
) -> None:
    for done in range(count):
        put(target, at + done, get(target, at + done) - factor * get(source, other + done))


@kernel
def orthogonalize(vectors: np.ndarray, row: int) -> float:
    """Take from one row its parts along the earlier, orthonormal rows. Returns its new length."""
    d = vectors.shape[1]
    for earlier in range(row):
        along = _dot(vectors, row * d, vectors, earlier * d, d)
        _subtract(vectors, row * d, along, vectors, earlier * d, d)
    return math.sqrt(_dot(vectors, row * d, vectors, row * d, d))


@kernel
def reflect(matrix: np.ndarray, vectors: np.ndarray, row: int, work: np.ndarray) -> float:
    """Clear a row beyond the entry beside its diagonal, and return that entry.

    The reflection is applied to the later rows and columns, and to the rows of `vectors`.
    """
    n, width = len(matrix), vectors.shape[1]
    first, count = row + 1, n - row - 1
    normal, lead = row * n + first, matrix[row, first]
    rest = _dot(matrix, normal + 1, matrix, normal + 1, count - 1)
    if rest <= _NEGLIGIBLE**2:
        return lead
    length = math.copysign(math.sqrt(lead * lead + rest), lead)
    matrix[row, first] = lead + length
    factor = 1 / (length * (lead + length))
    for at in range(count):
        work[at] = factor * _dot(matrix, (first + at) * n + first, matrix, normal, count)
    _subtract(work, 0, factor / 2 * _dot(work, 0, matrix, normal, count), matrix, normal, count)
    for at in range(count):
        _subtract(matrix, (first + at) * n + first, get(matrix, normal + at), work, 0, count)
        _subtract(matrix, (first + at) * n + first, work[at], matrix, normal, count)
    for at in range(width):
        work[at] = 0.0
    for at in range(count):
        _subtract(work, 0, -factor * get(matrix, normal + at), vectors, (first + at) * width, width)
    for at in range(count):
        _subtract(vectors, (first + at) * width, get(matrix, normal + at), work, 0, width)
    return -length


@kernel
def isolate(diagonal: np.ndarray, beside: np.ndarray, vectors: np.ndarray, row: int) -> None:
    """Sweep a tridiagonal matrix until diagonal[row] is an eigenvalue, as the earlier ones are."""
    n, width = len(diagonal), vectors.shape[1]
    for _ in range(_MOST_SWEEPS):
        end = row
        while end < n - 1 and abs(beside[end]) > max(
            _EPSILON * (abs(diagonal[end]) + abs(diagonal[end + 1])), _NEGLIGIBLE
        ):
            end += 1
        if end == row:
            return
        half = (diagonal[row + 1] - diagonal[row]) / (2 * beside[row])
        root = math.copysign(math.sqrt(half * half + 1), half)
        pivot = diagonal[end] - diagonal[row] + beside[row] / (half + root)  # Wilkinson's shift
        sine, cosine, carried = 1.0, 1.0, 0.0
        for at in range(end - 1, row - 1, -1):
            bulge, coupling = sine * beside[at], cosine * beside[at]
            radius = beside[at + 1] = math.sqrt(bulge * bulge + pivot * pivot)
            sine, cosine = (bulge / radius, pivot / radius) if radius else (0.0, 1.0)
            pivot = diagonal[at + 1] - carried
            turned = (diagonal[at] - pivot) * sine + 2 * cosine * coupling
            carried = sine * turned
            diagonal[at + 1], pivot = pivot + carried, cosine * turned - coupling
            for place in range(at * width, (at + 1) * width):
                upper, lower = get(vectors, place), get(vectors, place + width)
                put(vectors, place, cosine * upper - sine * lower)
                put(vectors, place + width, sine * upper + cosine * lower)
        diagonal[row] -= carried
        beside[row], beside[end] = pivot, 0.0
