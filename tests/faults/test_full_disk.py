"""A limit on the size of files stands in for a full disk."""

import errno
import os
import re
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import toy
from running import run

from attncap.cache.usage import stored_items
from attncap.cli.watch import run_quietly
from attncap.config.features import GridSettings
from attncap.features.store import ImageFeatures, write_shard
from attncap.stages.__main__ import main
from attncap.util import files
from attncap.util.files import atomic_path, write_text


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def save_tensor(path):
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        torch.save(torch.zeros(100_000), file)


def images(count):
    image = ImageFeatures(np.ones((49, 1024)), np.ones((49, 4)), 49, (8, 8), (7, 7))
    return ((number, image) for number in range(count))


@pytest.mark.parametrize("size", [0, 5000, 150_000])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_text(path, "a" * 200_000),
        save_tensor,
        lambda path: write_shard(path, GridSettings(), images(2)),
    ],
    ids=["text", "checkpoint", "shard"],
)
def test_the_error_names_the_file_and_the_old_one_stays(write, size, tmp_path):
    (path := tmp_path / "result").write_text("old")
    with pytest.raises(OSError) as caught, room_for(size):
        write(path)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_extraction_stops_soon_after_the_disk_fills(tmp_path):
    items = images(1000)
    with pytest.raises(OSError), room_for(150_000):
        write_shard(tmp_path / "0.h5", GridSettings(), items, 1000)
    assert len(list(items)) > 990


def test_a_stage_says_so_in_one_line(tmp_path, capsys):
    data, output = toy.write_data(tmp_path), tmp_path / "model.safetensors"
    arguments = ["train.train", "--recipe", toy.recipe("soft", {"epochs": 1}).model_dump_json()]
    arguments += ["--dataset", data["dataset"], "--features", *data["features"], "--output", output]
    for minutes, file in {"5": r"\.safetensors", "0": r"\.checkpoint"}.items():
        with room_for(5000):
            assert main([*map(str, arguments), "--checkpoint-minutes", minutes]) == 1
        last = capsys.readouterr().err.splitlines()[-1]
        assert re.fullmatch(rf"Error: {tmp_path}.*{file}: File too large", last)


def test_a_run_whose_logs_found_no_room_still_names_the_cause(tmp_path):
    with pytest.raises(OSError) as caught, room_for(0):
        run_quietly(["false"], tmp_path / "logs" / "snakemake.log", "mine", tmp_path)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "logs"))


def test_what_a_killed_writer_left_goes_and_a_live_writers_stays(tmp_path):
    killed = (
        "import os, pathlib; from attncap.util.files import atomic_path\n"
        "with atomic_path(pathlib.Path('0.h5')) as part: part.touch(); os.kill(os.getpid(), 9)"
    )
    run([sys.executable, "-c", killed], tmp_path, check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as live:
        hours_idle = {
            f".1.h5.{files._HOST}-{live.pid}.partial": 9,
            ".2.h5.0a0a0a0a-7.partial": 0.5,  # of another host
            ".3.h5.0a0a0a0a-7.partial": 2,
            ".4.h5.7.partial": 2,  # of release 0.1
            "download.zip.partial": 9,
        }
        for name, hours in hours_idle.items():
            (tmp_path / name).touch()
            os.utime(tmp_path / name, (0, time.time() - 3600 * hours))
        kept = {name for name in hours_idle if not name.startswith((".3", ".4"))}
        write_text(tmp_path / "0.h5", "whole")
    assert {file.name for file in tmp_path.iterdir()} == {"0.h5", *kept}


def test_the_store_offers_to_free_what_a_killed_extraction_left(tmp_path):
    (folder := tmp_path / "store" / "features" / "key").mkdir(parents=True)
    (folder / f".a.pack.{files._HOST}-{os.getpid()}.partial").touch()
    (left := folder / f".b.pack.{files._HOST}-999999999.partial").touch()
    assert [(item.path, item.users) for item in stored_items(tmp_path)] == [(left, [])]
