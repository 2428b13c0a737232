import hashlib
import random
import shutil
import stat
import zipfile
from types import SimpleNamespace

import pytest
from coco_archives import build_archives, serve

from attncap.config.data import DatasetSettings, SourceSettings
from attncap.data import download as download_module
from attncap.data.archives import unpack
from attncap.data.dataset import Dataset
from attncap.data.download import fetch
from attncap.data.location import locate
from attncap.errors import InputError
from attncap.stages.data import download, prepare

DATA = random.Random(0).randbytes(1 << 20)
CHECKED = {"size": len(DATA), "sha256": hashlib.sha256(DATA).hexdigest()}
HALF = f"bytes={len(DATA) // 2}-"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(download_module, "time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def server(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "file.bin").write_bytes(DATA)
    with serve(tmp_path / "site") as running:
        yield running


@pytest.fixture
def target(tmp_path):
    return tmp_path / "downloads" / "file.bin"


def ranges(server):
    return [asked for _, asked in server.requests]


def visible(folder):
    return sorted(p.name for p in folder.iterdir() if not p.name.startswith("."))


def leave_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


@pytest.mark.parametrize(
    ("faults", "asked"),
    [
        ([], [None]),
        (["drop"], [None, HALF]),
        (["no_length"], [None, HALF]),
        (["drop", "ignore_range"], [None, HALF]),
        ([503, 503, "drop", 429], [None, None, None, HALF, HALF]),
        (["drop", 416], [None, HALF, None]),
    ],
)
def test_a_download_survives(server, target, faults, asked):
    server.faults += faults
    assert fetch(server.url("file.bin"), target, **CHECKED).read_bytes() == DATA
    assert ranges(server) == asked
    assert visible(target.parent) == ["file.bin"]


def test_failures_that_gain_ground_do_not_count(server, target):
    server.faults += ["drop"] * 3
    assert fetch(server.url("file.bin"), target, attempts=1).read_bytes() == DATA


def test_a_later_call_resumes_what_an_earlier_one_gave_up(server, target, pauses):
    server.faults += ["drop", 503, 503, 503]
    with pytest.raises(InputError, match=r"gave up after 3 attempts.*503"):
        fetch(server.url("file.bin"), target, attempts=3, **CHECKED)
    assert pauses == [1, 1, 2]
    assert visible(target.parent) == ["file.bin.partial"]
    assert fetch(server.url("file.bin"), target, **CHECKED).read_bytes() == DATA
    assert ranges(server)[-1] == HALF


def test_two_versions_of_a_file_are_never_spliced(server, target):
    server.faults += ["drop", 503]
    with pytest.raises(InputError):
        fetch(server.url("file.bin"), target, attempts=1)
    (server.folder / "file.bin").write_bytes(DATA[::-1])
    assert fetch(server.url("file.bin"), target).read_bytes() == DATA[::-1]


@pytest.mark.parametrize(
    ("faults", "expected", "message"),
    [
        ([], {"sha256": "0" * 64}, "sha256 checksum is"),
        ([], {"md5": "0" * 32}, "md5 checksum is"),
        ([], {"size": 5}, "1,048,576 bytes where 5 are expected"),
        (["html"], CHECKED, "web page"),
        (["html"], {}, "web page"),
        ([404], {}, "404"),
    ],
)
def test_a_wrong_file_is_refused_and_leaves_nothing(server, target, faults, expected, message):
    server.faults += faults
    with pytest.raises(InputError, match=message):
        fetch(server.url("file.bin"), target, **expected)
    assert visible(target.parent) == []
    assert len(server.requests) == 1


def test_a_login_page_does_not_cost_the_part_already_fetched(server, target):
    server.faults += ["drop", "html"]
    with pytest.raises(InputError, match="web page"):
        fetch(server.url("file.bin"), target, **CHECKED)
    assert fetch(server.url("file.bin"), target, **CHECKED).read_bytes() == DATA
    assert ranges(server)[-1] == HALF


def test_a_password_in_the_address_is_not_repeated(server, target):
    with pytest.raises(InputError) as refused:
        fetch(server.url("absent").replace("//", "//me:secret@"), target)
    assert "secret" not in str(refused.value)


def test_a_file_that_is_there_is_verified_and_never_changed(server, target):
    target.parent.mkdir()
    target.write_bytes(DATA)
    fetch(server.url("file.bin"), target, **CHECKED)
    target.write_bytes(DATA[::-1])
    with pytest.raises(InputError, match="checksum"):
        fetch(server.url("file.bin"), target, **CHECKED)
    assert target.read_bytes() == DATA[::-1]
    assert server.requests == []


def test_room_for_the_archive_and_its_contents_is_checked_first(server, tmp_path, monkeypatch):
    leave_free(monkeypatch, len(DATA) * 3 // 2)
    source = SourceSettings(**server.source("file.bin"))
    with pytest.raises(InputError, match=r"needs 2 MB, but only"):
        download("karpathy", tmp_path / "downloads" / "karpathy", source)
    assert server.requests == []


def test_an_archive_too_large_for_the_disk_is_not_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(5_000_000))
    leave_free(monkeypatch, 1_000_000)
    with pytest.raises(InputError, match="needs 5 MB, but only 1 MB"):
        unpack(tmp_path / "a.zip", tmp_path / "out")


@pytest.mark.parametrize("entry", ["../out.txt", "a/../../out.txt", "..\\out.txt", "ROOT", "LINK"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, entry):
    member = zipfile.ZipInfo(str(tmp_path / "out.txt") if entry == "ROOT" else entry)
    if entry == "LINK":
        member.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("harmless.txt", "text")
        archive.writestr(member, "..")
    with pytest.raises(InputError, match="outside its folder"):
        unpack(tmp_path / "a.zip", tmp_path / "unpacked")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_damaged_archive_leaves_no_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("first.txt", "sound")
        archive.writestr("second.txt", "content")
    data = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(data.replace(b"content", b"damaged"))
    with pytest.raises(InputError, match=r"a\.zip: not a readable zip archive"):
        unpack(tmp_path / "a.zip", tmp_path / "unpacked")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_folder_that_the_user_filled_is_left_alone(server, tmp_path):
    (tmp_path / "karpathy").mkdir()
    (tmp_path / "karpathy" / "mine.json").write_text("{}")
    download("karpathy", tmp_path / "karpathy", SourceSettings(**server.source("file.bin")))
    assert visible(tmp_path / "karpathy") == ["mine.json"]
    assert server.requests == []


def test_coco_goes_from_its_archives_to_a_data_set(server, tmp_path):
    build_archives(server.folder)
    server.faults += [503, "drop"]
    settings, downloads = DatasetSettings(name="coco"), tmp_path / "downloads"
    location = locate(settings, downloads, check=True)
    for name in location.sources:
        download(name, downloads / name, SourceSettings(**server.coco_sources()[name]))
    prepare(settings, location.captions, location.images, tmp_path / "dataset.json")

    dataset = Dataset.load(tmp_path / "dataset.json")
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [16, 4, 4]
    assert [(example.id, example.file) for example in dataset.examples[:2]] == [
        (9, "coco_train2014/train2014/COCO_train2014_000000000009.jpg"),
        (26, "coco_val2014/val2014/COCO_val2014_000000000026.jpg"),
    ]
