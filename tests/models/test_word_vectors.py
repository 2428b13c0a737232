import json

import numpy as np
import pytest
import toy
import transformers
from safetensors.numpy import load_file

from attncap.cache.store import Store
from attncap.config.training import VocabularySettings, WordVectorSettings
from attncap.data.dataset import Dataset, Example
from attncap.data.vocabulary import FIRST_WORD, Vocabulary
from attncap.errors import ConfigError, InputError
from attncap.features.word_vectors import read_encoder, read_glove
from attncap.models.file import ModelFile
from attncap.models.word_layers import fit_to_width, word_embeddings
from attncap.stages.train import train
from attncap.stages.word_vectors import look_up

GLOVE = "The 9 9\nthe 1 2\n. . . 7 7\nCafé -3e-1 4\nat name@domain.com 8 8\nat 5 6\nthe 0 0\n"
FOUND = {"the": [1, 2], "café": [-0.3, 4], "at": [5, 6]}
LAYERS = {"soft": "E", "adaptive": "embed", "updown": "W_e", "transformer_sca": "embed"}


@pytest.mark.parametrize(
    "text",
    [
        GLOVE,
        "\ufeff7 2\r\n" + GLOVE.replace("\n", " \r\n\r\n"),
        GLOVE.replace(" ", "\t").replace("é", "e\u0301").rstrip(),
    ],
)
def test_a_glove_file_as_people_have_it(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    found = read_glove(tmp_path / "a.txt", ["the", "café", "at", ".", "dog"])
    assert {word: pytest.approx(vector.tolist()) for word, vector in found.items()} == FOUND


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no word vectors"),
        (b"a 1 2\nthe 1\nb 1 2\n", "line 2: not a word and 2 numbers"),
        (b"a 1 2\nthe 1 2 3\n", "line 2: not a word and 2 numbers"),
        (b"a 1 2\nthe 1 2\nzebra 1", "line 3"),
        (b"the nan 2\n", "line 1"),
        (b"the,1,2\n", "line 1: not a word and numbers"),
        (b"the 0,5 1,5\n", "line 1"),
        (b"\x1f\x8b\x08\x00", "not UTF-8 text. Unpack"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.txt.*{cause}"):
        read_glove(tmp_path / "a.txt", ["the"])


def test_an_encoder_gives_the_mean_of_a_words_pieces(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog", "##s", "run"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    )
    model.save_pretrained(tmp_path)
    table = model.embeddings.word_embeddings.weight.detach().numpy()
    found, pieced = read_encoder(str(tmp_path), ["run", "dogs", "cat"])
    assert (list(found), pieced) == (["run", "dogs"], 1)
    np.testing.assert_allclose(list(found.values()), [table[7], (table[5] + table[6]) / 2])
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="neither a file nor a text encoder"):
        read_encoder(str(tmp_path), ["run"])


@pytest.mark.parametrize("width", [3, 8, 20])
def test_another_width_keeps_the_angles_between_words(width):
    random = np.random.default_rng(0)
    vectors = 5 + random.normal(size=(30, 3)) @ random.normal(size=(3, 8))
    fitted, centred = fit_to_width(vectors, width), vectors - vectors.mean(0)
    assert fitted.shape == (30, width) and np.square(fitted).mean() == pytest.approx(1)
    ours, theirs = (x @ x.T / np.square(x).sum() for x in (fitted, centred))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_table_of_offsets_as_long_as_the_vocabulary_is_no_word_embedding():
    shape = toy.SHAPE.model_copy(update={"vocabulary": 15})  # 3 x 5 offsets
    model = toy.model("transformer_sca", shape=shape)
    assert word_embeddings(model, toy.recipe("transformer_sca").model, shape) == [model.embed]


@pytest.fixture
def data(tmp_path, caplog):
    files = toy.write_data(tmp_path)
    (tmp_path / "glove.txt").write_text("lake 1 2 0\nzebra 9 9 9\nball 1 2 0\ndogs -2 -4 0\n")
    settings = WordVectorSettings(source=str(tmp_path / "glove.txt"))
    with caplog.at_level("INFO"):
        look_up(settings, VocabularySettings(), files["dataset"], tmp_path / "vectors")
    assert "glove.txt: found 3 of 17 words. Not found: a, " in caplog.text
    return files | {"device": "cpu"}


def fit(data, variant, frozen, name="mine", **options):
    entries = {
        "mine": {"extends": variant, "word_vectors": {"source": "glove.txt", "frozen": frozen}},
        "child": {"follows": "mine"},
    }
    training = {"epochs": 2, "batch_images": 4, "average_epochs": 1}
    small = toy.SIZES | {"encoder_layers": 1, "decoder_layers": 1}
    defaults = {"model": small, "training": training, "self_critical": training}
    recipe = toy.experiment({"variants": entries, "defaults": defaults}).trained(name).recipe
    output = data["dataset"].with_name(f"{name}{frozen}.safetensors")
    train(recipe=recipe, output=output, **data, **options)
    return output, ModelFile.load(output)


@pytest.mark.parametrize("variant", LAYERS)
def test_every_family_starts_from_them_frozen_or_not(data, variant, tmp_path):
    (_, frozen), (_, free) = (
        fit(data, variant, frozen, word_vectors=tmp_path / "vectors") for frozen in (True, False)
    )
    table, moved = (file.weights[0][f"{LAYERS[variant]}.weight"] for file in (frozen, free))
    lake, ball, dogs, boat = Vocabulary(frozen.header.words).encode(
        ["lake", "ball", "dogs", "boat"]
    )
    np.testing.assert_allclose(table[lake, :3] / table[lake, 0], [1, 2, 0], atol=1e-6)
    np.testing.assert_allclose([table[ball], table[dogs]], [table[lake], -2 * table[lake]])
    (member,) = frozen.header.members
    fresh = toy.model(variant, 1, member.shape, encoder_layers=1, decoder_layers=1)
    random = fresh.get_submodule(LAYERS[variant]).weight.detach().numpy()
    assert (table[boat] == random[boat]).all() and (table[:FIRST_WORD] == random[:FIRST_WORD]).all()
    assert 0 < np.abs(moved[lake] - table[lake]).max() < 0.1


def test_they_stay_frozen_in_a_variant_that_follows(data, tmp_path):
    path, parent = fit(data, "updown", True, word_vectors=tmp_path / "vectors")
    _, child = fit(data, "updown", True, "child", parent=path)
    same = [name for name, w in parent.weights[0].items() if (child.weights[0][name] == w).all()]
    assert same == ["W_e.weight"]


def test_marks_of_spacing_are_no_part_of_a_word(tmp_path):
    example = Example(1, "1.jpg", "train", ["A dog, 狗"], ["A dog ￭, ▁狗"])
    Dataset("custom", tmp_path, [example]).save(tmp_path / "dataset.json")
    (tmp_path / "a.txt").write_text("a 1\ndog 2\n, 3\n狗 4\n", "utf-8")
    settings = WordVectorSettings(source=str(tmp_path / "a.txt"))
    look_up(settings, VocabularySettings(), tmp_path / "dataset.json", tmp_path / "vectors")
    assert load_file(tmp_path / "vectors")["vectors"].flatten().tolist() == [1, 2, 4, 3]


def test_other_vectors_make_another_model_in_the_store(data, tmp_path):
    options = {"word_vectors": tmp_path / "vectors", "store": Store(tmp_path / "store")}
    _, first = fit(data, "soft", True, **options)
    (tmp_path / "glove.txt").write_text("lake 1 2 0\nball 0 2 7\ndogs 1 1 1\n")
    settings = WordVectorSettings(source=str(tmp_path / "glove.txt"))
    look_up(settings, VocabularySettings(), data["dataset"], tmp_path / "vectors")
    _, second = fit(data, "soft", True, **options)
    assert (first.weights[0]["E.weight"] != second.weights[0]["E.weight"]).any()


def test_vectors_of_another_language_or_vocabulary_are_refused(data, tmp_path):
    settings = WordVectorSettings(source=str(tmp_path / "glove.txt"))
    look_up(settings, VocabularySettings(size=16), data["dataset"], tmp_path / "fewer")
    with pytest.raises(InputError, match="fewer: it was made for another vocabulary"):
        fit(data, "soft", False, word_vectors=tmp_path / "fewer")
    (tmp_path / "glove.txt").write_text("hund 1 2\nsee 3 4\n")
    with pytest.raises(InputError, match=r"found 0 of 17 words.*language"):
        look_up(settings, VocabularySettings(), data["dataset"], tmp_path / "none")


def test_a_variant_that_follows_cannot_have_its_own():
    entry = {"follows": "soft", "word_vectors": {"source": "a.txt"}}
    with pytest.raises(ConfigError, match=r"mine\.word_vectors cannot be set: it follows soft"):
        toy.experiment({"variants": {"mine": entry}, "run": ["mine"]})
