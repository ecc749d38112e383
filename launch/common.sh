# shellcheck shell=bash
# What the launchers share. They source it; it is not run.
set -euo pipefail

ETHIO_HOME=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export ETHIO_HOME
site=${ETHIO_SITE_ENV:-$ETHIO_HOME/launch/site.env}
if [[ -f $site ]]; then
  set -a +u # `module` and conda read unset variables
  # shellcheck source=/dev/null
  source "$site"
  set +a -u
fi
command -v ethio >/dev/null || PATH=$ETHIO_HOME/.venv/bin:$PATH
command -v ethio >/dev/null || {
  echo "No ethio command: run 'make install' in $ETHIO_HOME, or activate your environment in $site." >&2
  exit 1
}

# Set srun's size: what sbatch was told, or else one task for each GPU, with the CPUs shared out among them.
size_tasks() {
  local gpus=${SLURM_GPUS_ON_NODE:-0} nodes=$SLURM_JOB_NUM_NODES
  size=(--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
  if [[ -z ${SLURM_NTASKS_PER_NODE:-} ]] && ((gpus > 1 && ${SLURM_NTASKS:-$nodes} == nodes)); then
    local cpus=$((SLURM_CPUS_ON_NODE / gpus))
    export SLURM_CPUS_PER_TASK=$((cpus > 0 ? cpus : 1))
    size=(--ntasks=$((nodes * gpus)) --ntasks-per-node="$gpus" --cpus-per-task="$SLURM_CPUS_PER_TASK")
    ((cpus > 0)) || size+=(--overcommit)
  fi
}

# Run `ethio ARGUMENTS...` as this job's tasks, and requeue the job if they were stopped before the end.
# There is no trap: scancel must kill this shell, or a cancelled job would requeue itself.
run_requeued() {
  local job=$SLURM_JOB_ID status=0 stopped=0 state size
  # An array's own id would requeue all its tasks.
  [[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  export ETHIO_REQUEUE_MARKER=$PWD/.requeue-$job
  rm -f "$ETHIO_REQUEUE_MARKER"
  if [[ -n ${ETHIO_TASK_LIST:-} ]]; then # sweep.sh lists each task's arguments, quoted by printf %q
    eval "set -- $1 $(sed -n "$((SLURM_ARRAY_TASK_ID + 1))p" "$ETHIO_TASK_LIST")"
    if [[ $1 == evaluate && -e $(dirname "$2")/run.json && ! -e $(dirname "$2")/finished ]]; then
      echo "The run of $2 has not finished, so it is not evaluated." >&2
      return 1
    fi
  fi
  size_tasks
  srun --kill-on-bad-exit=1 "${size[@]}" ethio "$@" || status=$?

  state=$(scontrol --oneliner show job "$job")
  if [[ -e $ETHIO_REQUEUE_MARKER ]]; then
    stopped=1
  elif ((status == 128 + $(kill -l USR1))) || { ((status != 0)) && [[ $state =~ \ PreemptTime=[0-9] ]]; }; then
    stopped=1 # the signal came before there was a handler for it
  fi
  rm -f "$ETHIO_REQUEUE_MARKER"
  if ((stopped)) && [[ $state =~ \ JobState=(RUNNING|SIGNALING) ]]; then
    echo "Requeueing job $job." >&2
    scontrol requeue "$job"
  fi
  return "$status"
}
