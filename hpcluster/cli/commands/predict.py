"""Label new rows with a saved result: the same columns, scaling and vocabulary.

The output is a result file too, or a table if its name ends in .csv, .tsv or .parquet.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli import arguments
from hpcluster.core.errors import InputError
from hpcluster.options import Options

if TYPE_CHECKING:
    from hpcluster.cli.job import Job
    from hpcluster.model import Model
    from hpcluster.shard.shard import Shard
    from hpcluster.source import Source

USAGE = "RESULT INPUT... [-o OUT] [options]"
EXAMPLES = """\
hpcluster predict customers.kmeans.h5 newcomers.csv -o newcomers-labels.csv
mpirun -n 16 hpcluster predict result.h5 today/ -o today.h5 --scores
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_result(parser)
    arguments.add_labels_output(parser)
    arguments.section(parser, "output").add_argument(
        "--scores",
        "--distances",
        action="store_true",
        default=False,
        help="add each row's distance to its centre or, for CLUBS||, its outlier score",
    )
    arguments.add_input(parser)
    arguments.add_missing(parser, "(default: as in training)")
    arguments.add_resources(parser)


def run(job: Job) -> None:
    from hpcluster.cli.fitting import Task, run_task
    from hpcluster.labeling import SCORE, label_with, options_for, score_name
    from hpcluster.preparation.preparer import Scaling
    from hpcluster.store.inputs.open import InputOptions
    from hpcluster.store.results import read_result

    asked = job.arguments
    saved = job.group.on_root(lambda: read_result(asked.result, with_sample=False))
    model = saved.model

    affinity = saved.options.get("affinity", Options.affinity)

    def is_training_graph(source: Source) -> bool:
        return affinity != "landmarks" and source.about.fingerprint == saved.about.fingerprint

    def as_trained(source: Source) -> Source:
        if not is_training_graph(source):
            return source
        from hpcluster.pic.graph import as_graph

        return as_graph(source, job.group, affinity)

    def check(options: Options, source: Source) -> Options:
        if is_training_graph(source):
            return options
        if affinity == "edges":
            raise InputError(
                f"{asked.result} holds the clusters of one list of edges, and cannot label "
                "another; run pic on all the edges together"
            )
        if source.n_features != model.centers.shape[1]:
            raise InputError(
                f"{source.about.name} has {source.n_features} columns, but {asked.result} was "
                f"fitted on {model.centers.shape[1]}; choose the same ones with --columns"
            )
        if source.sparse and saved.scaling is not None:
            raise InputError(f"{asked.result} scales its columns, which sparse rows cannot be")
        return options

    def label(shard: Shard, *_: object) -> Model:
        with job.monitor.phase("labelling"):
            return label_with(shard, model, asked.scores)

    options = arguments.build(Options, asked, **options_for(model, saved.options))
    task = Task(label, options, arguments.build(InputOptions, asked), check, (asked.result,))
    task.like, task.scaling = saved.about, saved.scaling and Scaling(*saved.scaling)
    task.reshape = as_trained
    task.scores = {score_name(model): SCORE} if asked.scores else {}
    run_task(job, task)
