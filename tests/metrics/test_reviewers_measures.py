"""CLIPScore and diversity, in experiments and in `attncap score`."""

import json
import runpy
import shutil
import string
from itertools import combinations

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from PIL import Image, ImageDraw
from shared_data import ROOT

import attncap
from attncap.cli import main
from attncap.config.metrics import resolve_metrics
from attncap.data.dataset import Dataset, Example
from attncap.errors import InputError
from attncap.features.dual_encoder import DualEncoder
from attncap.metrics.score_file import ScoreRecord
from attncap.stages.score import score
from attncap.util.files import write_json

REFERENCES = {"0.png": ["A red disc.", "Red!"], "1.png": ["A blue disc."], "2.png": ["x", "y", "z"]}
CAPTIONS = {"0.png": "a red circle", "1.png": "a blue circle " * 30, "2.png": ""}


@pytest.fixture
def photos(tmp_path):
    for name, colour in zip(REFERENCES, ["red", "blue", "green"], strict=True):
        image = Image.new("RGB", (96, 64), "white")
        ImageDraw.Draw(image).ellipse((24, 8, 72, 56), colour)
        image.save(tmp_path / name)
    return tmp_path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """CLIP's architecture and tokeniser, tiny and with random weights."""
    folder = tmp_path_factory.mktemp("networks") / "tiny-clip"
    pieces = [c + end for c in string.ascii_lowercase + ".!" for end in ("", "</w>")]
    words = [*pieces, "<|startoftext|>", "<|endoftext|>"]
    tokeniser = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [])
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config={**sizes, **ends, "vocab_size": len(words), "max_position_embeddings": 40},
        vision_config={**sizes, "image_size": 32, "patch_size": 8},
        projection_dim=4,
    )
    torch.manual_seed(0)
    for part in transformers.CLIPModel(config), tokeniser, pixels:
        part.save_pretrained(folder)
    return folder


def clipscore(network, photos, captions=CAPTIONS, references=REFERENCES):
    metrics = {"clipscore": {"network": str(network)}}
    return attncap.score(references, captions, fast=True, metrics=metrics, images=photos)


@pytest.mark.parametrize("sign", [1, -1])
def test_clipscore_is_hessel_et_als_formula(clip, photos, sign):
    model = transformers.CLIPModel.from_pretrained(clip)
    model.visual_projection.weight.data *= sign  # so that cosines of both signs are tried
    model.save_pretrained(clip := shutil.copytree(clip, photos / clip.name))
    processor = transformers.CLIPProcessor.from_pretrained(clip)

    def embed(name, text):
        options = {"return_tensors": "pt", "truncation": True, "max_length": 40}
        image = Image.open(photos / name)
        output = model(**processor(text=f"A photo depicts {text}", images=image, **options))
        return output.image_embeds[0].detach(), output.text_embeds[0].detach()

    cosines, plain, with_references = [], [], []
    for name, caption in CAPTIONS.items():
        v, c = embed(name, caption)
        cosines.append(float(c @ v))
        plain.append(2.5 * max(cosines[-1], 0))
        nearest = max(0, *(float(c @ embed(name, text)[1]) for text in REFERENCES[name]))
        with_references.append(plain[-1] and nearest and 2 / (1 / plain[-1] + 1 / nearest))
    assert max(sign * cosine for cosine in cosines) > 0
    found = clipscore(clip, photos)
    assert found["CLIPScore"] == pytest.approx(np.mean(plain), abs=1e-5)
    assert found["RefCLIPScore"] == pytest.approx(np.mean(with_references), abs=1e-5)
    assert found["signature"].endswith("|clipscore:tiny-clip")


def test_siglip_embeds_as_it_was_trained_to(photos):
    encoder, cpu = DualEncoder("google/siglip-base-patch16-224"), torch.device("cpu")
    texts, paths = ["a red circle", "a big blue circle"], [photos / "0.png", photos / "1.png"]
    cosines = encoder.texts(texts, cpu) @ encoder.images(paths, cpu).T
    assert cosines.argmax(0).tolist() == cosines.argmax(1).tolist() == [0, 1]
    # Its model card's recipe: padded to 64 tokens, however short the sentence.
    tokens = encoder.processor(text=texts[:1], padding="max_length", return_tensors="pt")
    assert tokens.input_ids.shape == (1, 64)
    with torch.inference_mode():
        (vector,) = encoder.model.text_model(**tokens).pooler_output
    assert encoder.texts(texts[:1], cpu)[0] == pytest.approx(vector / vector.norm(), abs=1e-5)


def test_an_experiment_embeds_photos_once_and_again_when_one_changes(clip, photos, monkeypatch):
    examples = [Example(n, n, "test", texts, texts) for n, texts in REFERENCES.items()]
    examples.append(Example("t", "t", "train", ["A red circle!"], ["a red circle"]))
    files = {name: photos / f"{name}.json" for name in ("dataset", "captions", "run", "output")}
    Dataset("toy", photos, examples).save(files["dataset"])
    write_json(files["captions"], [{"image_id": n, "caption": c} for n, c in CAPTIONS.items()])
    write_json(files["run"], {"signature": {"beam": "3"}, "training": {}})
    metrics = resolve_metrics({"clipscore": {"network": str(clip)}, "diversity": None})
    calls, embed = [], DualEncoder.images
    monkeypatch.setattr(DualEncoder, "images", lambda *given: calls.append(1) or embed(*given))

    def scored():
        score(**files, variant="a", seed=1, scorer="fast", metrics=metrics)
        return ScoreRecord.load(files["output"])

    first, second = scored(), scored()
    assert len(calls) == 1 and first.scores == second.scores
    assert first.signature.endswith("|split:test|clipscore:tiny-clip|beam:3")
    assert (first.scores["words_used"], first.scores["novel"]) == (4, pytest.approx(1 / 3))
    for name in REFERENCES:
        Image.new("RGB", (40, 40), "black").save(photos / name)
    changed = scored().scores["CLIPScore"]
    assert changed == pytest.approx(clipscore(clip, photos)["CLIPScore"], abs=1e-6)
    assert changed != first.scores["CLIPScore"]


def test_what_clipscore_lacks_is_named(clip, photos, tmp_path):
    with pytest.raises(InputError, match="--images"):
        clipscore(clip, None)
    copy = shutil.copytree(clip, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match="tokeniser's files are missing"):
        clipscore(copy, photos)
    transformers.ViTConfig().save_pretrained(copy)
    with pytest.raises(InputError, match="no dual encoder"):
        clipscore(copy, photos)
    (photos / "1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png \(missing\)"):
        clipscore(clip, photos)


def test_diversity_by_hand(caplog):
    references = {n: ["anything"] for n in "abcd"}
    captions = {"a": "a dog is n't here", "b": "A dog runs.", "c": "की", "d": ""}
    training = {"t": ["A dog isn't here.", "a dog runs fast", "का"]}
    found = attncap.score(references, captions, True, ["diversity"], training=training)
    assert [found[key] for key in ("words_used", "novel", "length")] == [7, 2 / 4, 9 / 4]
    assert "novel" not in attncap.score(references, captions, True, ["diversity"])
    assert "--training" in caplog.text


def test_the_command_takes_both_with_their_settings(clip, photos):
    rows = [f"{name},{text},test" for name, texts in REFERENCES.items() for text in texts]
    (photos / "r.csv").write_text(
        "\n".join(["image,caption,split", *rows, "t.png,A red circle,train"])
    )
    write_json(photos / "p.json", CAPTIONS)

    def run(*options):
        files = ["--references", photos / "r.csv", "--predictions", *[photos / "p.json"] * 2]
        return CliRunner().invoke(main, list(map(str, ["score", "--fast", *files, *options])))

    both = "--metric", "diversity", "--metric", f"clipscore.network={clip}", "--images", photos
    found = json.loads(run(*both, "--json").stdout)["systems"][1]
    assert found["CLIPScore"] == pytest.approx(clipscore(clip, photos)["CLIPScore"])
    assert found["novel"] == pytest.approx(1 / 3)
    assert {"RefCLIPScore", "novel", "length"} < found["intervals"].keys()
    assert "words_used" not in found["intervals"] | found["differences"]
    assert "words_used          4\n" in run("--metric", "diversity").stdout
    assert "did you mean 'network'" in run("--metric", "clipscore.netwrk=x").stderr
    assert "NAME.SETTING=VALUE" in run("--metric", "clipscore=x").stderr


def test_the_benchmarks_tau_counts_every_pair():
    tau_c = runpy.run_path(str(ROOT / "benchmarks" / "ratings.py"))["tau_c"]
    random = np.random.default_rng(0)
    ratings = random.integers(4, size=60)
    scores = (ratings + random.integers(-3, 4, 60)).clip(min=0)
    signs = [
        np.sign((scores[i] - scores[j]) * (ratings[i] - ratings[j]))
        for i, j in combinations(range(60), 2)
    ]
    assert tau_c(scores, ratings) == pytest.approx(2 * sum(signs) / (60**2 * 3 / 4))
