"""Write a result's labels, beside their identifiers, as a CSV, TSV or Parquet table."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_output, add_result

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "RESULT [-o OUT.csv]"
EXAMPLES = """\
hpcluster export customers.kmeans.h5              writes customers.kmeans.csv
hpcluster export result.h5 -o labels.parquet
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add_output(parser, "a .csv, .tsv or .parquet file (default: the result's name with .csv)")


def run(job: Job) -> None:
    job.on_first_rank(_export)


def _export(job: Job) -> None:
    from hpcluster.core.errors import InputError
    from hpcluster.store.outputs.export import export_labels, is_table

    output = job.claim_output(".csv", job.arguments.result)
    if not is_table(output.path):
        raise InputError(f"the name {output.path} tells no format; end it in .csv or .parquet")
    with output.writing() as partial:
        n_rows = export_labels(job.arguments.result, partial, output.path, job.monitor.listener)
    facts = {"n_samples": n_rows, "output": output.path}
    job.conclude(facts, f"export: wrote {n_rows:,} labels to {output.path}")
