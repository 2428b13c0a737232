#!/usr/bin/env bash
# Runs a small experiment through both cluster profiles on a private SLURM. Under each, the
# training job is killed at its time limit and must go on from its checkpoint. `faults` meets a
# stand-in for training with a preemption, and with SIGTERM.
#
#   sudo apt-get install slurmctld slurmd slurm-client munge iproute2 procps
#   sudo scripts/check_cluster.sh [slurm] [generic] [faults]
#
# PYTHON names the environment's interpreter, if it is not .venv/bin/python.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
(($#)) || set -- slurm generic faults
export OMP_WAIT_POLICY=passive

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect WHAT ACTUAL PATTERN
expect() {
    [[ $2 =~ $3 ]] || fail "$1: expected /$3/ in: $2"
    echo "ok: $1 (${BASH_REMATCH[0]})"
}

# await WHAT COMMAND...
await() {
    local deadline=$((SECONDS + 900))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        [[ -z ${workflow:-} ]] || kill -0 "$workflow" 2>/dev/null || fail "the run ended before $1"
        sleep 0.2
    done
}

# First outside the namespaces, where there is a network, then again inside them.
if [[ -z ${CHECK_FOLDER:-} ]]; then
    ((EUID == 0)) || fail "namespaces need root"
    for tool in slurmctld slurmd sbatch munged ip ps unshare "$python"; do
        command -v "$tool" >/dev/null || fail "$tool is missing; see the top of $0"
    done
    for check; do
        [[ $check =~ ^(slurm|generic|faults)$ ]] || fail "there is no check '$check'"
    done
    CHECK_FOLDER=$(mktemp -d -t attncap-cluster.XXXXXX)
    export CHECK_FOLDER
    echo "Working in $CHECK_FOLDER, which is kept if a check fails."
    cp "$root/scripts/cluster/experiment.yaml" "$CHECK_FOLDER"
    [[ $* == faults ]] || (cd "$CHECK_FOLDER" && "$python" -m attncap run experiment.yaml \
        --name fetched work/fetched/features/grid.networks.json --quiet all)
    unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
    rm -r "$CHECK_FOLDER"
    echo "All checks passed."
    exit
fi

# shellcheck source=scripts/cluster/private_slurm.sh
source "$root/scripts/cluster/private_slurm.sh"
trap stop_slurm EXIT
start_slurm "$CHECK_FOLDER/slurm"
cd "$CHECK_FOLDER"

# submitted RULE: the ids of this run's jobs, in order.
submitted() {
    squeue --noheader --states=all --sort=i --format='%i %k' |
        awk -v rule="^rule_$1" -v earlier="$earlier" '$1 > earlier && $2 ~ rule { print $1 }'
}

has_checkpoint() { compgen -G "work/scenes/training/soft.seed$1.*.checkpoint" >/dev/null; }

# run_and_interrupt PROFILE SEED SNAKEMAKE_OPTIONS...
run_and_interrupt() {
    local profile=$1 seed=$2 killed resumed
    echo "== $profile: Snakemake writes to $PWD/$profile.log"
    earlier=$(squeue --noheader --states=all --format=%i | wc -l)
    "$python" -m attncap run experiment.yaml --workflow-profile "workflow/profiles/$profile" \
        "${@:3}" &>"$profile.log" &
    workflow=$!

    # Frozen, the job costs no CPU until SLURM finds it over a limit cut to one minute.
    await "a checkpoint" has_checkpoint "$seed"
    killed=$(submitted train)
    scontrol listpids "$killed" | awk 'NR > 1 && $1 > 0 { print $1 }' | xargs kill -STOP
    scontrol update "JobId=$killed" TimeLimit=1
    wait "$workflow" || fail "the run failed: $(tail -n 40 "$profile.log")"
    workflow=

    resumed=$(submitted train | tail -n +2)
    training_job=$(scontrol --oneliner show job "$resumed")
    expect "the first training job met its limit" "$(scontrol show job "$killed")" JobState=TIMEOUT
    expect "the second finished" "$training_job" JobState=COMPLETED
    expect "it had the wall time of the config" "$training_job" TimeLimit=00:30:00
    expect "it went on from the checkpoint" "$(<"work/scenes/logs/train/soft.seed$seed.log")" \
        'resuming at epoch ([2-9]|[1-9][0-9]+|1, batch [2-9])'
    ! has_checkpoint "$seed" || fail "the checkpoint outlived the training"
    scores=$(tr -d ' \n' <"results/scenes/scores/soft.seed$seed.json")
    expect "every epoch ran once" "$(grep -o '"epoch":[0-9]*' <<<"$scores" | wc -l)" '^40$'
    expect "the table was made" "$(<results/scenes/tables/comparison.csv)" 'soft,[0-9]+'
    expect "scoring asked for no GPU" \
        "$(scontrol show job "$(submitted score)" | grep -c gres)" '^0$'
    expect "nothing that fetches was submitted" "$(submitted '(fetch|download)' | wc -l)" '^0$'
}

no_accounts=(--slurm-status-command squeue --slurm-init-seconds-before-status-checks 3)

check_slurm() {
    run_and_interrupt slurm 1 "${no_accounts[@]}" \
        --set-resources train:slurm_partition=gpu train:gpu=2 \
        --config 'defaults={"training": {"processes": 2}}' "compute={'threads': 1}"
    expect "training went to its partition" "$training_job" Partition=gpu
    expect "it was one task on one node" "$training_job" 'NumNodes=1 NumCPUs=2 NumTasks=1'
    expect "it had two GPUs" "$training_job" 'TresPerJob=gres[:/]gpu[:=]2'
    expect "--config reached the job" "$scores" '"processes":2'
}

check_generic() {
    mkdir bin
    for tool in qsub qstat qdel; do ln -s "$root/scripts/cluster/pbs_on_slurm.sh" "bin/$tool"; done
    PATH=$PWD/bin:$PATH run_and_interrupt generic 2 --default-resources scheduler=pbs \
        --seconds-between-status-checks 3 --set-resources train:queue=gpu train:gpu=1 \
        --config 'seeds=[2]'
    expect "training went to its queue" "$training_job" Partition=gpu
    expect "it had a GPU" "$training_job" 'TresPerJob=gres[:/]gpu[:=]1'
    expect "its cores were not capped to this host's" "$training_job" 'NumCPUs=8 '
    expect "it used as many threads" "$scores" '"CPU,8threads"'
}

check_faults() {
    echo "== faults: Snakemake writes to $PWD/faults.log"
    earlier=$(squeue --noheader --states=all --format=%i | wc -l)
    "$python" -m snakemake --snakefile "$root/scripts/cluster/endless.smk" "${no_accounts[@]}" \
        --workflow-profile "$root/workflow/profiles/slurm" &>faults.log &
    workflow=$!

    await "a job" has_started 1
    sbatch --quiet --partition=urgent --exclusive --wrap true
    await "the preempted job's successor" has_started 2
    expect "the first job was preempted" "$(state_of 1)" PREEMPTED

    kill -TERM "$workflow"
    ! wait "$workflow" || fail "the run outlived SIGTERM"
    workflow=
    expect "SIGTERM cancelled the second" "$(state_of 2)" 'CANCELLED|COMPLETING'
}

has_started() { [[ -e starts ]] && (($(wc -l <starts) >= $1)); }
state_of() { squeue --noheader --states=all --format=%T --jobs "$(submitted train | sed -n "$1p")"; }

for check; do "check_$check"; done
