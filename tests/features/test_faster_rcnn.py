import datetime
import pickle
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from feature_samples import RED, picture, relative_error
from safetensors.torch import save_file
from tiny_detector import CONFIG, write_tiny_detector

from attncap.config.features import RegionSettings
from attncap.errors import ConfigError, InputError, MissingDependencyError
from attncap.features.extractor import build_extractor
from attncap.features.provenance import identify
from attncap.features.sources import detectron2 as faster_rcnn
from attncap.features.store import FeatureStore, write_shard
from attncap.stages.features import fetch
from attncap.workflow.plan import Plan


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


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        partial(torch.save, _use_new_zipfile_serialization=False),
        save_file,
        lambda tensors, path: path.write_bytes(
            pickle.dumps({"model": {name: value.numpy() for name, value in tensors.items()}})
        ),
    ],
)
def test_weights_are_read_by_content_whatever_their_name(tiny, tmp_path, save):
    arrays = pickle.loads(Path(tiny["weights"]).read_bytes())["model"]
    save({k: torch.tensor(v) for k, v in arrays.items()}, tmp_path / "a.bin")
    first, second = (
        build_extractor(RegionSettings(**tiny | {"weights": weights}))([picture(0)])[0]
        for weights in (tiny["weights"], str(tmp_path / "a.bin"))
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


@pytest.mark.parametrize(
    ("name", "shape", "refusal"),
    [
        ("backbone.res4.6.conv1.weight", (4,), "layers that it lacks, such as backbone.res4.6"),
        ("proposal_generator.anchor_generator.cell_anchors.0", (9, 4), "anchors are not the"),
        ("pixel_mean", (3, 1, 1), "not the config's MODEL.PIXEL_MEAN"),
        ("roi_heads.box_predictor.fc_attr.weight", (4,), None),
        ("roi_heads.mask_head.deconv.weight", (4,), None),
    ],
)
def test_weights_of_another_network_are_refused_but_not_its_other_heads(tiny, name, shape, refusal):
    stored = pickle.loads(Path(tiny["weights"]).read_bytes())
    stored["model"][name] = np.ones(shape, np.float32)
    Path(tiny["weights"]).write_bytes(pickle.dumps(stored))
    with pytest.raises(InputError, match=refusal) if refusal else nullcontext():
        assert build_extractor(RegionSettings(**tiny))([RED])[0].count


def test_the_zoos_checkpoints_may_repeat_the_configs_anchors(tiny):
    (anchors,) = library_predictor(tiny).model.proposal_generator.anchor_generator.cell_anchors
    (before,) = build_extractor(RegionSettings(**tiny))([picture(0)])
    stored = pickle.loads(Path(tiny["weights"]).read_bytes())
    stored["model"]["proposal_generator.anchor_generator.cell_anchors.0"] = anchors.numpy()
    Path(tiny["weights"]).write_bytes(pickle.dumps(stored))
    (after,) = build_extractor(RegionSettings(**tiny))([picture(0)])
    np.testing.assert_array_equal(before.values, after.values)


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("DEPTH: 50", "DEPTH: 50, RES5_DILATION: 2", "RES5_DILATION is 2.*RES5HALVE"),
        ("DEVICE: cpu", "BUA: {CAFFE: true}", "knows MODEL.BUA.CAFFE"),
        ("DEVICE: cpu", "BACKBONE: {NAME: mine}", "cannot build"),
        ("VERSION: 2", "INPUT: {FORMAT: L}", "INPUT.FORMAT is L"),
        ("DEVICE: cpu", "ATTRIBUTE_ON: true", None),
        ("VERSION: 2", "SOLVER: {MINE: 1}", None),
    ],
)
def test_a_config_that_asks_for_another_network_is_refused(tiny, old, new, refusal):
    Path(tiny["detector"]).write_text(CONFIG.replace(old, new))
    with pytest.raises(ConfigError, match=refusal) if refusal else nullcontext():
        assert build_extractor(RegionSettings(**tiny))([RED])[0].count


def test_each_box_is_labelled_with_its_likeliest_class(tiny, tmp_path):
    assert build_extractor(RegionSettings(**tiny))([RED])[0].labels == ()
    names = tmp_path / "names.txt"
    names.write_text("".join(f"thing {n},synonym\r\n" for n in range(12)), "utf-8-sig")
    extractor = build_extractor(RegionSettings(**tiny, classes=str(names)))
    (ours,) = extractor([picture(1)])
    scores = extractor.model.roi_heads.box_predictor.cls_score(torch.tensor(ours.values).float())
    assert ours.labels == tuple(f"thing {n}" for n in scores[: ours.count, :-1].argmax(1))
    write_shard(tmp_path / "0.h5", extractor.settings, [(7, ours)])
    assert FeatureStore([tmp_path / "0.h5"]).get(7).labels == ours.labels
    names.write_text("background\n" * 13)
    with pytest.raises(InputError, match=r"names\.txt: 13 lines .* 12 classes"):
        build_extractor(RegionSettings(**tiny, classes=str(names)))


def test_a_base_config_counts_in_the_features_key(tiny, tmp_path):
    (tmp_path / "child.yaml").write_text(f"_BASE_: {tiny['detector']}")
    settings = RegionSettings(**tiny | {"detector": str(tmp_path / "child.yaml")})
    before = identify(settings)[0]
    Path(tiny["detector"]).write_text(CONFIG.replace("600", "60"))
    assert identify(settings)[0] != before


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
    monkeypatch.setattr(faster_rcnn, "local_file", lambda address, _: address)
    config, address = faster_rcnn.detector_files(RegionSettings(source="detectron2"))
    assert config.MODEL.RESNETS.DEPTH == 101
    assert address.endswith("faster_rcnn_R_101_C4_3x/138204752/model_final_298dad.pkl")
    names = faster_rcnn._class_names(RegionSettings(source="detectron2"), config)
    assert (len(names), names[0], names[16]) == (80, "person", "dog")


def test_without_detectron2_the_message_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(MissingDependencyError, match="conda-forge detectron2"):
        fetch(RegionSettings(source="detectron2"), tmp_path / "marker")
    assert not (tmp_path / "marker").exists()


def test_without_detectron2_only_a_run_that_needs_it_is_refused_at_planning(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    monkeypatch.chdir(tmp_path)
    coco = {"dataset": {"name": "coco"}, "preset": "paper"}
    assert Plan(coco | {"run": ["soft"]}).variants == ["soft"]
    with pytest.raises(MissingDependencyError, match="conda-forge detectron2"):
        Plan(coco | {"run": ["soft", "updown_scst"]})
