"""How an estimator is pickled: its fit as a result file, which names no module of ours."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from hpcluster.core.errors import InputError

T = TypeVar("T", bound=type)

_FILE = "_result_file"


def public(kind: T) -> T:
    """Make pickles name the class as `hpcluster.NAME`, wherever it is defined."""
    kind.__module__ = "hpcluster"
    return kind


def pickled(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, for a pickle. A communicator belongs to this process."""
    from hpcluster.store.results import result_to_bytes

    state = state | {"comm": None}
    if "_result" in state:
        state[_FILE] = result_to_bytes(state.pop("_result"))
    return state


def unpickled(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes again. A parameter that is newer than the pickle has its default.

    Release 0.1.0 pickled the `Result` itself, which therefore arrives in `state` as it is.
    """
    from hpcluster.store.results import result_from_bytes

    parameters = inspect.signature(kind).parameters
    state = {name: parameter.default for name, parameter in parameters.items()} | state
    if _FILE in state:
        state["_result"] = result_from_bytes(state.pop(_FILE))
    elif "_result" in state:
        try:
            state["_result"].check()
        except ValueError as error:
            raise InputError(f"the pickled estimator is damaged: {error}; fit it again") from error
    return state
