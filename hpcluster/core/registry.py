"""The objects of one kind, such as the algorithms or the metrics, by name."""

from __future__ import annotations

from typing import NoReturn, Protocol, TypeVar

from hpcluster.core.errors import InputError


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


class Registry(dict[str, T]):
    """A dictionary in which an unknown name is the user's mistake, and is refused as one."""

    def __init__(self, kind: str, *entries: T) -> None:
        super().__init__((entry.name, entry) for entry in entries)
        self.kind = kind

    def add(self, entry: T) -> None:
        self[entry.name] = entry

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"{self.kind}={name!r} is unknown; choose from {', '.join(self)}")
