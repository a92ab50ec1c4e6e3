"""Write the CLUBS|| paper's workload: Gaussian clusters under uniform noise.

The rows go to /data and the truth to /labels, with -1 for noise.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_options, add_output, build, section
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.fields import count
from hpcluster.options.resources import Resources

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "-o OUT.h5 [options]"
EXAMPLES = """\
hpcluster generate -o points.h5
mpirun -n 16 hpcluster generate -o paper.h5 --rows 1e8 --dims 16 --clusters 32 --noise 0.1
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = section(parser, "workload").add_argument
    add("--rows", type=count, metavar="N", default=1_000_000, help="(default: %(default)s)")
    add("--dims", type=count, metavar="D", default=16, help="columns (default: %(default)s)")
    add("--clusters", type=count, metavar="K", default=32, help="(default: %(default)s)")
    add("--noise", type=float, metavar="F", default=0.1, help="share (default: %(default)s)")
    add("--seed", type=int, metavar="S", default=0, help="(default: %(default)s)")
    add_output(parser, "the HDF5 file to write", required=True)
    add_options(parser, Resources, "n_threads")


def run(job: Job) -> None:
    from hpcluster.store.outputs.generated import write_workload
    from hpcluster.store.outputs.names import check_name_for_hdf5
    from hpcluster.store.workload import Workload

    asked, options = job.arguments, build(AlgorithmOptions, job.arguments)
    workload = Workload(asked.rows, asked.dims, asked.clusters, asked.noise, options.seed)
    output = job.claim_output(".h5")
    check_name_for_hdf5(output.path)
    n_threads = build(Resources, asked).n_threads or job.group.share_of_cores()
    write_workload(output, workload, n_threads, job.monitor)
    facts = {
        "n_samples": asked.rows,
        "n_features": asked.dims,
        "n_clusters": asked.clusters,
        "noise": asked.noise,
        "seed": asked.seed,
        "output": str(output.path),
        "seconds": {"total": job.seconds},
    }
    text = (
        f"generate: wrote {asked.rows:,} rows x {asked.dims:,} columns with {asked.clusters:,} "
        f"clusters and {100 * asked.noise:g}% noise to {output.path} in {job.seconds:.2f} s"
    )
    job.conclude(facts, text)
