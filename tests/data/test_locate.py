from pathlib import Path

import pytest
from pydantic import ValidationError

from attncap.config.data import DatasetSettings, SourceSettings, resolve_source
from attncap.data.location import Location, locate
from attncap.errors import ConfigError

DOWNLOADS = Path("downloads")
KARPATHY = DOWNLOADS / "karpathy"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def located(files=(), check=True, **settings):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return locate(DatasetSettings(**settings), DOWNLOADS, check)


def test_without_a_copy_everything_is_downloaded():
    coco = ("karpathy", "coco_train2014", "coco_val2014")
    assert located(name="coco") == Location(KARPATHY / "dataset_coco.json", DOWNLOADS, coco)
    assert located(name="flickr8k").sources == ("karpathy", "flickr8k_images")


@pytest.mark.parametrize(
    ("files", "captions", "sources"),
    [
        (["images/a.jpg", "dataset_flickr8k.json"], "copy/dataset_flickr8k.json", ()),
        (["dataset_flickr8k.json"], "copy/dataset_flickr8k.json", ("flickr8k_images",)),
        (["a.JPG", "Flickr8k.token.txt"], KARPATHY / "dataset_flickr8k.json", ("karpathy",)),
        (
            ["a.jpg", "text/Flickr8k.token.txt", "text/Flickr_8k.testImages.txt"],
            "copy/text/Flickr8k.token.txt",
            (),
        ),
    ],
)
def test_only_what_a_folder_lacks_is_downloaded(files, captions, sources):
    location = located([f"copy/{file}" for file in files], name="flickr8k", folder="copy")
    assert (location.captions, location.sources) == (Path(captions), sources)


@pytest.mark.parametrize("key", ["folder", "images", "captions"])
def test_an_absent_path_matters_only_when_checked(key):
    location = located(check=False, name="coco", **{key: "absent"})
    assert Path("absent") in (location.images, location.captions)
    with pytest.raises(ConfigError, match=f"dataset.{key}: absent does not exist"):
        located(name="coco", **{key: "absent"})


def test_flickr30k_says_where_to_get_its_images_and_where_to_put_them():
    assert located(check=False, name="flickr30k").sources == ("karpathy",)
    with pytest.raises(ConfigError, match=r"illinois\.edu.*downloads/flickr30k_images"):
        located(name="flickr30k")
    location = located(["downloads/flickr30k_images/flickr30k-images/1.jpg"], name="flickr30k")
    assert location.images == DOWNLOADS / "flickr30k_images"


def test_a_custom_data_set_needs_both_parts():
    with pytest.raises(ConfigError, match=r"dataset\.captions"):
        located(["mine/a.jpg"], name="custom", images="mine")
    location = located(["mine/metadata.jsonl"], name="custom", folder="mine")
    assert location == Location(Path("mine/metadata.jsonl"), Path("mine"), ())


def test_a_mirror_keeps_the_checksum_and_a_new_checksum_replaces_it():
    packaged = resolve_source("flickr8k_images")
    mirror = resolve_source("flickr8k_images", SourceSettings(url="http://127.0.0.1/a.zip"))
    assert mirror == packaged.model_copy(update={"url": "http://127.0.0.1/a.zip"})
    assert mirror.md5 and mirror.bytes
    other = resolve_source("flickr8k_images", SourceSettings(sha256="a" * 64))
    assert other == SourceSettings(url=packaged.url, sha256="a" * 64)


def test_an_override_means_the_same_after_a_rule_has_passed_it_on():
    given = SourceSettings(url="http://127.0.0.1/a.zip")
    passed = SourceSettings.model_validate_json(given.model_dump_json())
    assert resolve_source("karpathy", passed) == resolve_source("karpathy", given)


@pytest.mark.parametrize(
    "settings",
    [{"encoding": "klingon"}, {"separator": "::"}, {"splits": {"val": 0.5, "test": 0.5}}],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        DatasetSettings(**settings)
