"""The COCO and Flickr30k experiments: planned in full, and run in miniature."""

import json
from collections import Counter
from importlib.util import find_spec

import pytest
import toy
from coco_archives import build_archives, serve
from PIL import Image
from running import planned, read_table, snakemake
from shared_data import ROOT, real_data
from tiny_detector import write_visual_genome

from attncap.config.checking import merge
from attncap.data.attention import load_attention
from attncap.stages.decode import decode

pytestmark = pytest.mark.workflow

MINIATURE = {
    "features": {
        "vgg": {"network": "resnet18.a1_in1k", "image_size": 96},
        "grid": {"network": "resnet18.a1_in1k", "image_size": 64},
        "saliency": {"image_size": 56},
    },
    "defaults": {"model": toy.SIZES, "training": {"epochs": 1}, "self_critical": {"epochs": 1}},
    "compute": {"shards": 1, "threads": 1, "extraction_threads": 1},
    "report": {"resamples": 50, "pictures": 1, "gallery": 2},
    "scorer": "fast",
}
NO_DETECTOR = {"features": {"regions": {"source": "fixed_boxes", "backbone": "grid"}}}


def test_coco_is_planned_from_downloads_to_tables(tmp_path):
    settings, networks = ({}, 4) if find_spec("detectron2") else (NO_DETECTOR, 3)
    plan = snakemake(tmp_path, settings, "-n", experiment="coco")
    jobs = Counter(rule for rule, _ in planned(plan))
    expected = {"download": 3, "extract": networks * 32, "train": 14, "score": 14, "tables": 1}
    assert {rule: jobs[rule] for rule in expected} == expected


def test_coco50k_is_limited_to_its_list_and_runs_each_network_once(tmp_path):
    plan = snakemake(tmp_path, {"compute": {"shards": 1}}, "-n", experiment="coco50k")
    jobs, listing = planned(plan), ROOT / "workflow" / "experiments" / "coco50k.txt"
    (prepare,) = tmp_path.glob("work/coco50k/jobs/prepare.*.job.json")
    assert str(listing) in prepare.read_text() and len(set(listing.read_text().split())) == 50_000
    assert {wildcards for rule, wildcards in jobs if rule == "extract"} == {
        f"features={name}, shard=0" for name in ("fine_grid", "regions-boxes", "saliency")
    }
    rules = Counter(rule for rule, _ in jobs)
    # Fifteen variants, six of them twice, and the language model.
    assert (rules["train"], rules["caption_zero_shot"]) == (15 + 6 + 1, 1)


def test_flickr30k_says_where_its_images_come_from_and_is_planned_with_them(tmp_path):
    refusal = snakemake(tmp_path, NO_DETECTOR, "-n", experiment="flickr30k", check=False)
    assert "request them at" in refusal
    Image.new("RGB", (8, 8)).save(tmp_path / "1000092795.jpg")
    settings = NO_DETECTOR | {"dataset": {"images": "."}}
    jobs = planned(snakemake(tmp_path, settings, "-n", experiment="flickr30k"))
    assert [wildcards for rule, wildcards in jobs if rule == "download"] == ["source=karpathy"]
    assert Counter(rule for rule, _ in jobs)["train"] == 14


def test_a_misspelt_key_stops_snakemake_before_any_job(tmp_path):
    output = snakemake(tmp_path, {"defaults": {"training": {"epocs": 1}}}, check=False)
    assert "training.epocs: unknown setting (did you mean 'epochs'?)" in output
    assert not (tmp_path / "work").exists()


def test_coco_runs_from_archives_served_on_loopback(tmp_path):
    build_archives(tmp_path / "served")
    write_visual_genome(tmp_path / "served")
    with serve(tmp_path / "served") as server:
        # The whole network, on images so small that it has only a few proposals.
        regions = {
            "detector": "visual_genome",
            "detector_size": 24,
            "weights": server.url("pytorch_model.bin"),
            "weights_sha256": server.source("pytorch_model.bin")["sha256"],
            "classes": server.url("objects_vocab.txt"),
        }
        served = {"features": {"regions": regions}, "sources": server.coco_sources()}
        settings = merge(MINIATURE, served)
        wrong = merge(settings, {"features": {"regions": {"weights_sha256": "a" * 64}}})
        networks = "work/coco/features/regions.networks.json"
        refusal = snakemake(tmp_path, wrong, networks, experiment="coco", check=False)
        assert "checksum" in refusal and "detector: COCO-Detection/" in refusal
        assert not (tmp_path / networks).exists()
        server.faults = ["drop", 503]
        snakemake(tmp_path, settings, experiment="coco")

    results = tmp_path / "results" / "coco"
    assert list(read_table(results / "tables" / "comparison.csv")) == toy.VARIANTS
    page = (results / "tables" / "comparison.md").read_text()
    assert "4,407 of the 5,000" not in page
    assert "regions/visual_genome" in (results / "scores" / "updown.seed1.json").read_text()
    for attention in load_attention(tmp_path / "work/coco/decoded/updown.seed1.npz"):
        assert [label[:6] for label in attention.labels] == ["class "] * len(attention.boxes)
    assert "(published" not in page  # four photos are not the papers' test split
    captions = json.loads((results / "captions" / "updown.seed1.json").read_text())
    assert [row["image_id"] for row in captions] == [9 + 17 * n for n in (5, 11, 17, 23)]

    zoo = {"features": {"regions": {"detector": None}}, "tables_only": True}
    snakemake(tmp_path, merge(settings, zoo | {"report": {"published": True}}), experiment="coco")
    page = (results / "tables" / "comparison.md").read_text()
    assert "4,407 of the 5,000" in page and "113.5" in page


def test_updown_learns_from_imported_bottom_up_features(tmp_path):
    sample = real_data("bottom-up")
    names = sorted(path.name for path in (sample / "images").iterdir())
    made_up = {
        name: f"this is photo number {word}" for name, word in zip(names, "abcdefghij", strict=True)
    }
    splits = ["train"] * 8 + ["val", "test"]
    rows = [f"{name},{made_up[name]},{split}" for name, split in zip(names, splits, strict=True)]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    settings = {
        "dataset": {"images": sample / "images", "captions": "captions.csv"},
        "preset": "tiny",
        "features": {"regions": {"source": "imported", "files": [sample / "train2014_obj36.tsv"]}},
        "defaults": {"training": {"epochs": 60}},
        "run": ["updown"],
    }
    snakemake(tmp_path, settings, "captions")
    (row,) = json.loads((tmp_path / "results/custom/captions/updown.seed1.json").read_text())
    assert row["image_id"] == names[-1]
    assert row["caption"].startswith("this is photo number")

    # Only the imported features tell the training images apart.
    work, seen = tmp_path / "work" / "custom", tmp_path / "seen.json"
    decode(
        model=work / "models" / "updown.seed1.safetensors",
        dataset=work / "dataset.json",
        features=[work / "features" / "regions" / "0.h5"],
        split="train",
        captions=seen,
        run=tmp_path / "run.json",
        attention=tmp_path / "attention.npz",
    )
    found = {row["image_id"]: row["caption"] for row in json.loads(seen.read_text())}
    assert found == {name: made_up[name] for name in names[:8]}
