"""`attncap caption --sidecars` and `--output`, and what other programs make of their files."""

import csv
import hashlib
import itertools
import json
import os
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from pycocotools.coco import COCO
from small_model import GRID_MODEL, scene_photos

from attncap import Captioner
from attncap.cli import main
from attncap.data.captions import read_captions
from attncap.models.file import ModelFile

FILES = ["out.csv", "out.jsonl", "out.json"]
loaded_once = cache(Captioner)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Three photos, each with a caption of its own."""
    photos = scene_photos(tmp_path_factory.mktemp("scenes"))
    texts = loaded_once(GRID_MODEL, device="cpu", plugins=())(photos)
    first, second, third, *_ = dict(zip(texts, photos, strict=True)).items()
    return [first, second, third]


@pytest.fixture(autouse=True)
def make(scenes, tmp_path, monkeypatch):
    """Lays out photos under these names, and gives the caption that each should get."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("attncap.inference.captioner.Captioner", loaded_once)

    def make(*names):
        expected = {}
        for name, (text, photo) in zip(names, itertools.cycle(scenes)):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, name)
            expected[name] = text
        return expected

    return make


def attncap(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def caption(*arguments, model=GRID_MODEL, status=0):
    return attncap("caption", model, *arguments, "--device", "cpu", status=status)


def saved(path):
    images = read_captions(Path(path)).images
    assert all(len(image.captions) == 1 for image in images)
    return {image.file: image.captions[0] for image in images}


def texts():
    return {str(path): path.read_text() for path in Path().rglob("*.txt") if path.is_file()}


def assert_scored_as_equal(predictions, expected, *options):
    Path("references.json").write_text(json.dumps(expected))
    files = ["--references", "references.json", "--predictions", predictions]
    scores = json.loads(attncap("score", *files, *options, "--fast", "--json").stdout)
    assert (scores["images"], scores["ROUGE_L"]) == (len(expected), pytest.approx(1))


@pytest.mark.parametrize("where", [".", *FILES])
def test_score_and_inspect_give_each_photo_its_caption(make, where):
    expected = make("a.jpg", "a.png", "p/a.jpg", "p/7.jpg", 'é, "b" c.PNG', "#1.jpg")
    done = caption(
        ".", Path("a.jpg").absolute(), *(["--sidecars"] if where == "." else ["--output", where])
    )
    assert (done.stdout, done.stderr) == ("", f"Captioned {len(expected)}.\n")
    assert {name.removeprefix("./"): text for name, text in saved(where).items()} == expected
    seen = json.loads(attncap("inspect", where, "--images", ".", "--json").stdout)
    assert (seen["captions"], seen["missing"], seen["notes"]) == (len(expected), [], [])
    assert_scored_as_equal(where, expected)


def test_sidecars_keep_what_people_wrote_unless_asked(make):
    expected = make("a.jpg", "b.jpg", "C.jpg", "d.jpg", "e.jpg")
    mine = {"a.txt": "Mine.", "b.jpg.caption": "Also mine.", "c.TXT": "Café."}
    for name, text in (mine | {"d.txt": " \n"}).items():
        Path(name).write_text(text, "cp1252")
    assert "Skipped 3 " in caption(".", "--sidecars").stderr
    assert {name: Path(name).read_text("cp1252") for name in mine} == mine
    assert texts() == {"a.txt": "Mine."} | {f"{n}.txt": expected[f"{n}.jpg"] + "\n" for n in "de"}
    assert "Captioned 0." in caption(".", "--sidecars").stderr
    caption(".", "--sidecars", "--overwrite")
    assert saved(".") == expected


def test_a_sidecar_that_two_photos_would_share_is_named(make):
    expected = make("a.jpg", "a.png", "b.jpg", "B.JPG", "c.jpg", "c.png")
    Path("a.txt").write_text("Mine.")
    caption("c.png", "--sidecars")  # its twin is not named, but is there
    done = caption(".", "--sidecars", status=1)
    assert "a.png: a.txt may belong to any of a.png, a.jpg" in done.stderr
    assert "b.jpg: b.jpg, B.JPG would share" in done.stderr
    assert texts().keys() == {"a.txt", "c.jpg.txt", "c.png.txt"}
    Path("a.txt").rename("a.jpg.txt")
    caption("a.jpg", "a.png", "--sidecars")
    assert saved(".") == {"a.jpg": "Mine."} | {n: expected[n] for n in ("a.png", "c.jpg", "c.png")}


def test_bad_photos_cost_the_others_nothing(make):
    long = "l" * 250 + ".jpg"
    expected = make(
        "a.jpg", "z.jpg", "blocked.jpg", long, "two\nlines.jpg", os.fsdecode(b"\xff.jpg")
    )
    Path("broken.jpg").write_text("no photo")
    Path("blocked.txt").mkdir()
    done = caption(".", "absent.jpg", "--sidecars", "--output", "out.csv", status=1)
    for cause in (
        "not an image",
        "No such file",
        "Is a directory",
        "too long",
        "lines.jpg",
        "udcff",
    ):
        assert cause in done.stderr
    assert saved("out.csv") == {name: expected[name] for name in ("a.jpg", "z.jpg")}
    assert texts().keys() == {"a.txt", "z.txt"}


@pytest.mark.parametrize("file", FILES)
def test_a_run_killed_in_mid_write_goes_on_from_any_folder(
    make, file, monkeypatch, tmp_path_factory
):
    expected, write = make("p/a.jpg", "p/b.jpg", "p/c.jpg"), Path.write_text
    caption("p", "--output", f"whole-{file}")
    killed = tmp_path_factory.mktemp("copy") / "killed"

    def die_at_the_third(path, text, **options):
        write(path, text[:-20] if "c.jpg" in text else text, **options)
        if "c.jpg" in text:
            if not killed.exists():
                shutil.copytree(".", killed)  # all that a kill at this moment would leave
            raise SystemExit(9)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", die_at_the_third)
        caption("p", "--output", file, status=9)
    assert saved(killed / file).items() < expected.items()
    monkeypatch.chdir(killed / "p")
    rows = json.loads(caption(".", "--output", f"../{file}", "--json").stdout)
    assert "a.jpg" not in [row["image"] for row in rows]
    assert Path("..", file).read_bytes() == Path("..", f"whole-{file}").read_bytes()


@pytest.mark.parametrize("file", FILES)
def test_a_file_keeps_edits_and_never_mixes_models_or_settings(make, file):
    expected = make("a.jpg", "b.jpg", "c.jpg")
    caption("a.jpg", "b.jpg", "--output", file)
    text = Path(file).read_text()
    assert f"model:{hashlib.sha256(GRID_MODEL.read_bytes()).hexdigest()[:12]}|beam:" in text
    # As a spreadsheet or an editor saves it.
    edited = text.replace(f'"{expected["a.jpg"]}"', '"Mine."').strip().replace("\n", "\r\n")
    Path(file).write_bytes(before := edited.encode("utf-8-sig"))
    for options in (["."], ["c.jpg"], ["a.jpg", "--overwrite"]):
        done = caption(*options, "--output", file, "--min-length", "2", status=1)
        assert f"{file}: the caption of" in done.stderr
    assert Path(file).read_bytes() == before

    caption(".", "--output", file)
    assert saved(file) == expected | {"a.jpg": "Mine."}
    caption("a.jpg", "--output", file, "--overwrite")
    assert saved(file) == expected
    caption(".", "--output", file, "--overwrite", "--max-length", "1")
    assert saved(file) == dict.fromkeys(expected, "a")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", "image,caption\na.jpg,A reference.\n"),
        ("a.csv", "image,caption\n"),
        ("a.csv", "image,caption,signature\na.jpg,A dog\n"),
        ("a.csv", 'image,caption,signature\na.jpg,"A d'),
        ("a.csv", "image,caption,signature\na.jpg,Café,x\n"),
        ("a.jsonl", '{"file_name": "a.jpg", "text": "A dog."}\n'),
        ("a.json", '{"images": [], "annotations": []}'),
        ("a.json", '[{"image_id": 1, "caption": "A dog."}]'),
        ("a.json", "[3]"),
    ],
)
def test_a_file_of_another_shape_is_never_replaced(make, file, text):
    make("a.jpg")
    Path(file).write_text(text, "cp1252")
    done = caption("a.jpg", "--output", file, "--overwrite", status=1)
    assert f"{file}: not as --output writes it" in done.stderr
    assert Path(file).read_text("cp1252") == text


def test_what_is_written_during_a_run_is_kept(make, monkeypatch):
    make("a.jpg")
    original = Captioner.caption

    def meanwhile(*arguments, **options):
        for name in ("a.txt", "out.csv"):
            Path(name).write_text("Mine.")
        return original(*arguments, **options)

    monkeypatch.setattr(Captioner, "caption", meanwhile)
    done = caption("a.jpg", "--sidecars", "--output", "out.csv", status=1)
    assert "out.csv: another program changed it" in done.stderr
    assert Path("a.txt").read_text() == Path("out.csv").read_text() == "Mine."


def test_cocos_own_tools_read_the_ids(make):
    names = ["COCO_val2014_000000391895.jpg", "000000000042.jpg", "z/000000000042.png"]
    first, second, _ = make(*names).values()
    assert (
        "same COCO id as ../000000000042.jpg"
        in caption(".", "--output", "r/out.json", status=1).stderr
    )
    coco = COCO()
    coco.dataset = {"info": {}, "images": [{"id": 391895}, {"id": 42}]}
    coco.createIndex()
    found = {id: row["caption"] for id, (row,) in coco.loadRes("r/out.json").imgToAnns.items()}
    assert found == {391895: first, 42: second}
    assert_scored_as_equal("r/out.json", found)


def test_a_spreadsheet_finds_no_formula_and_the_score_is_unchanged(make):
    file = ModelFile.load(GRID_MODEL)
    words = [f"={word}" for word in file.header.words]
    replace(file, header=file.header.model_copy(update={"words": words})).save(
        Path("m.safetensors")
    )
    plain = make("=1+1.jpg", "@a.jpg", "-a.jpg")
    caption(".", "--output", "out.csv", model="m.safetensors")
    cells = [cell for row in csv.reader(Path("out.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell[0] in "=+-@"]
    expected = {name: "=" + text.replace(" ", " =") for name, text in plain.items()}
    assert_scored_as_equal("out.csv", expected, "--tokens", "whitespace")
    assert "the caption of" in caption(".", "--output", "out.csv", status=1).stderr  # another model


def test_attention_pictures_are_neither_captioned_nor_drawn_over(make):
    expected = make("a.jpg", "a.png")
    caption("a.jpg", "--output", "out.csv", "--attention", ".")
    first = Path("a.attention.png").read_bytes()
    caption(".", "a.attention.png", "--output", "out.csv", "--attention", ".")
    assert Path("a.attention.png").read_bytes() == first != Path("a-2.attention.png").read_bytes()
    assert saved("out.csv") == expected == loaded_once(GRID_MODEL, device="cpu", plugins=())(".")


@pytest.mark.parametrize("options", [[], ["--sidecars"]])
def test_a_long_run_shows_its_progress(make, options, monkeypatch):
    make("a.jpg", "c.jpg")
    Path("b.jpg").touch()
    monkeypatch.setattr("tqdm.std.time", itertools.count(step=5.0).__next__)
    monkeypatch.setattr("attncap.inference.captioner.PHOTOS_AT_ONCE", 1)
    done = caption(".", *options, status=1)
    assert all(f"{count}/3" in done.stderr for count in (1, 3))
    assert "captioning" not in done.stdout
