#!/bin/bash
# Submit every batch script in slurm/ to a running SLURM, from a folder that holds "my points.npy".
# Usage: slurm_session.sh NODES LONG_COMMAND...
set -euo pipefail
nodes=--nodes=$1
pair=--ntasks-per-node=$((2 / $1)) # two ranks in all
shift
scripts=$(dirname "$(realpath "$0")")/../../slurm
data="my points.npy"

until_true() {
  for _ in $(seq 1200); do
    "$@" && return
    [ -z "$(squeue -h -t failed)" ] || break
    sleep 0.1
  done
  echo "gave up on: $*" >&2
  exit 1
}
is() { [ "$(squeue -h -t all -j "$1" -o %T)" = "$2" ]; }
idle() { [ -z "$(squeue -h -t running,completing)" ]; }
iterating() { grep -qs "^iteration" "requeue-$1.log"; }
submit() { until_true idle && until_true is "$(sbatch --parsable "$nodes" "$@")" COMPLETED; }

# A requeued job must wait a while, so the others run meanwhile.
long=$(sbatch --parsable "$nodes" "$pair" "$scripts/requeue.sbatch" "$@" -o "my long.h5")
until_true iterating "$long"
scancel --signal=USR1 "$long" # as --signal does before the limit
until_true is "$long" PENDING

submit --mem=3G "$scripts/kmeans.sbatch" "$data" -k 5 -o "my kmeans.h5"
submit "$pair" "$scripts/clubs.sbatch" "$data" -o "my clubs.h5"
submit --mem=1500M "$scripts/threads.sbatch" kmeans "$data" -k 5 -o "my threads.h5" --dry-run
submit "$scripts/threads.sbatch" kmeans "$data" -k 5 -o "my threads.h5"
submit "$pair" "$scripts/scaling.sbatch" "my study" kmeans "$data" -k 5
until_true is "$long" COMPLETED
srun --mpi=none -n 2 python -m hpcluster.kmeans "$data" -k 5 -o wrong.h5 2>wrong.log || echo $? >>wrong.log
