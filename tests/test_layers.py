import shutil
import sys

import pytest
from running import run
from shared_data import ROOT


@pytest.mark.parametrize(
    ("file", "line", "broken"),
    [
        ("data/names.py", "", []),
        ("data/names.py", "import attncap.models.decoder", ["up a layer", "cycle"]),
        ("data/names.py", "import attncap.data.image_files", ["cycle"]),
    ],
)
def test_imports_point_down_and_form_no_cycle(tmp_path, file, line, broken):
    copy = shutil.copytree(ROOT / "src" / "attncap", tmp_path / "attncap")
    (copy / file).write_text((copy / file).read_text() + line)
    linter = "from importlinter.cli import lint_imports_command as lint; lint()"
    done = run([sys.executable, "-c", linter, "--config", ROOT / "pyproject.toml"], tmp_path, False)
    assert (done.returncode != 0) == bool(broken), done.stdout
    assert [name for name in ("up a layer", "cycle") if f"{name} BROKEN" in done.stdout] == broken
