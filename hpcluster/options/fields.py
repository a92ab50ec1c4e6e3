"""How an option is declared. The command line builds its flags from these declarations."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

from hpcluster.core.errors import InputError


class Declaration(NamedTuple):
    """All that is known of an option beside its name and its default."""

    help: str = ""  # "{default}" stands for the default; with no help there is no flag
    flags: tuple[str, ...] = ()  # by default the name, as --with-hyphens
    section: str = "clustering"  # of the help
    metavar: str | None = None
    parse: Callable[[str], Any] = str  # from what the user typed
    required: bool = False  # on the command line
    choices: Collection[str] | None = None
    whole: range | None = None  # the whole numbers allowed
    real: tuple[float, float] | None = None  # the least and greatest finite number allowed
    former_default: Any = None  # what release 0.1.0 recorded when the option was left out
    changes_answer: bool = True  # if not, a checkpoint resumes under another value


def option(default: Any, help: str = "", **facts: Any) -> Any:
    """A field of an `Options` class. `facts` are the other fields of `Declaration`."""
    return dataclasses.field(default=default, metadata={Declaration: Declaration(help, **facts)})


def at_least(least: int) -> range:
    return range(least, 2**63)


def count(text: str) -> int:
    """A whole number, which may be written as 1e9 or 1_000_000."""
    try:
        return int(text)
    except ValueError:
        if float(text).is_integer():
            return int(float(text))
        raise


def declarations(kind: type) -> dict[str, Declaration]:
    return _declarations(kind)


@functools.cache
def _declarations(kind: type) -> dict[str, Declaration]:
    fields = dataclasses.fields(kind)
    return {field.name: field.metadata.get(Declaration, Declaration()) for field in fields}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """A set of options, checked as it is built by a command or an estimator."""

    def __post_init__(self) -> None:
        kind = type(self)
        for name, declared in declarations(kind).items():
            if (value := getattr(self, name)) is not getattr(kind, name):
                _check(name, value, declared)

    @classmethod
    def among(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Those of `values` that are named like one of these options."""
        return {name: values[name] for name in declarations(cls) if name in values}

    def decisive(self) -> dict[str, Any]:
        """The options on which the answer depends."""
        declared = declarations(type(self))
        return {name: it for name, it in vars(self).items() if declared[name].changes_answer}

    def as_saved(self) -> dict[str, Any]:
        """What a result records."""
        return dict(vars(self))


def _check(name: str, value: Any, declared: Declaration) -> None:
    if declared.choices is not None and not (isinstance(value, str) and value in declared.choices):
        raise InputError(f"{name}={value!r} is unknown; choose from {', '.join(declared.choices)}")
    if (whole := declared.whole) is not None:
        if not isinstance(value, int | Integral) or value < whole.start:
            raise InputError(f"{name}={value!r} must be a whole number of at least {whole.start}")
        if int(value) not in whole:
            raise InputError(f"{name}={value} is too large; choose at most {whole[-1]:,}")
    if declared.real is not None:
        low, high = declared.real
        number = float(value) if isinstance(value, float | Real) else math.nan
        if not (low <= number <= high and math.isfinite(number)):
            limits = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
            kind = "number" if high < math.inf else "finite number"
            raise InputError(f"{name}={value!r} must be a {kind} {limits}")
