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
from hpcluster.shard.memory.needs import Capacity
from hpcluster.shard.memory.plan import MemoryPlan, plan_memory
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
    needs = functools.partial(algorithm.needs, options)
    with ExitStack() as on_failure:
        with monitor.phase("reading"):
            source = algorithm.clustered(source, options, group)
            shard = Shard(source, group, settings.resources, preparation, needs, monitor)
        on_failure.callback(shard.close)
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
        on_failure.pop_all()
    return Labelled(shard, model, settings.as_saved(), monitor)


def plan_fit(algorithm: Algorithm, source: Source, settings: Settings, group: Group) -> MemoryPlan:
    """Collective. The checks and the memory plan of `fit`, without reading a row."""
    preparation = _checked(algorithm, source, settings, group)
    capacity = Capacity(source, group, settings.resources, preparation)
    return plan_memory(capacity, algorithm.needs(settings.options, capacity))


def _checked(algorithm: Algorithm, source: Source, settings: Settings, group: Group) -> Preparation:
    metric = algorithm.metric(settings.options)
    preparation = Preparation(settings.preparation, metric.unit_length)
    metric.check(source)
    preparation.check(source)
    algorithm.check(source, settings.options, settings.preparation, group)
    return preparation
