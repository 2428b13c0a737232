#!/bin/sh
# Makes .venv and installs attncap there, unless both are done.
# The Makefile sets CONDA, PYTHON and FLAVOUR.
set -eu

fail() {
    echo "$*" >&2
    exit 1
}

is_recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

# Prints nothing for an environment from pip, whose PyTorch has no flavours to choose from.
flavour_there() {
    ls .venv/conda-meta 2>/dev/null | sed -nE 's/^pytorch-[0-9][^-]*-(cpu|cuda).*/\1/p'
}

create_with_conda() {
    if has_gpu; then
        FLAVOUR=${FLAVOUR:-cuda}
    elif [ -z "$FLAVOUR" ]; then
        FLAVOUR=cpu
        echo "No GPU here, so this environment is for CPUs." \
            "For a cluster's GPUs, run \`make install FLAVOUR=cuda\`."
    elif [ "$FLAVOUR" = cuda ]; then
        # With no driver in sight, as on a login node, the solver would refuse every CUDA build.
        export CONDA_OVERRIDE_CUDA="${CONDA_OVERRIDE_CUDA:-12.9}"
    fi
    file=envs/$FLAVOUR.yaml
    if [ "$FLAVOUR" = cuda ] && [ "$(uname -m)" = aarch64 ]; then
        echo "conda-forge has no detectron2 for GPUs on Arm, so this environment lacks it." \
            "Only \`source: detectron2\` needs it; \`make install FLAVOUR=cpu\` has it."
        file=$scratch/cuda.yaml
        grep -v detectron2 envs/cuda.yaml >"$file"
    fi
    "$CONDA" env create --yes --quiet --prefix "$PWD/.venv" --file "$file"
}

# A failure leaves what was there before.
create() {
    if [ -z "$CONDA" ] && ! is_recent "$PYTHON"; then
        fail "attncap needs Python 3.11 or later, and $PYTHON is $("$PYTHON" -V 2>&1)." \
            "Name another with \`make PYTHON=python3.12\`, or install micromamba."
    fi
    scratch=$(mktemp -d)
    rm -rf .venv.old
    [ ! -e .venv ] || mv .venv .venv.old
    trap 'rm -rf .venv "$scratch"; [ ! -e .venv.old ] || mv .venv.old .venv' EXIT
    trap 'exit 1' HUP INT TERM
    if [ -z "$CONDA" ]; then "$PYTHON" -m venv .venv; else create_with_conda; fi
    trap - EXIT HUP INT TERM
    rm -rf .venv.old "$scratch"
}

case $FLAVOUR in
    "" | cpu | cuda) ;;
    *) fail "FLAVOUR is cpu or cuda, not '$FLAVOUR'." ;;
esac
there=$(flavour_there)
if ! is_recent .venv/bin/python; then
    create
elif [ -n "$FLAVOUR" ] && [ "${there:-$FLAVOUR}" != "$FLAVOUR" ]; then
    [ -n "$CONDA" ] || fail ".venv is for $there, and changing that needs conda or micromamba."
    create
fi

if [ ! -e .venv/.installed ] || [ pyproject.toml -nt .venv/.installed ]; then
    .venv/bin/python -m pip install --quiet --no-warn-conflicts --editable ".[cluster,dev]"
    # detectron2 pins an old black, only to print its configs. Any other conflict is shown.
    .venv/bin/python -m pip check | grep -v -e '^detectron2 .* black' -e '^No broken' >&2 || true
    touch .venv/.installed
fi
