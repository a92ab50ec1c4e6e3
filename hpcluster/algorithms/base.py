"""What an algorithm tells the pipeline, the command line and the report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hpcluster.metrics import EUCLIDEAN, Metric

if TYPE_CHECKING:
    import numpy as np

    from hpcluster.core.monitor import Monitor
    from hpcluster.core.parallel import Group
    from hpcluster.model import Model
    from hpcluster.options.algorithm import AlgorithmOptions
    from hpcluster.options.preparation import PreparationOptions
    from hpcluster.options.resources import Resources
    from hpcluster.report.canvas import Chart
    from hpcluster.result import Result
    from hpcluster.shard.block import Block
    from hpcluster.shard.memory.needs import Capacity, Needs
    from hpcluster.shard.shard import Shard
    from hpcluster.source import Source

OptionsT = TypeVar("OptionsT", bound="AlgorithmOptions")
PartsT = TypeVar("PartsT")

# Sets a block's labels. It returns the rows' scores if they were asked for, unless a row's score
# is its distance to its centre.
Labeler = Callable[["Block"], "np.ndarray | None"]


class Algorithm(ABC, Generic[OptionsT, PartsT]):
    """`OptionsT` is the class of its options, and `PartsT` what it needs of a model to label rows.

    A subclass gives the names below, `options_class`, `fit`, `unpack` and `labeler`. The rest have
    defaults.
    """

    name: str  # of its command, and in its results
    title: str  # in a report
    summary: str  # one line, in the list of commands
    usage = "[INPUT ...] [options]"
    examples = ""
    needs_input = False  # if not, the command alone clusters a generated sample
    iterates = True  # its number of iterations means something to users
    score_name = "distances"  # of the dataset that `predict --scores` writes

    @property
    @abstractmethod
    def options_class(self) -> type[OptionsT]:
        """A property can import it late, so that listing the commands stays quick."""

    # Fitting

    def read_options(
        self, typed: dict[str, Any], has_input: bool, group: Group
    ) -> tuple[OptionsT, tuple[str, ...]]:
        """Collective. The options that the user typed, and any files that were read for them."""
        return self.options_class(**typed), ()

    def defaults_for(self, source: Source, options: OptionsT) -> dict[str, Any]:
        """The options whose default is another for this input."""
        return {}

    def metric(self, options: OptionsT) -> Metric:
        return EUCLIDEAN

    def check(
        self, source: Source, options: OptionsT, preparation: PreparationOptions, group: Group
    ) -> None:
        """Refuse what cannot be done, before any row is read."""

    def clustered(
        self,
        source: Source,
        options: OptionsT,
        resources: Resources,
        group: Group,
        monitor: Monitor,
    ) -> Source:
        """Collective. The matrix whose rows get labels, where that is not the input itself."""
        return source

    def needs(self, options: OptionsT, capacity: Capacity) -> Needs:
        """Collective. The memory that a fit takes beside the rows. Refuses what cannot fit."""
        from hpcluster.shard.memory.needs import Needs

        return Needs()

    @abstractmethod
    def fit(self, shard: Shard, options: OptionsT, monitor: Monitor) -> Model:
        """Collective. The replicated model. Each row's label is left in its block."""

    def later_stages(self, options: OptionsT) -> OptionsT | None:
        """The options of a short fit that skips this one's first stage, to compile the rest."""
        return None

    # Applying

    @abstractmethod
    def unpack(self, model: Model) -> PartsT:
        """The model's own parts, typed. Raises `InputError` if a kernel could not trust them."""

    def labelled(
        self, source: Source, result: Result, resources: Resources, group: Group, monitor: Monitor
    ) -> Source:
        """Collective. As `clustered`, for new rows."""
        return source

    @abstractmethod
    def labeler(self, parts: PartsT, shard: Shard, scores: bool) -> Labeler:
        """What labels each block of the shard. Any thread may call it."""

    def has_scores(self, parts: PartsT) -> bool:
        """Whether the labeller can give them."""
        return True

    # Explaining

    def facts(self, model: Model) -> dict[str, Any]:
        """What `--json` prints beside the model's attributes."""
        return {}

    def charts(self, result: Result) -> Sequence[Chart | None]:
        """The report's figures that only this algorithm has."""
        return []
