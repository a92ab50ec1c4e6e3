"""What the estimators share: fitting on a shard, labelling, saving and loading."""

from __future__ import annotations

import copy
import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from hpcluster import labeling
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener, Monitor
from hpcluster.core.parallel import Group, MpiGroup
from hpcluster.core.progress import Printer
from hpcluster.estimators.arrays import as_rows, as_source, as_weights
from hpcluster.model import Model
from hpcluster.options import Options
from hpcluster.preparation.preparer import Scaling
from hpcluster.result import Result, describe_fit
from hpcluster.sample import draw_sample
from hpcluster.shard.shard import Block, Shard
from hpcluster.source import Rows, Source

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
Seed: TypeAlias = int | np.random.RandomState | None
_OPTION_NAMES = frozenset(field.name for field in dataclasses.fields(Options))


class Clusterer(ClusterMixin, BaseEstimator):
    """A subclass gives its parameters and `_fit`. One named as a field of `Options` sets it."""

    _algorithm: ClassVar[str]
    random_state: Seed
    verbose: int
    n_threads: int | None
    comm: Any

    labels_: NDArray[np.int32]
    cluster_centers_: NDArray[np.float64]
    cluster_sizes_: NDArray[np.int64]
    n_clusters_: int
    inertia_: float
    n_iter_: int
    n_features_in_: int

    def _fit(self, shard: Shard, rows: Rows, monitor: Monitor) -> Model:
        """Collective. Leaves the labels in the shard's blocks."""
        raise NotImplementedError

    def _source(self, source: Source, group: Group, options: Options) -> Source:
        """Collective. What is clustered."""
        return source

    def _options(self) -> dict[str, Any]:
        given = {name: it for name, it in vars(self).items() if name in _OPTION_NAMES}
        seed = self.random_state
        if not isinstance(seed, int | Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return given | {"seed": int(seed)}  # type: ignore[arg-type]

    def fit(self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, an (n, d) array, frame or sparse matrix. `y` is ignored.

        Collective with `comm`: each rank passes its own rows, and rank 0's parameters hold.
        """
        self.__dict__.pop("_result", None)
        with self._group() as group:
            with _failing_together(group):
                rows = as_rows(self, X, reset=True)
                weights = as_weights(sample_weight, rows.shape[0])
                options = Options(**self._options())
            options = group.broadcast(options)
            speaks = self.verbose and group.rank == 0
            monitor = Monitor(Printer(sys.stdout) if speaks else Listener())
            with monitor.phase("reading"):
                source = self._source(as_source(rows, weights, group), group, options)
                shard = Shard(source, group, options)
            model = self._fit(shard, rows, monitor)
            self.labels_ = per_row(shard, lambda block: block.labels)
            self._n_threads = shard.n_threads if group.size > 1 else None
            self._adopt(describe_fit(shard, model, monitor))
        return self

    def fit_predict(
        self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """`fit`, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Matrix) -> NDArray[np.int32]:
        """The (n,) labels of any rows: -1 for an outlier or a skipped row. Never collective."""
        shard = self._shard(X)
        labeling.assign_with(shard, self._model())
        return per_row(shard, lambda block: block.labels)

    def save(self, path: Path | str, X: Matrix | None = None, *, overwrite: bool = False) -> None:
        """Write a result file, for `load` and for the commands. Collective with `comm`.

        Given the training rows X, it also keeps the sample of them that a report shows.
        """
        from hpcluster.store.outputs.output import Output
        from hpcluster.store.outputs.result_writer import write_labels

        check_is_fitted(self, "labels_")
        about = self._result.about
        if hasattr(self, "feature_names_in_"):
            about = dataclasses.replace(about, columns=list(self.feature_names_in_))
        result = dataclasses.replace(self._result, model=self._model(), about=about)
        result.command = result.command or f"hpcluster.{self!r}.fit(X)"
        with self._group() as group:
            output = Output(path, group, overwrite)
            if X is not None:
                shard = self._shard(X, group=group)
                sizes = labeling.label_with(shard, result.model).sizes
                result.sample = draw_sample(shard, sizes)
            write_labels(output, result, self.labels_)

    @classmethod
    def load(cls, path: Path | str, *, labels: bool = True) -> Self:
        """The fitted estimator in a result file, with its scaling and its column names.

        `labels=False` leaves out `labels_`, which takes four bytes for each training row.
        """
        from hpcluster.store.results import open_result, read_result

        result = read_result(path, with_sample=False)
        if result.model.algorithm != cls._algorithm:
            raise InputError(f"{path} is a result of {result.model.algorithm}; use hpcluster.load")
        saved = result.options | {"random_state": result.seed, "n_clusters": len(result.centers)}
        if saved.get("init") == "given":
            saved["init"] = result.centers
        estimator = cls(**{name: saved[name] for name in cls._get_param_names() if name in saved})
        estimator.n_threads = estimator._n_threads = None
        estimator.n_features_in_ = result.model.centers.shape[1]
        if result.about.columns and not result.about.documents:
            estimator.feature_names_in_ = np.array(result.about.columns, object)
        if labels:
            with open_result(path) as file:
                estimator.labels_ = file["labels"][()]
        estimator._adopt(result)
        return estimator

    def _adopt(self, result: Result) -> None:
        model, self._result = result.model, result
        self.cluster_centers_, self.cluster_sizes_ = result.centers.copy(), model.sizes
        self.n_clusters_, self.inertia_ = len(model.centers), model.inertia
        self.n_iter_ = model.n_iter

    def _model(self) -> Model:
        return self._result.model

    def _shard(
        self, X: Matrix, sample_weight: ArrayLike | None = None, group: Group | None = None
    ) -> Shard:
        """New rows, prepared as the training rows were. Collective only if given a group."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        group, result = group or Group(), self._result
        with _failing_together(group):
            rows = as_rows(self, X, reset=False)
            weights = as_weights(sample_weight, rows.shape[0])
        kept = labeling.options_for(result.model, result.options)
        options = Options(**kept, n_threads=self.n_threads or self._n_threads)
        scaling = None if result.scaling is None else Scaling(*result.scaling)
        return Shard(as_source(rows, weights, group), group, options, scaling)

    @contextmanager
    def _group(self) -> Iterator[Group]:
        if self.comm is None:
            yield Group()
            return
        if not hasattr(self.comm, "Allreduce") or not self.comm:
            raise InputError(f"comm={self.comm!r} must be an mpi4py communicator of this rank")
        with MpiGroup(self.comm).split(0) as private:  # our messages never meet the caller's
            yield private

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "missing", None) == "skip"
        return tags

    # A communicator belongs to this process: copies share it, and a pickle leaves it out.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"comm": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(vars(twin), memo), comm=self.comm)
        return twin

    def __sklearn_clone__(self) -> Self:
        twin = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.comm = self.comm
        return twin


def warn_of_fewer_clusters(found: int, asked: int) -> None:
    """Where a command refuses, an estimator goes on, as scikit-learn's do."""
    warnings.warn(
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({asked}). "
        "Possibly due to duplicate points in X.",
        ConvergenceWarning,
        stacklevel=4,
    )


def per_row(shard: Shard, values: Callable[[Block], np.ndarray], fill: float = -1) -> Any:
    """A value for each of this rank's rows, with `fill` for those that were skipped."""
    parts = shard.map(lambda block: block.in_source_order(values(block), fill))
    if not parts:
        return np.empty(0, np.int32 if fill == -1 else np.float64)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@contextmanager
def _failing_together(group: Group) -> Iterator[None]:
    """Checks whose refusal, on any rank, is a ValueError on all."""
    with group.together():
        try:
            yield
        except (ValueError, TypeError) as error:
            if group.size == 1:
                raise
            raise InputError(f"rank {group.rank}: {error}") from error
