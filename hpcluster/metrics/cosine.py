"""One minus the cosine, which is half the squared distance between rows of length 1."""

from __future__ import annotations

from hpcluster.metrics.euclidean import Euclidean


class Cosine(Euclidean):
    name = "cosine"
    unit_length = True
    inertia_per_cost = 0.5
    cost_is_square = False
