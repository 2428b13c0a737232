"""Nothing outside can spoil the store, and a key is what a job really read."""

import json
import os
import shutil
import socket
import time

import pytest
from running import attncap, run, snakemake
from safetensors.numpy import load_file
from warm_python import warm_python

from attncap.cache.store import same_settings
from attncap.workflow.locks import sole_job

pytestmark = pytest.mark.workflow
TRAINED = "work/custom/training/soft.seed1.safetensors"
MODEL = "work/custom/models/soft.seed1.safetensors"
FAMILY = """
from pathlib import Path

import torch

from attncap import register
from attncap.models.show_attend_tell import ShowAttendTell, ShowAttendTellSettings
from attncap.util.digests import note


class MineSettings(ShowAttendTellSettings):
    family: str = "mine"


@register(MineSettings)
class Mine(ShowAttendTell):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.register_buffer("made_by", torch.tensor([1, int(note(Path("scale.txt")).read_text())]))
"""


def spoil(path):
    """In place, as `cp` writes, and with its size and date as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"\x01\x02\x03\x04")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def free(project, **options):
    """From another folder."""
    arguments = ["store", f"{project.folder.name}/work", "--free"]
    plugin = project.folder / "colours.py"
    return attncap(project.folder.parent, *arguments, "--plugin", plugin, **options)


@pytest.fixture
def mine(project):
    (project.folder / "mine.py").write_text(FAMILY)
    (project.folder / "scale.txt").write_text("1")
    family = {"soft": {"model": {"family": "mine"}}}
    project.change(plugins=["colours.py", "mine.py"], variants=family)
    return project


def made_by(project):
    return load_file(project.folder / TRAINED)["0.made_by"].tolist()


@pytest.mark.parametrize(
    ("patterns", "redone"),
    [
        ([MODEL], (0, 0)),
        ([TRAINED], (0, 0)),
        ([TRAINED, "work/store/models/*/*.safetensors"], (0, 2)),
        (["work/store/features/*/*.pack"], (200, 0)),
    ],
)
def test_a_damaged_result_is_put_back_or_made_again(project, patterns, redone):
    before = project.results()
    for pattern in patterns:
        spoil(*project.folder.glob(pattern))
    assert project.run() == redone
    assert project.results() == before


def test_a_file_that_a_family_notes_is_in_its_models_key(mine):
    for scale, epochs in (1, 2), (2, 2), (1, 0):
        (mine.folder / "scale.txt").write_text(str(scale))
        assert (mine.run(target=TRAINED), made_by(mine)) == ((0, epochs), [1, scale])


def test_a_file_that_an_extractor_notes_is_in_its_features_key(project):
    plugin = project.folder / "colours.py"
    noting = "float(note(Path('gain.txt')).read_text()) *"
    text = plugin.read_text().replace("self.settings.gain *", noting)
    plugin.write_text(f"from attncap.util.digests import note\n{text}")
    for gain, redone in (1, (200, 2)), (2, (200, 2)), (1, (0, 0)):
        (project.folder / "gain.txt").write_text(str(gain))
        assert project.run(target=TRAINED) == redone


def test_a_model_is_keyed_by_the_code_that_trained_it_and_not_that_of_the_plan(mine):
    mine.run("-n", target=TRAINED)
    (job,) = (
        p for p in mine.folder.glob("work/custom/jobs/train/*.job.json") if "mine" in p.read_text()
    )
    (mine.folder / "mine.py").write_text(FAMILY.replace("[1,", "[2,"))
    run([warm_python(), "-m", "attncap.stages", "train.train", job], mine.folder)
    assert made_by(mine) == [2, 1]
    (mine.folder / "mine.py").write_text(FAMILY)
    assert (mine.run(target=TRAINED), made_by(mine)) == ((0, 2), [1, 1])


def test_freeing_sees_a_live_run_from_any_folder_and_ignores_a_dead_one(project):
    shutil.rmtree(project.folder / "work/custom/features")
    status = project.folder / "work" / "custom" / "workflow.status"
    beat = json.loads(status.read_text()) | {"ending": None, "host": socket.gethostname()}
    status.write_text(json.dumps(beat | {"pid": os.getpid(), "time": time.time()}))
    assert "a run is going on" in free(project, check=False).stderr
    status.write_text(json.dumps(beat | {"pid": 2**22 + 1, "time": time.time()}))
    with sole_job(project.folder / "work/custom/jobs/extract/colours.0.lock"):
        assert "a run is going on" in free(project, check=False).stderr
    assert list(project.folder.glob("work/store/features/*/*.pack"))
    free(project)
    assert not list(project.folder.glob("work/store/features/*"))
    project.run()
    assert "Nothing to be done" in project.output


def test_freeing_spares_the_model_that_a_from_names(project):
    (start,) = project.folder.glob("work/store/packaged/*")
    tuning = project.settings | {"from": str(start), "experiment": "tuning"}
    snakemake(project.folder, tuning, "work/tuning/start/untouched.safetensors")
    shutil.rmtree(project.folder / "work" / "custom")
    assert "used by tuning's `from`" in free(project).stdout
    assert list(project.folder.glob("work/store/**/*.safetensors")) == [start]


def test_a_setting_that_an_earlier_release_lacked_must_be_at_its_default():
    earlier, now = {"model": {"size": 1}}, {"model": {"size": 1, "gate": True}}
    assert same_settings(earlier, now, {"model": {"size": 1}})
    assert not same_settings(earlier, now, {"model": {"gate": True}})
    assert not same_settings({"model": {"size": 2}}, now, {})
