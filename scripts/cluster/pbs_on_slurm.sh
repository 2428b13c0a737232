#!/usr/bin/env bash
# Stand-ins for PBS's qsub, qstat and qdel that hand the work to SLURM. Link it under those names.
set -euo pipefail

qsub() {
    # As under PBS, a job starts outside the folder that it was submitted from.
    local options=(--parsable --chdir=/ --export=NONE)
    local chunk='^select=1:ncpus=([0-9]+):mem=([0-9]+)mb(:ngpus=([0-9]+))?$'
    while getopts N:VS:j:o:l:q: flag; do
        case $flag in
            N) options+=(--job-name="$OPTARG" --comment="rule_$OPTARG") ;;
            V) options+=(--export=ALL) ;;
            o) options+=(--output="$OPTARG") ;;
            q) options+=(--partition="$OPTARG") ;;
            S | j) ;;
            l)
                if [[ $OPTARG =~ $chunk ]]; then
                    options+=(--cpus-per-task="${BASH_REMATCH[1]}" --mem="${BASH_REMATCH[2]}")
                    options+=(${BASH_REMATCH[4]:+--gpus="${BASH_REMATCH[4]}"})
                else
                    options+=(--time="${OPTARG#walltime=}")
                fi
                ;;
            *) exit 2 ;;
        esac
    done
    local job
    job=$(sbatch "${options[@]}" "${!OPTIND}")
    echo "$job.server"
}

qstat() {
    local state
    state=$(squeue --noheader --states=all --jobs="${2%.server}" --format=%t)
    case $state in
        PD | R | CG) printf 'Job Id: %s\n    job_state = R\n' "$2" ;;
        *) echo "qstat: Unknown Job Id $2" >&2 && exit 153 ;;
    esac
}

qdel() { scancel "${@%.server}"; }

"$(basename "$0")" "$@"
