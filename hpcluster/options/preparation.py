"""What is done to the rows before they are clustered."""

from __future__ import annotations

from dataclasses import dataclass

from hpcluster.options.fields import Options, option


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparationOptions(Options):
    missing: str = option(
        "error",
        "stop at a NaN, infinite or masked value, or label its row -1 (default: {default})",
        section="input",
        choices=("error", "skip"),
    )
    scale: str = option(
        "none",
        "'standard' gives each column mean 0 and variance 1 (default: {default})",
        section="input",
        choices=("none", "standard"),
    )
