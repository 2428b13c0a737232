"""A real detectron2 C4 detector, narrow and untrained, that runs in milliseconds."""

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
