"""Turn any readable input into plain HDF5, which later jobs read in parallel and at once.

Dense rows go to the dataset /data, and sparse rows to the group /data in AnnData's CSR encoding.
Identifiers, column names and weights go to /ids, /columns and /weights.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_input, add_memory, add_output, build

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "INPUT... -o OUT.h5 [options]"
EXAMPLES = """\
hpcluster convert sensors.csv.gz -o sensors.h5 --na-values -200
hpcluster convert parts/ -o all.h5 --columns x,y,z
hpcluster convert cells.h5ad -o pca.h5 --dataset obsm/X_pca
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser, "the HDF5 file to write (default: STEM.convert.h5 in the current folder)")
    add_input(parser)
    add_memory(parser)


def run(job: Job) -> None:
    from hpcluster.core.wording import printable
    from hpcluster.store.convert import convert
    from hpcluster.store.inputs.open import InputOptions
    from hpcluster.store.outputs.names import check_name_for_hdf5

    inputs = job.arguments.inputs
    options = build(InputOptions, job.arguments).within(job.budget())
    output = job.claim_output(".convert.h5", *inputs, options.weights)
    check_name_for_hdf5(output.path)
    facts = convert(inputs, options, output, job.monitor.listener, job.signals.interrupting)
    facts |= {"output": str(output.path), "seconds": {"total": job.seconds}}
    headline = (
        f"convert: wrote {facts['n_samples']:,} rows x {facts['n_features']:,} columns of "
        f"{'sparse ' * facts['sparse']}{facts['dtype']} to {output.path} in {job.seconds:.2f} s"
    )
    job.conclude(facts, "\n".join([headline, *map(printable, facts["notes"])]))
