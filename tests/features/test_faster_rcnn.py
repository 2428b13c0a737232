import datetime
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from feature_samples import RED, picture, relative_error
from tiny_detector import CONFIG, write_tiny_detector

from attncap.config.features import RegionSettings
from attncap.errors import ConfigError, InputError, MissingDependencyError
from attncap.features.extractor import build_extractor
from attncap.features.sources import detectron2 as faster_rcnn
from attncap.stages.features import fetch


@pytest.fixture
def tiny(tmp_path):
    return write_tiny_detector(tmp_path) | {"precision": "fp32"}


def library_predictor(tiny):
    """detectron2's own loading, resizing and suppression, with boxes left as proposed."""
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultPredictor

    config = get_cfg()
    config.merge_from_file(tiny["detector"])
    config.MODEL.WEIGHTS = tiny["weights"]
    config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST = 96, 160
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST, config.MODEL.ROI_HEADS.NMS_THRESH_TEST = 0.0, 0.3
    config.TEST.DETECTIONS_PER_IMAGE = -1
    predictor = DefaultPredictor(config)
    predictor.model.roi_heads.box_predictor.bbox_pred.weight.data.zero_()
    return predictor


@pytest.mark.parametrize("size", [(300, 200), (130, 400), (64, 64)])
@pytest.mark.parametrize("colour_order", ["BGR", "RGB"])
def test_boxes_suppression_and_pooling_equal_detectron2s(tiny, size, colour_order):
    Path(tiny["detector"]).write_text(f"{CONFIG}INPUT: {{FORMAT: {colour_order}}}\n")
    image = picture(1, size)
    predictor, seen = library_predictor(tiny), {}
    heads = predictor.model.roi_heads
    heads.pooler.register_forward_pre_hook(lambda _, given: seen.update(boxes=given[1][0].tensor))
    heads.box_predictor.register_forward_pre_hook(lambda _, given: seen.update(values=given[0]))
    predictor.model.backbone.register_forward_pre_hook(lambda _, given: seen.update(x=given[0]))
    detections = predictor(np.asarray(image)[:, :, ::-1])["instances"].pred_boxes.tensor
    scale = torch.tensor(size * 2) / torch.tensor(seen["x"].shape[:1:-1] * 2)
    proposals = seen["boxes"] * scale
    # Detections come best first, and a proposal may be among them under several classes.
    ranked = list(dict.fromkeys((detections[:, None] - proposals).abs().sum(2).argmin(1).tolist()))
    assert len(detections) < 12 * len(proposals)

    (ours,) = build_extractor(RegionSettings(**tiny))([image])
    assert ours.count == len(ranked[:36]) > 10
    np.testing.assert_allclose(ours.boxes[: ours.count], proposals[ranked[:36]], atol=0.01)
    assert relative_error(ours.values[: ours.count], seen["values"][ranked[:36]]) < 1e-3


def test_red_arrives_in_the_last_channel_on_a_scale_of_255(tiny):
    extractor, seen = build_extractor(RegionSettings(**tiny)), []
    extractor.model.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    extractor([RED])
    expected = [-103.53 / 57.375, -116.28 / 57.12, (255 - 123.675) / 58.395]
    np.testing.assert_allclose(seen[0][0, :, 5, 5], expected, rtol=1e-5)


def test_fewer_than_36_detections_are_masked(tiny):
    (ours,) = build_extractor(RegionSettings(**tiny | {"detector_size": 16}))([RED])
    assert 1 <= ours.count < 36 == len(ours.values)
    assert not ours.values[ours.count :].any()


def test_pth_weights_give_what_pkl_weights_give(tiny, tmp_path):
    arrays = pickle.loads(Path(tiny["weights"]).read_bytes())["model"]
    torch.save({"model": {k: torch.tensor(v) for k, v in arrays.items()}}, tmp_path / "a.pth")
    first, second = (
        build_extractor(RegionSettings(**tiny | {"weights": weights}))([picture(0)])[0]
        for weights in (tiny["weights"], str(tmp_path / "a.pth"))
    )
    np.testing.assert_array_equal(first.values, second.values)


@pytest.mark.parametrize("name", ["a.pkl", "a.pth"])
def test_weights_may_hold_only_arrays(tiny, tmp_path, name):
    stored = {"model": {}, "made": datetime.date(2020, 1, 1)}
    save = torch.save if name == "a.pth" else pickle.dump
    with (tmp_path / name).open("wb") as file:
        save(stored, file)
    with pytest.raises(InputError, match=r"only arrays are read|Weights only load failed"):
        build_extractor(RegionSettings(**tiny | {"weights": str(tmp_path / name)}))


def test_missing_weights_are_never_left_random(tiny):
    stored = pickle.loads(Path(tiny["weights"]).read_bytes())
    del stored["model"]["roi_heads.box_predictor.cls_score.bias"]
    Path(tiny["weights"]).write_bytes(pickle.dumps(stored))
    with pytest.raises(InputError, match=r"1 are missing, such as .*cls_score\.bias"):
        build_extractor(RegionSettings(**tiny))


def test_unusable_configs_are_named(tiny):
    config = Path(tiny["detector"])
    config.write_text(CONFIG.replace("Res5ROIHeads", "StandardROIHeads"))
    with pytest.raises(ConfigError, match="C4 head"):
        build_extractor(RegionSettings(**tiny))
    config.write_text(CONFIG + "SEED: !!python/object/apply:builtins.int ['1']\n")
    with pytest.raises(InputError, match=r"tiny_c4\.yaml: not a detectron2 config"):
        build_extractor(RegionSettings(**tiny))


def test_the_default_is_the_zoos_resnet_101(monkeypatch):
    pytest.importorskip("detectron2", reason="needs detectron2")
    monkeypatch.setattr(faster_rcnn, "local_file", lambda address: address)
    config, address = faster_rcnn.detector_files(RegionSettings(source="detectron2"))
    assert config.MODEL.RESNETS.DEPTH == 101
    assert address.endswith("faster_rcnn_R_101_C4_3x/138204752/model_final_298dad.pkl")


def test_without_detectron2_the_message_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(MissingDependencyError, match="conda-forge detectron2"):
        fetch(RegionSettings(source="detectron2"), tmp_path / "marker")
    assert not (tmp_path / "marker").exists()
