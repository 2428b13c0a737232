"""Going on from a trained model, on captions with words that it does not know."""

import shutil

import pytest
import torch
import toy
from click.testing import CliRunner
from report_samples import write_score
from running import attncap, read_table, write_settings
from shared_data import ROOT
from small_model import GRID_MODEL, MODELS, REGION_MODEL
from small_project import Project

from attncap.cli import main, run
from attncap.config.checking import merge
from attncap.config.experiment import load_experiment
from attncap.config.features import GridSettings
from attncap.config.files import read_config
from attncap.config.report import ReportSettings
from attncap.data.lengths import warn_of_cuts
from attncap.data.vocabulary import FIRST_WORD, UNKNOWN
from attncap.errors import ConfigError
from attncap.models.building import load_decoders
from attncap.models.file import Header, Member, ModelFile, read_record
from attncap.models.word_layers import with_words
from attncap.stages import report

PRESETS = ROOT / "workflow" / "presets"


@pytest.mark.parametrize("variant", ["soft", "adaptive", "updown_arnet", "transformer_sca"])
def test_new_words_share_the_unknown_words_probability_and_change_no_other(variant):
    before, shape = toy.model(variant).eval(), toy.SHAPE
    settings = toy.recipe(variant).model
    member = Member(model=settings, shape=shape, features=GridSettings())
    words = [f"w{number}" for number in range(FIRST_WORD, shape.vocabulary)]
    weights = {name: value.numpy() for name, value in before.state_dict().items()}
    file = ModelFile(Header(words=words, members=[member]), [weights])

    grown = with_words(file, ["new", words[0], "newer", "new"])
    assert grown.header.words == [*words, "new", "newer"]
    (after,) = load_decoders(grown, torch.device("cpu"), ROOT)
    features, ids = toy.features(1), torch.tensor([[FIRST_WORD, UNKNOWN, FIRST_WORD + 1]])
    expected = toy.teacher_force(before, features, ids)[0].logits.softmax(1)
    expected[:, UNKNOWN] /= 3
    expected = torch.cat([expected, expected[:, [UNKNOWN, UNKNOWN]]], 1)
    ids[0, 1] = shape.vocabulary
    found = toy.teacher_force(after, features, ids)[0].logits.softmax(1)
    torch.testing.assert_close(found, expected.to(found))


def experiment(model=GRID_MODEL, **settings):
    values = merge(read_config(ROOT / "config.yaml"), {"from": str(model), **settings})
    return load_experiment(values, PRESETS)


@pytest.mark.parametrize("model", [GRID_MODEL, REGION_MODEL])
def test_both_variants_are_the_files_model_whatever_the_preset_says(model):
    header, found = ModelFile.load(model).header, experiment(model, preset="paper", seeds=[3, 4])
    assert found.runs == [("untouched", 3), ("tuned", 3), ("tuned", 4)]
    for name in ("untouched", "tuned"):
        assert found.trained(name).recipe.model == header.members[0].model
        assert found.trained(name).decoding.beam == header.decoding.beam
        sets = [found.features[own] for own in found.feature_sets(name)]
        assert sets == header.members[0].feature_sets


def test_the_users_settings_win_and_other_variants_can_build_on_the_two():
    found = experiment(
        defaults={"training": {"epochs": 7, "learning_rate": 1}},
        variants={
            "tuned": {"training": {"learning_rate": 2}},
            "rewarded": {"follows": "tuned"},
            "wide": {"extends": "untouched", "decoding": {"beam": 9}},
        },
        run=["rewarded", "wide"],
    )
    assert found.config.run == ["untouched", "tuned", "rewarded", "wide"]
    training = found.trained("tuned").recipe.training
    assert (training.objective, training.epochs, training.learning_rate) == ("cross_entropy", 7, 2)
    assert found.trained("rewarded").recipe.training.objective == "self_critical"
    assert [found.trained(name).file for name in found.config.run] == [
        GRID_MODEL,
        None,
        None,
        GRID_MODEL,
    ]


@pytest.mark.parametrize(
    ("model", "variants", "message"),
    [
        ("redy", {}, "redy: no such model file; give one, or `ready`"),
        (ROOT / "README.md", {}, "README.md: not a model file"),
        (MODELS / "pair.seed1.safetensors", {}, "is an ensemble"),
        (GRID_MODEL, {"tuned": {"model": {"hidden_size": 8}}}, "tuned.model cannot be set"),
        (GRID_MODEL, {"untouched": {"training": {"epochs": 1}}}, "untouched.training cannot be"),
    ],
)
def test_what_cannot_be_tuned_is_refused(model, variants, message):
    with pytest.raises(ConfigError, match=message):
        experiment(model, variants=variants)


def test_a_run_does_not_replace_the_model_that_it_starts_from(tmp_path):
    (models := tmp_path / "scenes" / "models").mkdir(parents=True)
    start = shutil.copy(GRID_MODEL, models / "tuned.seed1.safetensors")
    with pytest.raises(ConfigError, match="this run would replace it"):
        experiment(start, work_dir=tmp_path)
    assert experiment(start, work_dir=tmp_path, experiment="again").runs


@pytest.mark.parametrize(
    ("network", "source"),
    [("resnet18.a1_in1k", "timm"), ("timm/vgg16.tv_in1k", "timm"), ("a/b", "transformers")],
)
def test_a_backbone_is_that_of_the_grid_and_of_the_regions(network, source, monkeypatch):
    given = []
    monkeypatch.setattr(run, "_run", lambda _, settings, *rest: given.append(settings))
    assert CliRunner().invoke(main, ["run", "flickr8k", "--backbone", network]).exit_code == 0
    if source != "timm":
        with pytest.raises(ConfigError, match="leave soft_finetuned out of `run`"):
            load_experiment(given[0], PRESETS)
        given[0]["run"].remove("soft_finetuned")
    sets = load_experiment(given[0], PRESETS).features
    assert (sets["grid"].source, sets["grid"].network) == (source, network)
    assert sets["regions"].backbone == sets["grid"]


def test_a_backbone_that_nothing_would_read_is_refused():
    done = CliRunner().invoke(main, ["run", "--from", str(GRID_MODEL), "--backbone", "a/b"])
    assert "keeps its own backbone" in done.stderr


@pytest.mark.workflow
def test_tuning_learns_new_words_and_is_tabled_beside_its_start(tmp_path):
    project = Project(tmp_path, photos=60)
    project.run(target="work/custom/models/soft.seed1.safetensors")
    start = tmp_path / "work/custom/models/soft.seed1.safetensors"
    original = start.read_bytes()
    german = {"a red wall": "rote wand", "a green wall": "grüne tür", "a blue wall": "blaues dach"}
    project.rows = [[name, german[caption], split] for name, caption, split in project.rows]
    project.write_captions()
    project.change(variants={"tuned": {"training": {"learning_rate": 0.03, "epochs": 8}}})
    table = tmp_path / "results/custom/tables/comparison.csv"
    settings = write_settings(tmp_path, project.settings)
    done = attncap(tmp_path, "run", settings, "--from", start, "--", table.relative_to(tmp_path))

    rows = read_table(table)
    assert list(rows) == ["untouched", "tuned"]
    assert [float(row["Bleu_1"]) for row in rows.values()] == pytest.approx([0, 1], abs=1e-3)
    assert "Warning: untouched cannot be told from the shuffled control" in done.stderr
    assert start.read_bytes() == original
    untouched, tuned = (read_record(start.with_stem(f"{name}.seed1")) for name in rows)
    assert (untouched["epochs"], len(tuned["epochs"])) == ([], 8)
    assert "| tuned | untouched | +500.0" in table.with_name("pairs.md").read_text("utf-8")


@pytest.mark.parametrize(("cider", "warned"), [([0, 0, 0, 1], True), ([0.2, 0.3, 0.2, 1], False)])
def test_a_score_whose_interval_reaches_its_control_is_warned_of(cider, warned, tmp_path, caplog):
    scores = [write_score(tmp_path, "soft", cider), write_score(tmp_path, "hard", [1, 2, 1, 2])]
    report.tables(scores, tmp_path, "custom", ReportSettings())
    for text in (caplog.text, (tmp_path / "comparison.md").read_text("utf-8")):
        assert (" soft cannot be told from" in text) == ("--from ready" in text) == warned


@pytest.mark.parametrize(("long", "level"), [(1, "INFO"), (2, "WARNING")])
def test_the_few_captions_that_a_fitted_limit_cuts_are_no_warning(long, level, caplog):
    with caplog.at_level("INFO"):
        warn_of_cuts([9] * (100 - long) + [40] * long, "max_length", 20)
    assert [(own.levelname, f"{long}% of" in own.message) for own in caplog.records] == [
        (level, True)
    ]
