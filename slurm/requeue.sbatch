#!/bin/bash
# A job that outlasts the time limit: it writes a checkpoint before each limit, and queues again.
#   sbatch --time=04:00:00 slurm/requeue.sbatch kmeans "my points.h5" -k 5000 -o result.h5
# scancel ends it for good, and keeps the checkpoint.
#SBATCH --job-name=hpcluster
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=requeue-%j.log

# srun uses the MPI plugin that SLURM_MPI_TYPE names, or else the site's. If the site has chosen
# none, pmi2 serves MPICH and its relatives; for Open MPI, export SLURM_MPI_TYPE=pmix first.
if [[ $(scontrol show config) =~ MpiDefault\ +=\ (none|\(null\)) ]]; then
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
fi

run=$((${SLURM_RESTART_COUNT:-0} + 1))
echo "run $run of job $SLURM_JOB_ID"

# No --kill-on-bad-exit: it would turn the 75 of the slower ranks into a kill.
srun --wait=60 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  python -m hpcluster "$@"
status=$?

# 75: stopped by a signal, with its work saved. SLURM itself requeues after a node's failure.
if [ "$status" = 75 ]; then
  if [ "$run" -lt "${HPCLUSTER_MOST_RUNS:-20}" ]; then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "unfinished after $run runs; submit it again to go on"
  fi
fi
exit "$status"
