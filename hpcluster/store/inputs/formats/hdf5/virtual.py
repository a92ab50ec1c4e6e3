"""Virtual datasets. The library would read a missing part as zeros, so each is opened here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5s

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent, overlap, within
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.formats.hdf5.datasets import has_own_fill
from hpcluster.store.inputs.formats.hdf5.storage import LibraryArray


class _Link(NamedTuple):
    """One mapping as the file states it. A selection with holes has no box."""

    file_name: str
    dataset_name: str
    n_points: int
    target: Box | None
    source: Box | None
    whole_source: bool


class _Mapping(NamedTuple):
    target: Box
    part: StoredArray
    source: Box  # the same lengths as the target, but for axes of length 1


@dataclass(eq=False)
class VirtualArray(LibraryArray):
    """Its parts are read directly where each fills a plain box."""

    parts: list[StoredArray]
    mappings: list[_Mapping] | None
    unmapped: bool  # some values belong to no part, and have no fill value to stand for them
    fill: Any

    def files(self, box: Box | None = None) -> list[Path]:
        parts = self.parts
        if box is not None and self.mappings is not None:
            parts = [it.part for it in self.mappings if all(extent(overlap(it.target, box)))]
        return [self.path, *(path for part in parts for path in part.files())]

    def has_gaps(self) -> bool:
        return self.unmapped or any(part.has_gaps() for part in self.parts)

    def gaps(self, box: Box) -> np.ndarray:
        return self._assemble(box, np.full(extent(box), self.unmapped), "gaps")

    def read(self, box: Box) -> np.ndarray:
        if self.mappings is None:
            return super().read(box)
        return self._assemble(box, np.full(extent(box), self.fill, self.dtype), "read")

    def _assemble(self, box: Box, values: np.ndarray, method: str) -> np.ndarray:
        for target, part, source in self.mappings or ():
            shared = overlap(target, box)
            if all(extent(shared)):
                pairs = zip(within(shared, target), extent(target), strict=True)
                cuts = iter([cut for cut, length in pairs if length > 1])
                sides = [(s, next(cuts) if s.stop - s.start > 1 else slice(0, 1)) for s in source]
                wanted = tuple(slice(s.start + c.start, s.start + c.stop) for s, c in sides)
                values[within(shared, box)] = getattr(part, method)(wanted).reshape(extent(shared))
        return values


def virtual_array(
    dataset: h5py.Dataset,
    path: Path,
    handles: Handles,
    open_part: Callable[[str, str], StoredArray],
) -> VirtualArray:
    """`open_part` takes the names of a file and of a dataset in it."""
    where, parts, mappings, n_mapped = f"{dataset.name} in {path}", [], [], 0
    if (links := _links(dataset)) is None:
        raise InputError(
            f"{where} is a virtual dataset of unlimited size, whose parts cannot be "
            "checked; name the part files themselves"
        )
    for file_name, dataset_name, n_points, target, origin, whole_source in links:
        parts.append(part := open_part(file_name, dataset_name))
        if n_points == 0:
            continue
        n_mapped += n_points
        origin = part.whole() if whole_source else origin
        if origin is not None and (
            prod(extent(origin)) != n_points
            or len(origin) != len(part.shape)
            or any(side.stop > size for side, size in zip(origin, part.shape, strict=True))
        ):
            raise InputError(
                f"{part.path}, a part of {where}, now has the shape {part.shape}, which "
                "does not fit its place; restore it, or build the virtual dataset again"
            )
        if target is not None and origin is not None and _long(target) == _long(origin):
            mappings.append(_Mapping(target, part, origin))
    unmapped = n_mapped < dataset.size and not has_own_fill(dataset)
    direct = len(mappings) == sum(link.n_points > 0 for link in links)
    direct &= all(part.dtype.kind != "V" or part.dtype.names is not None for part in parts)
    common = (handles, path, dataset.shape, dataset.dtype, dataset.name, False)
    array = VirtualArray(*common, parts, mappings if direct else None, unmapped, dataset.fillvalue)
    array.blank = n_mapped == 0
    if not direct and array.has_gaps():
        raise InputError(f"some values of the virtual dataset {where} were never written")
    return array


def _links(dataset: h5py.Dataset) -> list[_Link] | None:
    """None if the dataset is unlimited."""
    links = []
    for target, file_name, dataset_name, source in dataset.virtual_sources():
        if "%b" in file_name + dataset_name or _is_unlimited(target):
            return None
        names = (file_name.replace("%%", "%"), dataset_name.replace("%%", "%"))
        if (n_points := target.get_select_npoints()) == 0:
            links.append(_Link(*names, 0, None, None, False))
            continue
        whole = source.get_select_type() == h5s.SEL_ALL
        boxes = (_box_of(target, dataset.shape), None if whole else _box_of(source, ()))
        links.append(_Link(*names, n_points, *boxes, whole))
    return links


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in counts + blocks


def _box_of(space: Any, shape: tuple[int, ...]) -> Box | None:
    """A selection as a box, unless it has holes."""
    if space.get_select_type() == h5s.SEL_ALL:
        return tuple(slice(0, size) for size in shape)
    box = tuple(slice(low, high + 1) for low, high in zip(*space.get_select_bounds(), strict=True))
    return box if prod(extent(box)) == space.get_select_npoints() else None


def _long(box: Box) -> list[int]:
    return [length for length in extent(box) if length > 1]
