import hashlib
import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import toy
from coco_archives import serve
from feature_samples import RED, picture
from tiny_detector import (
    caffe_anchors,
    visual_genome_weights,
    write_tiny_detector,
    write_visual_genome,
)
from torchvision.ops import nms

from attncap.config.features import RegionSettings
from attncap.errors import InputError
from attncap.features import visual_genome
from attncap.features.detector_weights import ANCHORS, load_weights
from attncap.features.extractor import build_extractor
from attncap.features.sources.detectron2 import FasterRcnnRegions, best_boxes


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_visual_genome(tmp_path_factory.mktemp("visual_genome"))


@pytest.fixture(scope="module")
def extractor(files):
    return build_extractor(RegionSettings(**files, precision="fp32", detector_size=150))


def reference_detector(proposals):
    """`modeling_frcnn.py` of the LXMERT example in huggingface/transformers-research-projects."""
    path = os.environ.get("ATTNCAP_FRCNN_REFERENCE")
    if not path:
        pytest.skip("needs the LXMERT example's modeling_frcnn.py; set ATTNCAP_FRCNN_REFERENCE")
    from detectron2.config import get_cfg

    spec = importlib.util.spec_from_file_location("modeling_frcnn", path)
    module = importlib.util.module_from_spec(spec)
    sys.modules["utils"] = mock.Mock()  # its downloads
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules["utils"]
    # It reads detectron2's keys, one level up.
    config = get_cfg().MODEL
    config.MODEL = type(config)({"DEVICE": "cpu", "MAX_POOL": True, "PIXEL_MEAN": [0, 0, 0]})
    config.RESNETS.update(DEPTH=101, NORM="BN")
    config.ANCHOR_GENERATOR.SIZES = [[64, 128, 256, 512]]
    config.PROPOSAL_GENERATOR.HIDDEN_CHANNELS = 512
    config.RPN.POST_NMS_TOPK_TEST = proposals
    config.ROI_HEADS.NUM_CLASSES = 1600
    config.ROI_BOX_HEAD.update(RES5HALVE=False, ATTR=True, NUM_ATTRS=400)
    config.MIN_DETECTIONS = config.MAX_DETECTIONS = 36
    model = module.GeneralizedRCNN(config).eval()
    model.load_state_dict(visual_genome_weights())
    return model


@pytest.mark.parametrize("size", [(203, 150), (150, 230)])
@torch.inference_mode()
def test_proposals_scores_and_features_equal_the_reference_codes(extractor, size, monkeypatch):
    reference, image = reference_detector(proposals=24), picture(3, size)
    monkeypatch.setitem(extractor.model.proposal_generator.post_nms_topk, False, 24)
    bgr = torch.tensor(np.array(image)).flip(2) - torch.tensor([102.9801, 115.9465, 122.7717])
    pixels = bgr.permute(2, 0, 1)[None].contiguous()
    maps = reference.backbone(pixels)
    boxes, _ = reference.proposal_generator(pixels, torch.tensor([size[::-1]]), maps)
    logits, _, _, values = reference.roi_heads(maps, boxes)
    expected = boxes[0], values, logits.softmax(1)[:, :-1]
    assert len(values) == 24 and values.std(0).mean() > 0.01 and expected[2].max() > 0.01
    own_maps, own_boxes = extractor.propose(extractor.prepare(image))
    found = own_boxes, *extractor.describe(own_maps, own_boxes)
    for ours, theirs in zip(found, expected, strict=True):
        print(f"{tuple(ours.shape)}: differ by at most {(ours - theirs).abs().max():.1e}")
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@torch.inference_mode()
def test_it_differs_from_the_zoos_network_as_caffes_does(extractor):
    model = extractor.model
    pixels = torch.from_numpy(extractor.prepare(RED).pixels[0]).permute(2, 0, 1).float()
    red = model.preprocess_image([{"image": pixels}]).tensor[0, :, 5, 5]
    np.testing.assert_allclose(red, [-102.9801, -115.9465, 255 - 122.7717], rtol=1e-6)
    pixels = torch.randn(1, 3, 16, 18)
    before, after = model.backbone.stem.conv1(pixels).relu(), model.backbone.stem(pixels)
    assert after.shape[2:] == (4, 4)
    assert after[..., 0, 3].equal(before[..., :3, 6:].amax((2, 3)))
    (anchors,) = model.proposal_generator.anchor_generator([torch.zeros(1, 1, 1, 2)])
    assert anchors.tensor[12:].equal(caffe_anchors() + torch.tensor([16, 0, 16, 0]))
    assert anchors.tensor[1].tolist() == [-84, -40, 99, 55]
    assert type(model.roi_heads.pooler.level_poolers[0]).__name__ == "RoIPool"
    # Three dilated 3 x 3 layers carry a cell to every second one, up to six away.
    blank = torch.zeros(1, 1024, 14, 14)
    marked = blank.clone()
    marked[..., 0, 0] = 1
    moved = (model.roi_heads.res5(marked) != model.roi_heads.res5(blank)).any(1)[0]
    assert moved.shape == (14, 14) and moved[0].nonzero().flatten().tolist() == [0, 2, 4, 6]


def test_a_config_in_the_forks_keys_gives_the_same_network(files, tmp_path):
    (tmp_path / "fork.yaml").write_text(
        """MODEL:
  CAFFE_MAXPOOL: True
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  RESNETS: {DEPTH: 101}
  PROPOSAL_GENERATOR: {HID_CHANNELS: 512}
  ANCHOR_GENERATOR: {SIZES: [[64, 128, 256, 512]]}
  ROI_HEADS: {NUM_CLASSES: 1600}
  ROI_BOX_HEAD: {RES5HALVE: False, POOLER_TYPE: ROIPool, ATTR: True, NUM_ATTRS: 400}
"""
    )
    (named,), (custom,) = (
        build_extractor(RegionSettings(**files | change, detector_size=24))([picture(1)])
        for change in ({}, {"detector": str(tmp_path / "fork.yaml")})
    )
    np.testing.assert_equal(vars(custom), vars(named))


def test_a_checkpoint_without_its_anchors_is_refused(extractor, tmp_path):
    weights = visual_genome_weights()
    del weights[ANCHORS]
    torch.save(weights, tmp_path / "a.pth")
    with pytest.raises(InputError, match="needs its 12 anchors"):
        load_weights(extractor.model, tmp_path / "a.pth", from_caffe=True)


def test_the_zoos_weights_name_their_detector(files, tmp_path):
    zoo_like = write_tiny_detector(tmp_path)["weights"]
    with pytest.raises(InputError, match=r"are missing.*set `detector: COCO-Detection"):
        build_extractor(RegionSettings(**files | {"weights": zoo_like}))


@pytest.fixture
def mirror(files, tmp_path, monkeypatch):
    """The default addresses, moved to a server on loopback."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path))
    with serve(Path(files["weights"]).parent) as server:
        for key, name in [("WEIGHTS", "pytorch_model.bin"), ("CLASSES", "objects_vocab.txt")]:
            monkeypatch.setattr(visual_genome, key, server.url(name))
            monkeypatch.setattr(visual_genome, f"{key}_SHA256", server.source(name)["sha256"])
        settings = RegionSettings(source="detectron2", detector="visual_genome")
        yield SimpleNamespace(server=server, fetch=lambda: FasterRcnnRegions.fetch(settings))


def test_its_files_are_downloaded_once(mirror):
    mirror.fetch()
    mirror.fetch()
    assert [path for path, _ in mirror.server.requests] == [
        "/pytorch_model.bin",
        "/objects_vocab.txt",
    ]


@pytest.mark.parametrize("cause", ["checksum is", "answered 403"])
def test_a_failed_download_is_refused_and_names_the_way_on(mirror, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(visual_genome, "WEIGHTS_SHA256", "0" * 64)
    mirror.server.faults = [403] * ("403" in cause)
    with pytest.raises(InputError, match=f"{cause}.*detector: COCO-Detection/faster_rcnn_R_101"):
        mirror.fetch()
    assert not list(tmp_path.rglob("pytorch_model.bin"))


def test_a_local_copy_is_held_to_its_checksum(files):
    right = hashlib.sha256(Path(files["weights"]).read_bytes()).hexdigest()
    FasterRcnnRegions.fetch(RegionSettings(**files, weights_sha256=right.upper()))
    with pytest.raises(InputError, match=f"checksum is {right} where a+ is expected"):
        FasterRcnnRegions.fetch(RegionSettings(**files, weights_sha256="a" * 64))


@pytest.mark.parametrize(
    ("overlay", "name", "saw_coco"),
    [
        ({}, "visual_genome@600", False),
        ({"detector": "null"}, "faster_rcnn_R_101_C4_3x@600", True),
        ({"source": "detr"}, "detr-resnet-50@320", True),
    ],
)
def test_the_paper_preset_has_it_and_the_others_stay_available(overlay, name, saw_coco):
    regions = toy.experiment({"preset": "paper", "features": {"regions": overlay}}).features
    assert regions["regions"].describe().startswith(f"regions/{name}")
    assert regions["regions"].saw_coco() == saw_coco


def one_class_at_a_time(boxes, scores, count):
    confidence = torch.full((len(boxes),), -1.0)
    for column in scores.T.contiguous():
        kept = nms(boxes, column, 0.3)
        confidence[kept] = torch.maximum(confidence[kept], column[kept])
    order = confidence.argsort(descending=True, stable=True)
    return order[confidence[order] >= 0][:count]


@pytest.mark.parametrize("seed", range(60))
def test_the_best_boxes_are_those_of_suppressing_one_class_at_a_time(seed):
    random = np.random.default_rng(seed)
    proposals, classes = (300, 1600) if seed == 0 else random.choice([1, 3, 40, 120], 2)
    # Coarse numbers bring ties, equal boxes and empty ones.
    corners = random.integers(0, random.choice([3, 12, 600]), (proposals, 2, 2))
    boxes = torch.tensor(np.sort(corners, 1).reshape(-1, 4)).float()
    scores = torch.tensor(random.normal(size=(proposals, classes + 1)) * 3).float().softmax(1)
    scores = scores[:, :-1].round(decimals=1 if seed % 2 else 7)
    for count in (1, 36, 100):
        assert best_boxes(boxes, scores, count).equal(one_class_at_a_time(boxes, scores, count))
