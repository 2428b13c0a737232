"""Planning sweeps and outside rows."""

import itertools
import re

import pytest
import toy
import yaml
from shared_data import ROOT

from attncap.config.checking import merge
from attncap.config.experiment import load_experiment
from attncap.config.files import find_plugins
from attncap.config.sweeps import as_resolved
from attncap.errors import ConfigError

BASE = yaml.safe_load((ROOT / "config.yaml").read_text())
GRID = {"training": {"learning_rate": ["1e-3", 0.002]}, "decoding.beam": [1, 2, 5]}


def experiment(sweep, winners=None, run=("tuned",), **others):
    variants = {"tuned": {"extends": "soft", "sweep": sweep}, **others}
    values = merge(BASE, {"variants": variants, "run": list(run)})
    return load_experiment(values, ROOT / "workflow" / "presets", winners)


def points(found, name="tuned"):
    return {point: found.variants[point] for point in found.sweeps[name].points}


def test_a_grid_has_every_combination_and_trains_once_for_each_recipe():
    found = experiment(GRID)
    tried = [(v.decoding.beam, v.recipe.training.learning_rate) for v in points(found).values()]
    assert tried == list(itertools.product([1, 2, 5], [0.001, 0.002]))
    assert len(set(map(found.training_of, points(found)))) == 2
    assert found.runs == [("tuned", 1)]
    first = found.sweeps["tuned"].points["tuned-point1"], found.variants["tuned-point1"]
    assert as_resolved(*first) == {"decoding.beam": 1, "training.learning_rate": 0.001}


def test_a_sweep_of_decoding_shares_the_training_of_what_it_extends():
    found = experiment({"decoding": {"beam": [1, 2, 5]}}, {"tuned": "tuned-point3"})
    assert set(map(found.training_of, ["tuned", *points(found)])) == {"soft"}


def test_more_draws_begin_with_the_earlier_ones_and_never_repeat():
    axes = {"model": {"hidden_size": [8, 16, 32, 64]}, "decoding": {"beam": [1, 2, 3]}}

    def drawn(sweep):
        return [tuple(own.values()) for own in experiment(sweep).sweeps["tuned"].points.values()]

    five, every = drawn(axes | {"draws": 5}), drawn(axes | {"draws": 99})
    assert five == every[:5] == drawn({"draws": 5} | dict(reversed(axes.items())))
    assert sorted(every) == drawn(axes) != every


def test_the_winner_is_its_point_and_reaches_whatever_builds_on_it():
    together = {"training": [{"epochs": 2, "clip_norm": 3}, {"batch_images": 7}]}
    others = {
        "child": {"extends": "tuned", "sweep": {"model": {"dropout": [0.1, 0.2]}}},
        "rewarded": {"follows": "tuned"},
        "pair": {"ensemble": ["hard", "rewarded"]},
    }
    found = experiment(together, {"tuned": "tuned-point2"}, ["child", "pair"], **others)
    assert found.variants["tuned"] == found.variants["tuned-point2"]
    plain = found.trained("soft").recipe.training
    for name in "tuned", "child", "child-point2":  # and nothing of the first point is left
        assert found.trained(name).recipe.training == plain.model_copy(update={"batch_images": 7})
    waits = {name: set(own) for name, own in found.waits_for.items() if own}
    assert waits.pop("child") == {"tuned", "child"}
    assert waits == {n: {"tuned"} for n in ["tuned", "rewarded", "pair", *points(found, "child")]}


def test_no_one_shares_the_training_of_a_variant_whose_winner_is_unknown():
    later = {"extends": "soft", "training": {"learning_rate": 0.001}}
    found = experiment(GRID, later=later)
    assert found.training_of("later") == found.training_of("tuned-point1") == "later"


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, ": lists no values"),
        ({"training": {"epochs": 3}}, ".training.epochs: expected a list"),
        ({"training": {"epochs": []}}, ".training.epochs: expected a list"),
        ({"training": {"epochs": [1, 1]}}, ".training.epochs: a value is listed twice"),
        ({"training": {"epochs": [1]}, "training.epochs": [2]}, ".training.epochs is listed twice"),
        ({"training": {"epochs": [1, 0]}}, ".training.epochs: input should be greater than 0"),
        ({"training": {"epocs": [1]}}, ".training.epocs: unknown setting (did you mean 'epochs'"),
        ({"features": ["grid", "gird"]}, ".features: no feature set is called 'gird'"),
        ({"trainig": {"epochs": [1]}}, ".trainig: cannot be swept (did you mean 'training'"),
        ({"seeds": [[1], [2]]}, ".seeds: cannot be swept"),
        (GRID | {"by": "SPICE"}, ".by: 'SPICE' is not one of"),
        (GRID | {"draws": 0}, ".draws: input should be greater than 0"),
        ({f"model.{n}": list(range(100)) for n in "abcde"}, ": 10,000,000,000 points are more"),
    ],
)
def test_a_bad_sweep_is_refused_by_its_place(sweep, message):
    with pytest.raises(ConfigError, match="^" + re.escape(f"variants.tuned.sweep{message}")):
        experiment(sweep)


def test_values_listed_outside_a_sweep_are_pointed_to_it():
    with pytest.raises(ConfigError, match=r"variants\.soft\.decoding\.beam: .* `sweep`"):
        toy.experiment({"variants": {"soft": {"decoding": {"beam": [1, 3]}}}})


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.json", "b.json":
        (tmp_path / name).touch()


@pytest.mark.parametrize(("given", "seeds"), [("a.json", [1]), (["a.json", "b.json"], [1, 2])])
def test_an_outside_system_has_as_many_seeds_as_files(files, given, seeds):
    values = {"variants": {"blip": {"predictions": given}}, "run": ["blip"], "seeds": [4, 5, 6]}
    assert toy.experiment(values).runs == [("blip", seed) for seed in seeds]


def test_predictions_are_found_beside_the_config(tmp_path):
    (tmp_path / "blip.json").touch()
    found = find_plugins(
        {"variants": {"blip": {"predictions": "blip.json"}}}, [tmp_path / "a.yaml"]
    )
    assert found["variants"]["blip"]["predictions"] == str(tmp_path / "blip.json")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"predictions": "c.json"}, "predictions: c.json: no such file"),
        ({"predictions": ["a.json", "./a.json"]}, "one file cannot stand for two seeds"),
        ({"predictions": "a.json", "decoding": {"beam": 5}}, "decoding cannot be set"),
        ({"predictions": "a.json", "seeds": [1, 2]}, "seeds cannot be set"),
        ({"predictions": "a.json", "sweep": {"decoding.beam": [1]}}, "cannot be set"),
        ({"extends": "blip"}, "an outside system has no settings"),
        ({"follows": "blip"}, "'blip' is an outside system"),
        ({"ensemble": ["soft", "blip"]}, "'blip' is an outside system"),
    ],
)
def test_an_outside_system_takes_no_settings_and_lends_no_model(files, entry, message):
    variants = {"blip": {"predictions": "a.json"}, "mine": entry}
    with pytest.raises(ConfigError, match=rf"^variants\.mine.*{re.escape(message)}"):
        toy.experiment({"variants": variants, "run": ["mine"]})
