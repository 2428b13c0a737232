import json
import os
from collections import Counter

import numpy as np
import pytest
import torch
import toy
import transformers
from feature_samples import (
    EXACT_GRID,
    RED,
    example,
    extractor_for,
    picture,
    relative_error,
    write_dataset,
)
from shared_data import real_data
from torchvision.ops import box_convert, box_iou, roi_align

from attncap.cache.store import Store
from attncap.config.features import GridSettings, RegionSettings
from attncap.data.images import load_image
from attncap.errors import ConfigError
from attncap.features.extractor import build_extractor
from attncap.features.hub import transformers_folder
from attncap.features.network import Network
from attncap.features.pooling import pool_boxes, tiles
from attncap.features.store import FeatureStore
from attncap.models.file import Member
from attncap.models.inputs import Extractors
from attncap.stages.features import extract
from attncap.util.digests import digest

DETR = RegionSettings(backbone=EXACT_GRID, detector_size=128, precision="fp32")


def library_pooling(feature_map, boxes):
    """torchvision's RoIAlign of a map [rows, columns, D], in boxes given as shares."""
    rows, columns, _ = feature_map.shape
    in_cells = boxes * torch.tensor([columns, rows] * 2)
    bins = roi_align(feature_map.permute(2, 0, 1)[None], [in_cells], 7, 1, 2, aligned=True)
    return bins.mean((2, 3))


@pytest.mark.parametrize("shape", [(7, 7), (4, 9), (1, 1), (16, 16)])
def test_pooling_equals_the_mean_of_roi_align(shape):
    torch.manual_seed(0)
    feature_map = torch.randn(*shape, 6)
    boxes = torch.rand(50, 2, 2).sort(1).values.flatten(1)
    boxes[:2] = torch.tensor([[0, 0, 1, 1], [1, 0.3, 1, 0.3]])
    torch.testing.assert_close(pool_boxes(feature_map, boxes), library_pooling(feature_map, boxes))


@pytest.mark.parametrize(
    "settings", [RegionSettings(source="fixed_boxes", backbone=EXACT_GRID), DETR]
)
def test_each_slot_is_the_grid_pooled_in_its_stored_box(settings):
    (grid,) = extractor_for(EXACT_GRID)([picture(0)])
    (regions,) = extractor_for(settings)([picture(0)])
    boxes = torch.from_numpy(regions.boxes[: regions.count]) / torch.tensor([120, 80] * 2)
    theirs = library_pooling(torch.from_numpy(grid.values).float().view(4, 4, -1), boxes)
    assert relative_error(regions.values[: regions.count], theirs) < 1e-3
    assert (regions.values.shape, regions.grid) == ((36, 512), None)


def test_fixed_boxes_are_distinct_and_tile_the_image_six_times():
    (regions,) = extractor_for(RegionSettings(source="fixed_boxes", backbone=EXACT_GRID))([RED])
    assert len(np.unique(regions.boxes, axis=0)) == regions.count == 36
    areas = (regions.boxes[:, 2:] - regions.boxes[:, :2]).prod(1)
    assert areas.sum() == pytest.approx(6 * 90 * 60)


@pytest.fixture(scope="module")
def library_detr():
    folder = transformers_folder("facebook/detr-resnet-50")
    model = transformers.DetrForObjectDetection.from_pretrained(folder)
    return model, transformers.AutoImageProcessor.from_pretrained(folder)


@pytest.mark.parametrize("image", [RED, picture(3)], ids=["red", "blobs"])
@torch.no_grad()
def test_detr_keeps_the_librarys_best_distinct_boxes(library_detr, image):
    model, processor = library_detr
    pixels = processor(image.resize((128, 128), 2), do_resize=False, return_tensors="pt")
    (found,) = processor.post_process_object_detection(model(**pixels), 0, [image.size[::-1]])
    boxes = found["boxes"].clamp(min=0).minimum(torch.tensor(image.size * 2))
    kept = []
    for box in boxes[found["scores"].argsort(descending=True)]:
        if len(kept) < 36 and not any(box_iou(box[None], other[None]) > 0.7 for other in kept):
            kept.append(box)
    (ours,) = extractor_for(DETR)([image])
    np.testing.assert_allclose(ours.boxes[: ours.count], torch.stack(kept), atol=0.05)


def test_too_few_distinct_boxes_leave_masked_zero_slots():
    (ours,) = build_extractor(DETR.model_copy(update={"count": 100}))([RED])
    assert 1 <= ours.count < 100 == len(ours.values)
    assert ours.values[: ours.count].any(axis=1).all()
    assert not ours.values[ours.count :].any() and not ours.boxes[ours.count :].any()


def test_a_grid_and_all_regions_over_it_run_each_network_once_for_a_photo(tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path, [example(f"{n}.png") for n in range(3)])
    changes = [{}, {"count": 9, "tiles": 5}, {"min_area": 0.1}]
    regions = [DETR.model_copy(update=change) for change in changes]
    regions.append(RegionSettings(source="fixed_boxes", backbone=EXACT_GRID))
    photo = load_image(tmp_path / "images" / "1.png")
    expected = [build_extractor(settings)([photo])[0] for settings in regions]
    passes, forward = Counter(), Network.__call__

    def counted(network, pixels):
        passes[type(network.model).__name__] += 1  # three such images are one batch
        return forward(network, pixels)

    def stored(settings):
        parts = [stored(part) for part in settings.parts().values()]
        shard = tmp_path / f"{digest(settings.model_dump())}.h5"
        extract(settings, dataset, shard, 0, 1, device="cpu", store=Store(tmp_path), parts=parts)
        return shard

    monkeypatch.setattr(Network, "__call__", counted)
    stored(EXACT_GRID)
    for settings, alone in zip(regions, expected, strict=True):
        found = FeatureStore([stored(settings)]).get("1.png")
        np.testing.assert_equal(vars(found), vars(alone))
    assert passes == {"ResNet": 1, "DetrForObjectDetection": 1}

    passes.clear()
    shape, model = toy.SHAPE, toy.recipe("updown").model
    members = [Member(model=model, shape=shape, features=s) for s in (EXACT_GRID, *regions)]
    _, *stores = Extractors(members, torch.device("cpu"))([photo])
    np.testing.assert_equal([vars(store.get(0)) for store in stores], list(map(vars, expected)))
    assert passes == {"ResNet": 1, "DetrForObjectDetection": 1}


def test_a_pooled_grid_is_the_mean_of_its_backbones_cells():
    settings = GridSettings(source="pooled", backbone=EXACT_GRID, pool_to=2)
    fine, coarse = (extractor_for(s)([picture(0)])[0] for s in (EXACT_GRID, settings))
    means = fine.values.astype(float).reshape(2, 2, 2, 2, -1).mean((1, 3)).reshape(4, -1)
    assert relative_error(coarse.values, means) < 1e-3
    assert (coarse.grid, coarse.boxes[1].tolist()) == ((2, 2), [60, 0, 120, 40])
    pooled = {"grid": {"source": "pooled", "backbone": "fine_grid", "pool_to": 2}}
    with pytest.raises(ConfigError, match=r"regions\.backbone: 'grid' is itself pooled"):
        toy.experiment({"preset": "small", "features": pooled})


def test_an_experiment_names_each_part_once():
    sets = {"few": {"kind": "regions", "count": 9}, "many": {"kind": "regions", "count": 50}}
    experiment = toy.experiment({"features": sets})
    assert experiment.parts_of("few") == experiment.parts_of("many") == ["grid", "few-boxes"]
    assert (experiment.parts_of("regions"), experiment.parts_of("grid")) == (["grid"], [])
    with pytest.raises(ConfigError, match="few needs this name"):
        toy.experiment({"features": sets | {"few-boxes": {"kind": "grid"}}})


def coco_recall(photos):
    """The share of objects above 2% of their photo that a box meets with an IoU of 0.5."""
    coco = real_data("coco")
    labels = json.loads((coco / "instances_sample.json").read_text())
    extractor = extractor_for(RegionSettings(backbone=EXACT_GRID))
    found = []
    for photo in labels["images"][:photos]:
        (regions,) = extractor([load_image(coco / "images" / photo["file_name"])])
        for label in labels["annotations"]:
            box = torch.tensor([label["bbox"]])
            large = box[0, 2:].prod() > 0.02 * photo["width"] * photo["height"]
            if label["image_id"] == photo["id"] and large and not label["iscrowd"]:
                overlap = box_iou(box_convert(box, "xywh", "xyxy"), torch.tensor(regions.boxes))
                found.append(overlap.max() >= 0.5)
    return np.mean(found)


def test_detr_recalls_the_large_objects_of_real_photos():
    recall = coco_recall(photos=int(os.environ.get("ATTNCAP_RECALL_PHOTOS", 20)))
    print(f"recall {recall:.3f}")
    assert recall > 0.75


def test_tiles_cover_what_the_detector_leaves_and_small_boxes_go():
    plain = RegionSettings(backbone=EXACT_GRID, detector_size=128, count=100)
    covering = plain.model_copy(update={"tiles": 5, "min_area": 0.05})
    before, after = (extractor_for(s)([picture(0)])[0] for s in (plain, covering))
    is_large = (before.box_shares[:, 2:] - before.box_shares[:, :2]).prod(1) >= 0.05
    assert 0 < is_large.sum() < before.count
    # The first tile is the whole image, which the detector may have found too.
    start = np.flatnonzero((after.box_shares == (0, 0, 1, 1)).all(1))[-1]
    detected, filling = np.split(after.box_shares, [start])
    np.testing.assert_allclose(filling, tiles(100 - start), atol=1e-6)
    assert (detected[:, 2:] - detected[:, :2]).prod(1).min() >= 0.05
    np.testing.assert_allclose(detected[:5], before.box_shares[is_large][:5], atol=1e-6)


def test_a_smaller_stride_samples_the_same_map_more_densely():
    coarse, fine = (
        extractor_for(EXACT_GRID.model_copy(update={"stride": stride, "precision": "fp32"}))(
            [picture(0)]
        )[0]
        for stride in (None, 16)
    )
    assert fine.grid == tuple(2 * side for side in coarse.grid)
    every_other = fine.values.reshape(*fine.grid, -1)[::2, ::2].reshape(coarse.values.shape)
    np.testing.assert_allclose(every_other, coarse.values, atol=5e-3)
