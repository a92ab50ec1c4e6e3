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
    prepare: str | None = option(
        None,
        "steps applied to each row in order, before --scale: log1p, arcsinh:C, normalize:T, "
        "pca:N or angle:P; STEP@A+B limits one to the columns A and B",
        section="input",
        metavar="STEP,STEP",
    )
    scale: str = option(
        "none",
        "'standard' gives each column mean 0 and variance 1, and 'robust' median 0 and "
        "interquartile range 1 (default: {default})",
        section="input",
        choices=("none", "standard", "robust"),
    )
