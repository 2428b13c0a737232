"""A work folder of release 0.1 loses no model."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from running import planned, snakemake

from attncap.config.checking import merge

pytestmark = pytest.mark.workflow
STORED = Path(__file__).parent / "v1"
RUN = "mine.seed1"


def test_its_models_are_named_in_a_warning_and_can_be_kept(tmp_path):
    settings = merge(yaml.safe_load((STORED / "experiment.yaml").read_text()), {"run": ["mine"]})
    old = STORED / "models" / f"{RUN}.safetensors"
    (tmp_path / "work/scenes/training").mkdir(parents=True)
    shutil.copy(old, tmp_path / "work/scenes/training")

    plan = snakemake(tmp_path, settings, "-n")
    assert f"Warning: {RUN}: made by an earlier release" in plan
    assert "train" in dict(planned(plan))
    assert (tmp_path / "work/store/earlier/scenes" / old.name).read_bytes() == old.read_bytes()

    output = snakemake(tmp_path, settings | {"keep_models": True}, "captions")
    assert "validation BLEU-4" not in output
    found, stored = (
        json.loads((folder / "captions" / f"{RUN}.json").read_text())
        for folder in (tmp_path / "results" / "scenes", STORED)
    )
    assert found == stored
