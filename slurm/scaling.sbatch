#!/bin/bash
# One command on 1, 2, 4, ... ranks of this allocation, and a plot of the speed-up.
#   sbatch --nodes=8 --ntasks-per-node=32 slurm/scaling.sbatch "my study" kmeans points.h5 -k 100
# The folder named first gets each run's summary, and speedup.png. RANKS="16 64" picks the counts.
#SBATCH --job-name=scaling
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --output=scaling-%j.log
set -euo pipefail

# srun uses the MPI plugin that SLURM_MPI_TYPE names, or else the site's. If the site has chosen
# none, pmi2 serves MPICH and its relatives; for Open MPI, export SLURM_MPI_TYPE=pmix first.
if [[ $(scontrol show config) =~ MpiDefault\ +=\ (none|\(null\)) ]]; then
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}
fi

study=${1:?name a folder for the study, and then a command}
shift
mkdir -p -- "$study"
per_node=$(((SLURM_NTASKS + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES))
if [ -z "${RANKS:-}" ]; then
  for ((n = 1; n < SLURM_NTASKS; n *= 2)); do RANKS+="$n "; done
  RANKS+=$SLURM_NTASKS
fi

run() {
  local n=$1
  shift
  srun --kill-on-bad-exit --ntasks="$n" \
    --nodes=$(((n + per_node - 1) / per_node)) --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python -m hpcluster "$@" --threads "${SLURM_CPUS_PER_TASK:-1}" \
    --output="$study/result.h5" --overwrite --json --quiet
}

run "$SLURM_NTASKS" "$@" >/dev/null # compiles the kernels, and warms the file's cache
summaries=()
for n in $RANKS; do
  summaries+=("$study/ranks-$n.json")
  run "$n" "$@" >"$study/ranks-$n.json"
done
python -m hpcluster speedup --output="$study/speedup.png" --overwrite -- "${summaries[@]}"
