"""Power iteration clustering: K clusters of any shape, from points or from a graph."""

from __future__ import annotations

import argparse
import functools
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_choice, add_fitting, count, section
from hpcluster.options import POWER_STEPS

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "INPUT [INPUT ...] -k K [options]"
EXAMPLES = """\
hpcluster pic moons.csv -k 2
mpirun -n 16 hpcluster pic points.h5 -k 32 -o result.h5
hpcluster pic edges.csv -k 10 --affinity edges
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = section(parser, "clustering")
    add = group.add_argument
    add(
        "-k",
        "--clusters",
        dest="n_clusters",
        type=count,
        metavar="K",
        required=True,
        help="how many clusters",
    )
    add_choice(
        group,
        "affinity",
        "what the input is: points to link through landmarks (the default), a square matrix of "
        "affinities, or edges as two node numbers and perhaps a weight",
    )
    add(
        "--landmarks",
        dest="n_landmarks",
        type=count,
        metavar="M",
        help="more follow finer shapes (default: up to 400, or 12 for each of many clusters)",
    )
    add(
        "--metric",
        choices=("euclidean", "cosine"),
        help="(default: euclidean; cosine for documents)",
    )
    add(
        "--max-iter",
        type=int,
        metavar="N",
        default=POWER_STEPS,
        help="most steps of the walk (default: %(default)s)",
    )
    add_fitting(parser, "+")


def run(job: Job) -> None:
    from hpcluster.cli.fitting import Task, run_task, with_default_metric
    from hpcluster.pic.fit import check_options, fit_pic
    from hpcluster.pic.graph import as_graph

    task = Task.of(job, fit_pic)
    check_options(task.options)
    if task.options.affinity == "landmarks":
        task.adapt = functools.partial(with_default_metric, job)
    else:
        task.reshape = lambda source: as_graph(source, job.group, task.options.affinity)
    run_task(job, task)
