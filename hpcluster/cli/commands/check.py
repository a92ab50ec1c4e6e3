"""Test this installation on the ranks that the launcher starts, and compile the kernels.

Run it as you will run your jobs, from the folder that they will use. It exits 2 if a test fails.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import section
from hpcluster.core.errors import InputError

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "[options]"
EXAMPLES = """\
hpcluster check                                      on this machine, as one process
mpirun -n 4 hpcluster check
srun --nodes=2 --ntasks-per-node=8 hpcluster check --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = section(parser, "output").add_argument
    add("--json", action="store_true", default=False, help="print the findings as JSON")
    add("--quiet", action="store_true", default=False, help="print no progress")


def run(job: Job) -> None:
    from hpcluster.cli.findings import FAILED, examine
    from hpcluster.core.wording import printable

    findings = list(examine(job.group, job.monitor.listener))
    failed = [it for it in findings if it.status == FAILED]
    lines = [
        f"{it.status:<9}{it.subject}: {it.text}" + (f"; {it.remedy}" if it.remedy else "")
        for it in findings
    ]
    facts = {"command": "check", "ok": not failed, "n_ranks": job.group.size}
    job.conclude(
        facts | {"findings": [it._asdict() for it in findings]}, "\n".join(map(printable, lines))
    )
    if failed:
        raise InputError("; ".join(f"{it.subject}: {it.remedy}" for it in failed))
