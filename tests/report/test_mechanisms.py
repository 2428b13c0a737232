"""Whether a variant's mechanism is used, from the model to the verdict."""

import csv
import json

import numpy as np
import pytest
import torch
import toy
from report_samples import write_score

from attncap.config.report import ReportSettings
from attncap.data.dataset import Dataset
from attncap.data.vocabulary import END, Vocabulary
from attncap.errors import InputError
from attncap.features.store import FeatureStore
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource
from attncap.stages.decode import decode
from attncap.stages.report import tables
from attncap.stages.train import train


def test_a_run_records_each_slots_mean_weight_over_the_references_tokens(tmp_path):
    data, maps = toy.write_data(tmp_path), [tmp_path / "saliency" / "0.h5"]
    recipe = toy.recipe("updown_saliency", {"epochs": 1})
    recipe = recipe.model_copy(update={"model": recipe.model.model_copy(update={"sentinel": True})})
    train(recipe=recipe, output=tmp_path / "model", saliency=maps, device="cpu", **data)
    outputs = {name: tmp_path / name for name in ("captions", "run", "attention")}
    data["features"] += maps
    decode(model=tmp_path / "model", device="cpu", **data, **outputs)

    file = ModelFile.load(tmp_path / "model")
    (model,) = load_decoders(file, torch.device("cpu"), tmp_path)
    source = FeatureSource(*(FeatureStore([path]) for path in data["features"]))
    weights = {"sentinel": [], "saliency": []}
    for example in Dataset.load(data["dataset"]).split("test"):
        for text in example.tokenised:
            ids = torch.tensor([[*Vocabulary(file.header.words).encode(text.split()), END]])
            output, _ = toy.teacher_force(model, source.read([example.id]), ids)
            for name, found in weights.items():
                found += output.extras[name].tolist()
    assert json.loads(outputs["run"].read_text())["training"]["mechanisms"] == {
        name: {"size": pytest.approx(np.mean(found), abs=1e-5), "even_share": 1 / 8}
        for name, found in weights.items()
    }


@torch.no_grad()
def test_the_spatial_term_is_measured_against_the_attended_values():
    model, inputs = toy.model("transformer_sca"), (toy.features(2), toy.targets([4, 3]))
    terms, sums = [], []
    for layer in model.layers:
        layer.spatial.register_forward_hook(lambda _, __, term: terms.append(term))
        layer.cross_out.register_forward_pre_hook(lambda _, both: sums.append(both[0]))
    found = model.mechanisms(toy.teacher_force(model, *inputs)[0])
    first, second = (t.norm(dim=1) / (s - t).norm(dim=1) for t, s in zip(terms, sums, strict=True))
    torch.testing.assert_close(found, {"spatial_cross_attention": (first + second) / 2})

    control = toy.model("transformer")
    assert control.mechanisms(toy.teacher_force(control, *inputs)[0]) == {}


def slot(size):
    return {"size": size, "even_share": 0.02}


def test_a_verdict_about_an_unused_mechanism_says_so(tmp_path):
    seeds = {
        "updown": [{}, {}],
        "off": [{"saliency": slot(0.0003)}, {"saliency": slot(0.0019)}],
        "on": [{"saliency": slot(0.002)}, {"saliency": slot(0.1)}],
        "wavering": [{"term": {"size": 0.009}}, {"term": {"size": 0.011}}],
        "off_and_wider": [{"saliency": slot(0.0)}] * 2,
    }
    random = np.random.default_rng(0)
    scores = [
        write_score(tmp_path, variant, random.random(20), seed, mechanisms=recorded)
        for variant, runs in seeds.items()
        for seed, recorded in enumerate(runs)
    ]
    settings = ReportSettings(
        ablation={"rows": ["off", "on", "wavering"]},
        pairs=[{"variant": "off_and_wider", "against": "off"}],
        resamples=100,
    )
    tables(scores, tmp_path, "custom", settings)

    def rows(name):
        return list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))

    assert [list(row.values()) for row in rows("mechanisms")[:3]] == [
        ["off", "saliency", "0.001100", "0.000300", "0.001900", "0.020000", "2", "0"],
        ["on", "saliency", "0.051000", "0.002000", "0.100000", "0.020000", "2", "2"],
        ["wavering", "term", "0.010000", "0.009000", "0.011000", "", "2", "1"],
    ]
    assert [row["unused_mechanisms"] for row in rows("ablation")] == [
        *("", "saliency unused", "", "term unused in 1 of 2 seeds")
    ]
    assert rows("pairs")[0]["unused_mechanisms"] == ""  # both have it, so it is not what is tested
    marked = [
        r for r in (tmp_path / "ablation.md").read_text().splitlines() if "saliency unused" in r
    ]
    assert [row.split(" | ")[0] for row in marked] == ["| off"]
    assert "| off | saliency | 0.11 | 2.00 | unused |" in (tmp_path / "comparison.md").read_text()


def test_runs_with_the_two_kinds_of_saliency_slot_are_not_seeds_of_one_variant(tmp_path):
    before = {"family": "updown", "saliency": True}
    scores = [
        write_score(tmp_path, "updown_saliency", [1, 2], seed, recipe={"model": model})
        for seed, model in enumerate([before, before | {"saliency_slot": "linear"}])
    ]
    with pytest.raises(InputError, match=r"recipe\.model\.saliency_slot"):
        tables(scores, tmp_path, "custom", ReportSettings())
