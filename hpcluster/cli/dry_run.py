"""--dry-run: the ranks, the input and the memory plan, before any row is read."""

from __future__ import annotations

import socket
from collections import Counter
from pathlib import Path

from hpcluster.cli.job import Job
from hpcluster.core.wording import plural, printable
from hpcluster.shard.memory.limits import size_text
from hpcluster.shard.memory.plan import MemoryPlan
from hpcluster.source import Source

_MOST_HOSTS = 8


def show_plan(
    job: Job, source: Source, plan: MemoryPlan, output: Path | None, resumes: bool
) -> None:
    """Collective."""
    group, n_threads = job.group, plan.n_threads
    ranks = group.gather_all((socket.gethostname(), n_threads))
    hosts = Counter(host for host, _ in ranks)
    threads = sorted({count for _, count in ranks})
    facts = {
        "command": job.arguments.command,
        "dry_run": True,
        "n_ranks": group.size,
        "hosts": hosts,
        "n_threads": n_threads,
        "mpi": group.library(),
        "input": source.about.name,
        "n_samples": source.n_samples or None,
        "n_features": source.n_features,
        "dtype": source.dtype.name,
        "sparse": source.sparse,
        "streamed": plan.streamed if source.n_samples else None,
        "rows_per_rank": plan.n_rows,
        "block_rows": plan.block_rows,
        "memory": {
            "budget": plan.budget.n_bytes,
            "rows": plan.rows,
            "state": plan.state,
            "centers": plan.needs.model,
            "samples": plan.needs.samples,
            "working": plan.working,
        },
        "scratch": str(plan.scratch),
        "output": output and str(output),
        "resumes": resumes,
    }
    listed = [f"{host} ({plural(count, 'rank')})" for host, count in hosts.items()]
    listed[_MOST_HOSTS:] = [f"and {len(hosts) - _MOST_HOSTS} more"] * (len(hosts) > _MOST_HOSTS)
    storage = f"sparse with {source.n_nonzero:,} values" if source.sparse else "dense"
    counted = source.n_samples > 0  # a text table's rows are not known until it is read
    n_rows = plural(source.n_samples, "row") if counted else "uncounted rows"
    shape = f"{n_rows} x {plural(source.n_features, 'column')}"
    lines = [
        f"{job.arguments.command}: a dry run; nothing was clustered or written",
        f"ranks: {group.size}" + f", each with up to {plural(plan.n_rows, 'row')}" * counted,
        f"hosts: {', '.join(listed)}",
        f"threads: {' or '.join(map(str, threads))} a rank",
        f"MPI library: {group.library() if group.size > 1 else 'none is needed for one rank'}",
        f"input: {source.about.name}, {shape}, {source.dtype.name}, {storage}",
        f"memory plan: {plan.describe()}",
        f"also in memory: {size_text(plan.fixed - plan.working)} of centres, sums and "
        f"samples, and {size_text(plan.working)} of working arrays",
        f"result: {output or 'no file'}" + (", from its checkpoint" if resumes else ""),
    ]
    job.conclude(facts, "\n".join(map(printable, lines)))
