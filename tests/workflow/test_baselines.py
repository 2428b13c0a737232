"""A language model, a pretrained captioner, a family without attention and a further test set."""

import csv
import json
import shutil

import pytest
import tiny_networks
from running import attncap, planned, read_table, snakemake
from safetensors.numpy import load_file
from small_project import Project

pytestmark = pytest.mark.workflow
RUN = ["soft", "blind", "language_model", "captioner"]
WITHOUT_ATTENTION = """
from torch import nn

from attncap import register
from attncap.config.models import DecoderSettings
from attncap.models.decoder import Decoder, Output


class BigramSettings(DecoderSettings):
    family: str = "bigram"
    attends = False


@register(BigramSettings)
class Bigram(Decoder):
    def __init__(self, settings, shape):
        super().__init__()
        self.table = nn.Embedding(shape.vocabulary, shape.vocabulary)

    def encode(self, features):
        return {"images": features.values[:, 0, 0]}

    def start(self, memory, k):
        return {"rows": memory["images"].repeat_interleave(k)}

    def forward(self, tokens, memory, state):
        return Output(self.table(tokens.ids)), state
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(folder := tmp_path_factory.mktemp("baselines") / "project", photos=60)
    (folder / "bigram.py").write_text(WITHOUT_ATTENTION)
    (folder / "holiday").mkdir()
    for number, colour in enumerate(["red", "green", "blue"] * 3):
        project.paint(f"../holiday/h{number}.bmp", colour)
        (folder / "holiday" / f"h{number}.txt").write_text(f"a {colour} wall\nthe {colour} one")
    shutil.copy(folder / "photos" / project.row("train")[0], folder / "holiday" / "seen.bmp")
    (folder / "holiday" / "seen.txt").write_text("a red wall")
    network = tiny_networks.language_model(folder / "language")
    project.change(
        plugins=["colours.py", "bigram.py"],
        variants={
            "blind": {"features": "colours", "model": {"family": "bigram"}},
            "language_model": {
                "features": "colours",
                "model": {"family": "language_model", "network": network},
            },
            "captioner": {
                "pretrained": tiny_networks.captioner(folder / "chat"),
                "decoding": {"max_length": 4},
            },
        },
        defaults={"training": {"epochs": 2, "min_steps": 0}},
        run=RUN,
        test_on={"holiday": {"captions": "holiday"}},
        report={"pairs": [{"variant": "blind", "against": "soft"}], "pictures": 1, "gallery": 1},
    )
    project.run(target="all")
    return project


def transfer_rows(project):
    with (project.folder / "results/custom/tables/transfer.csv").open(newline="") as file:
        return {(row["test_set"], row["variant"]): row for row in csv.DictReader(file)}


def test_one_table_holds_them_all_and_counts_frozen_weights_apart(project):
    tables = project.folder / "results/custom/tables"
    rows = read_table(tables / "comparison.csv")
    assert list(rows) == RUN
    model = load_file(project.folder / "work/custom/models/language_model.seed1.safetensors")
    stored = sum(value.size for name, value in model.items() if name != "photos")
    assert int(rows["language_model"]["parameters"]) == stored
    assert int(rows["language_model"]["frozen_parameters"]) > 0
    text = (tables / "comparison.md").read_text("utf-8")
    assert "may have seen the test photos: captioner" in text
    assert "model:chat;" in text and str(project.folder) not in text
    assert "Only those with the same letter compare" in text


def test_only_what_attends_gets_an_attention_picture(project):
    pictures = (project.folder / "results/custom/pictures/attention").iterdir()
    assert {path.stem for path in pictures} == {"soft", "language_model"}


@pytest.mark.parametrize("variant", ["soft", "language_model"])
def test_a_further_test_set_scores_as_caption_and_then_score_do(project, variant):
    photos = [f"holiday/h{number}.bmp" for number in range(9)]
    model, output = f"work/custom/models/{variant}.seed1.safetensors", f"{variant}.csv"
    attncap(project.folder, "caption", model, *photos, "--plugin", "colours.py", "--output", output)
    files = ["--references", "holiday", "--predictions", output]
    scores = json.loads(attncap(project.folder, "score", *files, "--fast", "--json").stdout)
    row = transfer_rows(project)["holiday", variant]
    assert int(row["images"]) == scores["images"] == 9  # the training photo is left out
    for key in ("Bleu_1", "ROUGE_L", "CIDEr"):
        assert float(row[key]) == pytest.approx(scores[key], abs=1e-6)
    assert variant != "soft" or scores["Bleu_1"] > 0


def test_each_test_set_has_the_experiments_comparisons(project):
    rows = transfer_rows(project)
    own = read_table(project.folder / "results/custom/tables/pairs.csv")["blind"]
    assert rows["custom", "blind"]["CIDEr_p_holm"] == own["CIDEr_p_holm"]
    blind, soft = rows["holiday", "blind"], rows["holiday", "soft"]
    gap = float(blind["CIDEr"]) - float(soft["CIDEr"])
    assert blind["against"] == "soft" and ("holiday", "captioner") not in rows
    assert float(blind["CIDEr_difference"]) == pytest.approx(gap, abs=1e-5)


def test_another_test_set_trains_nothing(project):
    settings = project.settings | {"test_on": {"again": {"captions": "holiday"}}}
    rules = {rule for rule, _ in planned(snakemake(project.folder, settings, "-n"))}
    assert "decode_test_set" in rules and not rules & {"train", "extract", "caption_zero_shot"}
