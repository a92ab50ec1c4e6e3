#!/bin/bash
# CLUBS|| with a rank on each core. Options before the script's name override those below.
#   sbatch --nodes=4 --ntasks-per-node=32 slurm/clubs.sbatch "my points.h5" -o result.h5
# For Open MPI, export SLURM_MPI_TYPE=pmix first.
#SBATCH --job-name=clubs
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --output=clubs-%j.log

# sbatch hands on your environment: activate Python's, and load your MPI module, before it or here.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit python -m hpcluster.clubs "$@"
