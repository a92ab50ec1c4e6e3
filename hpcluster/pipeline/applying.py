"""From a model and new rows to their labels."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import ExitStack

import numpy as np

from hpcluster.algorithms import algorithm_of
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.kmeans.memory import search_needs
from hpcluster.kmeans.nearest import label_and_tally
from hpcluster.metrics import METRICS
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.pipeline.labelled import Labelled
from hpcluster.preparation import Preparation
from hpcluster.result import Result
from hpcluster.shard.memory.needs import Capacity
from hpcluster.shard.memory.plan import MemoryPlan, plan_memory
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Source


def apply(
    result: Result,
    source: Source,
    resources: Resources,
    group: Group,
    monitor: Monitor | None = None,
    *,
    missing: str | None = None,
    scores: bool = False,
    tally: bool = True,
) -> Labelled:
    """Collective. Label the rows of `source` with a fitted model.

    `missing` replaces the fit's choice. With `scores`, each row's distance or outlier score is
    kept too. With `tally`, the model that comes back has these rows' sizes and inertia.
    """
    algorithm, model = algorithm_of(result), result.model
    parts, watcher = algorithm.unpack(model), monitor or Monitor()
    with ExitStack() as on_failure:
        with watcher.phase("reading"):
            shard = open_rows(result, source, resources, group, monitor, missing)
        on_failure.callback(shard.close)
        watcher.listener.note(shard.source.describe_reading())
        with watcher.phase("labelling"):
            label = algorithm.labeler(parts, shard, scores)
            if tally or scores:
                metric = METRICS[model.metric]
                sizes, inertia = label_and_tally(shard, model.centers, metric, label, scores)
                attributes = dict(model.attributes)
                if "n_outliers" in attributes:
                    attributes["n_outliers"] = shard.n_samples - int(sizes.sum())
                model = dataclasses.replace(
                    model, sizes=sizes, inertia=inertia, attributes=attributes
                )
            else:
                shard.map(label)
        on_failure.pop_all()
    options = result.options | vars(shard.preparation.options) | vars(resources)
    return Labelled(shard, model, options, watcher, result.prepared)


def open_rows(
    result: Result,
    source: Source,
    resources: Resources,
    group: Group,
    monitor: Monitor | None = None,
    missing: str | None = None,
) -> Shard:
    """Collective. New rows, checked against the model and prepared as its own rows were."""
    source = algorithm_of(result).labelled(source, result, resources, group, monitor or Monitor())
    needs = functools.partial(search_needs, len(result.model.centers))
    return Shard(source, group, resources, _checked(result, source, missing), needs, monitor)


def plan_apply(result: Result, source: Source, resources: Resources, group: Group) -> MemoryPlan:
    """Collective. The checks and the memory plan of `apply`."""
    source = algorithm_of(result).labelled(source, result, resources, group, Monitor())
    capacity = Capacity(source, group, resources, _checked(result, source, None))
    return plan_memory(capacity, search_needs(len(result.model.centers), capacity))


def with_centers(result: Result, centers: np.ndarray) -> Result:
    """The result with other centres, which are given in the input's columns and units.

    A cluster's mean row stands for its centre as it was fitted, so that reordering is exact.
    """
    options = PreparationOptions(**PreparationOptions.among(result.options))
    fitted = Preparation.restored(result, options, False, ArraySource(centers)).centers_of(centers)
    if result.prepared and (means := result.mean_rows) is not None:
        own = dict(zip(map(bytes, means), result.model.centers, strict=True))
        fitted = np.array(
            [own.get(bytes(it), new) for it, new in zip(centers, fitted, strict=True)]
        )
        result = dataclasses.replace(result, prepared=result.prepared | {"means": centers})
    return dataclasses.replace(result, model=dataclasses.replace(result.model, centers=fitted))


def _checked(result: Result, source: Source, missing: str | None) -> Preparation:
    metric, n_features = METRICS[result.model.metric], result.n_features
    if source.n_features != n_features:
        raise InputError(
            f"{source.about.name} has {source.n_features} columns, but the model was fitted on "
            f"{n_features}; choose the same ones with --columns"
        )
    chosen = PreparationOptions.among(result.options) | ({"missing": missing} if missing else {})
    options = PreparationOptions(**chosen)
    preparation = Preparation.restored(result, options, metric.unit_length, source)
    metric.check(preparation.outline(source))
    return preparation
