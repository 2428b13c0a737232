"""A pretrained captioner as a row, against transformers' own generation."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny_networks
import torch
import toy
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from attncap.cache.store import Store
from attncap.config.variants import ZeroShotSettings
from attncap.data.dataset import Dataset, Example, load_captions
from attncap.errors import ConfigError, InputError
from attncap.inference.zero_shot import ZeroShotCaptioner
from attncap.stages import pretrained

CPU = torch.device("cpu")


def photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype="u1"))


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    network = tiny_networks.captioner(tmp_path_factory.mktemp("chat"))
    return ZeroShotSettings(pretrained=network, prompt="a red | wall", max_length=6)


def test_the_caption_is_what_the_model_writes_after_the_prompt(chat):
    processor = AutoProcessor.from_pretrained(chat.pretrained)
    inputs = processor(images=photo(0), text="<image>a red | wall Answer:", return_tensors="pt")
    model = AutoModelForImageTextToText.from_pretrained(chat.pretrained)
    answer = model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :]
    expected = processor.decode(answer, skip_special_tokens=True).split()
    assert expected and ZeroShotCaptioner(chat, CPU)(photo(0)).split() == expected


@pytest.mark.gpu
def test_a_gpu_writes_the_cpus_caption(chat):
    on_gpu = ZeroShotCaptioner(chat, torch.device("cuda"))
    assert on_gpu.model.device.type == "cuda"
    assert on_gpu(photo(0)) == ZeroShotCaptioner(chat, CPU)(photo(0)) != ""


def test_a_model_that_reads_no_text_captions_but_refuses_a_prompt(tmp_path):
    network = tiny_networks.captioner(tmp_path, "encoder-decoder")
    assert ZeroShotCaptioner(ZeroShotSettings(pretrained=network, max_length=6), CPU)(photo(0))
    with pytest.raises(ConfigError, match="takes no `prompt`"):
        ZeroShotCaptioner(ZeroShotSettings(pretrained=network, prompt="Describe it."), CPU)


def test_no_code_of_the_models_own_is_run(tmp_path):
    tiny_networks.captioner(tmp_path)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "mine.Config", "AutoModelForImageTextToText": "mine.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": classes}))
    with pytest.raises(InputError, match=r"cannot be loaded .*custom code"):
        pretrained.fetch(
            tmp_path / "out.json", zero_shot=ZeroShotSettings(pretrained=str(tmp_path))
        )
    assert not (tmp_path / "ran").exists()


def test_a_killed_job_goes_on_and_no_other_settings_captions_are_taken(chat, tmp_path, monkeypatch):
    for number in range(4):
        photo(number).save(tmp_path / f"{number}.png")
    examples = [Example(n, f"{n}.png", "test", ["a wall"], ["a wall"]) for n in range(4)]
    Dataset("custom", tmp_path, examples).save(tmp_path / "dataset.json")
    files = {name: tmp_path / f"{name}.json" for name in ("dataset", "captions", "run")}
    caption, calls = ZeroShotCaptioner.__call__, []

    def run(settings, dies_at=None, **options):
        def counted(*arguments):
            if len(calls) == dies_at:
                raise KeyboardInterrupt
            calls.append(caption(*arguments))
            return calls[-1]

        calls.clear()
        monkeypatch.setattr(ZeroShotCaptioner, "__call__", counted)
        pretrained.caption(settings, **files, **options)
        return len(calls)

    with pytest.raises(KeyboardInterrupt):
        run(chat, dies_at=3)
    (journal,) = tmp_path.glob("*.jsonl")
    journal.write_text(journal.read_text()[:-9])
    assert (run(chat), run(chat)) == (2, 0)
    resumed = [text for _, text in load_captions(files["captions"])]
    signature = json.loads(files["run"].read_text())["signature"]
    assert (signature["model"], signature["prompt"]) == (
        Path(chat.pretrained).name,
        "a red %7C wall",
    )
    store = Store(tmp_path / "store", {}, False, False)
    assert run(chat, store=store) == 4 and calls == resumed and len(set(resumed)) > 1
    assert run(chat, store=Store(store.folder, {}, False, True)) == 4
    assert run(chat, store=Store(store.folder, {"attncap": "newer"}, True, False)) == 0
    assert run(chat.model_copy(update={"prompt": "two dogs"})) == 4


def test_its_settings_are_inherited_and_typed():
    first = {"pretrained": "a/b", "processor": {"split": "false", "size": {"edge": "512"}}}
    second = {"extends": "first", "prompt": "Hello", "decoding": {"beam": "2"}}
    experiment = toy.experiment({"variants": {"first": first, "second": second}, "seeds": [1, 2]})
    assert experiment.seeds("second") == [1]
    assert experiment.variants["second"].settings == ZeroShotSettings(
        pretrained="a/b", prompt="Hello", beam=2, processor={"split": False, "size": {"edge": 512}}
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"pretrained": "a/b", "training": {"epochs": 1}}, "training cannot be set"),
        ({"pretrained": "a/b", "decoding": {"top_k": 3}}, "takes only `beam`"),
        ({"pretrained": "a/b", "sweep": {"prompt": ["a", "b"]}}, "make each prompt a variant"),
        ({"extends": "soft", "prompt": "Hello"}, "prompt cannot be set"),
        ({"follows": "theirs"}, "not one model"),
    ],
)
def test_what_cannot_work_is_refused_at_planning(entry, cause):
    with pytest.raises(ConfigError, match=cause):
        toy.experiment(
            {"variants": {"theirs": {"pretrained": "a/b"}, "mine": entry}, "run": ["mine"]}
        )
