"""The fused kernels against the plain network."""

import copy

import pytest
import timm
import torch
import transformers
from feature_samples import picture, relative_error
from torch import nn

from attncap.config.features import GridSettings, RegionSettings, SaliencySettings
from attncap.features import onednn
from attncap.features.extractor import build_extractor
from attncap.features.network import freeze
from attncap.util import runtime

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not runtime.has_onednn(), reason="needs an x86 processor")


@pytest.fixture(autouse=True)
def fused_linear_layers_in_fp32_too(monkeypatch):
    monkeypatch.setattr(runtime, "mkl_wastes_avx512", lambda: True)


def random_timm(name, **options):
    model = timm.create_model(name, **options)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):  # some start at zero
            layer.weight.data.uniform_(0.5, 1.5)
    return model


def siglip():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = transformers.SiglipVisionConfig(**sizes, num_attention_heads=2, image_size=64)
    return transformers.SiglipVisionModel(config)


MODELS = {
    "bottlenecks": lambda: random_timm("resnet26", output_stride=16),
    "basic blocks": lambda: random_timm("test_resnet"),
    "squeeze and excite": lambda: random_timm("seresnet18"),
    "another activation": lambda: random_timm("test_resnet", act_layer="gelu"),
    "depthwise": lambda: random_timm("test_efficientnet"),
    "convnext": lambda: random_timm("test_convnext", ls_init_value=1.0),
    "vit": lambda: random_timm("test_vit", img_size=64),
    "siglip": siglip,
}


def outputs(model, x):
    found = model(x)
    return found if isinstance(found, torch.Tensor) else found.pooler_output


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_fused_network_computes_what_the_library_does_at_any_batch_size(name):
    torch.manual_seed(0)
    library = MODELS[name]().eval()
    fused = freeze(copy.deepcopy(library), torch.float32, CPU)
    onednn.fuse(fused)
    for images in (1, 3):
        x = torch.randn(images, 3, 64, 64)
        assert relative_error(outputs(fused, x.clone()), outputs(library, x)) < 1e-5


@pytest.mark.parametrize("name", ["bottlenecks", "siglip"])
@torch.no_grad()
def test_no_activation_is_left_outside_a_kernel(name):
    model = freeze(MODELS[name](), torch.float32, CPU)
    onednn.fuse(model)
    with torch.profiler.profile(acc_events=True) as profile:
        model(torch.randn(1, 3, 64, 64))
    ran = {event.key for event in profile.key_averages()}
    assert "mkldnn::_convolution_pointwise" in ran
    assert not ran & {"aten::relu", "aten::relu_", "aten::gelu", "aten::conv2d"}


@torch.no_grad()
def test_sums_in_place_leave_each_stages_output_whole():
    torch.manual_seed(0)
    library = random_timm("resnet26", features_only=True).eval()
    fused, x = freeze(copy.deepcopy(library), torch.float32, CPU), torch.randn(1, 3, 64, 64)
    onednn.fuse(fused)
    for ours, theirs in zip(fused(x), library(x), strict=True):
        assert relative_error(ours, theirs) < 1e-5


@pytest.mark.skipif(not runtime.has_bfloat16(CPU), reason="needs a processor with bfloat16")
@pytest.mark.parametrize(
    "settings",
    [
        GridSettings(image_size=128),
        GridSettings(source="transformers", network="facebook/dinov2-small", image_size=112),
        GridSettings(
            source="transformers", network="google/siglip2-base-patch16-224", image_size=96
        ),
        SaliencySettings(image_size=112),
        RegionSettings(backbone=GridSettings(), detector_size=160).parts()["boxes"],
    ],
    ids=lambda settings: settings.describe(),
)
def test_fused_bfloat16_is_as_close_to_fp32_as_plain_bfloat16(settings, monkeypatch):
    def values(precision):
        extractor = build_extractor(settings.model_copy(update={"precision": precision}))
        return [features.values for features in extractor([picture(n) for n in range(8)])]

    fused = values("bf16")
    monkeypatch.setattr(onednn, "can_run", lambda *_: False)
    exact, plain = values("fp32"), values("bf16")
    # Rounding errors are random, so two equally precise paths differ: most in a few top scores.
    slack = 1.5 if settings.source == "detr_boxes" else 1.1
    assert 0 < relative_error(fused, exact) < slack * relative_error(plain, exact)


@torch.no_grad()
def test_siglips_pooling_does_not_copy_its_weights_for_each_position():
    model = freeze(siglip(), torch.float32, CPU)
    with torch.profiler.profile(acc_events=True, record_shapes=True) as profile:
        model(torch.randn(3, 3, 64, 64))
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [64, 32] in shapes and [16, 32, 64] not in shapes
