"""List each cluster's nearest rows, a random draw from each, or all the rows of some clusters.

The rows of INPUT are labelled as by predict. A table (.csv, .tsv, .parquet) gives each member's
label, row and score; an .h5 file has the rows themselves too.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpcluster.cli import arguments
from hpcluster.cli.commands.predict import PredictOptions
from hpcluster.core.errors import InputError
from hpcluster.options.fields import Options, at_least, option
from hpcluster.options.resources import Resources

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "RESULT INPUT... [--nearest N | --random N] [--clusters A,B] [-o OUT] [options]"
EXAMPLES = """\
hpcluster members reviews.kmeans.h5 reviews.parquet --nearest 10 -o typical.csv
mpirun -n 16 hpcluster members result.h5 points.h5 --random 1000 -o balanced.h5
hpcluster members result.h5 points.h5 --clusters 3,7 -o two-clusters.h5
"""


def labels(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


@dataclass(frozen=True, eq=False, kw_only=True)
class MembersOptions(Options):
    nearest: int | None = option(
        None,
        "up to N rows of each cluster: those with the least distance or outlier score",
        section="members",
        metavar="N",
        parse=int,
        whole=at_least(1),
    )
    random: int | None = option(
        None,
        "up to N rows of each cluster, drawn at random (with neither option, all its rows)",
        section="members",
        metavar="N",
        parse=int,
        whole=at_least(1),
    )
    clusters: tuple[int, ...] | None = option(
        None, "only these clusters (default: all)", section="members", metavar="A,B", parse=labels
    )
    seed: int = option(
        0, "of the draw (default: 0)", section="members", metavar="N", parse=int, whole=at_least(0)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nearest and self.random:
            raise InputError("--nearest and --random exclude each other; give one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_result(parser)
    arguments.add_options(parser, MembersOptions)
    arguments.add_output(parser, "a table, or an .h5 file (default: STEM.members.csv)")
    arguments.add_input(parser)
    arguments.add_mask(parser)
    arguments.add_options(parser, PredictOptions, "missing")
    arguments.add_options(parser, Resources)
    parser.set_defaults(dry_run=False)


def run(job: Job) -> None:
    from hpcluster.cli.listing import list_members

    options = arguments.build(MembersOptions, job.arguments)
    seed = options.seed if options.random else None
    list_members(job, options.nearest or options.random, seed, options.clusters)
