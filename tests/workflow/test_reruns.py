"""Whatever changes a result reruns it, and nothing expensive is made twice."""

import copy
import os
import random
import shutil
import subprocess
import sys
import time

import pytest
from running import attncap, planned, write_settings
from shared_data import ROOT
from small_project import SCORES

pytestmark = pytest.mark.workflow
MODEL = "work/custom/models/soft.seed1.safetensors"
ROUNDS = int(os.environ.get("ATTNCAP_EDIT_ROUNDS", 2))


def keeping_its_date(path, change):
    before = path.stat()
    change()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_photo(project):
    name = project.row(project.random.choice(["train", "val", "test"]))[0]
    keeping_its_date(project.folder / "photos" / name, lambda: project.paint(name, "red"))


def retype(project, split):
    project.row(split)[1] += " here"
    keeping_its_date(project.folder / "captions.csv", project.write_captions)


def move_to_test(project):
    project.row("train")[2] = "test"
    project.write_captions()


def edit_code(project):
    path = project.folder / "colours.py"
    path.write_text(path.read_text().replace("self.settings.gain *", "self.settings.gain * 2 *"))


def soft(**settings):
    return lambda project: project.change(variants={"soft": settings})


def remove(name):
    return lambda project: shutil.rmtree(project.folder / name, ignore_errors=True)


def touch_all(project):
    for path in [*project.folder.glob("*.*"), *project.folder.glob("photos/*")]:
        path.touch()


# With the first job that each must rerun.
EDITS = {
    "a photo": (replace_photo, "prepare"),
    "more photos": (lambda project: project.add_photos(3), "prepare"),
    "a training caption": (lambda project: retype(project, "train"), "prepare"),
    "a validation caption": (lambda project: retype(project, "val"), "prepare"),
    "a test caption": (lambda project: retype(project, "test"), "prepare"),
    "a split": (move_to_test, "prepare"),
    "weights": (
        lambda p: keeping_its_date(p.folder / "weights.npy", p.write_weights),
        "fetch_networks",
    ),
    "code": (edit_code, "fetch_networks"),
    "features": (lambda p: p.change(features={"colours": {"gain": 3}}), "fetch_networks"),
    "shards": (lambda project: project.change(compute={"shards": 2}), "extract"),
    "the recipe": (soft(training={"learning_rate": 0.02}), "train"),
    "decoding": (soft(decoding={"beam": 1, "max_length": 3}), "package"),
    "dates": (touch_all, None),
    "threads": (lambda project: project.change(compute={"extraction_threads": 2}), None),
    "deleted features": (remove("work/custom/features/colours"), None),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_seen_without_dates_or_snakemakes_records(project, edit):
    change, first = EDITS[edit]
    change(project)
    remove(".snakemake")(project)
    project.run("-n")
    rules = [rule for rule, _ in planned(project.output)]
    assert rules[:1] + rules[-1:] == ([first, "score"] if first else [])


def test_after_random_edits_a_rerun_equals_a_run_from_nothing(project, tmp_path):
    chooser = random.Random(ROUNDS)
    for number in range(ROUNDS):
        names = chooser.sample(sorted(EDITS), 3)
        for name in names:
            EDITS[name][0](project)
        if chooser.random() < 0.5:
            remove(".snakemake")(project)
        project.run()
        fresh = copy.copy(project)
        fresh.folder = tmp_path / str(number)
        made = shutil.ignore_patterns("work", "results", ".snakemake")
        shutil.copytree(project.folder, fresh.folder, ignore=made)
        fresh.run()
        assert project.results() == fresh.results(), names


def test_new_photos_alone_are_extracted_and_a_test_caption_or_a_move_trains_nothing(project):
    project.add_photos(20)
    assert project.run() == (20, 2)
    before = project.results()
    retype(project, "test")
    project.move("renamed")
    assert project.run() == (0, 0)
    assert project.results()[0]["CIDEr"] != before[0]["CIDEr"]
    assert project.results()[1:] == before[1:]


def test_a_model_outlives_a_failed_change_deleted_features_and_another_name(project):
    settings, before = project.settings, (project.folder / MODEL).read_bytes()
    project.change(variants={"soft": {"training": {"learning_rate": 1e30, "clip_norm": None}}})
    project.run(target=MODEL, check=False)
    assert not (project.folder / "work/custom/training/soft.seed1.safetensors").exists()
    project.settings = settings
    for name in ("work/custom/features", "work/store/features"):
        remove(name)(project)
    assert project.run(target=MODEL) == (200, 0)
    assert (project.folder / MODEL).read_bytes() == before

    project.change(
        experiment="other", variants={"wide": {"extends": "soft", "decoding": {"beam": 9}}}
    )
    assert project.run(target="work/other/models/wide.seed1.safetensors") == (0, 0)
    assert ("train", "variant=soft, seed=1") in planned(project.output)


def test_a_moved_project_extracts_from_the_photos_beside_it(project):
    project.move("elsewhere")
    EDITS["features"][0](project)
    assert project.run(target="work/custom/features/colours/0.h5") == (200, 0)


def test_the_model_of_a_job_that_outlived_its_snakemake_is_kept(project):
    EDITS["the recipe"][0](project)
    (log := project.folder / "work/custom/logs/train/soft.seed1.log").unlink()
    command = [sys.executable, "-m", "snakemake", MODEL, "-c1", "-s", ROOT / "Snakefile"]
    command += ["--configfile", write_settings(project.folder, project.settings)]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.DEVNULL) as first:
        while not (log.exists() and "with device" in log.read_text()):
            assert first.poll() is None
            time.sleep(0.02)
        first.kill()
    assert project.run(target=MODEL) == (0, 0)
    assert "was trained before" in project.output


def test_features_deleted_after_they_changed_still_count_as_changed(project):
    EDITS["features"][0](project)
    project.run(target="work/custom/features/colours/0.h5")
    remove("work/custom/features")(project)
    remove(".snakemake")(project)
    project.run("-n")
    assert "train" in dict(planned(project.output))


def test_a_skipped_photo_comes_back_once_it_is_mended(project):
    project.change(dataset={"skip_bad_images": True})
    (project.folder / "photos" / "0.bmp").write_text("")
    for is_whole in (False, True):
        project.run(target="work/custom/dataset.json")
        assert ('"0.bmp"' in (project.folder / "work/custom/dataset.json").read_text()) == is_whole
        project.paint("0.bmp", "red")


def test_a_second_data_set_costs_the_first_no_model_until_the_store_is_freed(project):
    def has_first():
        return any(own.read_bytes() == first for own in project.folder.rglob("*.safetensors"))

    first = (project.folder / MODEL).read_bytes()
    project.write_weights()
    assert project.run(target=MODEL) == (200, 2)
    listing = attncap(project.folder, "store", "--plugin", "colours.py").stdout
    assert (listing.count("; unused\n"), listing.count("used by custom/"), has_first()) == (
        3,
        3,
        True,
    )
    assert "regions/colours, 200 photos" in listing
    attncap(project.folder, "store", "--free", "--plugin", "colours.py")
    assert not has_first()
    assert project.run() == (0, 0)

    project.write_weights()
    arguments = [MODEL, "photos/0.bmp", "--plugin", "colours.py"]
    refused = attncap(project.folder, "caption", *arguments, check=False)
    assert "not those that this model was trained on" in refused.stderr


def test_an_earlier_runs_tables_are_neither_printed_nor_left(project):
    tables = project.folder / "results/custom/tables"
    tables.mkdir()
    for name in ("comparison.md", "pairs.md", "mine.md"):
        (tables / name).write_text("earlier")
    settings = write_settings(project.folder, project.settings)
    assert "earlier" not in attncap(project.folder, "run", settings, "--", SCORES).stdout
    assert "| soft |" in attncap(project.folder, "run", settings, "--", "tables").stdout
    assert [(tables / name).exists() for name in ("pairs.md", "mine.md")] == [False, True]
