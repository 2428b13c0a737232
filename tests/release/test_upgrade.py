"""An earlier release's work folder loses nothing, and `--keep-models` goes on from it."""

import shutil
from pathlib import Path

import pytest
from running import attncap
from safetensors.numpy import load_file
from small_project import Project

pytestmark = pytest.mark.workflow
STORED = Path(__file__).parent
TRAINED = "custom/training/soft.seed1.safetensors"
KEEP = "--config", "keep_models=true"


def weights(path):
    return {name: value.tobytes() for name, value in load_file(path).items() if name != "photos"}


@pytest.fixture
def project(tmp_path):
    """As commit 5b89e6e left it."""
    shutil.copytree(STORED / "v2" / "work_folder", tmp_path / "work")
    project = Project(tmp_path)
    project.change(defaults={"training": {"unigram_bias": False}})  # the preset has changed since
    return project


def test_its_features_and_models_are_kept_for_good(project):
    listing = attncap(project.folder, "store", "--plugin", "colours.py").stdout
    assert "regions/colours, 30 photos; used by custom/colours" in listing
    project.run("-n")
    assert "alone redoes feature sets (1) and trainings (1)" in project.output
    assert project.run(*KEEP) == (0, 0)
    old = STORED / "v2" / "work_folder" / TRAINED
    assert weights(project.folder / "work" / TRAINED) == weights(old)
    project.row("test")[1] += " here"
    project.write_captions()
    assert project.run() == (0, 0)


def test_the_warning_counts_a_model_whose_inputs_are_not_on_disk(project):
    """As with pooled regions, whose grid and boxes 5b89e6e did not keep."""
    shutil.rmtree(project.folder / "work" / "custom" / "features")
    project.change(run=["soft", "spatial"])
    project.run("-n")
    assert "alone redoes feature sets (0) and trainings (1)" in project.output


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (lambda project: project.paint(project.row("train")[0], "red"), (1, 2)),
        (lambda project: project.write_weights(), (30, 2)),
        (lambda p: p.change(variants={"soft": {"training": {"learning_rate": 0.02}}}), (0, 2)),
    ],
    ids=["a photo", "weights", "a setting"],
)
def test_what_no_longer_matches_is_not_kept(project, change, redone):
    change(project)
    assert project.run(*KEEP, target=f"work/{TRAINED}") == redone


def test_a_model_that_records_no_origin_is_set_aside_before_it_is_replaced(tmp_path):
    project, old = Project(tmp_path), STORED / "v1" / "models" / "mine.seed1.safetensors"
    (tmp_path / "work" / TRAINED).parent.mkdir(parents=True)
    shutil.copy(old, tmp_path / "work" / TRAINED)
    assert project.run(*KEEP, target=f"work/{TRAINED}") == (30, 2)
    attncap(tmp_path, "store", "--free", "--plugin", "colours.py")
    kept = tmp_path / "work" / "store" / "earlier" / "custom" / "soft.seed1.safetensors"
    assert kept.read_bytes() == old.read_bytes()
