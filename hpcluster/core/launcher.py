"""What mpirun or srun tells a process before MPI starts."""

from __future__ import annotations

import os

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID")


def launcher_rank() -> int:
    return next((int(os.environ[name]) for name in _RANKS if name in os.environ), 0)


def launcher_size() -> int:
    return max(int(os.environ.get(name, 1)) for name in _SIZES)


def launcher_local_size() -> int:
    """The ranks on this node."""
    return max(int(os.environ.get(name, 1)) for name in _LOCAL_SIZES)
