"""`Captioner` and `attncap caption`, with photos as people hold them."""

import io
import json
import math
import pickle
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from small_model import GRID_MODEL, scene_photos

from attncap import Captioner
from attncap.cli import main
from attncap.data.photos import open_photo
from attncap.data.vocabulary import Vocabulary
from attncap.errors import AttncapError
from attncap.inference.decoding import caption_images
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import Extractors, FeatureSource


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return scene_photos(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def captioner():
    return Captioner(GRID_MODEL, device="cpu")


def pixels(path):
    return np.array(Image.open(path).convert("RGB"))


def just_written(path):
    file = io.BytesIO()
    file.write(path.read_bytes())
    return file


FORMS = {
    "text": str,
    "bytes": lambda path: path.read_bytes(),
    "view": lambda path: memoryview(path.read_bytes()),
    "file": lambda path: path.open("rb"),
    "buffer": just_written,
    "pillow": Image.open,
    "array": pixels,
    "wide integers": lambda path: pixels(path).astype(np.int64),
    "sixteen bits": lambda path: pixels(path).astype(np.uint16) * 257,
    "floats": lambda path: pixels(path) / 255,
    "tensor": lambda path: torch.from_numpy(pixels(path)).permute(2, 0, 1),
    "float tensor": lambda path: (torch.from_numpy(pixels(path)) / 255).requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_photo_is_the_same_photo(captioner, photos, form):
    given = FORMS[form](photos[0])
    assert np.array_equal(open_photo(given), pixels(photos[0]))
    assert captioner.caption(given) == captioner.caption([photos[0]])
    assert captioner(given) == captioner(photos[0])


def test_lists_batches_and_folders(captioner, photos, tmp_path):
    each = [captioner.caption([photo])[0][0] for photo in photos]
    assert len({caption.score for caption in each}) == len(photos)
    for photo in photos:
        shutil.copy(photo, tmp_path)
    (tmp_path / ".hidden.png").write_text("no photo")
    stacked = np.stack(list(map(pixels, photos)))
    for several in (photos, iter(photos), stacked, np.array(photos), tmp_path, [str(tmp_path)]):
        scores = [best.score for (best,) in captioner.caption(several)]
        assert scores == pytest.approx([caption.score for caption in each], abs=1e-4)
    assert captioner(photos) == [caption.text for caption in each]
    assert captioner(tmp_path) == {
        str(tmp_path / photo.name): caption.text
        for photo, caption in zip(photos, each, strict=True)
    }
    assert captioner([]) == []


def test_an_open_picture_is_seen_as_its_file_is(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # lying on its side
    Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    opened, shown = Image.open(tmp_path / "a.png"), open_photo(tmp_path / "a.png")
    assert shown.size == (5, 7)
    assert np.array_equal(open_photo(opened), shown)
    assert np.array_equal(open_photo(opened.rotate(-90, expand=True)), shown)
    assert opened.size == (7, 5)
    assert np.array_equal(open_photo(values[:, :, 0]), values[:, :, [0, 0, 0]])


def closed():
    with io.BytesIO(b"x") as file:
        return file


def cut_short():
    file = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(file, "PNG")
    return file.getvalue()[:200]


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (None, "of type NoneType"),
        ({"image": "a.jpg"}, "of type dict"),
        ([Image.new("RGB", (9, 9)), 3], "at index 1 is of type int"),
        ([[0, 0], [0, 0]], "of type list"),
        (b"", "an empty file"),
        (b"hello", "the photo: not an image"),
        (cut_short(), "cut short"),
        (Image.open(io.BytesIO(cut_short())), "cut short"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        ("absent.jpg", "absent.jpg: No such file"),
        ("a\0.jpg", "null"),
        ("x" * 5000, "too long"),
        ("http://localhost/a.jpg", "downloads no photos"),
        (io.StringIO("x"), "open it with 'rb'"),
        (closed(), "cannot be read"),
        (np.zeros((8, 8, 7)), r"shape \[8 x 8 x 7\]"),
        (np.zeros((0, 8, 3)), "shape"),
        (np.full((8, 8, 3), 200.0), "floats from 0 to 1"),
        (np.full((8, 8, 3), -2.0), "normalisation"),
        (np.full((8, 8, 3), np.nan), "from nan"),
        (np.full((8, 8), "a"), "not numbers"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_photo_raises_our_error(captioner, photo, message):
    with pytest.raises(AttncapError, match=message):
        captioner(photo)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_best": 0}, "n_best"),
        ({"n_best": "many"}, "n_best"),
        ({"beam": 2, "n_best": 3}, "a beam of 2"),
        ({"consensus": 4, "n_best": 5}, "4 draws"),
        ({"beam": 5, "top_p": 0.9}, "exclude each other"),
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"top_k": 0}, "top_k"),
        ({"min_length": 0}, "min_length"),
        ({"min_length": 9, "max_length": 8}, "min_length: 9 is more than max_length, which is 8"),
        ({"prefix": "a Zebra crossing"}, "vocabulary lacks 'zebra', 'crossing'"),
        ({"prefix": "..."}, "holds no words"),
        ({"prefix": "a red", "max_length": 2}, "leave no room"),
    ],
)
def test_a_bad_option_raises_our_error(captioner, photos, options, message):
    with pytest.raises(AttncapError, match=message):
        captioner.caption(photos, **options)


def test_a_bad_model_or_device_raises_our_error(photos):
    for models, device in [([None], "cpu"), ([photos[0]], "cpu"), ([GRID_MODEL], "gpu")]:
        with pytest.raises(AttncapError):
            Captioner(*models, device=device)


def test_a_pickle_needs_no_model_file(photos, tmp_path):
    original = Captioner(copy := shutil.copy(GRID_MODEL, tmp_path / "model"), device="cpu")
    expected = original.caption(photos)
    copy.unlink()
    assert pickle.loads(pickle.dumps(original)).caption(photos) == expected


def test_each_caption_can_have_its_attention_and_probabilities(captioner, photos):
    best_only = captioner.caption(photos, n_best=3, attention=True)
    found = captioner.caption(photos, n_best=3, attention="all")
    for few, every in zip(best_only, found, strict=True):
        assert [caption.attention is None for caption in few] == [False, True, True]
        for caption in every:
            assert caption.attention.words == caption.text.split() == list(caption.words)
            assert len(caption.probabilities) == len(caption.words)
            # The score also counts the end of the caption.
            assert caption.score <= sum(map(math.log, caption.probabilities)) + 1e-4 < 0


def command(*arguments):
    return CliRunner().invoke(main, ["caption", *map(str, arguments)])


def test_the_command_samples_as_python_does(captioner, photos, tmp_path):
    options = {"temperature": 2, "top_k": 9, "top_p": 0.95, "no_repeat_ngram": 1, "seed": 7}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    any_name = shutil.copy(GRID_MODEL, tmp_path / "model.bin")
    rows = json.loads(command(any_name, *photos, *flags, "--json").stdout)
    expected = [best for (best,) in captioner.caption(photos, **options)]
    assert [row["caption"] for row in rows] == [caption.text for caption in expected]
    assert [tuple(row["probabilities"]) for row in rows] == [c.probabilities for c in expected]
    assert captioner(photos, **options | {"seed": 8}) != captioner(photos, **options)


def test_a_prefix_and_lengths_hold_in_the_command_in_python_and_in_the_workflow(captioner, photos):
    options = {"prefix": "A red", "min_length": 14, "max_length": 15}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    texts = [
        row["caption"] for row in json.loads(command(GRID_MODEL, *photos, *flags, "--json").stdout)
    ]
    assert all(text.startswith("a red ") and len(text.split()) in (14, 15) for text in texts)
    assert max(len(text.split()) for text in captioner(photos)) < 14
    assert captioner(photos, **options) == texts

    file = ModelFile.load(GRID_MODEL)
    header, cpu = file.header, torch.device("cpu")
    stores = Extractors(header.members, cpu)(list(map(open_photo, photos)))
    sources, ids = [FeatureSource.of(header.members[0], stores)], range(len(photos))
    models, vocabulary = load_decoders(file, cpu, GRID_MODEL), Vocabulary(header.words)
    assert caption_images(models, sources, ids, vocabulary, captioner.settings(**options)) == texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jpg"], "absent.jpg: no such file"),
        (["modle.bin", "a.jpg"], "modle.bin: no such model file"),
        ([GRID_MODEL], "name a photo"),
        (["a.attention.png"], "not an attention picture"),
        (["a.jpg", "--overwrite"], "needs --sidecars or --output"),
        (["a.jpg", "--sidecars", "--n-best", "2"], "save one caption"),
        ([GRID_MODEL, "a.jpg", "--output", "a.xlsx"], "a.xlsx: --output must end in one of .csv"),
    ],
)
def test_the_command_names_what_is_missing(arguments, message):
    done = command(*arguments)
    assert done.exit_code != 0
    assert message in done.stderr
