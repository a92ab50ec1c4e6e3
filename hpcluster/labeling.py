"""Label any rows with a fitted model, whichever algorithm made it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.kmeans.nearest import assign_rows, label_and_tally, label_rows, own_costs
from hpcluster.metrics import METRICS
from hpcluster.model import Model
from hpcluster.shard.shard import Block, Shard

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
        shard.map(_block_labeler(shard, model, scores=False))


def label_with(shard: Shard, model: Model, scores: bool = False) -> Model:
    """Collective. Set the blocks' labels; returns the model with these rows' sizes and inertia."""
    if model.algorithm == "kmeans":
        sizes, inertia = label_rows(shard, model.centers, model.metric, scores)
    else:
        sizes, inertia = _label_with_outliers(shard, model, scores)
    attributes = dict(model.attributes)
    if "n_outliers" in attributes:
        attributes["n_outliers"] = shard.n_samples - int(sizes.sum())
    return dataclasses.replace(model, sizes=sizes, inertia=inertia, attributes=attributes)


def _block_labeler(shard: Shard, model: Model, scores: bool) -> Callable[[Block], None]:
    if model.algorithm == "clubs":
        from hpcluster.clubs.labeling import block_labeler

        return block_labeler(model, scores)
    if model.algorithm == "pic":
        from hpcluster.pic import labeling

        return labeling.block_labeler(shard, model.arrays, scores)
    raise InputError(f"this version cannot label rows with a result of {model.algorithm}")


def _label_with_outliers(shard: Shard, model: Model, scores: bool) -> tuple[np.ndarray, float]:
    """Collective. The sizes and inertia of the rows that are not labelled -1."""
    set_labels, metric = _block_labeler(shard, model, scores), METRICS[model.metric]

    def label(block: Block) -> np.ndarray:
        set_labels(block)
        costs = own_costs(block.rows, np.maximum(block.labels, 0), model.centers, metric)
        costs[block.labels < 0] = 0
        return costs

    return label_and_tally(shard, len(model.centers), metric, label)
