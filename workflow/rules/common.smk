import os
import sys
from functools import partial

from attncap.config.files import workflow_folder
from attncap.workflow import driver
from attncap.workflow.jobs import Jobs
from attncap.workflow.layout import Run

plan = driver.make_plan(workflow, config, checkpoints)
jobs = Jobs(plan)
job_file = partial(driver.job_file, workflow)
settings_of = driver.settings_of

WORK = plan.paths.work  # work/EXPERIMENT
RESULTS = plan.paths.results  # results/EXPERIMENT
SPLIT_DIR = plan.paths.split_dir  # `validation` when tuning, and otherwise nothing
DATASET = WORK / "dataset.json"
TEST_WORK = WORK / "test_on/{test_set}"
TEST_RESULTS = RESULTS / "test_on/{test_set}"

# Jobs run in Snakemake's own Python. As a param, its path would be a reason to rerun.
os.environ.update(ATTNCAP_PYTHON=sys.executable)
# `--sdm conda` only adds Java.
JAVA = str(workflow_folder() / "envs" / "java.yaml")


def one_of(names):
    return "|".join(names) or "(?!)"


wildcard_constraints:
    variant=one_of(plan.experiment.variants),
    features=one_of(plan.experiment.features),
    test_set=one_of(plan.test_sets),
    seed=r"\d+",
    shard=r"\d+",
