#!/bin/bash
# k-means with a rank on each core. Options before the script's name override those below.
#   sbatch --nodes=4 --ntasks-per-node=32 slurm/kmeans.sbatch "my points.h5" -k 100 -o result.h5
#SBATCH --job-name=kmeans
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --output=kmeans-%j.log

# srun uses the MPI plugin that SLURM_MPI_TYPE names, or else the site's. If the site has chosen
# none, pmi2 serves MPICH and its relatives; for Open MPI, export SLURM_MPI_TYPE=pmix first.
if [[ $(scontrol show config) =~ MpiDefault\ +=\ (none|\(null\)) ]]; then
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
fi

# sbatch hands on your environment: activate Python's, and load your MPI module, before it or here.
exec srun --kill-on-bad-exit python -m hpcluster.kmeans "$@"
