"""Which files a stage's digest follows, wherever attncap and its libraries are installed."""

import shutil
import sys

import pytest
from running import run

from attncap.config import digest
from attncap.util.source_code import imported_files


def libraries(folder, *names):
    for name in names:
        (folder / f"{name}-1.0.dist-info").mkdir(parents=True)
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "__init__.py").write_text("VERSION = 1\n")
    return folder


@pytest.fixture
def site(tmp_path):
    """attncap beside its libraries, as a wheel leaves it."""
    folder = libraries(tmp_path / "site", "numpy", "torch")
    shutil.copytree(digest.PACKAGE, folder / "attncap")
    return folder


def test_an_installed_attncap_has_the_checkouts_digest(site, monkeypatch):
    in_checkout = digest.code_digest("train")
    monkeypatch.setattr(digest, "PACKAGE", site / "attncap")
    assert digest.code_digest("train") == in_checkout


def test_a_plugin_is_followed_into_its_helpers_but_no_library_on_the_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(libraries(tmp_path / "cluster module", "a_library"))
    for name in ("lab/lab_tools.py", "idea/beside.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path / "lab")
    plugin = tmp_path / "idea" / "plugin.py"
    plugin.write_text("import a_library, absent, beside, json, lab_tools, numpy\n")
    assert [path.name for path in imported_files(plugin)] == ["beside.py", "lab_tools.py"]


def test_a_plugin_is_followed_into_an_installed_attncap(site, tmp_path):
    (tmp_path / "plugin.py").write_text("import attncap.models.layers, torch\n")
    script = (
        "import pathlib, sys; sys.path.insert(0, sys.argv[1]);"
        "from attncap.util.source_code import imported_files;"
        "print(*imported_files(pathlib.Path('plugin.py').resolve()))"
    )
    found = run([sys.executable, "-c", script, site], tmp_path).stdout
    assert found.strip() == str(site / "attncap" / "models" / "layers.py")
