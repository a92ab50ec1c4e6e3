"""The result file, as docs/results.md describes it. Reading needs no compiled code."""

from __future__ import annotations

import dataclasses
import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.grid import Grid
from hpcluster.model import Model
from hpcluster.result import Result, Sample
from hpcluster.source import Csr, Description
from hpcluster.store.heaps import CheckedFile

FORMAT_VERSION = 1
PER_ROW = ("labels", "ids", "distances", "outlier_scores")
_OWN_NAMES = (*PER_ROW, "centers", "sizes", "columns", "scaling", "input", "sample", "seconds")
_MODEL_FIELDS = ("algorithm", "inertia", "n_iter", "converged", "metric")
_PLAIN_FIELDS = ("n_samples", "n_skipped", "seed", "command")
_JSON_FIELDS = ("options", "input_options", "versions")


def storable(values: Any) -> Any:
    """Text as HDF5 holds it: UTF-8 without NUL. Anything else is unchanged."""
    if isinstance(values, str):
        return values.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUT":
        texts = list(map(str, values.ravel().tolist()))
        if storable(joined := "".join(texts)) != joined:
            texts = list(map(storable, texts))
        return np.array(texts, h5py.string_dtype()).reshape(values.shape)
    return values


def to_json(value: Any) -> str:
    """Strict JSON, in which NaN and infinity are null."""

    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None))


def put_result(file: h5py.File, result: Result) -> None:
    """Write all but the per-row datasets."""
    model, about = result.model, result.about
    attributes = {
        **model.attributes,
        **{name: getattr(model, name) for name in _MODEL_FIELDS},
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        **{name: to_json(getattr(result, name)) for name in _JSON_FIELDS},
        "format_version": FORMAT_VERSION,
        "n_clusters": len(model.centers),
        "input_fingerprint": about.fingerprint,
        "notes": to_json(model.notes),
    }
    file.attrs.update({name: storable(it) for name, it in attributes.items() if it is not None})
    datasets = {**model.arrays, "centers": result.centers, "sizes": model.sizes.astype(np.int64)}
    if about.columns is not None:
        datasets["columns"] = np.array(about.columns, object)
    if result.scaling is not None:
        # Scaling the centres again would not give back the bits that labelled the rows.
        datasets["scaling/centers"] = model.centers
        datasets["scaling/offset"], datasets["scaling/spread"] = result.scaling
    large = {name: it for name, it in about.recipe.items() if isinstance(it, np.ndarray)}
    datasets |= {f"input/{name}": array for name, array in large.items()}
    small = {name: it for name, it in about.recipe.items() if name not in large}
    described = vars(dataclasses.replace(about, columns=None, recipe=small, column_weights=None))
    if about.grid is not None:
        described["grid"], arrays = about.grid.pack()
        datasets |= {f"input/grid/{number}": array for number, array in enumerate(arrays)}
    file.require_group("input").attrs["description"] = to_json(described)
    if result.sample is not None:
        parts = {name: it for name, it in vars(result.sample).items() if it is not None}
        if isinstance(result.sample.rows, Csr):
            parts |= parts.pop("rows")._asdict()
        datasets |= {f"sample/{name}": array for name, array in parts.items()}
    for name, array in datasets.items():
        file[name] = storable(array)


def put_seconds(file: h5py.File, result: Result) -> None:
    phases = file.create_group("seconds", track_order=True)
    for phase, seconds in result.seconds.items():
        phases[phase] = seconds


def is_result(path: Path) -> bool:
    with suppress(InputError), open_result(path):
        return True
    return False


@contextmanager
def open_result(path: Path | str) -> Iterator[h5py.File]:
    """The file, for reading, once it is known to be a result that this version understands."""
    if not Path(path).is_file():
        raise InputError(f"{path} is no file; name a result of kmeans, clubs or pic")
    try:
        # As a stream it takes no lock, and does not clash with a caller's own open h5py.File.
        with CheckedFile(path) as stream, _checked(stream, path) as file:
            yield file
    except PermissionError as error:
        raise InputError(f"cannot read {path}: permission denied") from error


@contextmanager
def _checked(stream: IO[bytes], path: Path | str) -> Iterator[h5py.File]:
    try:
        with h5py.File(stream) as file:
            if not {"format_version", "algorithm"} <= set(file.attrs) or "centers" not in file:
                raise InputError(f"{path} is no hpcluster result; name what -o wrote")
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this hpcluster reads up to "
                    f"{FORMAT_VERSION}; upgrade hpcluster"
                )
            yield file
    except (InputError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is damaged, or is no hpcluster result: {error}") from error


def read_values(dataset: h5py.Dataset, where: Any = ()) -> np.ndarray:
    """Numbers, or text as str objects."""
    return (dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset)[where]


def _read_tree(group: h5py.Group, skip: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, item in group.items():
        if name in skip:
            continue
        if isinstance(item, h5py.Group):
            arrays |= {f"{name}/{inner}": array for inner, array in _read_tree(item).items()}
        else:
            arrays[name] = read_values(item)
    return arrays


def read_result(path: Path | str, with_sample: bool = True) -> Result:
    with open_result(path) as file:
        return _get_result(file, with_sample)


def result_to_bytes(result: Result) -> bytes:
    """A result file without its per-row datasets."""
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        put_result(file, result)
        put_seconds(file, result)
    return stream.getvalue()


def result_from_bytes(content: bytes) -> Result:
    with _checked(io.BytesIO(content), "the pickled estimator") as file:
        return _get_result(file, with_sample=True)


def _get_result(file: h5py.File, with_sample: bool) -> Result:
    attributes = {
        name: it.item() if isinstance(it, np.generic) else it for name, it in file.attrs.items()
    }
    about = Description(**json.loads(file["input"].attrs["description"]))
    about.recipe |= _read_tree(file["input"], skip=("grid",))
    if isinstance(packed := vars(about)["grid"], str):
        arrays = _read_tree(file["input"].get("grid", {}))
        about.grid = Grid.unpack(packed, [arrays[str(number)] for number in range(len(arrays))])
    about.image_shape = about.image_shape and tuple(about.image_shape)
    about.columns = read_values(file["columns"]).tolist() if "columns" in file else None
    scaling = _read_tree(file.get("scaling", {}))
    fields = {name: attributes.pop(name) for name in _PLAIN_FIELDS}
    fields |= {name: json.loads(attributes.pop(name)) for name in _JSON_FIELDS}
    for name in "format_version", "n_clusters", "input_fingerprint":
        del attributes[name]
    model = Model(
        centers=scaling["centers"] if scaling else file["centers"][()],
        sizes=file["sizes"][()],
        notes=json.loads(attributes.pop("notes")),
        **{name: attributes.pop(name) for name in _MODEL_FIELDS},
        attributes=attributes,
        arrays=_read_tree(file, _OWN_NAMES),
    )
    return Result(
        model,
        about,
        scaling=(scaling["offset"], scaling["spread"]) if scaling else None,
        seconds=_read_tree(file.get("seconds", {})),
        sample=_read_sample(file["sample"]) if with_sample and "sample" in file else None,
        **fields,
    )


def _read_sample(group: h5py.Group) -> Sample:
    parts: dict[str, Any] = _read_tree(group)
    if "indptr" in parts:
        parts["shape"] = tuple(parts["shape"].tolist())
        parts["rows"] = Csr(**{name: parts.pop(name) for name in Csr._fields})
    return Sample(**parts)


def read_picture(path: Path | str, shape: tuple[int, ...], side: int = 700) -> np.ndarray | None:
    """The labels of an image, or of a volume's middle slice, thinned to at most `side` pixels."""
    if len(shape) < 2:
        return None
    height, width = shape[-2:]
    step = math.ceil(max(height, width) / side)
    first = math.prod(shape[:-2]) // 2 * height * width
    with open_result(path) as file:
        labels = file["labels"]
        starts = range(first, first + height * width, step * width)
        return np.array([labels[start : start + width][::step].copy() for start in starts])
