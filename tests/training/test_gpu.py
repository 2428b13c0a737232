import threading
from types import SimpleNamespace

import pytest
import torch
import toy
from torch._subclasses.fake_tensor import FakeTensorMode

from attncap.config.training import DecodingSettings
from attncap.errors import ConfigError
from attncap.inference.search import _Decoding, beam_search, sample
from attncap.models.file import ModelFile
from attncap.stages.train import train
from attncap.training.objectives import CrossEntropy
from attncap.training.step import Updater
from attncap.util.runtime import choose_device, claim_gpus, claim_usable_gpus, require_reserved_gpu


def test_local_jobs_take_a_gpu_each_or_wait(tmp_path):
    claimed, third_has_one = [], threading.Event()

    def third():
        with claim_gpus(["a", "b"], folder=tmp_path) as gpus:
            claimed.append(gpus)
            third_has_one.set()

    with claim_gpus(["a", "b"], folder=tmp_path) as first:
        with claim_gpus(["a", "b"], folder=tmp_path) as second:
            waiting = threading.Thread(target=third)
            waiting.start()
            assert not third_has_one.wait(0.5)
        waiting.join(30)
    assert (first, second, claimed) == ([0], [1], [[1]])


def test_jobs_can_share_a_gpu_but_not_ask_for_too_many(tmp_path):
    with (
        claim_gpus(["a", "b"], 2, 2, tmp_path) as one,
        claim_gpus(["a", "b"], 2, 2, tmp_path) as two,
    ):
        assert one == two == [0, 1]
    with pytest.raises(ConfigError, match="3 GPUs, but 2"), claim_gpus(["a", "b"], 3, 1, tmp_path):
        pass


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """GPUs of these compute capabilities, and a PyTorch that was built for these architectures."""

    def install(*gpus, built="sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"):
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        for name, answer in {
            "is_available": lambda: True,
            "device_count": lambda: len(gpus),
            "current_device": lambda: 0,
            "get_arch_list": built.split,
            "get_device_capability": gpus.__getitem__,
            "get_device_name": lambda _: "Tesla",
            "get_device_properties": lambda index: SimpleNamespace(uuid=index),
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return install


@pytest.mark.parametrize(
    ("gpu", "built", "chosen"),
    [
        ((7, 0), "sm_75 sm_80 compute_80", "cpu"),
        ((7, 5), "sm_75 sm_80", "cuda"),
        ((8, 9), "sm_80 sm_90", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_80 sm_90 compute_90", "cuda"),
        ((10, 0), "sm_90a sm_100a", "cuda"),
        ((9, 0), "gfx90a gfx942", "cuda"),
    ],
)
def test_auto_takes_only_a_gpu_that_pytorch_has_kernels_for(gpu, built, chosen, pretend):
    pretend(gpu, built=built)
    assert choose_device("auto") == torch.device(chosen)


def test_a_gpu_without_kernels_is_named(pretend, caplog):
    pretend((7, 0))
    choose_device("auto")
    assert "no kernels for the Tesla (sm_70)" in caplog.text
    for ask in (require_reserved_gpu, lambda: choose_device("cuda")):
        with pytest.raises(ConfigError, match="no kernels for the Tesla"):
            ask()


def test_an_old_gpu_beside_a_new_one_is_skipped(pretend):
    pretend((6, 1), (8, 6))
    assert choose_device("auto") == torch.device("cuda", 1)
    with claim_usable_gpus(1, 1) as claimed:
        assert claimed == [1]
    with pytest.raises(ConfigError, match=r"only GPUs \[1\]"):
        choose_device("cuda:0")


@pytest.mark.parametrize(("is_recent", "precision"), [(True, "tf32"), (False, "float32")])
def test_auto_precision_needs_no_loss_scaling_on_any_gpu(is_recent, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: is_recent)
    settings = toy.recipe("updown", {"precision": "auto", "optimiser": "adamax"}).training
    objective = CrossEntropy(toy.model("updown"), settings)
    with FakeTensorMode():
        updater = Updater(objective, settings, torch.device("cuda"))
    assert (updater.record()["precision"], updater.dtype) == (precision, torch.float32)


@pytest.mark.parametrize("variant", ["updown", "transformer"])
def test_searching_without_dropping_images_as_a_gpu_does(variant, monkeypatch):
    model, features, settings = toy.model(variant), toy.features(5), DecodingSettings()
    expected, start = beam_search([model], [features], settings), _Decoding.__init__
    monkeypatch.setattr(
        _Decoding,
        "__init__",
        lambda self, *a, **k: start(self, *a, **k) or setattr(self, "shrinks", False),
    )
    found = beam_search([model], [features], settings)
    assert [best.ids for (best,) in found] == [best.ids for (best,) in expected]


@pytest.fixture
def forbid_waiting():
    yield lambda: torch.cuda.set_sync_debug_mode("error")
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("variant", [name for name in toy.VARIANTS if name != "updown_scst"])
def test_a_training_step_never_waits_for_the_gpu(variant, precision, forbid_waiting):
    device, settings = torch.device("cuda"), toy.recipe(variant, {"precision": precision}).training
    updater = Updater(CrossEntropy(toy.model(variant), settings).to(device), settings, device)
    batch = toy.batch(toy.features(2), toy.targets([3, 5, 0, 2])).pin_memory()
    assert batch.features.values.is_pinned()
    updater(batch, 1e-3)
    forbid_waiting()
    loss = updater(batch, 1e-3)["loss"]
    with pytest.raises(RuntimeError, match="synchroniz"):
        loss.item()


@pytest.mark.gpu
@pytest.mark.parametrize("variant", toy.VARIANTS)
def test_search_waits_only_for_its_result(variant, forbid_waiting):
    model, features = toy.model(variant).cuda(), toy.features(3).map(torch.Tensor.cuda)
    beam_search([model], [features], DecodingSettings())
    forbid_waiting()
    sample(model, features, 2, 5)
    with pytest.raises(RuntimeError, match="synchroniz") as raised:
        beam_search([model], [features], DecodingSettings())
    assert "tolist" in str(raised.traceback[-1].statement)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "used"), [("auto", "tf32"), ("bf16", "bfloat16"), ("fp16", "float16")]
)
def test_training_chooses_the_gpu_and_learns(precision, used, tmp_path):
    settings = {"epochs": 30, "batch_images": 4, "learning_rate": 0.02, "precision": precision}
    recipe = toy.recipe("updown", settings, hidden_size=32, word_size=16)
    train(recipe=recipe, output=tmp_path / "model", threads=2, **toy.write_data(tmp_path))
    record = ModelFile.load(tmp_path / "model").header.training
    assert (record["device"], record["precision"]) == (torch.cuda.get_device_name(), used)
    assert record["step"] == "cuda_graph"
    assert record["epochs"][-1]["validation"]["Bleu_1"] > 0.99
