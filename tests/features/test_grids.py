import json

import numpy as np
import pytest
import timm
import torch
import transformers
from feature_samples import EXACT_GRID, RED, SMALL_GRID, extractor_for, picture, relative_error
from PIL import Image
from safetensors.torch import save_file

from attncap.config.features import GridSettings
from attncap.errors import ConfigError, InputError
from attncap.features.extractor import build_extractor
from attncap.features.hub import transformers_folder

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def timm_pixels(model, image, side):
    trained = timm.data.resolve_model_data_config(model)
    whole = trained | {"input_size": (3, side, side), "crop_pct": 1.0, "crop_mode": "squash"}
    return timm.data.create_transform(**whole)(image)[None]


def untrained(folder, name, side, **options):
    """A timm network with seeded weights, saved as timm saves one, and our extractor for it."""
    torch.manual_seed(0)
    model = timm.create_model(name, **options).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1)
            module.running_mean.normal_(std=0.1)
    timm.models._hub.save_for_hf(model, folder, model_args=options, safe_serialization=True)
    settings = GridSettings(network=str(folder), image_size=side, precision="fp32")
    return model, build_extractor(settings)


@pytest.mark.parametrize("image", [RED, picture(0, (128, 128))], ids=["red", "blobs"])
@torch.no_grad()
def test_a_pretrained_resnet_gives_timms_own_map(image):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    theirs = model.forward_features(timm_pixels(model, image, 128))[0].flatten(1).T
    assert relative_error(extractor_for(EXACT_GRID)([image])[0].values, theirs) < 1e-3
    assert relative_error(extractor_for(SMALL_GRID)([image])[0].values, theirs) < 0.1


@pytest.mark.parametrize("size", [(640, 427), (31, 500), (1, 1)])
def test_resizing_is_pillows_but_for_rounding(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))
    (ours,) = extractor_for(EXACT_GRID).prepare(image).pixels
    # Across and then down. Left to choose, Pillow may go down first, and clip other overshoots.
    across = image.resize((128, image.height), Image.Resampling.BICUBIC)
    theirs = np.asarray(across.resize((128, 128), Image.Resampling.BICUBIC))
    assert np.abs(ours.astype(int) - theirs).max() <= 2


def test_cells_lie_in_row_order_over_the_whole_photo():
    plain = Image.new("RGB", (400, 100), "grey")
    marked = plain.copy()
    marked.paste(picture(1, (100, 25)), (300, 25))
    before, after = extractor_for(EXACT_GRID)([plain, marked])
    changed = np.linalg.norm((after.values - before.values).astype(np.float32), axis=1).argmax()
    assert after.boxes[changed].tolist() == [300, 25, 400, 50]
    assert (after.grid, after.count, after.size) == ((4, 4), 16, (400, 100))


def test_pool_to_averages_cells():
    fine = extractor_for(EXACT_GRID)([picture(0)])[0].values.astype(np.float32)
    (pooled,) = build_extractor(EXACT_GRID.model_copy(update={"pool_to": 2}))([picture(0)])
    assert (
        relative_error(pooled.values, fine.reshape(2, 2, 2, 2, -1).mean((1, 3)).reshape(4, -1))
        < 1e-3
    )
    assert pooled.boxes[1].tolist() == [60, 0, 120, 40]
    with pytest.raises(ConfigError, match="`pool_to` is 5"):
        build_extractor(EXACT_GRID.model_copy(update={"pool_to": 5}))([RED])


@pytest.mark.parametrize(
    ("name", "side", "options", "cells", "to_rows"),
    [
        ("test_resnet", 64, {}, 2, lambda out: out.flatten(1).T),
        ("test_efficientnet", 64, {}, 2, lambda out: out.flatten(1).T),
        ("test_convnext", 64, {}, 2, lambda out: out.flatten(1).T),
        ("test_vit", 160, {"reg_tokens": 4}, 10, lambda out: out[5:]),
        (
            "swin_tiny_patch4_window7_224",
            224,
            {"embed_dim": 12, "depths": [1, 1, 1, 1]},
            7,
            lambda out: out.flatten(0, 1),
        ),
    ],
)
@torch.no_grad()
def test_each_layout_of_timm_network(tmp_path, name, side, options, cells, to_rows):
    model, extractor = untrained(tmp_path, name, side, **options)
    (ours,) = extractor([picture(0)])
    theirs = to_rows(model.forward_features(timm_pixels(model, picture(0), side))[0])
    assert ours.grid == (cells, cells)
    assert relative_error(ours.values, theirs) < 2e-3


def test_a_vision_transformer_at_another_size(tmp_path):
    _, extractor = untrained(tmp_path, "test_vit", 64)
    assert extractor([RED])[0].grid == (4, 4)
    with pytest.raises(ConfigError, match="not a multiple of the 16-pixel patches"):
        untrained(tmp_path, "test_vit", 70)


@torch.no_grad()
def test_openai_clip_gets_the_activation_it_was_trained_with(tmp_path):
    small = {"embed_dim": 24, "depth": 1}
    model = timm.create_model("vit_base_patch16_clip_quickgelu_224.openai", **small).eval()
    model.blocks[0].mlp.fc1.weight.normal_(std=0.5)
    model.blocks[0].mlp.fc2.weight.normal_(std=0.5)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    saved = {"architecture": "vit_base_patch16_clip_224.openai", "model_args": small}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    image = picture(0, (224, 224))
    (ours,) = build_extractor(GridSettings(network=str(tmp_path), precision="fp32"))([image])
    theirs = model.forward_features(timm_pixels(model, image, 224))[0, 1:]
    assert relative_error(ours.values, theirs) < 1e-3


@torch.no_grad()
def test_vgg19_is_read_before_its_last_pooling(tmp_path):
    model, extractor = untrained(tmp_path, "vgg19", 224, mlp_ratio=0.01)
    (ours,) = extractor([picture(0)])
    assert (ours.grid, ours.values.shape) == ((14, 14), (196, 512))
    pooled = ours.values.reshape(7, 2, 7, 2, 512).max((1, 3)).transpose(2, 0, 1)
    theirs = model.forward_features(timm_pixels(model, picture(0), 224))[0]
    assert relative_error(pooled, theirs) < 2e-3


@pytest.mark.parametrize("classes", [1000, 3, 0])
@torch.no_grad()
def test_weights_from_a_file_whatever_their_classifier(tmp_path, classes):
    model = timm.create_model("test_resnet", num_classes=classes).eval()
    torch.save({"state_dict": model.state_dict()}, tmp_path / "own.pth")
    settings = GridSettings(
        network="test_resnet", weights=str(tmp_path / "own.pth"), image_size=64, precision="fp32"
    )
    theirs = model.forward_features(timm_pixels(model, RED, 64))[0].flatten(1).T
    assert relative_error(build_extractor(settings)([RED])[0].values, theirs) < 1e-3


def test_no_layer_is_left_random(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    del weights["layer2.0.conv1.weight"]
    save_file(weights, tmp_path / "part.safetensors")
    with pytest.raises(InputError, match=r"part\.safetensors.*layer2\.0\.conv1"):
        build_extractor(GridSettings(network="test_resnet", weights=f"{tmp_path}/part.safetensors"))


@pytest.mark.parametrize("image", [RED, picture(0)], ids=["red", "blobs"])
@torch.no_grad()
def test_dinov2_gives_its_own_patch_tokens(image):
    name = "facebook/dinov2-small"
    folder = transformers_folder(name)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    whole = {"size": {"height": 56, "width": 56}, "do_center_crop": False}
    pixels = processor(image, return_tensors="pt", **whole)
    theirs = transformers.AutoModel.from_pretrained(folder)(**pixels).last_hidden_state[0, 1:]
    settings = GridSettings(source="transformers", network=name, image_size=56, precision="fp32")
    assert relative_error(extractor_for(settings)([image])[0].values, theirs) < 0.02


@pytest.mark.parametrize("side", [32, 48])
@torch.no_grad()
def test_siglip_gives_its_vision_tower_its_own_scaling(tmp_path, side):
    vision = TINY | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
    text = TINY | {"intermediate_size": 16}
    model = transformers.SiglipModel(
        transformers.SiglipConfig(text_config=text, vision_config=vision)
    ).eval()
    model.save_pretrained(tmp_path)
    transformers.SiglipImageProcessor().save_pretrained(tmp_path)
    red = torch.tensor([1.0, -1.0, -1.0]).view(1, 3, 1, 1).expand(1, 3, side, side)
    theirs = model.vision_model(red, interpolate_pos_encoding=True).last_hidden_state[0]
    settings = GridSettings(
        source="transformers", network=str(tmp_path), image_size=side, precision="fp32"
    )
    assert relative_error(build_extractor(settings)([RED])[0].values, theirs) < 1e-3


def test_unknown_networks_are_named(tmp_path):
    with pytest.raises(ConfigError, match="no network 'resnet19'"):
        build_extractor(GridSettings(network="resnet19"))
    with pytest.raises(ConfigError, match=r"no network 'resnet18\.a9'"):
        build_extractor(GridSettings(network="resnet18.a9"))
    with pytest.raises(InputError, match="absent: not a folder that holds"):
        build_extractor(GridSettings(network=str(tmp_path / "absent")))
    with pytest.raises(ConfigError, match="source: transformers"):
        build_extractor(GridSettings(network=str(transformers_folder("facebook/dinov2-small"))))
