"""Known classes, from a result or from a column or dataset of any input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.source import Description, Source, densify
from hpcluster.store.inputs.classes import texts
from hpcluster.store.inputs.classes.base import Classes, Read
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.results import ResultFile, is_result, open_result

__all__ = ["Classes", "Read", "classes_of", "open_classes"]

OpenInput = Callable[[InputOptions], AbstractContextManager[Source]]  # collective
_FLAT = ("none",)  # as the feature axis, it makes each value a row
_EXPORTED_NAME = "label"
_EXACT_BELOW = 2.0**53  # larger whole numbers may be rounded to the same float64


def classes_of(file: ResultFile, monitor: Monitor) -> Classes:
    """A result's labels."""
    about = file.about()
    file.check_label_counts(monitor)
    read_ids = partial(file.rows, "ids") if "ids" in file.per_row_names else None
    read = partial(file.rows, "labels")
    return Classes(str(file.name), file.n_samples, read, read_ids, 4, _shape_of(about))


@contextmanager
def open_classes(
    paths: list[Path],
    name: str | None,
    options: InputOptions,
    open_input: OpenInput,
    group: Group,
    monitor: Monitor,
    with_ids: bool,
) -> Iterator[Classes]:
    """Collective. Without a `name` the input must be a result, an export, or a single column."""
    with ExitStack() as closing:
        found = None
        with group.together():
            if len(paths) == 1 and name in (None, "labels") and is_result(paths[0]):
                found = classes_of(closing.enter_context(open_result(paths[0])), monitor)
            elif len(paths) == 1:
                found = texts.in_npy(paths[0])
                found = found or texts.in_hdf5(paths[0], name or _EXPORTED_NAME, closing)
        if group.total(found is None):
            found = _from_input(paths, name, options, open_input, group, with_ids, closing)
        assert found
        yield replace(found, read=partial(_without, options.na_values, found.read))


def _without(markers: tuple[str, ...], read: Read, start: int, stop: int) -> np.ndarray:
    """The classes, with a text that marks a missing one made empty."""
    classes = read(start, stop)
    if markers and classes.dtype.kind == "O":
        return np.where(np.isin(classes, markers), "", classes)
    return classes


def _from_input(
    paths: list[Path],
    name: str | None,
    options: InputOptions,
    open_input: OpenInput,
    group: Group,
    with_ids: bool,
    closing: ExitStack,
) -> Classes:
    """Collective. The name may mean a column or a dataset, of numbers or text; each is tried."""
    wanted, failures = name or _EXPORTED_NAME, []
    title = f"{name} in {paths[0]}" if name else str(paths[0])
    datasets = [] if options.dataset else [wanted, f"obs/{wanted}", f"obs/{wanted}/codes"]
    as_numbers = [replace(options, dataset=dataset, feature_axis=_FLAT) for dataset in datasets]
    as_numbers.append(replace(options, columns=(wanted,)))
    if name is None:
        as_numbers += [replace(options, feature_axis=_FLAT), options]
    for attempt in as_numbers:
        try:
            with ExitStack() as opened:
                source = opened.enter_context(open_input(attempt))
                if source.n_features == 1:
                    closing.push(opened.pop_all())
                    unasked = None if name else source.about.columns
                    return _in_numbers(source, f"{unasked[0]} in {title}" if unasked else title)
        except InputError as error:
            failures.append(error)
    with suppress(InputError):
        source = closing.enter_context(open_input(replace(options, ids=wanted)))
        if source.about.has_ids:
            classes = Classes(title, source.n_samples, source.read_ids)  # type: ignore[arg-type]
            if with_ids:  # the classes have taken their place
                with suppress(InputError):
                    classes.read_ids = _ids_of(closing.enter_context(open_input(options)))
            return classes
    with group.together():
        if found := texts.in_table(paths, wanted, options):
            return found
        if name is None and all(path.exists() for path in paths):
            raise InputError(
                f"{title} is no result, or is damaged; if it is an input, name its column or "
                "dataset of classes with --labels"
            )
        about_datasets = failures and "--dataset does not apply" not in str(failures[0])
        cause = failures[0 if about_datasets else -1] if failures else "it has several columns"
        text = str(cause).removeprefix("--columns: ").replace("with --dataset", "of these")
        raise InputError(f"--labels {wanted}: {text}")


def _in_numbers(source: Source, title: str) -> Classes:
    def read(start: int, stop: int) -> np.ndarray:
        values = densify(source.read(start, stop))[:, 0]
        if (np.abs(values) >= _EXACT_BELOW).any():
            raise InputError(f"{title} has numbers too long to tell apart; store them as text")
        return values

    return Classes(title, source.n_samples, read, _ids_of(source), 24, _shape_of(source.about))


def _ids_of(source: Source) -> Read | None:
    return source.read_ids if source.about.has_ids else None  # type: ignore[return-value]


def _shape_of(about: Description) -> tuple[int, ...] | None:
    shape = tuple(size for size in about.image_shape or () if size > 1)
    return shape if len(shape) > 1 else None
