"""Real detectron2 C4 detectors with random weights: a narrow one, and the Visual Genome one."""

import pickle

import pytest

CONFIG = """\
VERSION: 2
MODEL:
  DEVICE: cpu
  PIXEL_STD: [57.375, 57.12, 58.395]
  RESNETS: {DEPTH: 50, WIDTH_PER_GROUP: 4, STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 8}
  ANCHOR_GENERATOR: {SIZES: [[16, 32, 64]]}
  RPN: {PRE_NMS_TOPK_TEST: 600, POST_NMS_TOPK_TEST: 100}
  ROI_HEADS: {NAME: Res5ROIHeads, NUM_CLASSES: 12}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 4}
"""


def write_tiny_detector(folder):
    """Write a config and weights in the model zoo's format. Returns a feature set's settings."""
    pytest.importorskip("detectron2", reason="needs detectron2")
    import torch
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model

    folder.mkdir(parents=True, exist_ok=True)
    config_path, weights_path = folder / "tiny_c4.yaml", folder / "tiny_c4.pkl"
    config_path.write_text(CONFIG)
    config = get_cfg()
    config.merge_from_file(str(config_path))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = build_model(config).state_dict()
        for name, values in weights.items():
            if name.endswith("conv3.norm.weight"):
                values.fill_(0.2)  # untrained norms do not stop the residual sums from growing
            elif name.endswith(("cls_score.weight", "rpn_head.conv.weight")):
                values.normal_(std=0.3)
    arrays = {name: values.numpy() for name, values in weights.items()}
    weights_path.write_bytes(pickle.dumps({"model": arrays, "__author__": "tests"}, protocol=2))
    return {
        "kind": "regions",
        "source": "detectron2",
        "detector": str(config_path),
        "weights": str(weights_path),
        "detector_size": 96,
    }


def caffe_anchors():
    """Girshick's rule: by ratio first, centred on a 16-pixel cell, with rounded sides."""
    import torch

    shapes = [
        (width * scale, round(width * ratio) * scale)
        for ratio in (0.5, 1, 2)
        for width in [round((256 / ratio) ** 0.5)]
        for scale in (4, 8, 16, 32)
    ]
    half = (torch.tensor(shapes) - 1) / 2
    return torch.cat([7.5 - half, 7.5 + half], 1)


def visual_genome_weights():
    """Random weights in the published checkpoint's names and shapes, which are written out here."""
    import torch

    random = torch.Generator().manual_seed(0)
    # One pool of numbers under all the layers keeps the file small.
    pool, weights = torch.randn(2**22, generator=random), {}

    def layer(name, *shape, gain=1.0):
        inputs = torch.Size(shape[1:]).numel()
        start = int(torch.randint(2**16, (), generator=random))
        rows = pool[start:].as_strided((shape[0], inputs), (509, 1)).unflatten(1, shape[1:])
        weights[f"{name}.weight"] = rows
        if "res" in name or "stem" in name:
            noise = torch.rand(4, shape[0], generator=random) - 0.5
            weights[f"{name}.norm.weight"] = gain * (1 + noise[0] / 2)
            weights[f"{name}.norm.bias"] = noise[1] / 5
            weights[f"{name}.norm.running_mean"] = noise[2]
            weights[f"{name}.norm.running_var"] = inputs * (1 + noise[3] / 2)
        else:
            weights[f"{name}.weight"] = (pool[: 2**18 + 509 * shape[0]] * gain / inputs**0.5)[
                start:
            ].as_strided(rows.shape, rows.stride())
            weights[f"{name}.bias"] = torch.rand(shape[0], generator=random) / 10

    layer("backbone.stem.conv1", 64, 3, 7, 7, gain=0.02)
    stages = {"backbone.res2": 3, "backbone.res3": 4, "backbone.res4": 23, "roi_heads.res5": 3}
    inputs = 64
    for (stage, blocks), inner in zip(stages.items(), (64, 128, 256, 512), strict=True):
        layer(f"{stage}.0.shortcut", 4 * inner, inputs, 1, 1)
        for block in range(blocks):
            layer(f"{stage}.{block}.conv1", inner, inputs, 1, 1, gain=1.4)
            layer(f"{stage}.{block}.conv2", inner, inner, 3, 3, gain=1.4)
            layer(f"{stage}.{block}.conv3", inputs := 4 * inner, inner, 1, 1, gain=0.3)
    layer("proposal_generator.rpn_head.conv", 512, 1024, 3, 3)
    layer("proposal_generator.rpn_head.objectness_logits", 12, 512, 1, 1)
    layer("proposal_generator.rpn_head.anchor_deltas", 48, 512, 1, 1, gain=0.1)
    layer("roi_heads.box_predictor.cls_score", 1601, 2048, gain=2)
    layer("roi_heads.box_predictor.bbox_pred", 6400, 2048)
    assert len(weights) == 530
    layer("roi_heads.box_predictor.fc_attr", 512, 2304)
    layer("roi_heads.box_predictor.attr_score", 401, 512)
    weights["roi_heads.box_predictor.cls_embedding.weight"] = pool[: 1601 * 256].view(1601, 256)
    return weights | {"proposal_generator.anchor_generator.cell_anchors.0": caffe_anchors()}


def write_visual_genome(folder):
    pytest.importorskip("detectron2", reason="needs detectron2")
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    torch.save(visual_genome_weights(), folder / "pytorch_model.bin")
    (folder / "objects_vocab.txt").write_text("\n".join(f"class {n}" for n in range(1600)))
    return {
        "kind": "regions",
        "source": "detectron2",
        "detector": "visual_genome",
        "weights": str(folder / "pytorch_model.bin"),
        "classes": str(folder / "objects_vocab.txt"),
    }
