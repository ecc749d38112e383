#!/usr/bin/env bash
# sbatch launch/pack.sh [SOURCE --out SHARDS ...]; by default WAXAL into shards/
#SBATCH --job-name=ethio-pack
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this file, so submit from the checkout, or export ETHIO_HOME to name it.
# shellcheck source=launch/common.sh
source "${ETHIO_HOME:-.}/launch/common.sh" || { echo "Submit from the checkout, or export ETHIO_HOME." >&2; exit 1; }
(($#)) || set -- waxal --out shards
run_requeued pack "$@"
