"""What a job may use. None of it changes the answer."""

from __future__ import annotations

import argparse
import functools
from dataclasses import dataclass

from hpcluster.core.errors import InputError
from hpcluster.options.fields import Options, at_least, option

_resource = functools.partial(option, section="resources", changes_answer=False)


def size(text: str) -> int:
    """Bytes, from a size such as 512M, 1.5G or 4GiB. Each unit is 1024 of the one before."""
    import bitmath

    try:
        return int(bitmath.parse_string(text.strip(), bitmath.NIST, strict=False).bytes)
    except (ValueError, OverflowError):
        message = f"{text!r} is no size; write one such as 4G or 500M"
        raise argparse.ArgumentTypeError(message) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class Resources(Options):
    n_threads: int | None = _resource(
        None,
        "threads per rank (default: the rank's share of the cores)",
        flags=("--threads",),
        metavar="N",
        parse=int,
        whole=at_least(1),
    )
    memory: int | None = _resource(
        None,
        "each rank's budget, such as 4G or 500M; rows that do not fit are streamed "
        "(default: from the job's limit and the ranks on the node)",
        metavar="SIZE",
        parse=size,
        whole=at_least(1),
    )
    scratch: str | None = _resource(None)  # its flag is among those of the input
    balance: bool = _resource(
        True, "never move rows from slow ranks to quick ones", flags=("--no-balance",)
    )
    device: str = _resource("cpu", "only cpu is available", choices=("cpu", "cuda"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.device == "cuda":
            raise InputError("GPU support is not available; leave out --device cuda")
