"""What the options of all algorithms have in common."""

from __future__ import annotations

from dataclasses import dataclass

from hpcluster.options.fields import Options, at_least, option


@dataclass(frozen=True, eq=False, kw_only=True)
class AlgorithmOptions(Options):
    """Each algorithm has a subclass, with its own options."""

    seed: int = option(
        0, "of all random choices (default: {default})", metavar="N", parse=int, whole=at_least(0)
    )
