"""Where each part of a result lies in its file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcluster.core.grid import Grid
from hpcluster.model import Model
from hpcluster.result import Measures, Result, Sample
from hpcluster.source import Csr, Description
from hpcluster.store.results.values import storable, to_json

FORMAT_VERSION = 2
# From 1.8 on, HDF5 keeps checksums on a file's structure. Any library since then can read it.
LIBRARY_VERSIONS = ("v108", "v108")
SCORE_NAMES = ("distances", "outlier_scores")
PER_ROW = ("labels", "ids", *SCORE_NAMES)
REMOVABLE = ("ids", "sample", "measures", "seconds")  # a user may delete these before sharing
DESCRIBING = ("input", "columns", "parts", "grid")  # what `get_description` reads
_MODEL_FIELDS = ("algorithm", "inertia", "n_iter", "converged", "metric")
_PLAIN_FIELDS = ("n_samples", "n_skipped", "seed", "command")
_JSON_FIELDS = ("options", "input_options", "versions")
_DESCRIBED = ("name", "fingerprint", "has_ids", "documents", "image_shape", "notes")
_PIECE_VALUES = 1 << 18

Arrays = dict[str, np.ndarray]  # by path
Attributes = dict[str, dict[str, Any]]  # by the path of their group, which is "" for the root


class Matrix(NamedTuple):
    """A float64 dataset with a row for each cluster. A second copy of it may not fit in memory."""

    fitted: np.ndarray
    as_stored: Callable[[np.ndarray], np.ndarray] = np.asarray

    def parts(self, rank: int = 0, n_ranks: int = 1) -> list[slice]:
        """Small ones, which make up one rank's range of the rows."""
        k, d = self.fitted.shape
        start, stop = (k * side // n_ranks for side in (rank, rank + 1))
        step = max(1, _PIECE_VALUES // d)
        return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]

    def rows(self, part: slice) -> np.ndarray:
        return self.as_stored(self.fitted[part])


def center_matrices(result: Result) -> dict[str, Matrix]:
    """By path. The centres as they were fitted are kept too, if the input's units are others."""
    fitted = result.model.centers
    if result.mean_rows is not None:
        return {"centers": Matrix(result.mean_rows), "prepared/centers": Matrix(fitted)}
    # Scaling the centres again would not give back the bits that labelled the rows.
    scaled = {"scaling/centers": Matrix(fitted)} if result.scaling else {}
    return {"centers": Matrix(fitted, result.in_input_units)} | scaled


def put_result(file: h5py.File, result: Result) -> None:
    """Write all but the centres, the per-row datasets, the seconds and the checksums."""
    model = result.model
    attributes = {
        **model.attributes,
        **{name: getattr(model, name) for name in _MODEL_FIELDS},
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        **{name: to_json(getattr(result, name)) for name in _JSON_FIELDS},
        "format_version": FORMAT_VERSION,
        "n_clusters": len(model.centers),
        "input_fingerprint": result.about.fingerprint,
        "input_paths": to_json(result.input_paths),
        "notes": to_json(model.notes),
    }
    file.attrs.update({name: storable(it) for name, it in attributes.items() if it is not None})
    datasets = {**model.arrays, "sizes": model.sizes.astype(np.int64)}
    datasets |= _put_description(file.require_group("input"), result.about)
    if result.scaling is not None:
        datasets["scaling/offset"], datasets["scaling/spread"] = result.scaling
    datasets |= _under("prepared", result.prepared or {})
    datasets.pop("prepared/means", None)  # which are /centers
    if result.sample is not None:
        parts = vars(result.sample).copy()
        if isinstance(result.sample.rows, Csr):
            parts |= parts.pop("rows")._asdict()
        datasets |= _under("sample", parts)
    if result.measures is not None:
        datasets |= _under("measures", vars(result.measures))
    for name, array in datasets.items():
        file[name] = storable(array)


def put_seconds(file: h5py.File, result: Result) -> None:
    phases = file.create_group("seconds", track_order=True)
    for phase, seconds in result.seconds.items():
        phases[phase] = seconds
    phases.attrs["phases"] = to_json(list(result.seconds))


def get_result(attributes: Attributes, arrays: Arrays) -> Result:
    """The result in a file's attributes and datasets, which it uses up."""
    root = attributes[""]
    about = get_description(attributes["input"], arrays)
    scaling, seconds = _take("scaling", arrays), _take("seconds", arrays)
    sample, measures = _take("sample", arrays), _take("measures", arrays)
    if "indptr" in sample:
        sample["shape"] = tuple(sample["shape"].tolist())
        sample["rows"] = Csr(**{name: sample.pop(name) for name in Csr._fields})
    if "seconds" in attributes:
        seconds = {phase: seconds[phase] for phase in json.loads(attributes["seconds"]["phases"])}
    fields = {name: root.pop(name) for name in _PLAIN_FIELDS}
    fields |= {name: dict(json.loads(root.pop(name))) for name in _JSON_FIELDS}
    fields["input_paths"] = tuple(json.loads(root.pop("input_paths", "[]")))
    for name in "format_version", "n_clusters", "input_fingerprint":
        del root[name]
    centers, prepared = arrays.pop("centers"), _take("prepared", arrays)
    if "centers" in prepared:
        centers, prepared["means"] = prepared.pop("centers"), centers
    model = Model(
        centers=scaling["centers"] if scaling else centers,
        sizes=arrays.pop("sizes"),
        notes=json.loads(root.pop("notes")),
        **{name: root.pop(name) for name in _MODEL_FIELDS},
        attributes=root,
        arrays=arrays,
    )
    result = Result(
        model,
        about,
        scaling=(scaling["offset"], scaling["spread"]) if scaling else None,
        seconds=seconds,
        sample=Sample(**sample) if sample else None,
        measures=Measures(**measures) if measures else None,
        prepared=prepared or None,
        **fields,
    )
    result.check()
    if scaling and not _are_in_input_units(centers, result):
        raise ValueError("/centers and /scaling disagree")
    return result


def _are_in_input_units(centers: np.ndarray, result: Result) -> bool:
    """Whether these are the model's centres."""
    margin = 1e-9 * max(centers.max(), -centers.min())
    own = Matrix(result.model.centers, result.in_input_units)
    return centers.shape == own.fitted.shape and all(
        np.allclose(own.rows(part), centers[part], 1e-9, margin) for part in own.parts()
    )


def _put_description(group: h5py.Group, about: Description) -> Arrays:
    """Set the group's attributes. Returns the datasets that go with them."""
    large = {name: it for name, it in about.recipe.items() if isinstance(it, np.ndarray)}
    small = {name: it for name, it in about.recipe.items() if name not in large}
    described = {name: getattr(about, name) for name in _DESCRIBED} | {"recipe": small}
    group.attrs["description"] = to_json(described)
    datasets = _under("input", large)
    if about.columns is not None:
        datasets["columns"] = np.array(about.columns, object)
    if about.parts:
        names, counts = zip(*about.parts, strict=True)
        datasets |= _under("parts", {"names": np.array(names, object), "rows": np.array(counts)})
    if about.grid is not None:
        group.attrs["grid"], values = about.grid.pack()
        datasets |= _under("grid", {str(at): array for at, array in enumerate(values)})
    return datasets


def get_description(attributes: dict[str, Any], arrays: Arrays) -> Description:
    about = Description(**json.loads(attributes["description"]))
    parts, values = _take("parts", arrays), _take("grid", arrays)
    if parts:
        about.parts = list(zip(parts["names"].tolist(), parts["rows"].tolist(), strict=True))
    if "grid" in attributes:
        about.grid = Grid.unpack(attributes["grid"], [values[str(at)] for at in range(len(values))])
    return dataclasses.replace(
        about,
        recipe=about.recipe | _take("input", arrays),
        image_shape=about.image_shape and tuple(about.image_shape),
        columns=arrays.pop("columns").tolist() if "columns" in arrays else None,
    )


def _under(group: str, arrays: dict[str, Any]) -> Arrays:
    return {f"{group}/{name}": array for name, array in arrays.items() if array is not None}


def _take(group: str, arrays: Arrays) -> dict[str, Any]:
    """Remove the group's datasets from `arrays`, and return them by the rest of their paths."""
    paths = [path for path in arrays if path.startswith(group + "/")]
    return {path.removeprefix(group + "/"): arrays.pop(path) for path in paths}
