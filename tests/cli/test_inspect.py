import json
import subprocess
import sys
from typing import get_args

import pytest
from click.testing import CliRunner
from PIL import Image

from attncap.cli import inspect
from attncap.config.data import CaptionFormat, CaptionOptions

TABLE = "Photo;Caption;Split\na.jpg;A café;train\na.jpg;A red café door;train\nb.jpg;A dog;test\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "c.csv").write_bytes((TABLE + "c.jpg;A cat;test\n").encode("cp1252"))
    return tmp_path / "c.csv"


def attncap(*arguments):
    command = [sys.executable, "-m", "attncap", "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_json_alone_goes_to_standard_output(table):
    result = attncap(table, "--json")
    facts = json.loads(result.stdout)
    assert (facts["images"], facts["captions"], facts["vocabulary"]) == (3, 4, 6)
    assert facts["sample"] == ["A café", "A red café door", "A dog", "A cat"]
    assert (facts["format"], facts["encoding"], facts["separator"]) == ("table", "cp1252", ";")
    assert facts["columns"] == {"image": ["Photo"], "caption": ["Caption"], "split": ["Split"]}
    assert facts["words_per_caption"] == {"min": 2, "mean": 2.5, "max": 4}
    assert facts["splits"] == {"train": 1, "test": 2}
    assert "read as cp1252" in result.stderr


def test_missing_and_unreadable_images_are_named(table, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_text("not a picture")
    result = CliRunner().invoke(inspect.command, [str(table), "--images", str(tmp_path)])
    assert result.exit_code == 1
    assert "Missing     c.jpg\nUnreadable  b.jpg: not an image" in result.output


@pytest.mark.parametrize(
    ("option", "message"),
    [("--caption-column=Text", "Photo, Caption, Split"), ("--encoding=rot13", "not a text enc")],
)
def test_bad_input_gets_a_message_and_no_traceback(table, option, message):
    result = attncap(table, option, "--json")
    assert result.returncode != 0 and result.stdout == ""
    assert message in result.stderr and "Traceback" not in result.stderr


def test_the_options_are_those_of_the_config():
    options = {parameter.name: parameter for parameter in inspect.command.params}
    assert set(CaptionOptions.model_fields) <= set(options)
    assert tuple(options["format"].type.choices) == get_args(CaptionFormat)


def test_help_imports_nothing_heavy():
    code = "import sys, attncap.cli.inspect; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "numpy", "PIL", "torch", "tqdm"} & set(loaded)
