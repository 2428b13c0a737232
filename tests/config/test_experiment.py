import pytest
import toy
import yaml
from shared_data import ROOT

from attncap.config.files import read_config
from attncap.config.training import VocabularySettings
from attncap.data.vocabulary import UNKNOWN, Vocabulary
from attncap.errors import ConfigError


def variant(**entry):
    return {"variants": {"mine": entry}, "run": ["mine"]}


def packaged(name):
    return yaml.safe_load((ROOT / "workflow" / "experiments" / f"{name}.yaml").read_text())


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"sedes": [1]}, r"sedes: unknown setting \(did you mean 'seeds'\?\)"),
        ({"run": ["updwon"]}, r"run: unknown variant 'updwon' \(did you mean 'updown'\?\)"),
        ({"run": []}, "run: list should have at least 1"),
        ({"seeds": [-1]}, r"seeds\.0: input should be greater"),
        ({"preset": "huge"}, "preset: 'huge' is not one of paper, small, tiny"),
        ({"experiment": "../up"}, "experiment: string should match"),
        ({"dataset": {"name": "scenes", "images": "x"}}, "dataset: scenes are generated"),
        ({"compute": {"device": "tpu"}}, r"compute\.device: input should be"),
        ({"defaults": {"model": {"hiden_size": 3}}}, "no model has a setting 'hiden_size'"),
        ({"defaults": {"training": {"epochs": 0}}}, r"training\.epochs: input should be greater"),
        ({"defaults": {"self_critical": {"samples": 1}}}, r"^defaults\.self_critical\.samples"),
        ({"defaults": {"decoding": {"beams": 2}}}, r"decoding\.beams: unknown setting"),
        ({"features": {"grid": {"netwrok": "x"}}}, r"features\.grid\.netwrok: unknown setting"),
        ({"features": {"regions": {"backbone": "gird"}}}, "no grid is called 'gird'"),
        ({"report": {"ablation": {"rows": ["nope"]}}}, r"report\.ablation: unknown variant 'nope'"),
        (variant(extends="soft", model={"dropout": 1.5}), r"variants\.mine\.model\.dropout: input"),
        (variant(extends="soft", model={"sentinel": True}), r"mine\.model\.sentinel: unknown"),
        (variant(extends="soft", training={"learning_rate": "nan"}), "learning_rate: input"),
        (variant(extends="sotf"), "variants.mine: unknown variant 'sotf'"),
        (variant(extends="mine"), "mine -> mine"),
        (variant(follows="mine"), "mine -> mine"),
        (variant(model={"family": "rnn"}), "'rnn' is not one of"),
        (variant(extends="soft", features="saliency"), "is of kind saliency"),
        (variant(extends="transformer_sca", features="regions"), "needs grid"),
        (variant(extends="soft", features="vgg"), "no feature set is called 'vgg'"),
        (variant(extends="transformer", model={"heads": 7}), "a multiple of heads"),
        (
            variant(extends="updown_one_layer", model={"sentinel": True}),
            "one_layer cannot have the sentinel",
        ),
        (
            variant(extends="updown_one_layer", model={"arnet": "language"}),
            "one_layer has no language LSTM",
        ),
        (
            variant(extends="updown_one_layer", model={"arnet": "both"}),
            "one_layer has no language LSTM",
        ),
        (
            variant(follows="soft", model={"dropout": 0}),
            "mine.model cannot be set: it follows soft",
        ),
        (variant(extends="soft", training={"objective": "self_critical"}), "needs `follows`"),
        (variant(ensemble=["soft", "hard"], features="grid"), "it is an ensemble"),
    ],
)
def test_bad_settings_are_refused_by_name(overlay, message):
    with pytest.raises(ConfigError, match=message):
        toy.experiment(overlay)


def test_an_ensemble_needs_one_vocabulary():
    with pytest.raises(ConfigError, match="vocabularies differ"):
        toy.experiment({"preset": "paper"}, variant(ensemble=["soft", "updown"]))


def test_strings_from_the_command_line_are_read_as_their_types():
    entry = {
        "model": {"sentinel": "false", "project_to": "null"},
        "training": {"learning_rate": "5e-4"},
    }
    recipe = toy.experiment(variant(extends="updown_sentinel", **entry)).trained("mine").recipe
    assert (recipe.model.sentinel, recipe.model.project_to) == (False, None)
    assert recipe.training.learning_rate == 0.0005


def test_the_config_wins_over_the_preset_and_a_variant_over_the_defaults():
    overlay = {
        "defaults": {"training": {"epochs": 2}},
        "variants": {"hard": {"training": {"epochs": 3}}},
    }
    experiment = toy.experiment({"preset": "paper"}, overlay)
    epochs = {
        v: experiment.trained(v).recipe.training.epochs for v in ("soft", "hard", "updown_scst")
    }
    assert epochs == {"soft": 2, "hard": 3, "updown_scst": 10}


def test_paths_alone_mean_the_users_own_data():
    experiment = toy.experiment({"dataset": {"images": "photos", "captions": "a.csv"}})
    assert (experiment.name, experiment.features["regions"].source) == ("custom", "detr")


def test_seeds_belong_to_a_variant_and_are_not_inherited():
    overlay = {"run": ["updown", "updown_arnet"], "variants": {"updown": {"seeds": [1, 2]}}}
    assert toy.experiment(overlay).runs == [("updown", 1), ("updown", 2), ("updown_arnet", 1)]


@pytest.mark.parametrize("name", ["coco", "flickr30k"])
def test_paper_scale(name):
    experiment = toy.experiment(packaged(name))
    assert len(experiment.runs) == 14

    def essentials(variant):
        own = experiment.trained(variant)
        training, features = own.recipe.training, experiment.features[own.features]
        network = features.network if features.kind == "grid" else features.source
        sizes = own.recipe.model.hidden_size, own.recipe.vocabulary.size
        return network, *sizes, training.optimiser, training.batch_images, training.epochs

    assert essentials("hard") == ("vgg19.tv_in1k", 1800, 10000, "adam", 13, 30)
    assert essentials("adaptive") == ("resnet152.tv_in1k", 512, 6000, "adam", 13, 12)
    assert essentials("updown_arnet") == ("detectron2", 1024, None, "adamax", 20, 50)
    assert essentials("updown_scst") == ("detectron2", 1024, None, "adam", 10, 10)
    assert essentials("transformer_sca") == ("resnet152.tv_in1k", 512, None, "adam", 10, 15)


def test_vocabulary_by_count_and_by_size():
    def words(captions, **settings):
        return Vocabulary.build(captions, VocabularySettings(**settings)).words

    assert words(["b a c", "a b", "a d"], min_count=2) == ["a", "b"]
    assert words(["b a d", "a b", "a c"], min_count=1, size=3) == ["a", "b", "c"]
    assert words(["a " * 100, "b b b b"]) == ["a"]
    assert words(["a " * 10, "b b b b"]) == ["a", "b"]
    with pytest.raises(ConfigError, match="min_count"):
        words(["a"], min_count=2)
    vocabulary = Vocabulary(["<unk>", "é"])
    assert vocabulary.decode(vocabulary.encode(["é", "x", "<unk>"])) == ["é", "<unk>"]
    assert vocabulary.encode(["x"]) == [UNKNOWN]


CLEAN = "experiment: 2024-05-01\nrun: [soft]\ndataset:\n  images: café\n  captions: null\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \n\n").encode(),
        CLEAN.replace("\n", " # a\xa0note\n").encode(),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "a.yaml").write_bytes(saved)
    assert read_config(tmp_path / "a.yaml") == {
        "experiment": "2024-05-01",
        "run": ["soft"],
        "dataset": {"images": "café", "captions": None},
    }


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: [a]\nrun: [b]", "'run' is set twice"),
        ("run: [a\nseeds: 1", r"a\.yaml, line 2"),
        ("just words", "holds none"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: " + "[" * 5000 + "]" * 5000, "too deep"),
        (BOMB, "too large"),
        ("dataset:\n\timages: a", r"a\.yaml, line 2: found character '\\t'"),
        ("dataset:\n\xa0\xa0images: a", r"a\.yaml, line 2: a no-break space"),
        ("run: [a]\nexperiment: b\xa0# mine", r"a\.yaml, line 2: a no-break space"),
    ],
    ids=range(9),
)
def test_an_unusable_config_file_is_named(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    with pytest.raises(ConfigError, match=message):
        read_config(tmp_path / "a.yaml")


@pytest.mark.parametrize("preset", ["tiny", "small", "paper"])
def test_epochs_are_chosen_with_the_decoder_that_the_test_uses(preset):
    for variant in toy.experiment({"preset": preset}).variants.values():
        assert variant.recipe.training.validation == variant.decoding


def test_the_lstms_of_the_study_share_their_sizes_and_training():
    experiment = toy.experiment(packaged("flickr8k"))
    recipes = [
        experiment.trained(v).recipe for v in toy.VARIANTS if not experiment.trained(v).parent
    ]
    sizes = {"hidden_size", "word_size", "attention_size", "dropout", "input_dropout"}
    lstms = [recipe for recipe in recipes if recipe.model.family != "transformer"]
    assert len(lstms) == 11
    assert (
        len({(*sorted(r.model.model_dump(include=sizes).items()), r.training) for r in lstms}) == 1
    )


def test_a_feature_setting_that_would_be_ignored_is_named():
    with pytest.raises(ConfigError, match=r"regions\.files would be ignored.*imported"):
        toy.experiment({"preset": "small", "features": {"regions": {"files": ["a.tsv"]}}})
    own = {"regions": {"source": "imported", "files": ["a.tsv"]}}
    assert toy.experiment({"preset": "small", "features": own}).features["regions"].reads_files


@pytest.mark.parametrize("preset", ["tiny", "small", "paper"])
@pytest.mark.parametrize("own", [{"source": "imported", "files": ["a.tsv"]}, {"source": "detr"}])
def test_another_source_does_not_get_the_presets_count(preset, own):
    sets = toy.experiment({"preset": preset, "features": {"regions": own}}).features
    assert sets["regions"].count == 36


@pytest.mark.parametrize(("count", "tiles"), [(10, 0), ("14", 0), (15, 14), ("50", 14)])
def test_the_presets_tiles_give_way_to_a_small_count(count, tiles):
    sets = toy.experiment({"preset": "small", "features": {"regions": {"count": count}}}).features
    assert (sets["regions"].count, sets["regions"].tiles) == (int(count), tiles)


def test_a_chosen_saliency_network_gets_a_size_that_its_patches_fit():
    own = {"saliency": {"network": "facebook/dino-vits16"}}
    assert (
        toy.experiment({"preset": "tiny", "features": own}).features["saliency"].image_size == 224
    )


def test_a_chosen_grid_is_the_regions_backbone_too():
    sets = toy.experiment({"preset": "small", "features": {"grid": {"network": "vgg16"}}}).features
    assert sets["regions"].backbone == sets["grid"]


def test_a_variant_that_is_not_needed_cannot_stop_a_run():
    broken = {
        "variants": {
            "transformer": {"features": "absent"},
            "both": {"ensemble": ["soft", "transformer"]},
        }
    }
    assert "transformer" not in toy.experiment(broken, {"run": ["soft"]}).variants
    with pytest.raises(ConfigError, match="absent"):
        toy.experiment(broken, {"run": ["both"]})


def test_weights_alone_stay_the_zoos_under_the_paper_preset():
    def detector(**own):
        overlay = {"preset": "paper", "features": {"regions": own}}
        return toy.experiment(overlay).features["regions"].detector_name

    assert detector(weights="a.pkl") == "COCO-Detection/faster_rcnn_R_101_C4_3x"
    assert detector(count=9) == detector(weights="a", detector="visual_genome") == "visual_genome"
