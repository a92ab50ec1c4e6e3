"""What the estimators share. The pipeline does the fitting and the labelling."""

from __future__ import annotations

import copy
import dataclasses
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from hpcluster import pipeline
from hpcluster.algorithms import ALGORITHMS
from hpcluster.core.blas import one_blas_thread
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener, Monitor
from hpcluster.core.parallel import Group, MpiGroup
from hpcluster.core.progress import Printer
from hpcluster.estimators import persistence
from hpcluster.estimators.arrays import as_column_weights, as_rows, as_source, as_weights
from hpcluster.model import Shortfall
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.result import Result
from hpcluster.shard.memory.plan import LEAST_SHARED_VALUES
from hpcluster.source import Rows, Source

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
Seed: TypeAlias = int | np.random.RandomState | None

_ONE_THREAD = Resources(n_threads=1)


class Clusterer(ClusterMixin, BaseEstimator):
    """A subclass names its algorithm and its parameters. One named like an option sets it."""

    _algorithm: ClassVar[str]
    random_state: Seed
    verbose: int
    n_threads: int | None
    comm: Any

    labels_: NDArray[np.int32]
    cluster_centers_: NDArray[np.float64]
    prepared_centers_: NDArray[np.float64]
    cluster_sizes_: NDArray[np.int64]
    n_clusters_: int
    inertia_: float
    n_iter_: int
    n_features_in_: int

    def _options(self) -> dict[str, Any]:
        """The parameters, as the options are named and typed."""
        seed = self.random_state
        if not isinstance(seed, int | Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return vars(self) | {"seed": int(seed)}  # type: ignore[arg-type]

    def _with_rows(self, settings: pipeline.Settings, rows: Rows) -> pipeline.Settings:
        """Add what depends on this rank's rows, and so cannot come from rank 0."""
        return settings

    def fit(self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, an (n, d) array, frame or sparse matrix. `y` is ignored.

        Collective with `comm`: each rank passes its own rows, and rank 0's parameters hold.
        """
        self.__dict__.pop("_result", None)
        algorithm = ALGORITHMS[self._algorithm]
        kinds: Any = algorithm.options_class, PreparationOptions, Resources
        with self._group() as group, one_blas_thread():
            with _failing_together(group):
                rows = as_rows(self, X, reset=True)
                weights = as_weights(sample_weight, rows.shape[0])
                given = self._options()
                settings = pipeline.Settings(*(kind(**kind.among(given)) for kind in kinds))
                column_weights = as_column_weights(given.get("column_weights"), rows.shape[1])
            names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
            settings, names, column_weights = group.broadcast((settings, names, column_weights))
            settings = self._with_rows(settings, rows)
            speaks = self.verbose and group.rank == 0
            monitor = Monitor(Printer(sys.stdout) if speaks else Listener())
            source = as_source(rows, weights, group)
            source.about.columns, source.about.column_weights = names, column_weights
            with pipeline.fit(algorithm, source, settings, group, monitor, _warn) as labelled:
                self.labels_ = labelled.labels()
                self._n_threads = labelled.shard.n_threads if group.size > 1 else None
                self._first_row = source.own_rows.start if source.own_rows else None
                self._adopt(labelled.result())
        return self

    def fit_predict(
        self, X: Matrix, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """`fit`, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Matrix) -> NDArray[np.int32]:
        """The (n,) labels of any rows: -1 for an outlier or a skipped row. Never collective."""
        with self._apply(X, tally=False) as labelled:
            return labelled.labels()

    def save(self, path: Path | str, X: Matrix | None = None, *, overwrite: bool = False) -> None:
        """Write a result file, for `load` and for the commands. Collective with `comm`.

        Given the training rows X, it also keeps the sample of them that a report shows.
        """
        from hpcluster.store.outputs.names import check_name_for_labels
        from hpcluster.store.outputs.output import Output
        from hpcluster.store.outputs.result_writer import write_labels

        check_is_fitted(self, "labels_")
        result = self._fitted()
        about = result.about
        if hasattr(self, "feature_names_in_"):
            about = dataclasses.replace(about, columns=list(self.feature_names_in_))
        result = dataclasses.replace(result, about=about)
        result.command = result.command or f"hpcluster.{self!r}.fit(X)"
        with self._group() as group:
            output = Output(path, group, overwrite)
            group.on_root(lambda: check_name_for_labels(output.path))
            self._check_labels_are_whole(group)
            if X is not None:
                with self._apply(X, group=group) as labelled:
                    labelled.add_report_data(result)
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
        saved["column_weights"] = (result.prepared or {}).get("column_weights")
        if saved.get("init") == "given":
            saved["init"] = result.centers
        estimator = cls(**{name: saved[name] for name in cls._get_param_names() if name in saved})
        estimator.n_threads = estimator._n_threads = None
        estimator.n_features_in_ = result.n_features
        if result.about.columns and not result.about.documents:
            estimator.feature_names_in_ = np.array(result.about.columns, object)
        if labels:
            with open_result(path) as file:
                estimator.labels_ = file.labels()
        estimator._adopt(result)
        return estimator

    def _adopt(self, result: Result) -> None:
        model, self._result = result.model, result
        self.cluster_centers_, self.cluster_sizes_ = result.centers.copy(), model.sizes
        self.n_clusters_, self.inertia_ = len(model.centers), model.inertia
        self.n_iter_, self.prepared_centers_ = model.n_iter, self.cluster_centers_
        if result.centers is not model.centers:  # otherwise a third copy would only cost memory
            self.prepared_centers_ = model.centers.copy()

    def _fitted(self) -> Result:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._result

    def _new_rows(
        self, X: Matrix, sample_weight: ArrayLike | None = None, group: Group | None = None
    ) -> tuple[Result, Source, Resources, Group]:
        """What the pipeline needs to apply this fit to X. Collective only if given a group."""
        with _failing_together(group) if group else nullcontext():
            result, rows = self._fitted(), as_rows(self, X, reset=False)
            weights = as_weights(sample_weight, rows.shape[0])
        group = group or Group()
        source, resources = as_source(rows, weights, group), _ONE_THREAD
        if source.n_samples * source.n_features >= LEAST_SHARED_VALUES:  # counting cores is slow
            resources = Resources(n_threads=self.n_threads or self._n_threads)
        return result, source, resources, group

    def _apply(
        self,
        X: Matrix,
        sample_weight: ArrayLike | None = None,
        group: Group | None = None,
        **how: Any,
    ) -> pipeline.Labelled:
        return pipeline.apply(*self._new_rows(X, sample_weight, group), **how)

    def _check_labels_are_whole(self, group: Group) -> None:
        """Collective. A rank of a `comm=` fit holds only the labels of its own rows."""
        parts = group.gather_all((getattr(self, "_first_row", None), len(self.labels_)))
        starts = np.cumsum([0, *(count for _, count in parts)])
        in_order = all(first in (None, at) for (first, _), at in zip(parts, starts, strict=False))
        if starts[-1] != self._result.n_samples or not in_order:
            raise InputError(
                f"these ranks hold {starts[-1]:,} of the fit's {self._result.n_samples:,} labels, "
                "or hold them in another order; set comm to the ranks that fitted, and save on all"
            )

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
        return persistence.pickled(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(persistence.unpickled(type(self), state))

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(vars(self) | {"comm": None}, memo), comm=self.comm)
        return twin

    def __sklearn_clone__(self) -> Self:
        alone = copy.copy(self)
        alone.comm = None
        twin = BaseEstimator.__sklearn_clone__(alone)
        twin.comm = self.comm
        return twin


def _warn(shortfall: Shortfall) -> None:
    """Where a command refuses, an estimator goes on, as scikit-learn's do."""
    found, asked = shortfall.n_found, shortfall.n_asked
    warnings.warn(
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({asked}). "
        "Possibly due to duplicate points in X.",
        ConvergenceWarning,
        stacklevel=4,
    )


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
