#!/usr/bin/env bash
# sbatch --nodes=N --ntasks-per-node=G --gres=gpu:G launch/scaling.sh [RECIPE] [key=value ...]
# Trains a few steps on 1, 2, 4, ... of the job's tasks, and prints the throughput and efficiency of each.
#SBATCH --job-name=ethio-scaling
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=5G
#SBATCH --time=00:30:00

# shellcheck source=launch/common.sh
source "${ETHIO_HOME:-.}/launch/common.sh" || { echo "Submit from the checkout, or export ETHIO_HOME." >&2; exit 1; }
steps=${ETHIO_SCALING_STEPS:-40}
most=${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}
per_node=$((most / SLURM_JOB_NUM_NODES))
runs=$(mktemp -d "$PWD/scaling.XXXXXX")
trap 'rm -rf "$runs"' EXIT

printf '%6s %12s %11s\n' ranks 'x real time' efficiency
for ((ranks = 1; ; ranks = ranks * 2 < most ? ranks * 2 : most)); do
  nodes=$(((ranks + per_node - 1) / per_node))
  srun --kill-on-bad-exit=1 --nodes="$nodes" --ntasks="$ranks" --ntasks-per-node=$((ranks < per_node ? ranks : per_node)) \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" ethio train "$@" "run.dir=$runs/$ranks" "train.stop_at_step=$steps" \
    train.devices=$((ranks / nodes)) train.log_every_steps=1 probe.every_steps=0 validate.every_steps=0 \
    wandb.mode=disabled >&2
  # The median of the second half of the steps; the first half warms up.
  rate=$(tail -n $((steps / 2)) "$runs/$ranks/metrics.jsonl" | grep -o '"train/throughput": [0-9.]*' | cut -d' ' -f2 |
    sort -g | sed -n "$((steps / 4 + 1))p")
  awk -v ranks="$ranks" -v rate="$rate" -v alone="${alone:=$rate}" \
    'BEGIN { printf "%6d %12.1f %10.0f%%\n", ranks, rate, 100 * rate / (ranks * alone) }'
  rm -rf "${runs:?}/$ranks"
  ((ranks < most)) || break
done
