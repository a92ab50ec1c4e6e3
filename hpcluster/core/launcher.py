"""What a launcher, such as mpirun or srun, tells a process before MPI starts."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

SWITCH = "HPCLUSTER_MPI"  # 0: each process works alone. 1: start MPI, whatever the launcher says
SRUN = "srun"


class Launch(NamedTuple):
    """This process's place among those that were started with it."""

    launcher: str = "no launcher"
    rank: int = 0
    size: int | None = 1  # None if only MPI can tell
    local_size: int = 1  # the processes on this node
    unbind: str = ""  # the launcher's option that stops it from binding ranks to cores
    n_cores: int | None = None  # that those processes were given together, if the launcher says

    @property
    def has_company(self) -> bool:
        """Whether other processes were certainly started with this one."""
        return max(self.size or 1, self.rank + 1, self.local_size) > 1


class _Variables(NamedTuple):
    """The names of the environment variables that one launcher sets."""

    launcher: str
    ranks: tuple[str, ...]
    size: str = ""
    local_size: str = ""
    unbind: str = ""

    def read(self) -> Launch | None:
        numbers = [_number(name) for name in self.ranks]
        rank, size = next((it for it in numbers if it is not None), None), _number(self.size)
        if rank is None and size is None:
            return None
        return Launch(self.launcher, rank or 0, size, _number(self.local_size) or 1, self.unbind)


_OPEN_MPI = _Variables(
    "Open MPI's mpirun",
    ("OMPI_COMM_WORLD_RANK",),
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "--bind-to none",
)
_MVAPICH = _Variables(
    "MVAPICH's mpirun_rsh",
    ("MV2_COMM_WORLD_RANK",),
    "MV2_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)
_FLUX = _Variables("flux run", ("FLUX_TASK_RANK",), "FLUX_JOB_SIZE")
_HYDRA = _Variables(
    "Hydra's mpirun", ("PMI_RANK", "PMI_ID"), "PMI_SIZE", "MPI_LOCALNRANKS", "-bind-to none"
)
_PALS = _Variables("Cray's mpiexec", ("PALS_RANKID",), local_size="PALS_LOCAL_SIZE")
_ALPS = _Variables("Cray's aprun", ("ALPS_APP_PE",))
_PMI = _Variables("a PMI launcher", ("PMI_RANK", "PMI_ID"), "PMI_SIZE", "PMI_LOCAL_SIZE")
_PMIX = _Variables("a PMIx launcher", ("PMIX_RANK",))


def launch() -> Launch:
    """By the innermost launcher, since the variables of one further out are still set."""
    # A launcher may run inside a step of srun. But srun's plugins set the variables of PMI, PMIx
    # and PALS too, so in a step these count only with a sign that they are not srun's.
    inner = [_OPEN_MPI, _MVAPICH, _FLUX]
    if _HYDRA.local_size in os.environ:
        inner.append(_HYDRA)
    if not os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm"):
        inner += [_PALS, _PMIX]
    found = [it.read() for it in inner] + [_srun()]
    found += [it.read() for it in (_PALS, _ALPS, _PMI, _PMIX)]
    innermost = next(filter(None, found), Launch())
    return innermost._replace(rank=0, size=1) if works_alone() else innermost


def works_alone() -> bool:
    """Whether the user has asked each process to work alone."""
    return os.environ.get(SWITCH) == "0"


def launcher_rank() -> int:
    return launch().rank


def launcher_size() -> int:
    """1 if the launcher does not say."""
    return launch().size or 1


def _srun() -> Launch | None:
    # A batch script's shell has SLURM_PROCID and SLURM_NTASKS too, but is not in a step.
    if (size := _number("SLURM_STEP_NUM_TASKS")) is None:
        return None
    rank = _number("SLURM_PROCID") or 0
    if rank == 0 and _typed_at_a_prompt():
        return Launch()
    return Launch(SRUN, rank, size, _tasks_on_this_node(), n_cores=_number("SLURM_CPUS_ON_NODE"))


def _typed_at_a_prompt() -> bool:
    """Whether the shell of `srun --pty bash` started this process, so that no other task has one.

    That shell leads its terminal's session, and gives each command a process group of its own.
    """
    task = _number("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or task in (os.getpid(), os.getpgrp()):
        return False
    try:  # the tasks of a further srun, typed in that shell, inherit the variable
        return task is None or os.getsid(task) == task
    except OSError:  # it has ended, or this is a container that cannot see it
        return True


def _tasks_on_this_node() -> int:
    """SLURM lists them by node, as in "4(x2),3"."""
    node = _number("SLURM_NODEID") or 0
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for n_tasks, n_nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        if (node := node - int(n_nodes or 1)) < 0:
            return int(n_tasks)
    return 1


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
