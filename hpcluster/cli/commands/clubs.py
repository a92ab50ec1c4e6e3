"""Find the clusters and the outliers with CLUBS||. It needs no parameter."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_choice, add_fitting, default_of, section

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "[INPUT ...] [options]"
EXAMPLES = """\
hpcluster clubs                                   cluster a generated sample; writes no file
mpirun -n 16 hpcluster clubs points.h5 -o result.h5
hpcluster clubs points.h5 --rules paper
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rules = f"'paper' is the published rule set {default_of('rules')}"
    add_choice(section(parser, "clustering"), "rules", rules)
    add_fitting(parser)


def run(job: Job) -> None:
    from hpcluster.cli.fitting import Task, run_task
    from hpcluster.clubs.fit import fit_clubs

    run_task(job, Task.of(job, fit_clubs))
