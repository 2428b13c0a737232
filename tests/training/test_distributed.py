"""Two processes, over gloo on the CPU."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import toy

from attncap.data.dataset import Dataset
from attncap.data.vocabulary import Vocabulary
from attncap.features.store import FeatureStore
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.training.batches import TrainingSet
from attncap.training.distributed import ProcessGroup, join_group
from attncap.training.objectives import CrossEntropy
from attncap.training.step import Updater

CPU = torch.device("cpu")
# Equal shares of images but not of captions, unequal shares, and an empty share.
BATCHES = [[0, 1, 2, 5], [3, 4, 5, 6, 7], [8]]


def gradients(folder, group):
    examples = Dataset.load(folder / "dataset.json").split("train")
    source = FeatureSource(FeatureStore([folder / "grid" / "0.h5"]))
    vocabulary = Vocabulary(["a", "the", "dogs", "run", "on", "red", "boat", "is"])
    data, found = TrainingSet(examples, source, vocabulary, 10, group.rank, group.size), {}
    for variant in ("soft", "updown_arnet_sentinel", "transformer_sca"):
        model, settings = toy.model(variant), toy.recipe(variant, {"precision": "fp32"}).training
        updater = Updater(
            group.wrap(CrossEntropy(model, settings), False), settings, CPU, group.size
        )
        for number, batch in enumerate(BATCHES):
            updater.backward(data[batch])
            found[f"{variant} {number}"] = {n: p.grad.clone() for n, p in model.named_parameters()}
    return found


def before_the_renaming(module, broadcast_buffers=True, find_unused_parameters=False):
    return broadcast_buffers, find_unused_parameters


def after_the_renaming(
    module, broadcast_buffers=None, find_unused_parameters=False, forward_sync_buffers=True
):
    assert broadcast_buffers is None, "PyTorch would warn"
    return forward_sync_buffers, find_unused_parameters


@pytest.mark.parametrize("wrapper", [before_the_renaming, after_the_renaming])
def test_syncing_buffers_is_turned_off_by_the_name_that_pytorch_wants(wrapper, monkeypatch):
    monkeypatch.setattr(torch.nn.parallel, "DistributedDataParallel", wrapper)
    assert ProcessGroup(CPU, 0, 2).wrap(torch.nn.Identity(), True) == (False, True)


def test_two_processes_give_the_gradients_of_one(tmp_path):
    toy.write_data(tmp_path)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    paths = [str(Path(toy.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run(
        [*torchrun, *meeting, __file__, tmp_path], env=environment, check=True, timeout=300
    )
    expected = gradients(tmp_path, ProcessGroup(CPU))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


@pytest.mark.workflow
def test_two_processes_resume_after_a_kill(tmp_path):
    psutil = pytest.importorskip("psutil")
    data = toy.write_data(tmp_path)
    recipe = toy.recipe("hard", {"epochs": 25, "batch_images": 5, "processes": 2}, dropout=0.2)

    def command(name):
        return [
            *(sys.executable, "-m", "attncap.stages", "train.train", "--device", "cpu"),
            *("--recipe", recipe.model_dump_json(), "--checkpoint-minutes", "0"),
            *("--dataset", data["dataset"], "--features", data["features"][0]),
            *("--output", tmp_path / name),
        ]

    subprocess.run(command("unbroken"), check=True, timeout=300)
    with subprocess.Popen(command("broken")) as job:
        while job.poll() is None and not list(tmp_path.glob("broken.*.checkpoint")):
            time.sleep(0.005)
        launcher = psutil.Process(job.pid)
        for process in [*reversed(launcher.children(recursive=True)), launcher]:
            process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "broken").exists()

    resumed = subprocess.run(command("broken"), check=True, capture_output=True, timeout=300)
    assert b"resuming at epoch" in resumed.stderr
    unbroken, broken = (ModelFile.load(tmp_path / name) for name in ("unbroken", "broken"))
    assert broken.header.training["processes"] == 2
    np.testing.assert_equal(broken.weights, unbroken.weights)


if __name__ == "__main__":
    with join_group("cpu", 1) as process_group:
        torch.save(
            gradients(Path(sys.argv[1]), process_group),
            Path(sys.argv[1]) / f"{process_group.rank}.pt",
        )
