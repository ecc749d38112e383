#!/usr/bin/env bash
# Submit the paper's whole study. Run it again, and it submits only what is missing.
#
#   launch/sweep.sh [--dry-run] [--out study] [--waxal shards] [--fleurs shards/fleurs] [--lr-grid] [--best] [--tiny]
#                   [--baseline MODEL]... [key=value ...] [-- SBATCH_FLAG ...]
#
# --lr-grid adds the paper's four learning rates for each encoder. --best runs only `best` against `w2v-bert`.
# --tiny puts small random models in place of the encoders, and the demo's clips in place of a missing FLEURS.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

out=study waxal=shards fleurs=shards/fleurs dry_run=0 lr_grid=0 best=0 tiny=0
baselines=() overrides=() flags=()
while (($#)); do
  case $1 in
    --dry-run) dry_run=1 ;;
    --lr-grid) lr_grid=1 ;;
    --best) best=1 ;;
    --tiny) tiny=1 ;;
    --out) out=${2:?} && shift ;;
    --waxal) waxal=${2:?} && shift ;;
    --fleurs) fleurs=${2:?} && shift ;;
    --baseline) baselines+=("${2:?}") && shift ;;
    --) flags=("${@:2}") && break ;;
    [a-z]*=*) overrides+=("$1") ;;
    *) sed -n '2,8s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
  esac
  shift
done

declare -A corpora=([waxal]=$waxal) arguments=() waiting=([train]="" [evaluate]="") queued=([train]="" [evaluate]="")
declare -A tiny_model=(
  [w2v-bert]="model.encoder=random-tiny" [dynamics]="model.encoder=random-tiny"
  [best]="model.encoder=random-tiny" [afrihubert]="model.encoder=random-tiny-hubert"
  [mms-300m]="model.encoder=random-tiny-mms model.layers=1" [mms-1b]="model.encoder=random-tiny-mms"
)
if [[ ! -f $waxal/manifest.json ]]; then
  echo "There are no shards in $waxal. Make them with: ethio pack waxal --out $waxal" >&2
  ((dry_run)) || exit 1
fi
if [[ -f $fleurs/manifest.json ]]; then
  corpora[fleurs]=$fleurs
elif ((tiny && !best)); then
  corpora[fleurs]=$out/fleurs-stand-in
  ((dry_run)) || ethio pack "$ETHIO_HOME/ethio_lightning/demo" --split test --language amh --language orm --synthetic \
    --out "${corpora[fleurs]}" >/dev/null
else
  echo "Leaving out FLEURS. To add it: ethio pack fleurs --split test --out $fleurs" >&2
fi
inputs=("${corpora[@]}")

# add STAGE NAME FILE_WHEN_DONE ARGUMENT...
add() {
  local stage=$1 name=$2 done=$3 job
  shift 3
  [[ ! -e $done ]] || return 0
  if [[ -f $out/jobs/$name.id ]] && job=$(<"$out/jobs/$name.id") && [[ -n $(squeue -h -j "$job" 2>/dev/null) ]]; then
    queued[$stage]+=:$job
  else
    waiting[$stage]+=" $name"
    arguments[$name]=$(printf '%q ' "$@")
  fi
}

# evaluate NAME MODEL LANGUAGE_OR_NOTHING
evaluate() {
  local name=$1 model=$2 language=$3 corpus result method
  for corpus in "${!corpora[@]}"; do
    [[ $corpus == waxal || $language =~ ^(amh|orm|)$ ]] || continue
    result=$out/results/$name-$corpus
    inputs+=("$result")
    # A corpus that was added after the method was frozen is evaluated outside it.
    method=(--method "$out/method.json")
    [[ ! -f $out/jobs/frozen ]] || grep -qx "$corpus" "$out/jobs/frozen" || method=()
    add evaluate "$name-$corpus" "$result/scores.json" "$model" "${corpora[$corpus]}" --out "$result" --name "$name" \
      "${method[@]}" ${language:+--language "$language"}
  done
}

# train NAME RECIPE [key=value ...]
train() {
  local name=$1 recipe=$2 small=()
  ((!tiny)) || read -ra small <<<"${tiny_model[$recipe]} train.max_steps=200 train.batch_size=8 train.lr=3e-3 probe.every_steps=20 probe.clips=10"
  inputs+=("$out/runs/$name")
  add train "$name" "$out/runs/$name/finished" "$recipe" "data.shards=$waxal" "run.dir=$out/runs/$name" \
    "${small[@]}" "${overrides[@]}" "${@:3}"
}

train_and_evaluate() {
  train "$@"
  evaluate "$1" "$out/runs/$1/model" ""
}

if ((best)); then
  train_and_evaluate best best
  train_and_evaluate w2v-bert w2v-bert
else
  for recipe in w2v-bert mms-1b mms-300m afrihubert; do
    train_and_evaluate "$recipe" "$recipe"
    train_and_evaluate "$recipe-no-lid" "$recipe" model.lid_token=false
    for lr in 3e-5 7e-5 3e-4 7e-4; do
      ((!lr_grid)) || train "$recipe-lr$lr" "$recipe" "train.lr=$lr"
    done
  done
  for language in amh tir orm sid wal; do
    train "w2v-bert-$language" w2v-bert "data.languages=$language" train.max_epochs=7
    evaluate "w2v-bert-$language" "$out/runs/w2v-bert-$language/model" "$language"
  done
  train dynamics-w2v-bert dynamics
  train dynamics-mms-1b mms-1b train.max_epochs=1 probe.clips=500
fi
for model in "${baselines[@]}"; do
  evaluate "${model//[^[:alnum:].-]/-}" "$model" ""
done

# submit STAGE DEPENDENCY: one array, with a task for each job of the stage that is still to do.
submit() {
  local stage=$1 names name array list index=0
  read -ra names <<<"${waiting[$stage]}"
  for name in "${names[@]}"; do echo "$stage ${arguments[$name]}"; done
  ((${#names[@]} && !dry_run)) || return 0
  list=$(mktemp "$out/jobs/$stage.XXXXXX")
  for name in "${names[@]}"; do echo "${arguments[$name]}"; done >"$list"
  array=$(sbatch --parsable --array="0-$((${#names[@]} - 1))" --output="$out/logs/$stage-%A_%a.log" \
    --export="ALL,ETHIO_TASK_LIST=$list" ${2:+--dependency="afterany$2"} "${flags[@]}" "$ETHIO_HOME/launch/$stage.sh")
  for name in "${names[@]}"; do echo "${array%%;*}_$((index++))" >"$out/jobs/$name.id"; done
  queued[$stage]+=:${array%%;*}
}

if ((!dry_run)); then
  mkdir -p "$out/jobs" "$out/logs" # Slurm fails a job whose log folder is missing, and leaves no log
  if [[ ! -f $out/method.json ]]; then
    ethio freeze "${corpora[@]}" --out "$out/method.json" >/dev/null
    printf '%s\n' "${!corpora[@]}" >"$out/jobs/frozen"
  fi
fi
submit train ""
submit evaluate "${queued[train]}"
if [[ -z ${waiting[train]}${waiting[evaluate]} ]] &&
  [[ -n ${queued[train]}${queued[evaluate]} || $(cat "$out/jobs/reported" 2>/dev/null) == "${inputs[*]}" && -f $out/report/index.html ]]; then
  echo "Nothing is missing. The report is, or will be, $out/report/index.html" >&2
  exit 0
fi
echo "report --out $out/report"
((!dry_run)) || exit 0
after=${queued[train]}${queued[evaluate]}
echo "${inputs[*]}" >"$out/jobs/reported"
sbatch --output="$out/logs/report-%j.log" ${after:+--dependency="afterany$after"} "${flags[@]}" \
  --nodes=1 --ntasks-per-node=1 --gres=none "$ETHIO_HOME/launch/report.sh" "$out/report" "${inputs[@]}" >&2
