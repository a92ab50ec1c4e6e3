"""Label any rows with a fitted model, whichever algorithm made it."""

from __future__ import annotations

import dataclasses
from typing import Any

from hpcluster.errors import InputError
from hpcluster.kmeans.nearest import assign_rows, label_rows
from hpcluster.model import Model
from hpcluster.shard import Shard

SCORE = "score"  # the block state that holds each row's distance or outlier score
_KEPT_OPTIONS = ("metric", "missing", "scale", "rules", "seed")


def options_for(model: Model, trained_with: dict[str, Any]) -> dict[str, Any]:
    """The options under which new rows are prepared as the training rows were."""
    kept = {name: trained_with[name] for name in _KEPT_OPTIONS if name in trained_with}
    return kept | {"n_clusters": len(model.centers), "metric": model.metric}


def score_name(model: Model) -> str:
    return "outlier_scores" if model.algorithm == "clubs" else "distances"


def assign_with(shard: Shard, model: Model) -> None:
    """Collective. Only set the blocks' labels."""
    if model.algorithm == "kmeans":
        assign_rows(shard, model.centers, model.metric)
    else:
        label_with(shard, model)


def label_with(shard: Shard, model: Model, scores: bool = False) -> Model:
    """Collective. Set the blocks' labels; returns the model with these rows' sizes and inertia."""
    if model.algorithm == "kmeans":
        sizes, inertia = label_rows(shard, model.centers, model.metric, scores)
    else:
        raise InputError(f"this version cannot label rows with a result of {model.algorithm}")
    return dataclasses.replace(model, sizes=sizes, inertia=inertia)
