#!/usr/bin/env bash
# sbatch launch/report.sh OUT INPUT...: the report of those inputs that are ready. It fails if any is not.
#SBATCH --job-name=ethio-report
#SBATCH --mem-per-cpu=16G
#SBATCH --time=00:30:00

# shellcheck source=launch/common.sh
source "${ETHIO_HOME:-.}/launch/common.sh" || { echo "Submit from the checkout, or export ETHIO_HOME." >&2; exit 1; }
ready=() status=0
for input in "${@:2}"; do
  if [[ -e $input/finished || -e $input/scores.json || -e $input/manifest.json ]]; then
    ready+=("$input")
  else
    echo "Leaving out $input, which is unfinished. See its job's log, then submit the study again." >&2
    status=1
  fi
done
method=$(dirname "$1")/method.json
[[ ! -f $method ]] || ready+=(--method "$method")
ethio report "${ready[@]}" --out "$1"
exit "$status"
