"""Every fast path gives the plain one's loss, gradients and captions."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import toy

from attncap.config.models import Shape
from attncap.config.training import DecodingSettings
from attncap.inference.search import beam_search
from attncap.models.ops import kernels, linear, plain_paths, switch
from attncap.training.objectives import CrossEntropy
from attncap.training.step import Updater
from attncap.util import runtime

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SHAPE = Shape(vocabulary=40, width=10, grid=(2, 3), saliency_width=8)
LENGTHS = [5, 2, 0, 7, 7, 3, 1, 4, 6]
FROM_SCRATCH = [name for name in toy.VARIANTS if not toy.experiment().trained(name).parent]


@pytest.fixture(autouse=True)
def toy_sizes_take_the_fast_paths(monkeypatch, fast_at_any_size):
    monkeypatch.setattr(linear, "ONEDNN_FROM", 0)
    monkeypatch.setattr(kernels, "CACHED_ELEMENTS", 300)


def loss_and_gradients(variant, device, context, masked=False):
    model = toy.model(variant, shape=SHAPE).to(device)
    features = toy.features(3, shape=SHAPE)
    if masked:
        features = replace(features, mask=torch.arange(6) < torch.tensor([[6], [2], [4]]))
    batch = toy.batch(features, toy.targets(LENGTHS, shape=SHAPE)).to(torch.device(device))
    torch.manual_seed(0)
    with context:
        losses = CrossEntropy(model, toy.recipe(variant, {"label_smoothing": 0.1}).training)(batch)
    losses["loss"].backward()
    return losses, {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("variant", FROM_SCRATCH)
def test_loss_and_gradients(variant, device, masked):
    fast = loss_and_gradients(variant, device, nullcontext(), masked)
    assert all(gradient is not None for gradient in fast[1].values())
    plain = loss_and_gradients(variant, device, plain_paths(), masked)
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("wider", [False, True])
def test_either_library_gives_the_gradients(wider, monkeypatch):
    monkeypatch.setattr(linear, "ONEDNN_IS_WIDER", wider)
    fast = loss_and_gradients("updown", "cpu", nullcontext())
    plain = loss_and_gradients("updown", "cpu", plain_paths())
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("flags", "wasted"),
    [({"AuthenticAMD", "avx512f"}, True), ({"GenuineIntel", "avx512f"}, False), (set(), False)],
)
def test_small_products_leave_mkl_only_where_it_wastes_avx512(flags, wasted, monkeypatch):
    monkeypatch.setattr("attncap.util.runtime.avx512_flags", lambda: flags)
    assert linear.mkl_wastes_avx512() is wasted


@pytest.mark.parametrize("variant", FROM_SCRATCH)
def test_fast_and_plain_steps_mix_in_one_batch(variant, monkeypatch):
    """As captions end, a time loop's steps become too small for the fast paths."""
    monkeypatch.setattr(linear, "ONEDNN_FROM", 2**18)
    plain = loss_and_gradients(variant, "cpu", plain_paths())
    for size in (200, 800):
        monkeypatch.setattr(switch, "WORTHWHILE_FROM", size)
        mixed = loss_and_gradients(variant, "cpu", nullcontext())
        torch.testing.assert_close(mixed, plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("variant", [name for name in FROM_SCRATCH if name != "hard"])
def test_a_packed_batch_equals_its_captions_one_by_one(variant):
    _, packed = loss_and_gradients(variant, "cpu", nullcontext())
    model, targets = toy.model(variant, shape=SHAPE), toy.targets(LENGTHS, shape=SHAPE)
    objective = CrossEntropy(model, toy.recipe(variant, {"label_smoothing": 0.1}).training)
    with plain_paths():
        for row in [row for row, length in enumerate(LENGTHS) if length]:
            image = toy.features(3, shape=SHAPE).map(lambda t, row=row: t[row // 3, None])
            (objective(toy.batch(image, targets[row, None]))["loss"] / 8).backward()
    one_by_one = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(packed, one_by_one, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", FROM_SCRATCH)
def test_captions(variant, device):
    model, features = toy.model(variant, shape=SHAPE), toy.features(5, shape=SHAPE)
    settings = DecodingSettings(beam=3, max_length=7, length_normalisation=1)
    with plain_paths():
        plain = beam_search([model], [features], settings)
    fast = beam_search([model.to(device)], [features.map(lambda t: t.to(device))], settings)
    assert [best.ids for (best,) in fast] == [best.ids for (best,) in plain]


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cuda", torch.bfloat16, marks=pytest.mark.gpu),
        pytest.param("cuda", torch.float16, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("variant", [name for name in FROM_SCRATCH if name != "hard"])
def test_mixed_precision_stays_close(variant, device, dtype):
    mixed = loss_and_gradients(variant, device, torch.autocast(device, dtype))[1]
    exact = loss_and_gradients(variant, device, nullcontext())[1]
    mixed, exact = (torch.cat([g.flatten() for g in grads.values()]) for grads in (mixed, exact))
    assert 0 < (mixed - exact).norm() < 0.1 * exact.norm()


def test_the_fused_optimiser_equals_the_plain_one():
    recipe = toy.recipe("updown", {"clip_norm": 0.5, "precision": "fp32"})
    batch = toy.batch(toy.features(3), toy.targets(LENGTHS))
    fast, plain = (CrossEntropy(toy.model("updown"), recipe.training) for _ in range(2))
    updater = Updater(fast, recipe.training, torch.device("cpu"))
    optimiser = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.01, foreach=False)
    for _ in range(3):
        updater(batch, 1e-3)
        optimiser.zero_grad()
        with plain_paths():
            plain(batch)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimiser.step()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def test_prepared_weights_do_not_outlive_a_search():
    model, features, settings = toy.model("updown"), toy.features(2), DecodingSettings()
    beam_search([model], [features], settings)
    other = toy.model("updown", seed=1)
    model.load_state_dict(other.state_dict())
    assert beam_search([model], [features], settings) == beam_search([other], [features], settings)


def test_a_processor_without_bfloat16_stays_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert runtime.compute_dtype("auto", torch.device("cpu")) == torch.float32
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    for flags, expected in [("avx512f", torch.float32), ("avx512f avx512_bf16", torch.bfloat16)]:
        monkeypatch.setattr(runtime.Path, "read_text", lambda _, flags=flags: f"flags : {flags}")
        assert runtime.compute_dtype("auto", torch.device("cpu")) == expected


@pytest.mark.parametrize("share", [0.1, 0.5, 0.999999])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    found = kernels.Dropout(share)(torch.ones(999, 1001))
    dropped = (found == 0).float().flatten()
    assert dropped.mean() == pytest.approx(share, abs=2e-3)
    assert found.max() == pytest.approx(min(1 / (1 - share), 2**16), rel=1e-4)
    for gap in (1, 2, 3):  # these share a random number
        assert (dropped[gap:] * dropped[:-gap]).mean() == pytest.approx(share**2, abs=3e-3)


def test_the_fused_cell_is_torchs_lstm_cell():
    cell, (x, h, c) = torch.nn.LSTMCell(5, 5).double(), 3 * torch.randn(3, 4, 5).double()
    shares = x @ cell.weight_ih.T + cell.bias_ih, h @ cell.weight_hh.T + cell.bias_hh
    torch.testing.assert_close(kernels.lstm(*shares, c), cell(x, (h, c)))
    inputs = [tensor.detach().requires_grad_() for tensor in (*shares, c)]
    assert torch.autograd.gradcheck(kernels.lstm, inputs)
