import pytest
from pydantic import TypeAdapter, ValidationError

from attncap.config.features import FeatureSettings

parse = TypeAdapter(FeatureSettings).validate_python
GRID = {"kind": "grid"}
OWN = {"source": "detectron2", "detector": "/a/vg.yaml", "weights": "/a/vg.pkl"}


def regions(**keys):
    return {"kind": "regions", "backbone": GRID, **keys}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (regions(backbone=None), "backbone"),
        (regions(source="imported"), "files"),
        (regions(count=101), "count"),
        (regions(detector="COCO-Detection/faster_rcnn_R_50_C4_1x"), "for source 'detectron2'"),
        (regions(source="detectron2", detector="facebook/detr-resnet-50"), "model zoo"),
        (regions(source="detectron2", detector="COCO-Detection/faster_rcnn_R_50_FPN_1x"), "C4"),
        (regions(source="detectron2", detector="mine.yaml"), "weights"),
        (regions(detecter="x"), "detecter"),
        ({"kind": "saliency", "source": "folder"}, "folder"),
        ({**GRID, "source": "transformers"}, "network"),
        ({**GRID, "network": "https://example.org/a.pth"}, "weights"),
        ({**GRID, "image_size": 3}, "image_size"),
    ],
)
def test_impossible_settings_are_refused_by_name(values, named):
    with pytest.raises(ValidationError) as caught:
        parse(values)
    (error,) = caught.value.errors()
    assert named in f"{error['loc']} {error['msg']}"


def test_keys_left_by_another_source_change_nothing():
    left = regions(source="detectron2", backbone="a_name", files=["a.tsv"])
    assert parse(left) == parse({"kind": "regions", "source": "detectron2"})
    left = regions(source="fixed_boxes", detector="x.yaml", detector_size=480, weights="w")
    assert parse(left) == parse(regions(source="fixed_boxes"))
    assert parse({"kind": "saliency", "folder": "maps"}) == parse({"kind": "saliency"})


@pytest.mark.parametrize(
    ("values", "name", "saw_coco"),
    [
        (regions(), "regions/detr-resnet-50@320x36/resnet50.a1_in1k@224", True),
        (regions(source="detectron2"), "regions/faster_rcnn_R_101_C4_3x@600x36", True),
        (regions(**OWN), "regions/vg(vg.pkl)@600x36", False),
        (regions(**OWN, trained_on_coco=True), "regions/vg(vg.pkl)@600x36", True),
        (regions(source="fixed_boxes"), "regions/fixed_boxes@36/resnet50.a1_in1k@224", False),
        (regions(source="imported", files=["/a/b.tsv", "c"]), "regions/imported:b.tsv+1x36", False),
        ({**GRID, "pool_to": 4}, "grid/resnet50.a1_in1k@224:4x4", False),
        ({"kind": "saliency"}, "saliency/dinov2-small@224", False),
        (
            {"kind": "saliency", "source": "folder", "folder": "/a/sam"},
            "saliency/folder:sam",
            False,
        ),
    ],
)
def test_signature_overlap_and_round_trip(values, name, saw_coco):
    settings = parse(values)
    assert (settings.describe(), settings.saw_coco()) == (name, saw_coco)
    assert TypeAdapter(FeatureSettings).validate_json(settings.model_dump_json()) == settings
