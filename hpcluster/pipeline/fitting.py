"""From a source to a model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from hpcluster.algorithms import Algorithm
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.model import Shortfall
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.pipeline.dominance import dominance_note
from hpcluster.pipeline.labelled import Labelled
from hpcluster.preparation import Preparation
from hpcluster.shard.mean_rows import BYTES_PER_MEAN, mean_rows
from hpcluster.shard.memory.needs import Capacity, Needs
from hpcluster.shard.memory.plan import MemoryPlan, plan_memory
from hpcluster.shard.preparing import (
    check_memory,
    check_steps_fit,
    fit_preparation,
    without_offsets,
)
from hpcluster.shard.shard import Shard
from hpcluster.source import Source


class Settings(NamedTuple):
    """All that a user chooses about a fit."""

    options: AlgorithmOptions
    preparation: PreparationOptions
    resources: Resources

    def as_saved(self) -> dict[str, Any]:
        return {name: value for part in self for name, value in part.as_saved().items()}


def fit(
    algorithm: Algorithm,
    source: Source,
    settings: Settings,
    group: Group,
    monitor: Monitor,
    on_shortfall: Callable[[Shortfall], None] | None = None,
) -> Labelled:
    """Collective. Check the settings against the input, read its rows, and cluster them.

    Too few distinct rows are refused, unless there is an `on_shortfall` to tell of them.
    """
    options, preparation = settings.options, _checked(algorithm, source, settings, group)
    needs = functools.partial(_needs, algorithm, options)
    if preparation.steps:  # what cannot fit is refused before the steps have read the rows
        needs(Capacity(source, group, settings.resources, preparation))
        preparation = fit_preparation(source, group, settings.resources, preparation, monitor)
    with ExitStack() as on_failure:

        def opened(rows: Source, preparation: Preparation) -> Shard:
            shard = Shard(rows, group, settings.resources, preparation, needs, monitor)
            on_failure.callback(shard.close)
            return shard

        with monitor.phase("reading"):
            rows = algorithm.clustered(source, options, settings.resources, group, monitor)
            shard = opened(rows, preparation)
            if rows is source:  # and so no graph
                shard = without_offsets(shard, functools.partial(opened, source))
        source, preparation = shard.source, shard.preparation
        monitor.listener.note(source.describe_reading())
        if note := dominance_note(shard):
            monitor.listener.note(note)
            source.about.notes.append(note)
        try:
            model = algorithm.fit(shard, options, monitor)
        except Shortfall as shortfall:
            if on_shortfall is None or not shortfall.n_found:
                raise
            on_shortfall(shortfall)
            model = shortfall.fit_anyway()
        prepared = preparation.as_saved(source)
        if not preparation.is_invertible:
            with monitor.phase("averaging"):
                prepared |= mean_rows(shard, len(model.centers))
        on_failure.pop_all()
    return Labelled(shard, model, settings.as_saved(), monitor, prepared or None)


def plan_fit(algorithm: Algorithm, source: Source, settings: Settings, group: Group) -> MemoryPlan:
    """Collective. The checks and the memory plan of `fit`, without reading a row."""
    preparation = _checked(algorithm, source, settings, group)
    capacity = Capacity(source, group, settings.resources, preparation)
    return plan_memory(capacity, _needs(algorithm, settings.options, capacity))


def _needs(algorithm: Algorithm, options: AlgorithmOptions, capacity: Capacity) -> Needs:
    """Collective. The algorithm's, or those of the mean rows that follow it if they are more."""
    check_steps_fit(capacity)
    needs = algorithm.needs(options, capacity)
    if capacity.preparation.is_invertible:
        return needs
    source = capacity.source.original
    k = min(getattr(options, "n_clusters", 1), source.n_samples)
    means = BYTES_PER_MEAN * k * source.n_features
    check_memory(means, f"averaging {k:,} clusters in the input's columns", "fewer", capacity)
    return needs.or_else(Needs(model=means))


def _checked(algorithm: Algorithm, source: Source, settings: Settings, group: Group) -> Preparation:
    metric = algorithm.metric(settings.options)
    preparation = Preparation.of(settings.preparation, metric.unit_length, source)
    clustered = preparation.outline(source)
    metric.check(clustered)
    algorithm.check(clustered, settings.options, settings.preparation, group)
    return preparation
