import base64
import hashlib
import re
from dataclasses import replace

import numpy as np
import pytest
import tiny_networks
import torch
import toy
from feature_samples import picture
from running import attncap, write_settings
from shared_data import real_data
from small_project import Project
from tiny_detector import write_visual_genome

from attncap.cli.preflight import report
from attncap.config.features import RegionSettings
from attncap.errors import AttncapError
from attncap.features import known_features
from attncap.features.extractor import build_extractor
from attncap.util.progress import Loop
from attncap.workflow.needs import estimate
from attncap.workflow.preflight import Costs


@pytest.mark.workflow
def test_it_takes_a_few_photos_through_every_stage_and_leaves_nothing(tmp_path):
    project = Project(tmp_path, photos=1500)
    (tmp_path / "glove.txt").write_text("red 1 2\nblue 3 1\nwall 0 4\n")
    soft = {"word_vectors": {"source": "glove.txt"}, "training": {"epochs": 10_000}}
    soft["sweep"] = {"decoding": {"beam": [1, 2]}}
    captioner = {
        "pretrained": tiny_networks.captioner(tmp_path / "chat"),
        "decoding": {"max_length": 4},
    }
    project.change(
        variants={"soft": soft, "captioner": captioner},
        run=["soft", "captioner"],
        seeds=[4, 5, 6],
        compute={"shards": 2, "memory_gb": 0.05},
    )
    done = attncap(tmp_path, "run", write_settings(tmp_path, project.settings), "--preflight")
    rows = dict(re.findall(r"^(\w[\w ]*?)  +(\d+)  ", done.stdout, re.M))
    assert list(rows.items())[:6] == [
        ("prepare", "1"),
        ("extract colours", "2"),
        ("train soft", "3"),
        ("caption captioner", "1"),
        ("decode", "5"),
        ("score", "6"),
    ]
    assert re.search(r"train soft +3 +[\d.]+ (min|h) ", done.stdout)
    assert re.search(r"train soft took \d+ MB of memory, .* 50 MB; raise compute.mem", done.stderr)
    assert 0 < len((tmp_path / "extracted.txt").read_text()) <= 1024
    assert "shuffled" not in done.stderr
    assert not (tmp_path / "results").exists()
    assert [path for path in (tmp_path / "work").rglob("*") if path.is_file()] == []


def test_a_loops_pace_leaves_out_its_slow_start():
    marks = [(0, 100), (1, 130), (2, 135), (3, 137), (4, 139)]
    assert (Loop("batch", marks).pace, Loop("batch", marks).seconds) == (2, 39)
    assert Loop("image", [(0, 1), (8, 5)]).pace == 0.5


def job(rule, fixed=0, loops=None, written=0, facts=None, **wildcards):
    return Costs(rule, wildcards, fixed, loops or {}, 10**8, 0, written, facts or {}, 1000, 60)


SPLITS = {"images": {"train": 1010, "val": 500, "test": 1000}, "kept": {"test": 250}}
STEPS = {"batch": [(6, 0.5)], "image": [(250, 0.01), (250, 0.02)]}
COSTS = [
    job("train", 7, STEPS, 100, variant="updown_scst", seed="1"),
    job("train", 7, STEPS, 100, variant="updown", seed="1"),
    job("prepare", 9, written=50, facts=SPLITS),
    job("extract", 5, {"image": [(40, 0.1)]}, 1, {"image_bytes": 1000}, features="regions"),
    job("decode", 3, {"image": [(250, 0.01), (250, 0.02)]}, 10, variant="updown_scst", seed="1"),
    job("caption_zero_shot", 6, {"image": [(8, 2)]}, 30, variant="smolvlm", seed="1"),
]
STUDY = {
    "run": ["updown_scst"],
    "seeds": [1, 2],
    "compute": {"shards": 4},
    "defaults": {
        "training": {"epochs": 3, "batch_images": 20},
        "self_critical": {"epochs": 1, "batch_images": 100, "min_steps": 40},
    },
}


def test_the_estimate_scales_each_loop_to_the_whole_run():
    found = {n.name: (n.jobs, n.seconds, n.disk) for _, n in estimate(toy.experiment(STUDY), COSTS)}
    assert found == {
        "prepare": (1, 9, 50),
        "extract regions": (4, pytest.approx(4 * 5 + 2510 * 0.1), 2510 * 1000),
        # The parent is not in `run`, but is trained for both seeds.
        "train updown": (2, pytest.approx(2 * (7 + 3 * (51 * 0.5 + 500 * 0.03))), 700),
        "train updown_scst": (2, pytest.approx(2 * (7 + 4 * (11 * 0.5 + 500 * 0.03))), 700),
        "decode": (2, pytest.approx(2 * (3 + 1000 * 0.03)), 80),
        "caption smolvlm": (1, 6 + 1000 * 2, 30),
    }


def test_too_little_disk_or_other_features_fail_and_a_long_job_warns(capsys):
    experiment = toy.experiment(STUDY)
    report(experiment, COSTS, 10**7)
    assert not capsys.readouterr().err
    with pytest.raises(AttncapError, match="needs 3 MB of disk, but 1 MB is free"):
        report(experiment, COSTS, 10**6)
    facts = {"image_bytes": 1, "known_features": {"agrees": False, "text": "far"}}
    slow = replace(COSTS[3], loops={"image": [(2, 20)]}, facts=facts)
    with pytest.raises(AttncapError, match=r"regions: far\. These are not Anderson"):
        report(experiment, [COSTS[2], slow], 10**7)
    assert re.search(r"regions will take 3.5 h a job.*compute\.shards", capsys.readouterr().err)


@pytest.fixture(scope="module")
def caffe(tmp_path_factory):
    """A table in Caffe's place, made by the detector on random weights at a small size."""
    folder = tmp_path_factory.mktemp("known")
    options = {"precision": "fp32", "detector_size": 48, "count": 3}
    extractor = build_extractor(RegionSettings(**write_visual_genome(folder), **options))
    extractor.model.proposal_generator.post_nms_topk[False] = 3
    (folder / "images").mkdir()
    picture(0, (120, 96)).save(folder / "images" / "a.jpg", "png")
    (own,) = extractor([picture(0, (120, 96))])
    classes = np.array([int(label.split()[1]) for label in own.labels])
    fields = [classes, *[classes] * 4, own.boxes[: own.count], own.values[: own.count].astype("f4")]
    row = ["a", "96", "120", *(base64.b64encode(field.tobytes()).decode() for field in fields)]
    (folder / known_features.TABLE).parent.mkdir()
    (folder / known_features.TABLE).write_text("\t".join(row) + "\n")
    names = [known_features.TABLE, "images/a.jpg"]
    return (
        folder,
        extractor,
        {n: hashlib.sha256((folder / n).read_bytes()).hexdigest() for n in names},
    )


def test_known_features_tell_the_right_network_from_another(caffe, monkeypatch):
    folder, extractor, files = caffe
    monkeypatch.setattr(known_features, "FILES", files)
    monkeypatch.setattr(known_features, "build_extractor", lambda *_: extractor)

    def verdict():
        return known_features.verdict(extractor, str(folder))

    assert verdict()["agrees"] and "cosine is 1.000" in verdict()["text"]
    (anchors,) = extractor.model.proposal_generator.anchor_generator.cell_anchors
    anchors /= 16
    found = verdict()
    assert found["agrees"] is False and "1.000" in found["text"] and " 0% are" in found["text"]
    anchors *= 16
    extractor.model.roi_heads.res5[2].conv3.norm.bias += torch.linspace(-30, 30, 2048)
    assert verdict()["agrees"] is False
    monkeypatch.setattr(known_features, "FILES", {known_features.TABLE: "0" * 64})
    assert verdict()["agrees"] is None and "checksum" in verdict()["text"]


def test_caffes_own_table_is_read(tmp_path):
    sample = real_data("bottom-up")
    (tmp_path / "images").symlink_to(sample / "images")
    (tmp_path / "caffe_coco_features").symlink_to(sample)
    first, second = known_features.fetch(str(tmp_path))
    assert first.values.shape == second.values.shape == (36, 2048)
    assert first.boxes.amax(0)[2:].tolist() == pytest.approx([640, 480], abs=2)
    assert 0 <= first.classes.min() <= first.classes.max() < 1600
    # Another photo's features would not pass for this one's.
    cosines = torch.cosine_similarity(first.values, second.values)
    assert cosines.mean() < known_features.MINIMUM["cosine"] / 2
