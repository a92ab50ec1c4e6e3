"""What a format must give for its files to be searched and read as a tree of arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.store.inputs.direct.arrays import StoredArray
from hpcluster.store.inputs.direct.coding import Coding, coding_of, text_of


class Node:
    """A branch or a variable. `name` is its whole path from the root, and `path` its file."""

    def __init__(
        self, path: Path, parent: Branch | None, basename: str, attrs: Mapping[str, Any]
    ) -> None:
        self.path, self.parent, self.basename, self.attrs = path, parent, basename, attrs
        self.name: str = "/" if parent is None else f"{parent.name.rstrip('/')}/{basename}"

    def __str__(self) -> str:
        whole_file = self.parent is None and isinstance(self, Variable)
        return str(self.path) if whole_file else f"{self.name} in {self.path}"

    @property
    def identity(self) -> Hashable:
        """The same for two paths that lead to one node."""
        return self.path, self.name

    @property
    def root(self) -> Node:
        return self if self.parent is None else self.parent.root

    def attribute(self, name: str) -> str:
        """As text; empty where it is absent."""
        return text_of(self.attrs.get(name, ""))

    def get(self, path: str) -> Node | None:
        """The node at this path below, or from the root if the path starts with a slash."""
        node = self.root if path.startswith("/") else self
        for name in path.split("/"):
            if name not in ("", "."):
                if not isinstance(node, Branch) or (child := node.child(name)) is None:
                    return None
                node = child
        return node

    def variable(self, path: str) -> Variable | None:
        node = self.get(path)
        return node if isinstance(node, Variable) else None

    def nearest(self, path: str) -> Variable | None:
        """The variable at this path from the closest branch above that has one."""
        return (
            None if self.parent is None else self.parent.variable(path) or self.parent.nearest(path)
        )


class Branch(Node, ABC):
    @abstractmethod
    def names(self) -> list[str]:
        """Those of its children, in the file's order."""

    @abstractmethod
    def child(self, name: str) -> Node | None: ...

    def missing_file(self, name: str) -> str | None:
        """The file that this child links to, if it cannot be found."""
        return None

    def children(self) -> Iterator[tuple[str, Node]]:
        return ((name, node) for name in self.names() if (node := self.child(name)) is not None)

    def __contains__(self, path: str) -> bool:
        return self.get(path) is not None

    def __getitem__(self, path: str) -> Variable:
        if (variable := self.variable(path)) is None:
            raise KeyError(f"{self} has no dataset {path}")
        return variable


class Variable(Node, ABC):
    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def stored(self) -> StoredArray:
        """Its values, for any rank to read, once they are known to be all there."""

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of its axes, or empty ones."""
        return ("",) * len(self.shape)

    @property
    def is_dimension(self) -> bool:
        """Whether it stands for a dimension of other variables, and so is no data."""
        return self.dims == (self.basename,)

    @property
    def is_netcdf(self) -> bool:
        """Whether the netCDF library's default fill values are missing values."""
        return False

    @property
    def has_values(self) -> bool:
        return True

    def notes(self) -> list[str]:
        """What the user should know of its storage."""
        return []

    def coding(self) -> Coding | None:
        return coding_of(self.dtype, self.attrs, self.is_netcdf)

    def values(self) -> np.ndarray:
        array = self.stored()
        return array.read(array.whole())

    def native_values(self) -> np.ndarray:
        """Numbers in this machine's byte order, or text as str objects."""
        if self.dtype.kind in "SOU":
            return np.array(self.texts(), object).reshape(self.shape)
        return self.values().astype(self.dtype.newbyteorder("="))

    def texts(self) -> list[str]:
        """Its values, or the first member of its records."""
        values = self.values()
        values = values[values.dtype.names[0]] if values.dtype.names else values
        return [text_of(value) for value in values.ravel().tolist()]
