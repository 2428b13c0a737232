"""Models that write Chinese, long captions, and case and punctuation."""

import json
import re

import pytest
import toy
from running import attncap, write_settings

from attncap.config.data import SceneSettings, TokenSettings
from attncap.config.training import DecodingSettings
from attncap.data.attention import load_attention
from attncap.data.dataset import Dataset, Example
from attncap.data.scenes import write_scenes
from attncap.data.tokeniser import training_tokens
from attncap.stages.decode import decode
from attncap.stages.package import package
from attncap.stages.train import train

ENGLISH = "red green blue yellow purple brown cyan black "
ENGLISH += "circle square triangle star cross left right above below"
CHINESE = "红色 绿色 蓝色 黄色 紫色 棕色 青色 黑色 圆形 方形 三角形 星形 十字 左边 右边 上方 下方"
WORDS = dict(zip(ENGLISH.split(), CHINESE.split(), strict=True))


def in_chinese(tokens):
    return "{0}{1}在{3}{4}的{2}。".format(*(WORDS[word] for word in tokens if word in WORDS))


@pytest.mark.workflow
def test_scenes_in_chinese_are_learnt_and_printed_without_spaces(tmp_path):
    write_scenes(SceneSettings(train=498, val=1, test=1, image_size=96), tmp_path)
    for image in json.loads((tmp_path / "dataset_scenes.json").read_text())["images"]:
        text = "\n".join(in_chinese(own["tokens"]) for own in image["sentences"])
        (tmp_path / "images" / image["filename"]).with_suffix(".txt").write_text(text, "utf-8")
    small = {"preset": "tiny", "scorer": "fast", "features": {"grid": {"image_size": 96}}}
    settings = write_settings(tmp_path, small | {"defaults": {"training": {"epochs": 9}}})
    scores = "results/custom/scores/updown.seed1.json"
    own = ["--captions", "images", "--variants", "updown", "--configfile", settings, "--cores", "1"]
    assert "each character is a token" in attncap(tmp_path, "run", *own, "--", scores).stderr
    found = json.loads((tmp_path / scores).read_text())
    assert "|tokeniser:characters|" in found["signature"]
    assert found["CIDEr"] > 2 * found["CIDEr_shuffled"]
    model = "work/custom/models/updown.seed1.safetensors"
    printed = attncap(tmp_path, "caption", model, "images/test_00000.png").stdout
    assert re.fullmatch(r"images/test_00000.png\t.色\w+在.色\w+的..\n", printed)


def test_a_long_caption_comes_back_whole_with_its_case_and_punctuation(tmp_path, caplog):
    data, tokens = toy.write_data(tmp_path), TokenSettings(case_and_punctuation=True)
    text = f"Ann (isn't) {' '.join(map(str, range(30)))}, €6."
    examples = [
        Example(e.id, e.file, e.split, [text], [training_tokens(text, tokens)])
        for e in Dataset.load(data["dataset"]).examples
    ]
    Dataset("custom", tmp_path, examples, tokens).save(data["dataset"])
    auto = {"max_length": "auto"}
    settings = {"epochs": 8, "batch_images": 2, "learning_rate": 0.02, "validation": auto, **auto}
    recipe = toy.recipe("updown", settings, hidden_size=32, word_size=32)
    train(recipe=recipe, output=tmp_path / "trained", device="cpu", **data)

    def captions(limit):
        package([tmp_path / "trained"], DecodingSettings(max_length=limit), tmp_path / "model")
        outputs = {name: tmp_path / name for name in ("model", "captions", "run", "attention")}
        decode(**outputs, **data)
        found = [row["caption"] for row in json.loads(outputs["captions"].read_text())]
        assert [record.caption for record in load_attention(outputs["attention"])] == found
        return found

    assert captions("auto") == [text] * 4 and "longer than" not in caplog.text
    assert captions(4) == ["Ann (isn't)"] * 4
    assert "100% of the training captions are longer than decoding.max_length (4)" in caplog.text
    train(recipe=toy.recipe("soft", {"epochs": 1}), output=tmp_path / "cut", device="cpu", **data)
    assert "100% of the training captions are longer than training.max_length (30)" in caplog.text
