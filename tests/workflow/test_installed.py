"""The wheel, installed outside the checkout, as a user with photos and a CSV file meets it."""

import json
import os
import shutil
import site
import sys
import venv

import pytest
from coco_archives import generated_photos
from matplotlib.cbook import get_sample_data
from running import TINY, attncap, planned, read_table, run, write_settings
from shared_data import ROOT

from attncap.config.checking import merge

pytestmark = pytest.mark.workflow


@pytest.fixture
def installed(tmp_path):
    """The wheel's `attncap`, in an environment that borrows only its dependencies from ours."""
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"], ROOT)
    prefix = tmp_path / "the environment"
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin" / "python"]
    run([*pip, "install", "--no-deps", "--no-index", wheel], tmp_path)
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    where = run(
        [prefix / "bin" / "python", "-c", "import attncap; print(attncap.__file__)"], tmp_path
    )
    assert str(prefix) in where.stdout
    return prefix / "bin" / "attncap"


def test_from_photos_and_a_csv_to_a_table_and_a_caption_without_java(installed, tmp_path):
    project, tools = tmp_path / "my project", tmp_path / "tools"
    (project / "photos").mkdir(parents=True)
    rows = ["Légende;Fichier"]
    for number, jpeg, captions in generated_photos(30):
        (project / "photos" / f"photo {number}.JPG").write_bytes(jpeg)
        rows += [f"déjà vu, {caption};photo {number}.JPG" for caption in captions]
    (project / "my captions.csv").write_bytes("\r\n".join(rows).encode("cp1252"))
    tools.mkdir()
    for tool in ("bash", "rm", "sh", "tee", "which"):
        (tools / tool).symlink_to(shutil.which(tool))
    environment = {k: v for k, v in os.environ.items() if k not in ("JAVA_HOME", "PYTHONPATH")}
    environment["PATH"] = str(tools)

    longer = {"scorer": "auto", "defaults": {"training": {"epochs": 20}}}
    own = ["--images", "photos", "--captions", "my captions.csv", "--variants", "soft", "spatial"]
    overlay = write_settings(tmp_path, merge(TINY, longer))
    done = run(
        [installed, "run", *own, "--encoding", "cp1252", "--configfile", overlay],
        project,
        env=environment,
    )

    table = read_table(project / "results" / "custom" / "tables" / "comparison.csv")
    assert list(table) == ["soft", "spatial"]
    assert table["soft"]["METEOR"] == ""
    assert "| soft |" in done.stdout
    assert "Java" in done.stdout + done.stderr
    model = project / "work" / "custom" / "models" / "soft.seed1.safetensors"
    found = run(
        [installed, "caption", model, "photos/photo 9.JPG", "--json"], project, env=environment
    )
    assert json.loads(found.stdout)[0]["caption"].startswith("déjà vu")


def test_a_photo_is_captioned_straight_after_installing(installed, tmp_path):
    shutil.copy(get_sample_data("grace_hopper.jpg", asfileobj=False), tmp_path / "photo.jpg")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = run([installed, "caption", "photo.jpg"], tmp_path, env=environment)
    name, caption = done.stdout.split("\t")
    assert name == "photo.jpg"
    assert {"man", "woman", "person"} & set(caption.split())


def test_the_example_of_a_users_own_family_and_metric(tmp_path):
    copy = shutil.copytree(ROOT / "examples" / "own_family", tmp_path / "my idea")
    assert len((copy / "dot_product.py").read_text().splitlines()) < 60
    done = attncap(copy, "run", "experiment.yaml")
    assert "| Word precision |" in done.stdout
    row = read_table(copy / "results" / "own_family" / "tables" / "comparison.csv")["dot_product"]
    assert float(row["CIDEr"]) > 2 * float(row["CIDEr_shuffled"])
    assert 0 < float(row["word_precision"]) < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["run", "flickr9k"],
            "not one of the experiments coco, coco50k, flickr30k, flickr8k, ready, scenes,",
        ),
        (["run", "--variants", "sotf"], "unknown variant 'sotf'"),
        (["run", "--captions", ".", "--captions", ".."], "give it only once"),
        (["run", "--images", "."], "needs both --images and --captions"),
        (["run", "--config", "dataset={images: nowhere, captions: none.csv}"], "does not exist"),
        (["caption", "none.safetensors", "a.jpg"], "none.safetensors: no such model file"),
    ],
)
def test_bad_arguments_get_one_clear_message(arguments, message, tmp_path):
    done = attncap(tmp_path, *arguments, check=False)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_further_arguments_go_to_snakemake(tmp_path):
    done = attncap(
        tmp_path, "run", "coco", "--variants", "soft,hard", "-n", "--config", "seeds=[4]"
    )
    assert "work/coco/models/hard.seed4.safetensors" in done.stdout + done.stderr
    assert "updown.seed" not in done.stdout + done.stderr


def test_targets_can_follow_a_double_dash(tmp_path):
    done = attncap(tmp_path, "run", "-n", "--config", "seeds=[4]", "--", "work/scenes/dataset.json")
    assert [rule for rule, _ in planned(done.stdout + done.stderr)] == ["scenes", "prepare"]


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["attncap", "--help"], {"torch", "matplotlib", "h5py"}),
        (["snakemake", "-n", "-s", ROOT / "Snakefile"], {"torchvision", "timm", "transformers"}),
    ],
)
def test_help_and_planning_import_no_more_than_they_need(tmp_path, arguments, heavy):
    imports = run([sys.executable, "-X", "importtime", "-m", *arguments], tmp_path).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "attncap" in modules and not modules & heavy


def test_a_run_shows_its_progress_warnings_and_failures_and_logs_the_rest(tmp_path):
    (tmp_path / "photos").mkdir()
    rows = ["image,caption"]
    for number, jpeg, captions in generated_photos(12):
        (tmp_path / "photos" / f"{number}.jpg").write_bytes(jpeg)
        rows.append(f"{number}.jpg,{captions[0]}")
    (tmp_path / "captions.csv").write_text("\n".join([*rows, "absent.jpg,A dog"]))
    own = ["run", "--images", "photos", "--captions", "captions.csv"]
    target = ["--", "work/custom/dataset.json"]

    failed = attncap(tmp_path, *own, *target, check=False)
    assert failed.returncode == 1
    assert "\n  absent.jpg: missing" in failed.stderr
    skipping = [*own, "--config", "dataset={skip_bad_images: true}", *target]
    done = attncap(tmp_path, *skipping)
    assert "Warning:   absent.jpg: missing" in done.stderr
    assert "custom: 1 of 1 jobs done" in done.stderr
    assert "rule prepare" not in failed.stderr + done.stderr + done.stdout
    assert "rule prepare" in (tmp_path / "work/custom/logs/snakemake.log").read_text()
    assert "Nothing to be done" in attncap(tmp_path, *skipping).stderr
