"""A transformers grid in integers, and with the image's embedding."""

import numpy as np
import pytest
import torch
from feature_samples import picture, relative_error

from attncap.config.features import GridSettings
from attncap.features import int8
from attncap.features.extractor import build_extractor

PICTURES = [picture(0), picture(1)]


def extractor(**settings):
    network = {"source": "transformers", "network": "facebook/dinov2-small", "image_size": 56}
    return build_extractor(GridSettings(**network | {"precision": "fp32"} | settings))


@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_large_token_or_output_costs_the_others_no_precision(bias):
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 32, bias), torch.randn(2, 5, 64)
    linear.weight[0] *= 1000
    x[0, 0], x[0, 1] = 1000 * x[0, 0], 0
    ours, exact = int8.Int8Linear(linear)(x), linear(x)
    assert 0 < relative_error(ours[1, :, 1:], exact[1, :, 1:]) < 0.02
    assert relative_error(ours[0, 0], exact[0, 0]) < 0.05
    assert torch.equal(ours[0, 1], exact[0, 1])


def test_integers_are_close_to_floats_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(int8, "is_fast", lambda device: True)
    in_integers = extractor(precision="int8")
    together = in_integers(PICTURES)
    for ours, exact in zip(together, extractor()(PICTURES), strict=True):
        assert 0 < relative_error(ours.values, exact.values) < 0.25
    assert np.array_equal(in_integers(PICTURES[1:])[0].values, together[1].values)


def test_other_hardware_uses_auto(monkeypatch):
    monkeypatch.setattr(int8, "is_fast", lambda device: False)
    ours, auto = (extractor(precision=p)(PICTURES[:1])[0].values for p in ("int8", "auto"))
    assert np.array_equal(ours, auto)


def test_each_cell_is_followed_by_the_networks_embedding():
    def normalised(x):
        x = np.asarray(x, np.float32)
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)

    ours = extractor(with_embedding=True)
    (network,), outputs = ours.networks, []
    network.model.register_forward_hook(lambda *call: outputs.append(call[2]))
    cells, embedding = np.split(ours(PICTURES[:1])[0].values, 2, 1)
    tokens = normalised(outputs[0].last_hidden_state[0])  # DINOv2's embedding is its first token
    assert relative_error(cells, tokens[1:]) < 1e-3
    assert relative_error(embedding, tokens[[0] * 16]) < 1e-3
    assert ours.settings.describe() == "grid/dinov2-small@56+embedding"
