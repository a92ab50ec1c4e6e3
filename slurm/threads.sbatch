#!/bin/bash
# Any command with few ranks and many threads: fewer messages, and fewer copies of the centres.
#   sbatch --nodes=4 --ntasks-per-node=2 --cpus-per-task=32 slurm/threads.sbatch kmeans points.h5 -k 100
#SBATCH --job-name=hpcluster
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --output=threads-%j.log

# srun uses the MPI plugin that SLURM_MPI_TYPE names, or else the site's. If the site has chosen
# none, pmi2 serves MPICH and its relatives; for Open MPI, export SLURM_MPI_TYPE=pmix first.
if [[ $(scontrol show config) =~ MpiDefault\ +=\ (none|\(null\)) ]]; then
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
fi

# srun of SLURM 22.05 to 23.02 does not inherit --cpus-per-task.
exec srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  python -m hpcluster "$@" --threads "$SLURM_CPUS_PER_TASK"
