"""Label new rows with a saved result: the same columns, preparation and vocabulary.

The output is a result file too, or a table if its name ends in .csv, .tsv or .parquet.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpcluster.cli import arguments
from hpcluster.options.fields import Options, option
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "RESULT INPUT... [-o OUT] [options]"
EXAMPLES = """\
hpcluster predict customers.kmeans.h5 newcomers.csv -o newcomers-labels.csv
mpirun -n 16 hpcluster predict result.h5 today/ -o today.h5 --scores
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictOptions(Options):
    scores: bool = option(
        False,
        "add each row's distance to its centre or, for CLUBS||, its outlier score",
        flags=("--scores", "--distances"),
        section="output",
    )
    missing: str = option(
        PreparationOptions.missing,
        "stop at a NaN, infinite or masked value, or label its row -1 (default: as in training)",
        section="input",
        choices=("error", "skip"),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_result(parser)
    arguments.add_labels_output(parser)
    arguments.add_input(parser)
    arguments.add_mask(parser)
    arguments.add_options(parser, PredictOptions)
    arguments.add_resources(parser)


def run(job: Job) -> None:
    from hpcluster import pipeline
    from hpcluster.algorithms import algorithm_of
    from hpcluster.cli.labelling import labelling_job
    from hpcluster.store.results import read_result

    asked, group, memory = job.arguments, job.group, job.budget().n_bytes
    saved = group.on_root(lambda: read_result(asked.result, with_sample=False, memory=memory))
    algorithm = algorithm_of(saved)
    options = arguments.build(PredictOptions, asked, **PredictOptions.among(saved.options))
    with labelling_job(job, arguments.build(Resources, asked), (asked.result,), saved.about) as it:
        given = saved, it.source, it.resources, group
        it.run(
            algorithm,
            [options],
            lambda: pipeline.plan_apply(*given),
            lambda monitor: pipeline.apply(
                *given, monitor, missing=options.missing, scores=options.scores
            ),
            algorithm.score_name if options.scores else None,
        )
