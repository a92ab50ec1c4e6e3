"""How much memory a rank may use. The limits are only read, never set."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcluster.core.cgroups import ROOT, memory_limits, text_of
from hpcluster.core.launcher import launch, works_alone
from hpcluster.core.parallel import Group

MB = 1 << 20
PROCESS_BYTES = 256 * MB  # Python, NumPy, the compiled kernels and MPI, before any data
_SHARE = 0.85  # of a limit; the page cache of the files being read counts against it too
_LEAST_BUDGET = 32 * MB
_UNITS = "KMGT"


class Budget(NamedTuple):
    n_bytes: int  # for one rank's rows, per-row state and working arrays
    ceiling: int  # what the machine and the job leave one rank, whatever was asked for
    origin: str

    @property
    def chunk_cache(self) -> int:
        """The part that may hold decompressed chunks which are larger than a block."""
        return min(512 * MB, self.n_bytes // 4)


def size_text(n_bytes: float) -> str:
    power = max(1, min(len(_UNITS), (int(n_bytes).bit_length() - 1) // 10))
    return f"{n_bytes / 1024**power:,.1f}".removesuffix(".0") + f" {_UNITS[power - 1]}iB"


def find_budget(group: Group, asked: int | None = None) -> Budget:
    """Collective. The same on every rank: that of the rank with the least."""
    n_ranks = launch().local_size if works_alone() else len(group.gather_on_node(None))
    limit, origin = min(node_limits())
    ceiling = int(limit * _SHARE / n_ranks) - PROCESS_BYTES
    origin += f", {size_text(limit)}" + (f" for {n_ranks} ranks" if n_ranks > 1 else "")
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        # Libraries and threads reserve far more addresses than they ever touch.
        ceiling, origin = min((ceiling, origin), (address_space // 2 - PROCESS_BYTES, "ulimit -v"))
    ceiling, origin = group.combine((max(ceiling, _LEAST_BUDGET), origin), min)
    if asked is None:
        return Budget(ceiling, ceiling, origin)
    if asked > ceiling:
        return Budget(ceiling, ceiling, f"less than --memory, because of {origin}")
    return Budget(asked, ceiling, "--memory")


def node_limits(root: Path = ROOT) -> Iterator[tuple[int, str]]:
    """Each limit on all of this node's ranks together, and its name."""
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine's memory"
    if found := re.search(r"MemAvailable: +(\d+) kB", text_of(root / "proc/meminfo")):
        yield int(found[1]) << 10, "the available memory"
    per_cpu = _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE")
    if megabytes := _variable("SLURM_MEM_PER_NODE") or per_cpu:  # 0 asks for the whole node
        yield megabytes * MB, "SLURM's limit"
    for limit in memory_limits(root):
        yield limit, "the container's or job's limit"


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0
