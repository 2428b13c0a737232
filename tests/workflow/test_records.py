"""Digests and jobs' records, and what planning reads."""

import os
from pathlib import Path

import pytest
from small_project import plain_job

from attncap.util import digests
from attncap.workflow.job import changes, recording


@pytest.fixture
def reads(monkeypatch):
    found, read = [], digests._read
    monkeypatch.setattr(digests, "_read", lambda path: found.append(path.name) or read(path))
    return found


def test_planning_reads_a_file_only_once_after_its_date_changes(tmp_path, reads):
    photos, job = [tmp_path / f"{n}.jpg" for n in range(5)], plain_job(tmp_path)
    with recording(job):
        for photo in photos:
            photo.write_text(photo.name)
            digests.note(photo)

    def plan():
        digests._states.clear()
        reads.clear()
        return not changes(job), list(reads)

    assert plan() == (True, [])
    os.utime(photos[1], (5, 5))
    assert [plan(), plan()] == [(True, ["1.jpg"]), (True, [])]
    photos[2].unlink()
    assert plan() == (False, [])


@pytest.mark.parametrize("edit", ["add", "change", "rename"])
def test_a_folder_of_maps_counts_by_its_names_and_contents(tmp_path, edit):
    folder, job = tmp_path / "maps", plain_job(tmp_path)
    (folder / "inner").mkdir(parents=True)
    (folder / "inner" / "a").write_text("1")
    (folder / "loop").symlink_to(folder)
    with recording(job):
        digests.note_contents(folder)
    (folder / ".DS_Store").write_text("")
    assert not changes(job)
    if edit == "rename":
        (folder / "inner" / "a").rename(folder / "a")
    else:
        (folder / "inner" / {"add": "b", "change": "a"}[edit]).write_text("22")
    assert changes(job)


def test_a_failed_job_or_a_damaged_record_is_not_current(tmp_path):
    job = plain_job(tmp_path)
    with pytest.raises(ZeroDivisionError), recording(job):
        1 / 0  # noqa: B018
    assert changes(job)
    with recording(job):
        pass
    assert not changes(job)
    job.record_path.write_text('{"format_ver')
    assert changes(job)


def test_only_the_paths_that_were_read_leave_a_key():
    files = dict.fromkeys([str(Path.home() / "w.pth"), "nets/vit/config.json"])
    settings = {"weights": "~/w.pth", "backbone": {"network": "nets/vit", "kind": "net"}, "n": 3}
    expected = {"backbone": {"kind": "net"}, "n": 3}
    assert digests.without_paths(settings, files) == expected
