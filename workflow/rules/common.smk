# Paths, and the slices of the config that each rule depends on.

import contextlib
import json
import os
import functools
import gc
import re
import shlex
import sys
import time
from pathlib import Path

from snakemake.exceptions import IncompleteCheckpointException
from snakemake.settings.types import DeploymentMethod

from attncap.config import digest, preflight
from attncap.config.data import resolve_source
from attncap.config.experiment import load_experiment
from attncap.config.files import as_typed, find_plugins
from attncap.config.plugins import planning
from attncap.config.sweeps import as_resolved
from attncap.config.variants import Outside
from attncap.data.location import locate
from attncap.errors import AttncapError
from attncap.models.store import secure
from attncap.report import outputs
from attncap.scheduling.endings import end_cleanly
from attncap.scheduling.paths import nameable, output_folders
from attncap.stages import upgrading
from attncap.util import digests
from attncap.util.files import write_text
from attncap.util.stamps import is_current

# Every dry run and cluster job parses this file. Unfrozen, all that Snakemake has imported would
# be searched for garbage again and again.
gc.freeze()
end_cleanly(workflow)
code_digest = functools.cache(digest.code_digest)

# Not `workflow.basedir`, which is the user's own where this workflow is a module of theirs.
ROOT = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1]
USERS_RULES = [each.name for each in workflow.rules]
ENVIRONMENT = str(ROOT / "envs" / "java.yaml")

try:
    with planning():
        VALUES = as_typed(config, workflow.configfiles, workflow.config_settings.config_args)
        VALUES = find_plugins(VALUES, workflow.configfiles) | output_folders(VALUES)
        EXPERIMENT = WHOLE = load_experiment(VALUES, ROOT / "workflow" / "presets")
        if WHOLE.config.preflight:
            EXPERIMENT = preflight.as_preflight(WHOLE)
        STORE = EXPERIMENT.config.work_dir / "store"
        if workflow.is_main_process:
            secure(STORE, EXPERIMENT.config.work_dir / EXPERIMENT.name / "training")
        KEPT = upgrading.earlier_models(EXPERIMENT)
        if EXPERIMENT.config.keep_models:
            EXPERIMENT = upgrading.keeping(EXPERIMENT, KEPT)
        else:
            if not EXPERIMENT.config.tables_only and (text := upgrading.warning(EXPERIMENT, KEPT)):
                logger.warning(f"Warning: {text}")
            KEPT = {}
    CONFIG, COMPUTE = EXPERIMENT.config, EXPERIMENT.compute
    DOWNLOADS = WHOLE.config.work_dir / "downloads"
    IS_SCENES = CONFIG.dataset.name == "scenes"
    if not IS_SCENES and not CONFIG.tables_only:
        LOCATION = locate(CONFIG.dataset, DOWNLOADS, check=True)
except AttncapError as error:
    raise WorkflowError(f"The config cannot be used:\n{error}") from None

# Jobs and a profile's scripts use Snakemake's own environment, whether or not it was activated.
PROGRAMS = str(Path(sys.executable).parent)
os.environ.update(PATH=os.pathsep.join([PROGRAMS, *os.get_exec_path()]))
# Only Java comes from the environment that `--sdm conda` builds.
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
JOB_PATH = '"$CONDA_PREFIX/bin":' * USES_CONDA + shlex.quote(PROGRAMS)
shell.prefix("set -euo pipefail; export PATH={JOB_PATH}:$PATH; ")

WORK = CONFIG.work_dir / EXPERIMENT.name
SIDE = "validation" if CONFIG.evaluate_on == "val" else ""
RESULTS = EXPERIMENT.results
LOGS = WORK / "logs"
RUN = "{variant}.seed{seed}"

SCENES = WORK / "scenes"
DATASET = WORK / "dataset.json"
NETWORKS = WORK / "features" / "{features}.networks.json"
SHARD = WORK / "features" / "{features}" / "{shard}.h5"
WORD_VECTORS = WORK / "word_vectors" / "{variant}.safetensors"
START = WORK / "start" / "{variant}.safetensors"
TRAINED = WORK / "training" / f"{RUN}.safetensors"
MODEL = WORK / "models" / f"{RUN}.safetensors"
RUN_RECORD = WORK / "decoded" / SIDE / f"{RUN}.json"
ATTENTION = WORK / "decoded" / SIDE / f"{RUN}.npz"
CAPTIONS = RESULTS / "captions" / f"{RUN}.json"
SCORES = RESULTS / "scores" / f"{RUN}.json"
CLAIMS = RESULTS / "claims.json"
SWEEP = CONFIG.results_dir / EXPERIMENT.name / "sweeps" / "{variant}.json"
REPORT = RESULTS / "pictures" / "report.html"

PLUGINS = shlex.join(["--plugins", *map(str, CONFIG.plugins)])
METRIC_FILES = [metric.file for metric in EXPERIMENT.metrics]
REPORT_CODE = code_digest("report", None, *METRIC_FILES)

ON_CLUSTER = workflow.non_local_exec or workflow.remote_exec
GPUS = 0 if COMPUTE.device == "cpu" else 1
MOST_THREADS = 8
MEMORY_MB = round(1000 * COMPUTE.memory_gb)

POINTS = [point for sweep in EXPERIMENT.sweeps.values() for point in sweep.points]
OUTSIDE = [name for name, own in EXPERIMENT.variants.items() if isinstance(own, Outside)]
OWN = [name for name in EXPERIMENT.variants if name not in POINTS + OUTSIDE]


def one_of(names):
    return "|".join(names) or "(?!)"


wildcard_constraints:
    variant="|".join(EXPERIMENT.variants),
    features="|".join(EXPERIMENT.features),
    seed=r"\d+",
    shard=r"\d+",
    source=r"\w+",


def runs_on_disk():
    """The scored runs, in the config's order."""
    order = list(dict.fromkeys([*CONFIG.run, *EXPERIMENT.variants]))
    names = (re.fullmatch(r"(.+)\.seed(\d+)", path.stem) for path in SCORES.parent.glob("*.json"))
    runs = sorted((name[1], int(name[2])) for name in names if name)
    if not runs:
        raise WorkflowError(f"{SCORES.parent} holds no score files to make tables from")
    return sorted(runs, key=lambda run: order.index(run[0]) if run[0] in order else len(order))


RUNS = runs_on_disk() if CONFIG.tables_only else EXPERIMENT.runs
VARIANTS = list(dict.fromkeys(variant for variant, _ in RUNS))
DEFINED = [variant for variant in VARIANTS if variant in EXPERIMENT.variants]
SWEPT = [s for s in EXPERIMENT.sweeps if any(s in EXPERIMENT.waits_for[v] for v in DEFINED)]
SWEPT = [s for s in SWEPT if not CONFIG.tables_only or Path(str(SWEEP).format(variant=s)).exists()]
TRIED = [point for name in SWEPT for point in EXPERIMENT.sweeps[name].points]


def fill(pattern, **wildcards):
    return str(pattern).format(**wildcards)


def for_runs(pattern):
    return [fill(pattern, variant=variant, seed=seed) for variant, seed in RUNS]


def for_models(pattern):
    """An outside system has captions and scores, but no model and no attention."""
    return [fill(pattern, variant=v, seed=seed) for v, seed in RUNS if v not in OUTSIDE]


def shards(*feature_sets):
    return [
        fill(SHARD, features=name, shard=shard)
        for name in feature_sets
        if name
        for shard in range(COMPUTE.shards)
    ]


def settled(variant):
    """The experiment as this variant sees it. Snakemake first runs the sweeps that it waits for."""
    if not (names := sorted(EXPERIMENT.waits_for[variant])):
        return EXPERIMENT
    return with_winners(*((name, winner(name)) for name in names))


def winner(name):
    if workflow.is_main_process and not CONFIG.tables_only:  # a cluster job comes after it
        checkpoints.sweep.get(variant=name)
    path = Path(fill(SWEEP, variant=name))
    named = json.loads(path.read_bytes())["winner"] if path.exists() else None
    return named if named in POINTS else None  # tables may be made from another config's results


@functools.cache
def with_winners(*winners):
    with planning():
        return load_experiment(VALUES, ROOT / "workflow" / "presets", dict(winners))


def trained(wildcards):
    return settled(wildcards.variant).trained(wildcards.variant)


def processes(wildcards):
    return trained(wildcards).recipe.training.processes


def weights_of(variants, seed):
    """Variants that differ only in decoding share one training."""
    names = (v if f"{v}.seed{seed}" in KEPT else settled(v).training_of(v) for v in variants if v)
    return [
        fill(START if settled(name).trained(name).file else TRAINED, variant=name, seed=seed)
        for name in names
    ]


def word_vectors_of(wildcards):
    return [fill(WORD_VECTORS, **wildcards)] if trained(wildcards).word_vectors else []


def word_vector_file(wildcards):
    file = trained(wildcards).word_vectors.file
    return [ancient(nameable(file))] if file else []


def kept_model(wildcards):
    path = KEPT.get(fill(RUN, **wildcards))
    return [str(path)] if path else []


def model_threads(wildcards):
    """Unless set, the cores are shared between the models: one thread each wastes the least.

    A cluster job must count the same as the host that submitted it, so neither counts its cores.
    """
    if ON_CLUSTER:
        return COMPUTE.threads or MOST_THREADS
    cores = workflow.resource_settings.cores or 1
    runs = len(WHOLE.runs) + len(TRIED)
    return COMPUTE.threads or max(1, min(MOST_THREADS, cores // runs))


def source_settings(wildcards):
    return resolve_source(wildcards.source, CONFIG.sources.get(wildcards.source)).model_dump_json()


def feature_settings(wildcards):
    return EXPERIMENT.features[wildcards.features].model_dump_json()


def feature_files(wildcards):
    """The user's own files that a feature set is read from."""
    own = EXPERIMENT.features[wildcards.features]
    is_idle = own.in_one_shard and wildcards.shard != "0"
    return [] if is_idle else [ancient(nameable(path)) for path in own.inputs()]


def feature_parts(wildcards):
    names = EXPERIMENT.parts_of(wildcards.features)
    return [fill(SHARD, features=name, shard=wildcards.shard) for name in names]


def feature_gpus(wildcards):
    return 0 if EXPERIMENT.features[wildcards.features].reads_files else GPUS


def feature_code(wildcards):
    own = EXPERIMENT.features[wildcards.features]
    sources = filter(None, [own, getattr(own, "backbone", None)])
    return code_digest("extract", None, *(source.file for source in sources))


def model_code(stage, variant):
    experiment = settled(variant)
    members = [experiment.trained(member) for member in experiment.members(variant)]
    # A tuned CNN's last stages are part of the model.
    tuned = (experiment.features[own.features].file for own in members if own.tuned_grid)
    return code_digest(stage, None, *(own.recipe.model.file for own in members), *tuned)


def data_inputs(wildcards):
    listing = [ancient(nameable(CONFIG.dataset.only.expanduser()))] if CONFIG.dataset.only else []
    if IS_SCENES:
        return [SCENES, *listing]
    own_captions = [] if "karpathy" in LOCATION.sources else [LOCATION.captions]
    paths = own_captions + [DOWNLOADS / source for source in LOCATION.sources]
    return [ancient(nameable(path)) for path in paths] + listing


def table_notes(_):
    if CONFIG.dataset.name != "coco":
        return []
    experiments = {variant: settled(variant) for variant in DEFINED}
    overlapping = [
        variant
        for variant, own in experiments.items()
        if any(own.features[s].saw_coco() for s in own.feature_sets(variant))
    ]
    if not overlapping:
        return []
    return [
        f"The regions of {', '.join(overlapping)} come from a detector trained on COCO train2017, "
        "which has seen the boxes of 4,407 of the 5,000 Karpathy test images."
    ]


def has_sentinel(variant):
    """Whichever point of a sweep wins. An ensemble shows its first member's attention."""
    points = (p for name in EXPERIMENT.waits_for[variant] for p in EXPERIMENT.sweeps[name].points)
    firsts = (EXPERIMENT.members(name)[0] for name in [variant, *points])
    return all(getattr(EXPERIMENT.trained(name).recipe.model, "sentinel", False) for name in firsts)


def under(folder, names):
    return [RESULTS / folder / name for name in names]


CLAIMED = {"sentinel": any(has_sentinel(v) for v in DEFINED if v in OWN), "scenes": IS_SCENES}
HAS_CLAIMS = any(CLAIMED.values()) and (CLAIMS.exists() or not CONFIG.tables_only)
SWEEPS = [fill(SWEEP, variant=name) for name in SWEPT]
SWEEP_TABLES, SWEEP_PLOTS = outputs.sweep_files(SWEPT)
TABLES = under("tables", outputs.table_files(VARIANTS, CONFIG.report) + SWEEP_TABLES)
PLOTS = under("plots", outputs.plot_files(VARIANTS, CONFIG.report) + SWEEP_PLOTS)
CLAIM_TABLES = under("tables", outputs.claim_table_files(**CLAIMED) if HAS_CLAIMS else [])
CLAIM_PLOTS = under("plots", outputs.claim_plot_files(**CLAIMED) if HAS_CLAIMS else [])
WRITTEN = [*TABLES, *PLOTS, *CLAIM_TABLES, *CLAIM_PLOTS]
OUTDATED = [str(RESULTS / name) for name in outputs.OPTIONAL if RESULTS / name not in WRITTEN]
PLOTS = [path for path in PLOTS if path.name not in outputs.OPTIONAL_PLOTS]
SUMMARIES = [*TABLES, *PLOTS, *CLAIM_TABLES]
PICTURES = under("pictures", outputs.picture_files(for_models(ATTENTION)))
