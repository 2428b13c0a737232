import json
import random
from collections import Counter

import pytest
from PIL import Image
from shared_data import real_data

from attncap.config.data import DatasetSettings, SplitSettings
from attncap.data.dataset import Dataset, load_captions
from attncap.data.image_files import find_images
from attncap.data.splits import draw_splits
from attncap.errors import InputError
from attncap.stages.data import prepare
from attncap.stages.outside import take

SPLITS = ["train", "restval", "val", "test", "train", "test"]


def add_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.Random(name).randbytes(32 * 32)
        Image.frombytes("L", (32, 32), pixels).save(folder / name, "JPEG")


def karpathy(folder, splits=SPLITS, names=None):
    names = names or [f"{number}.jpg" for number in range(len(splits))]
    add_images(folder / "images", *names)
    sentences = [
        {"raw": f"A man's T-shirt, no. {n}.", "tokens": ["mans", "tshirt"]} for n in range(7)
    ]
    images = [
        {"filename": name, "split": split, "sentences": sentences}
        for name, split in zip(names, splits, strict=True)
    ]
    (folder / "captions.json").write_text(json.dumps({"images": images}))
    return folder / "captions.json"


@pytest.fixture
def run(tmp_path):
    def run(captions, images=tmp_path, **settings):
        output = tmp_path / "out" / "dataset.json"
        prepare(DatasetSettings(name="custom", **settings), captions, images, output, threads=2)
        return Dataset.load(output)

    return run


def sizes(dataset):
    return [len(dataset.split(name)) for name in ("train", "val", "test")]


def test_restval_trains_and_all_references_stay_as_written(tmp_path, run):
    dataset = run(karpathy(tmp_path))
    assert [e.id for e in dataset.split("train")] == ["0.jpg", "1.jpg", "4.jpg"]
    example = dataset.split("test")[0]
    assert example.references == [f"A man's T-shirt, no. {n}." for n in range(7)]
    assert example.tokenised == ["mans tshirt"] * 7
    assert dataset.image_path(example) == tmp_path / "images" / "3.jpg"


def test_a_table_is_tokenised_and_split(tmp_path, run, monkeypatch):
    add_images(tmp_path / "photos", *(f"{n}.jpg" for n in range(20)))
    rows = "".join(f"{n}.jpg,The Café isn't open.\n" for n in range(20))
    (tmp_path / "c.csv").write_text("image,caption\n" + rows, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    dataset = run(tmp_path / "c.csv", (tmp_path / "photos").relative_to(tmp_path))
    assert sizes(dataset) == [16, 2, 2]
    assert dataset.examples[0].tokenised == ["the café is n't open"]
    assert dataset.image_folder == tmp_path / "photos"


@pytest.mark.parametrize("second", ["0.jpg", "./0.jpg"])
def test_one_image_in_two_splits_is_refused_by_name(tmp_path, run, second):
    captions = karpathy(tmp_path, ["train", "val", "test"], ["0.jpg", "1.jpg", second])
    with pytest.raises(InputError, match=r"0\.jpg.*train.*test"):
        run(captions)


@pytest.mark.parametrize("check", ["decode", "quick"])
def test_every_bad_image_is_named_or_skipped_on_record(tmp_path, run, check):
    captions = karpathy(tmp_path)
    cut = tmp_path / "images" / "5.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    (tmp_path / "images" / "0.jpg").unlink()
    with pytest.raises(InputError, match=r"(?s)0\.jpg: missing.*5\.jpg: damaged.*skip_bad_images"):
        run(captions, image_check=check)
    assert not (tmp_path / "out").exists()

    assert sizes(run(captions, image_check=check, skip_bad_images=True)) == [2, 1, 1]
    record = tmp_path / "out" / "dataset.skipped.json"
    assert [row["image"] for row in json.loads(record.read_text())["skipped"]] == ["0.jpg", "5.jpg"]
    assert sizes(run(karpathy(tmp_path))) == [3, 1, 2]
    assert not record.exists()


def test_damage_that_the_quick_check_misses_is_skipped_too(tmp_path, run):
    captions, photo = karpathy(tmp_path), tmp_path / "images" / "5.jpg"
    data = bytearray(photo.read_bytes())
    data[data.index(b"\xff\xc4") + 4] = 0xFF  # a Huffman table's number
    photo.write_bytes(data)
    assert find_images(photo.parent, [photo.name], "quick")[0].problem is None
    assert sizes(run(captions, image_check="quick", skip_bad_images=True)) == [3, 1, 1]


def test_skipping_cannot_empty_a_split(tmp_path, run):
    captions = karpathy(tmp_path)
    (tmp_path / "images" / "2.jpg").unlink()
    with pytest.raises(InputError, match="left in the val split"):
        run(captions, skip_bad_images=True)


def test_the_wrong_folder_gets_one_line(tmp_path, run):
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"other: none of the 6 images"):
        run(karpathy(tmp_path), tmp_path / "other")


@pytest.mark.parametrize("with_lists", [True, False])
def test_flickr8ks_caption_without_an_image_is_left_out_and_counted(
    tmp_path, run, caplog, with_lists
):
    names = ["a.jpg", "b.jpg", "c.jpg"]
    add_images(tmp_path / "Flicker8k_Dataset", *names)
    stray = "2258277193_586949ec62.jpg.1"
    lines = [f"{name}#{n}\tA dog ." for name in [*names, stray] for n in range(5)]
    (tmp_path / "Flickr8k.token.txt").write_text("\n".join(lines))
    for name, split in zip(names, ("train", "dev", "test"), strict=True):
        if with_lists:
            (tmp_path / f"Flickr_8k.{split}Images.txt").write_text(name + "\n")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    dataset = run(tmp_path / "Flickr8k.token.txt")
    assert sizes(dataset) == [1, 1, 1]
    assert not with_lists or [e.split for e in dataset.examples] == ["train", "val", "test"]
    assert f"5 captions of 1 image in no split: {stray}" in caplog.text
    untouched = [path for path in tmp_path.rglob("*") if "out" not in path.parts]
    assert {path: path.stat().st_mtime_ns for path in untouched} == before


@pytest.mark.parametrize(
    ("name", "files", "found"),
    [
        ("a.jpg", ["a.jpg", "images/a.jpg"], "a.jpg"),
        ("a.jpg", ["flickr30k-images/a.jpg", "__MACOSX/a.jpg"], "flickr30k-images/a.jpg"),
        ("val2014/a.jpg", ["x/val2014/a.jpg", "x/train2014/a.jpg"], "x/val2014/a.jpg"),
        ("val2014/a.jpg", ["images/a.jpg"], "images/a.jpg"),
        ("C:\\Users\\me\\a.jpg", ["a.jpg"], "a.jpg"),
        ("a.jpg", ["sub/A.JPG"], "sub/A.JPG"),
        ("é.jpg", ["sub/e\u0301.jpg"], "sub/e\u0301.jpg"),
        ("a", ["a.jpeg"], "a.jpeg"),
        ("42", ["val2014/COCO_val2014_000000000042.jpg"], "val2014/COCO_val2014_000000000042.jpg"),
        ("42", ["042.jpg", "42.jpg"], "42.jpg"),
        ("cats/1.jpg", ["dogs/1.jpg"], None),
        ("train/images/1.jpg", ["test/images/1.jpg"], None),
        ("train2014/1.jpg", ["val2014/1.jpg"], None),
        ("1.jpg", ["cats/1.jpg", "dogs/1.jpg"], None),
        ("1.jpg", ["01.jpg", "1.png"], None),
        ("../outside.jpg", ["../outside.jpg", "a.jpg"], None),
    ],
)
def test_an_image_is_found_in_any_usual_layout_but_never_guessed(tmp_path, name, files, found):
    add_images(tmp_path / "folder", *files)
    (tmp_path / "folder" / "loop").symlink_to(tmp_path / "folder")
    [image] = find_images(tmp_path / "folder", [name])
    assert (image.file, image.problem is None) == (found, found is not None)


def unsplit(count):
    return {f"{n}.jpg": "train" for n in range(count)}


@pytest.mark.parametrize(("count", "held_out"), [(3, 1), (12, 2), (300, 30), (60_000, 5000)])
def test_seeded_splits_suit_any_size(count, held_out):
    found = Counter(draw_splits(unsplit(count), SplitSettings()).values())
    assert found == {"train": count - 2 * held_out, "val": held_out, "test": held_out}


def test_seeded_splits_follow_the_seed_and_not_the_order():
    images = unsplit(100)
    first = draw_splits(images, SplitSettings())
    assert draw_splits(dict(reversed(images.items())), SplitSettings()) == first
    assert draw_splits(images, SplitSettings(seed=1)) != first
    with pytest.raises(InputError, match="2 different images are too few"):
        draw_splits(unsplit(2), SplitSettings())


@pytest.mark.parametrize("folder", ["photos/", "C:\\Users\\ann\\"])
def test_seeded_splits_stay_when_the_names_gain_a_folder(folder):
    moved = {folder + name: split for name, split in unsplit(100).items()}
    first, second = (draw_splits(images, SplitSettings()) for images in (unsplit(100), moved))
    assert list(first.values()) == list(second.values())


def test_a_lacking_split_is_drawn_from_the_training_images():
    images = unsplit(120) | dict.fromkeys(unsplit(20), "test")
    splits = draw_splits(images, SplitSettings())
    assert Counter(splits.values()) == {"train": 90, "val": 10, "test": 20}
    assert all(splits[image] == "test" for image in unsplit(20))


def test_flickr8k_has_its_published_splits(run):
    folder = real_data("flickr8k")
    dataset = run(folder / "dataset_flickr8k.json", folder, image_check="quick")
    assert sizes(dataset) == [6000, 1000, 1000]
    listed = (folder / "Flickr_8k.testImages.txt").read_text().split()
    assert {example.id for example in dataset.split("test")} == set(listed)


def test_a_list_limits_the_data_set_and_the_other_images_need_not_exist(run, tmp_path):
    names = [f"COCO_val2014_{number:012}.jpg" for number in range(6)]
    captions, listing = karpathy(tmp_path, names=names), tmp_path / "ids.txt"
    (tmp_path / "images" / names[4]).unlink()
    listing.write_text(f"3\r\n 0 \r\n\r\n{names[2]}\r\n3\r\n", encoding="utf-8-sig")
    kept = [(example.file, example.split) for example in run(captions, only=listing).examples]
    assert kept == [(f"images/{names[n]}", SPLITS[n]) for n in (0, 2, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id\n2\n77\n", r"2 of its 3 names are of no captioned image: id \(line 1\), 77"),
        ("2\n1\n", r"line 2: '1' could mean 1\.jpg or 1\.png"),
        ("\n", "it names no image"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(run, tmp_path, text, cause):
    captions = karpathy(tmp_path, names=["1.jpg", "1.png", "2.jpg", "3.jpg", "4.jpg", "5.jpg"])
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=rf"ids\.txt.*{cause}"):
        run(captions, only=tmp_path / "ids.txt")


def test_another_systems_imgids_are_not_taken_for_numeric_file_names(tmp_path, run):
    captions = karpathy(
        tmp_path, ["train", "val", "test", "test"], [f"{n}.jpg" for n in (1, 2, 3, 4)]
    )
    stored = json.loads(captions.read_text())
    stored["images"] = [image | {"imgid": n} for n, image in enumerate(stored["images"])]
    captions.write_text(json.dumps(stored))
    run(captions)
    (theirs := tmp_path / "theirs.json").write_text('{"2": "the third", "3": "the fourth"}')
    take(theirs, tmp_path / "out" / "dataset.json", tmp_path / "taken.json", tmp_path / "run.json")
    assert load_captions(tmp_path / "taken.json") == [
        ("3.jpg", "the third"),
        ("4.jpg", "the fourth"),
    ]
