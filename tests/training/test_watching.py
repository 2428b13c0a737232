"""`attncap status`, TensorBoard, and estimates of time."""

import json
import subprocess
import sys
import time
from collections import Counter

import pytest
import toy
from click.testing import CliRunner

from attncap.cli import main
from attncap.errors import TrainingError
from attncap.models.file import ModelFile, read_record
from attncap.models.language_model import LanguageModelSettings
from attncap.stages.train import train
from attncap.training import loop
from attncap.training.checkpoint import Progress
from attncap.training.validation import Validation
from attncap.training.watching import Watcher
from attncap.util import heartbeat
from attncap.util.files import write_text
from attncap.workflow.forecast import Forecast
from attncap.workflow.status import WORKFLOW_FILE, experiment_status

SETTINGS = {"epochs": 3, "batch_images": 3}


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work" / "mine"


def fit(work, variant="soft", **options):
    output, data = work / "training" / f"{variant}.seed1.safetensors", toy.write_data(work)
    recipe = toy.recipe(variant, SETTINGS)
    train(recipe=recipe, output=output, device="cpu", checkpoint_minutes=0, **data, **options)
    return output


def workflow_says(work, *jobs, ending=None, **beat):
    keys = "rule", "run", "state", "seconds"
    listed = [dict.fromkeys(keys) | dict(zip(keys, job, strict=False)) for job in jobs]
    heartbeat.Heartbeat(work / WORKFLOW_FILE, lambda: {"jobs": listed, **beat}).stop(ending)


def shown(work):
    lines = CliRunner().invoke(main, ["status", str(work)]).stdout.splitlines()
    return [" ".join(line.split()) for line in lines]


def validating(monkeypatch, *outcomes):
    """Each epoch's validation gives the next score, or calls it."""
    waiting = iter(outcomes)

    def validate(*_):
        outcome = next(waiting)
        return dict.fromkeys(["Bleu_4", "CIDEr"], outcome() if callable(outcome) else outcome)

    monkeypatch.setattr(Validation, "__call__", validate)


def fail():
    raise TrainingError("the loss turned nan")


def test_a_training_shows_its_epoch_its_best_score_and_its_end(work, monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.01)
    others = ("train", "hard.seed1", "waiting", 600), ("score", "blip.seed1", "running")
    workflow_says(work, ("train", "soft.seed1", "running"), *others, ("extract", "", "running"))
    seen = []

    def look():
        deadline = time.monotonic() + 60
        while experiment_status(work).runs[0].epoch != 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.extend(shown(work))
        return 0.1

    validating(monkeypatch, 0.25, 0.2, look)
    fit(work)
    assert seen[0] == "mine: running, 0 of 4 jobs done; now extract"
    assert seen[2].startswith("soft.seed1 training 3/3 CIDEr 25.0 (epoch 1) about ")
    assert seen[3:] == ["hard.seed1 waiting about 10.0 min", "blip.seed1 scoring"]
    workflow_says(work, ("train", "soft.seed1", "done"), ("decode", "soft.seed1", "running"))
    assert shown(work)[2] == "soft.seed1 decoding 3/3 CIDEr 25.0 (epoch 1)"
    assert not list(work.glob("training/*.status"))


def test_a_failure_shows_how_far_it_came(work, monkeypatch):
    validating(monkeypatch, 0.25, fail)
    with pytest.raises(TrainingError):
        fit(work)
    jobs = ("train", "soft.seed1", "failed"), ("score", "hard.seed1", "waiting")
    workflow_says(work, *jobs, ending="failed")
    assert shown(work)[2].startswith("soft.seed1 failed 2/3 CIDEr 25.0 (epoch 1)")
    assert shown(work)[3] == "hard.seed1 not run"


def test_a_killed_process_is_not_taken_for_a_running_one(work):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    for beat, state in [
        ({"pid": ended.pid}, "stopped"),
        ({"pid": ended.pid, "host": "another"}, "running"),
        ({"host": "another", "time": time.time() - 600}, "stopped"),
    ]:
        workflow_says(work, ("decode", "soft.seed1", "running"), **beat)
        found = experiment_status(work)
        assert (found.state, found.runs[0].state) == (state, state.replace("running", "decoding"))


def test_an_empty_folder_is_named(tmp_path):
    done = CliRunner().invoke(main, ["status", str(tmp_path)])
    assert done.exit_code == 1 and f"{tmp_path}: no experiment has started there" in done.stderr


def test_the_time_left_is_that_of_the_batches_so_far():
    watcher, progress = Watcher(None), Progress([{"seconds": 50}], 5, {"seconds": 10})
    watcher.start(progress, toy.recipe("soft").training, epochs=4, batches=10)
    assert watcher.state["seconds_left"] == pytest.approx(60 / 15 * 25)


def test_tensorboard_gets_each_value_once_across_a_restart(work, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setattr(loop, "STEPS_BETWEEN_READINGS", 2)
    validating(monkeypatch, 0.25, fail, 0.5, 0.75)
    with pytest.raises(TrainingError):
        fit(work, tensorboard=True)
    record = read_record(fit(work, tensorboard=True))
    read = events.EventAccumulator(str(work / "training" / "tensorboard" / "soft.seed1")).Reload()
    scores = [(event.step, event.value) for event in read.Scalars("validation/CIDEr")]
    assert scores == [(4, 0.25), (8, 0.5), (12, 0.75)]
    losses = read.Scalars("training/loss")
    assert [event.step for event in losses] == [2, 4, 6, 8, 10, 12]
    last = (losses[-2].value + losses[-1].value) / 2
    assert last == pytest.approx(record["epochs"][-1]["loss"], abs=1e-3)


def test_time_is_estimated_from_the_most_alike_runs(work):
    longer = {
        f"{variant}.seed2": toy.recipe(variant, SETTINGS | {"epochs": 10})
        for variant in ("soft", "hard", "transformer", "updown_scst")
    }
    assert Forecast(work).in_words(longer, Counter(decode=1)) == ""
    file = ModelFile.load(path := fit(work))
    assert not (work / "training" / "tensorboard").exists()
    for variant, seconds in ("soft", 60), ("no_attention", 30), ("updown", 600):
        record = {
            "recipe": json.loads(toy.recipe(variant, SETTINGS).model_dump_json()),
            "epochs": [{"seconds": seconds}] * 3,
        }
        header = file.header.model_copy(update={"training": record})
        ModelFile(header, file.weights).save(path.with_name(f"{variant}.seed1.safetensors"))
    write_text(work / "benchmarks" / "decode" / "soft.seed1.tsv", "s\th:m:s\n90\t0:01:30\n")

    forecast = Forecast(work)
    assert list(map(forecast.training, longer.values())) == [600, 450, 600, None]
    language_model = toy.recipe("soft", SETTINGS).model_copy(
        update={"model": LanguageModelSettings()}
    )
    assert forecast.training(language_model) is None
    planned = longer | {"soft.seed1": toy.recipe("soft", SETTINGS)}
    assert forecast.in_words(
        planned, Counter(decode=5, extract=1, caption_zero_shot=1)
    ).splitlines() == [
        "Estimated from finished runs: 35.0 min, one job at a time: "
        "27.5 min for training (3), 7.5 min for decoding (5).",
        "Trained before with the same settings: 1. "
        "Add 3.0 min if their data, features or code have changed.",
        "Not counted: training (1), extraction (1), pretrained captioners (1).",
    ]
