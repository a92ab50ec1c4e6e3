"""All that is done to a row before it is clustered, and how a result keeps that."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple, NoReturn

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.options.preparation import PreparationOptions
from hpcluster.preparation.entries import copied, values_of
from hpcluster.preparation.offsets import lie_far_out
from hpcluster.preparation.parsing import parse_steps
from hpcluster.preparation.scaling import Scaling
from hpcluster.preparation.steps import (
    SCALES,
    Affine,
    Columns,
    ColumnWeights,
    Dense,
    Scale,
    Standard,
    Step,
)
from hpcluster.preparation.steps.base import Arrays
from hpcluster.result import Result
from hpcluster.source import Rows, Source

_NARROW, _WIDE = np.dtype(np.float32), np.dtype(np.float64)


class Preparation(NamedTuple):
    """The steps in order, and then, for some metrics, scaling to length 1."""

    options: PreparationOptions = PreparationOptions()
    unit_length: bool = False
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, options: PreparationOptions, unit_length: bool, source: Source) -> Preparation:
        """For a fit: its steps have yet to learn from the rows. Refuses what cannot be done."""
        given = Columns(source.n_features, source.about.columns, source.sparse)
        dtype = _NARROW if source.dtype.itemsize <= _NARROW.itemsize else _WIDE
        steps = _steps(options, given, dtype, source.about.column_weights)
        if _is_standard_alone(steps):  # which gives float32 rows the labels of their float64 copy
            steps = _steps(options, given, _WIDE, None)
        if unit_length and any(isinstance(it, Scale) and it.before.sparse for it in steps):
            raise InputError(
                f"scale={options.scale!r} cannot centre the sparse rows of {source.about.name}, "
                "as their directions would need; make them dense, or reduce them with pca first"
            )
        return cls(options, unit_length, steps)

    @classmethod
    def restored(
        cls, result: Result, options: PreparationOptions, unit_length: bool, source: Source
    ) -> Preparation:
        """For new rows: as a result's own were prepared. Its arrays are not trusted."""
        saved = result.prepared or {}
        given = Columns(source.n_features, result.about.columns, source.sparse)
        dtype = _NARROW if "bits" in saved and np.array_equal(saved["bits"], 32) else _WIDE
        weights, steps = saved.get("column_weights"), []
        if weights is not None and not (weights.shape == (given.width,) and (weights >= 0).all()):
            _refuse_damage("column weights")
        for number, step in enumerate(_steps(options, given, dtype, weights)):
            learnt = {name: saved.get(f"steps/{number}/{name}") for name in step.shapes()}
            if result.scaling is not None and isinstance(step, Scale):
                learnt = dict(zip(Scaling._fields, result.scaling, strict=True))
            steps.append(step if step.learnt else _with_checked(step, learnt))
        preparation = cls(options, unit_length, tuple(steps))
        if "offsets" in saved or (result.scaling is not None and not steps):
            offsets = saved["offsets"] if result.scaling is None else result.scaling[0]
            preparation = preparation.less_offsets(offsets, source)
        if (result.scaling is None) != (preparation.scaling is None):
            _refuse_damage("scaling")
        if preparation.outline(source).n_features != result.model.centers.shape[1]:
            _refuse_damage("centres")
        model = result.model
        cancels = preparation.outline(source).sparse and not unit_length
        if cancels and lie_far_out(model.centers, model.inertia / max(model.sizes.sum(), 1)):
            return preparation._with(Dense, source, preparation.dtype_of(source))
        return preparation

    def less_offsets(self, offsets: np.ndarray, source: Source) -> Preparation:
        """With a last step that takes these from the columns; see `preparation.offsets`."""
        learnt = {"offset": offsets, "spread": np.ones(len(offsets))}
        *steps, last = self._with(
            Affine, source, self.steps[-1].dtype if self.steps else _WIDE
        ).steps
        return self._replace(steps=(*steps, _with_checked(last, learnt)))

    def _with(self, kind: type[Step], source: Source, dtype: np.dtype) -> Preparation:
        given = Columns(source.n_features, source.about.columns, source.sparse)
        before = self.steps[-1].after() if self.steps else given
        return self._replace(steps=(*self.steps, kind(kind.name, before, dtype)))

    @property
    def changes_rows(self) -> bool:
        return self.unit_length or bool(self.steps)

    @property
    def is_invertible(self) -> bool:
        """Whether the centres as they are fitted can be given in the input's units."""
        return all(step.is_invertible for step in self.steps)

    @property
    def scaling(self) -> Scaling | None:
        """That of the columns, if nothing else is done to them."""
        learnt = self.steps[0].learnt if self.steps and self.is_invertible else None
        return Scaling(**learnt) if learnt else None

    @property
    def n_bytes(self) -> int:
        """Of what the steps hold, with a working copy."""
        return 16 * sum(int(np.prod(it)) for step in self.steps for it in step.shapes().values())

    def dtype_of(self, source: Source) -> np.dtype:
        """That of the prepared rows."""
        return self.steps[-1].dtype if self.steps else _WIDE if self.unit_length else source.dtype

    def outline(self, source: Source) -> Source:
        """The shape of the prepared rows, for checks and plans."""
        return _Outline(source, self.steps[-1]) if self.steps else source

    def transform(self, rows: Rows) -> Rows:
        """A copy of the rows after the steps. Where one is undefined, its row holds NaN."""
        with np.errstate(invalid="ignore", over="ignore"):
            if self.steps[0].overwrites:
                rows = copied(rows, self.steps[0].dtype)
            for step in self.steps:
                rows = step.apply(rows)
        return rows

    def first_failure(self, row: Rows) -> tuple[Step, Rows]:
        """The step that leaves a row with a value that is not finite, and what it leaves."""
        for count in range(1, len(self.steps) + 1):
            after = self._replace(steps=self.steps[:count]).transform(row)
            if not np.isfinite(values_of(after)).all():
                break
        return self.steps[count - 1], after

    def centers_of(self, given: np.ndarray) -> np.ndarray:
        """Points in the input's columns and units, in those of the prepared rows."""
        if not self.steps:
            return given
        wide = self._replace(steps=tuple(dataclasses.replace(it, dtype=_WIDE) for it in self.steps))
        centers = np.asarray(wide.transform(given))
        if not np.isfinite(centers).all():
            step, _ = wide.first_failure(given)
            step.refuse(f"is undefined for a given centre: {step.domain}")
        return centers

    def as_saved(self, source: Source) -> Arrays:
        """What `restored` needs beside the options and the `scaling`. It may be nothing."""
        if not self.steps or (self.is_invertible and self.steps[0].dtype == _WIDE):
            return {}
        saved = {"bits": np.array(8 * self.steps[-1].dtype.itemsize)}
        if self.is_invertible:
            return saved
        if source.about.column_weights is not None:
            saved["column_weights"] = source.about.column_weights
        if (after := self.steps[-1].after()).origins is not None:
            saved["columns"] = np.array(after.names, object)
        for number, step in enumerate(self.steps):
            if step.name == Affine.name:
                saved["offsets"] = step.learnt["offset"]
            elif not isinstance(step, ColumnWeights):
                saved |= {f"steps/{number}/{name}": it for name, it in step.learnt.items()}
        return saved


class _Outline(Source):
    """It has no rows to read."""

    def __init__(self, source: Source, last: Step) -> None:
        self._source, columns = source, last.after()
        self.n_samples, self.n_features, self.dtype = source.n_samples, columns.width, last.dtype
        self.sparse, self.weighted, self.about = columns.sparse, source.weighted, source.about
        self.n_nonzero = (source.n_nonzero + columns.added * source.n_samples) * self.sparse
        self.in_memory, self.own_rows = source.in_memory, source.own_rows

    @property
    def original(self) -> Source:
        return self._source

    def read(self, start: int, stop: int) -> Rows:
        raise TypeError("an outline has no rows; read those of its original")


def _steps(
    options: PreparationOptions, given: Columns, dtype: np.dtype, weights: np.ndarray | None
) -> tuple[Step, ...]:
    """Column weights come last, since a scale would undo them, unless a step mixes the columns."""
    steps: list[Step] = []
    columns = given

    def weigh() -> None:
        nonlocal weights
        if weights is not None:
            learnt = {"weights": weights[columns.listed_origins()].astype(np.float64)}
            steps.append(ColumnWeights(ColumnWeights.name, columns, dtype, learnt=learnt))
        weights = None

    for request in parse_steps(options.prepare):
        if request.kind.mixes_columns:
            weigh()
        steps.append(request.step(given, columns, dtype))
        columns = steps[-1].after()
    if options.scale != "none":
        steps.append(SCALES[options.scale](f"scale={options.scale!r}", columns, dtype))
    weigh()
    return tuple(steps)


def _is_standard_alone(steps: tuple[Step, ...]) -> bool:
    return len(steps) == 1 and isinstance(steps[0], Standard)


def _with_checked(step: Step, learnt: dict) -> Step:
    for name, shape in step.shapes().items():
        array = learnt.get(name)
        if array is None or (array.shape, array.dtype) != (shape, _WIDE):
            _refuse_damage(f"step {step.text}")
        learnt[name] = np.require(array, requirements=["C", "W"])
    return dataclasses.replace(step, learnt=learnt)


def _refuse_damage(part: str) -> NoReturn:
    raise InputError(f"the model is damaged: its {part} and its columns do not agree; fit it again")
