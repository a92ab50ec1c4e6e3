"""Divide the rows into K clusters with k-means. Run it alone, or under mpirun or srun."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_choice, add_fitting, count, default_of, section
from hpcluster.core.errors import InputError
from hpcluster.options import CHOICES, Options, cluster_options

if TYPE_CHECKING:
    from hpcluster.cli.job import Job
    from hpcluster.core.monitor import Monitor
    from hpcluster.model import Model
    from hpcluster.shard.shard import Shard
    from hpcluster.source import Source

USAGE = "[INPUT ...] -k K [options]"
EXAMPLES = """\
hpcluster kmeans                                  cluster a generated sample; writes no file
hpcluster kmeans customers.csv -k 5 --scale standard
hpcluster kmeans points.h5 -k 2:30                choose the number of clusters
mpirun -n 16 hpcluster kmeans points.h5 -k 100 -o result.h5
hpcluster kmeans points.h5 --init result.h5 --tol 0 -o final.h5
"""


def _count_or_choice(text: str) -> int | str:
    try:
        return count(text)
    except (ValueError, OverflowError):
        return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = section(parser, "clustering")
    add = group.add_argument
    add(
        "-k",
        "--clusters",
        dest="n_clusters",
        type=_count_or_choice,
        metavar="K",
        help="how many clusters: a count, a range such as 2:30 to choose from, or auto",
    )
    seedings = ", ".join(CHOICES["init"])
    add(
        "--init",
        dest="start",
        metavar="HOW",
        default=Options.init,
        help=f"{seedings}, or centres in a .npy or result file (default: parallel, k-means||)",
    )
    add_choice(group, "metric", "the distance (default: euclidean; cosine for documents)")
    add(
        "--theta",
        type=float,
        help="maxmin takes farthest rows only while they lie further out than this share of the "
        f"distance between its first two {default_of('theta')}",
    )
    add("--n-init", type=int, metavar="N", help=f"keep the best of N runs {default_of('n_init')}")
    add("--max-iter", type=int, metavar="N", help=f"most iterations {default_of('max_iter')}")
    add(
        "--tol",
        type=float,
        help="stop once the squared shift of the centres is below this share of the variance; "
        f"0 runs until no label changes {default_of('tol')}",
    )
    add_choice(group, "search", "how the nearest centre is found; never changes the answer")
    add(
        "--split",
        metavar="HOW",
        help="what the ranks divide: rows, centers, RxC (rows R ways, centres C ways) or auto; "
        "never changes the answer",
    )
    add_fitting(parser)


def run(job: Job) -> None:
    from hpcluster.cli.fitting import Task, run_task, with_default_metric
    from hpcluster.kmeans.fit import fit_kmeans
    from hpcluster.store.inputs.centers import read_centers

    arguments, start = job.arguments, job.arguments.start
    given = None if start in CHOICES["init"] else job.group.on_root(lambda: read_centers(start))
    if "n_clusters" in arguments:
        vars(arguments).update(cluster_options(arguments.n_clusters))
    if given is None:
        if arguments.inputs and "n_clusters" not in arguments:
            raise InputError(
                "say how many clusters with -k: a count, a range such as 2:30, or auto"
            )
        arguments.init = start
    elif (
        vars(arguments).setdefault("n_clusters", len(given)) != len(given) or "counts" in arguments
    ):
        raise InputError(f"{start} holds {len(given)} centres; leave out -k, or make it match")

    def adapt(options: Options, source: Source) -> Options:
        if given is not None and given.shape[1] != source.n_features:
            raise InputError(
                f"the centres in {start} have {given.shape[1]} columns, "
                f"but {source.about.name} has {source.n_features}"
            )
        return with_default_metric(job, options, source)

    def fit(shard: Shard, options: Options, monitor: Monitor) -> Model:
        if given is not None and shard.scaling is not None:
            options = dataclasses.replace(options, init=shard.scaling.apply(given))
        if options.counts:
            from hpcluster.selection.fit import fit_chosen

            return fit_chosen(shard, options, monitor)
        return fit_kmeans(shard, options, monitor)

    task = Task.of(job, fit)
    task.adapt = adapt
    if given is not None:
        task.other_inputs = (start,)
        task.options = dataclasses.replace(task.options, init=given)
    run_task(job, task)
