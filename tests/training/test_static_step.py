"""The step that a GPU replays, checked without one. `make_fx` stands in for capturing a graph."""

import itertools
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import toy
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from attncap.data.dataset import Example
from attncap.data.vocabulary import Vocabulary
from attncap.errors import ConfigError, TrainingError
from attncap.features.store import ImageFeatures, MemoryStore
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.models.ops import plain_paths
from attncap.models.ops.kernels import Dropout
from attncap.models.show_attend_tell import HardAttention
from attncap.stages.train import train
from attncap.training import loop, step
from attncap.training.batches import Captions, ResidentSource, fits
from attncap.training.objectives import CrossEntropy, SelfCritical, training_reward
from attncap.training.optimisation import make_optimiser
from attncap.training.static_step import StaticUpdater
from attncap.training.step import Updater

pytestmark = pytest.mark.usefixtures("fast_at_any_size")

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# Three batches of one size, the last short of an image; then one of longer captions.
LENGTHS = [[5, 2, 0, 7, 7, 3], [6, 1, 8, 2, 4, 4], [3, 5, 5, 0], [9, 2, 3, 3, 1, 4]]
REFERENCES = [["a b c", "a b"], ["d e", "d e f"], ["g h a", "c c"]]


class Traced:
    """As a graph does, a trace keeps addresses and Python's numbers, and reads no value back."""

    generator = torch.default_generator

    def warm_up(self, work):
        return work()

    def capture(self, work):
        # Noting each value's shape is most of a trace's time, and a replay reads none.
        with patch("torch.fx.experimental.proxy_tensor.set_meta", lambda proxy, _: proxy):
            return torch.no_grad()(make_fx(work)())


class Untraced(Traced):
    def capture(self, work):
        return work


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Dropout, "forward", torch.nn.Dropout.forward)
    for module in ("adam", "adamax"):
        name = f"{module}._get_capturable_supported_devices"
        optim = __import__(f"torch.optim.{module}", fromlist=["_"])
        monkeypatch.setattr(optim, name.partition(".")[2], lambda **_: ["cpu", "cuda"])
    monkeypatch.setattr(step, "make_optimiser", lambda m, s, capturable: make_optimiser(m, s, True))


@pytest.fixture
def no_chance(monkeypatch):
    """Hard attention draws by its weights alone, so that two layouts draw alike."""
    monkeypatch.setattr(HardAttention, "draw", lambda _, alpha: alpha.argmax(1))
    every_other = lambda _, mean: torch.arange(len(mean), device=mean.device) % 2 == 0  # noqa: E731
    monkeypatch.setattr(HardAttention, "choose_images", every_other)


def batches(masked=False):
    for seed, lengths in enumerate(LENGTHS):
        features = toy.features(len(lengths) // 2, seed)
        if masked:
            counts = torch.tensor([[6], [2], [4]])[: len(lengths) // 2]
            features = replace(features, mask=torch.arange(6) < counts)
        yield toy.batch(features, toy.targets(lengths, seed))


def objective(variant, device="cpu", dropout=0, **training):
    training = {"batch_images": 3, "samples": 5, "precision": "fp32", "clip_norm": 2} | training
    settings = toy.recipe(variant, training | {"validation": {"max_length": 4}}).training
    model = toy.model(variant, dropout=dropout, encoder_layers=1, decoder_layers=1).to(device)
    if settings.objective == "cross_entropy":
        return CrossEntropy(model, settings)
    examples = [Example(n, "", "train", texts, texts) for n, texts in enumerate(REFERENCES)]
    return SelfCritical(model, settings, training_reward(examples, Vocabulary("abcdefgh")))


def static(variant, graphs=Traced, device="cpu", **options):
    criterion = objective(variant, device, **options)
    return StaticUpdater(
        criterion, criterion.settings, torch.device(device), True, device == "cpu" and graphs()
    )


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("variant", toy.VARIANTS)
def test_padded_equals_packed_in_loss_and_gradients(variant, masked, no_chance):
    for batch in batches(masked):
        drawn = toy.targets([1, 4, 2, 3, 4] * len(batch.images))
        found = []
        for layout in (Captions.pack, Captions.padded):
            criterion = objective(variant, label_smoothing=0.1)
            inputs = criterion.host_inputs(batch, lambda drawn=drawn: drawn)
            longer = torch.nn.functional.pad(inputs["targets"], (0, 3))
            losses = criterion.padded(batch.features, layout(longer, len(batch.images)), inputs)
            losses["loss"].backward()
            gradients = {name: value.grad for name, value in criterion.named_parameters()}
            found.append((losses, gradients, dict(criterion.named_buffers())))
        torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        def shown(value):
            return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value

        if operation.namespace != "profiler":
            self.calls.append((operation, tree_map(shown, (arguments, options))))
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("optimiser", ["adamw", "adamax"])
@pytest.mark.parametrize("variant", toy.VARIANTS)
def test_batches_of_one_size_run_the_same_operations_at_any_rate(variant, optimiser):
    traces = []

    class Recorded(Untraced):
        def capture(self, work):
            def replay():
                with Recorder() as recorder:
                    outputs = work()
                traces[-1].append(recorder.calls)
                return outputs

            return replay

    updater = static(variant, Recorded, optimiser=optimiser, dropout=0.2)
    for batch, rate in zip(batches(masked=True), (1e-3, 2e-3, 5e-4), strict=False):
        traces.append([])
        updater(batch, rate)
    assert traces[0] == traces[1] == traces[2]
    assert len(traces[0][-1]) > 100


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("variant", "optimiser"), [*((name, "adamw") for name in toy.VARIANTS), ("updown", "adamax")]
)
def test_replays_on_refilled_buffers_give_eager_trainings_weights(
    variant, optimiser, device, no_chance, monkeypatch
):
    # The likeliest word every other step, so that any batch's size draws the same captions.
    fixed = lambda like: torch.arange(len(like), device=like.device)[:, None] % 5 / 5 + 0.1  # noqa: E731
    monkeypatch.setattr(torch, "rand_like", fixed)
    replayed, criterion = (
        static(variant, device=device, optimiser=optimiser),
        objective(variant, device, optimiser=optimiser),
    )
    eager, start = Updater(criterion, criterion.settings, torch.device(device)), replayed._weights()
    for batch, rate in zip([*batches(), *batches()], itertools.count(1e-3, 1e-3), strict=False):
        torch.testing.assert_close(replayed(batch, rate), eager(batch, rate), atol=1e-3, rtol=1e-3)
    expected = torch.cat([parameter.detach().flatten() for parameter in criterion.parameters()])
    assert (replayed._weights() - expected).norm() < 0.03 * (expected - start).norm()
    assert len(replayed.replays) == 2
    assert replayed.record()["step"] == "cuda_graph"


def test_a_replay_keeps_each_groups_share_of_a_changing_rate():
    criterion = objective("soft", weight_decay=0)
    criterion.model.E.rate_share = 0.1
    updater, batch = (
        StaticUpdater(criterion, criterion.settings, CPU, True, Traced()),
        next(batches()),
    )
    for rate in (1e-5, 3e-5):  # so small that the gradient stays, and Adam's step is its rate
        before = [
            layer.weight.detach().clone() for layer in (criterion.model.E, criterion.model.L_o)
        ]
        updater(batch, rate)
        steps = [(criterion.model.E.weight - before[0]), (criterion.model.L_o.weight - before[1])]
        assert [s.abs().max().item() for s in steps] == pytest.approx([rate / 10, rate], rel=0.15)


@pytest.mark.parametrize("variant", toy.VARIANTS)
def test_the_step_runs_on_fake_tensors(variant):
    works = []

    class Kept(Untraced):
        def capture(self, work):
            works.append(work)
            return work

    updater = static(variant, Kept, dropout=0.2)
    updater(next(batches(masked=True)), 1e-3)
    with FakeTensorMode(allow_non_fake_inputs=True), plain_paths():
        for work in works:
            outputs = work()
        with pytest.raises(Exception, match="local_scalar_dense"):
            outputs["loss"].item()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("variant", ["hard", "transformer_sca", "updown_scst"])
def test_inputs_and_state_keep_their_addresses(variant, precision):
    updater, seen = static(variant, Untraced, precision=precision), []
    for batch in [*batches(), *batches()]:
        updater(batch, 1e-3)
        tensors = [updater.rate, *updater._state(), *updater.buffers.values()]
        seen.append([tensor.data_ptr() for tensor in tensors])
    assert all(later[: len(seen[0])] == seen[0] for later in seen)
    assert seen[3] == seen[-1]


@pytest.mark.parametrize("device", DEVICES)
def test_each_replay_has_its_own_dropout_which_the_seed_decides(device):
    updater, batch = static("updown", device=device, dropout=0.5), next(batches())
    losses = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        losses.append(updater(batch, 0.0)["loss"].item())
    assert losses[0] == pytest.approx(losses[2], rel=1e-5) != losses[1]


def reads_a_value(self, output, tokens, likelihood):
    return {"extra": tokens.by_caption.total(output.logits[:, 0]) * (likelihood.max().item() < 1)}


def counts_the_padding(self, output, tokens, likelihood):
    return {"extra": output.logits.square().sum()[None]}


def keeps_state_in_python(self, output, tokens, likelihood):
    self.calls = getattr(self, "calls", 0) + self.training
    return {"extra": tokens.by_caption.total(output.logits[:, 0].square()) * self.calls}


def spoils_the_capture(self, output, tokens, likelihood):
    if torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()
    return {}


FAULTS = [
    (reads_a_value, "cannot be captured"),
    (counts_the_padding, "padding a batch changes its loss"),
    (keeps_state_in_python, "a replay and an eager step differ"),
]


@pytest.mark.parametrize(
    ("penalties", "cause", "device"),
    [
        *((*fault, "cpu") for fault in FAULTS),
        *(
            pytest.param(*fault, "cuda", marks=pytest.mark.gpu)
            for fault in [*FAULTS, (spoils_the_capture, "cannot be captured")]
        ),
    ],
)
@pytest.mark.filterwarnings("error:.*(prototype feature|AccumulateGrad)")
def test_a_family_that_cannot_be_captured_trains_eagerly(
    penalties, cause, device, monkeypatch, caplog
):
    monkeypatch.setattr(type(toy.model("spatial")), "penalties", penalties)
    with pytest.raises(TrainingError, match=cause):
        static("spatial", device=device)(next(batches()), 1e-3)
    updater, criterion = (
        static("spatial", device=device, dropout=0.2),
        objective("spatial", device, 0.2),
    )
    updater.required = False
    for each in updater, Updater(criterion, criterion.settings, torch.device(device)):
        torch.manual_seed(0)
        for batch in batches():
            each(batch, 1e-3)
    assert [cause in record.message for record in caplog.records if "attncap" in record.name] == [
        True
    ]
    assert updater.record()["step"] == "eager"
    if penalties is not keeps_state_in_python:
        torch.testing.assert_close(updater.objective.state_dict(), criterion.state_dict())


@pytest.mark.parametrize("paths", ["gg", "ge", "eg"], ids=["graph", "then eager", "then graph"])
def test_a_killed_run_resumes_on_either_path(paths, tmp_path, monkeypatch):
    data, eager = toy.write_data(tmp_path), loop._updater
    recipe = toy.recipe("updown", {"epochs": 3, "batch_images": 5, "precision": "fp32"})

    def fit(name, path, dies_at=None):
        def updater(criterion, job):
            made = StaticUpdater(criterion, criterion.settings, CPU, True, Untraced())
            return made if path == "g" else eager(criterion, job)

        steps, seed = itertools.count(1), loop._seed
        with monkeypatch.context() as patch:
            patch.setattr(loop, "_updater", updater)
            patch.setattr(loop, "_seed", lambda *a: 1 / (next(steps) != dies_at) and seed(*a))
            train(recipe=recipe, output=tmp_path / name, checkpoint_minutes=0, device="cpu", **data)
        return ModelFile.load(tmp_path / name)

    unbroken = fit("unbroken", "g")
    with pytest.raises(ZeroDivisionError):
        fit("broken", paths[0], dies_at=5)
    resumed = fit("broken", paths[1], dies_at=7)  # six steps are left
    tolerance = 0 if paths == "gg" else 2e-3
    torch.testing.assert_close(resumed.weights, unbroken.weights, atol=tolerance, rtol=0)
    assert resumed.header.training["step"] == {"g": "cuda_graph", "e": "eager"}[paths[1]]


def test_graphs_cannot_be_required_of_a_cpu(tmp_path):
    options = {"output": tmp_path / "model", "device": "cpu", "cuda_graphs": "always"}
    with pytest.raises(ConfigError, match="needs a GPU"):
        train(recipe=toy.recipe("soft"), **options, **toy.write_data(tmp_path))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("counts", [(3, 3, 3), (3, 3, 1)])
def test_resident_features_are_the_stored_ones(counts, device, monkeypatch):
    monkeypatch.setattr("attncap.training.batches.IMAGES_AT_ONCE", 2)
    random = np.random.default_rng(0)
    images = [ImageFeatures.padded(*random.random((2, n, 4)), 3, (1, 1)) for n in counts]
    source = FeatureSource(MemoryStore(None, images), with_boxes=True)
    found = ResidentSource(source, [1, 0, 2], torch.device(device)).read([2, 1]).to(CPU)
    torch.testing.assert_close(found.tensors(), source.read([2, 1]).tensors())
    assert [fits(source, [0, 1, 2], free) for free in (500, 600)] == [False, True]
