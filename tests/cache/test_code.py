"""Which files a stage's digest follows, wherever attncap and its libraries are installed."""

import shutil
import sys

import pytest
from running import run

from attncap.cache import code
from attncap.cache.code import Code


def training_code(*roots):
    return Code.of(code.PACKAGE / "stages" / "train.py", *roots)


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
    shutil.copytree(code.PACKAGE, folder / "attncap")
    return folder


def test_an_installed_attncap_has_the_checkouts_digest(site, monkeypatch):
    in_checkout = training_code().digests
    monkeypatch.setattr(code, "PACKAGE", site / "attncap")
    assert training_code().digests == in_checkout


def test_a_plugin_is_followed_into_its_helpers_but_no_library_on_the_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(libraries(tmp_path / "cluster module", "a_library"))
    for name in ("lab/lab_tools.py", "idea/beside.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path / "lab")
    plugin = tmp_path / "idea" / "plugin.py"
    plugin.write_text("import a_library, absent, beside, json, lab_tools, numpy\n")
    assert {p.name for p in Code.of(plugin).files} == {"plugin.py", "beside.py", "lab_tools.py"}


def test_the_packages_above_an_imported_module_count(tmp_path):
    (tmp_path / "lab" / "layers").mkdir(parents=True)
    for name in ("__init__.py", "layers/__init__.py", "layers/gate.py"):
        (tmp_path / "lab" / name).write_text("SCALE = 1\n")
    (plugin := tmp_path / "plugin.py").write_text("import lab.layers.gate\n")
    before = Code.of(plugin)
    assert before.as_it_is_now() is before
    (tmp_path / "lab" / "__init__.py").write_text("SCALE = 2\n")
    after = before.as_it_is_now()
    assert (after.plugins != before.plugins, after.attncap) == (True, before.attncap)
    assert after.edited_since(before) == [tmp_path / "lab" / "__init__.py"]


def test_a_plugin_is_followed_into_an_installed_attncap(site, tmp_path):
    (tmp_path / "plugin.py").write_text("import attncap.models.layers, torch\n")
    script = (
        "import pathlib, sys; sys.path.insert(0, sys.argv[1]);"
        "from attncap.cache.code import Code;"
        "print(*Code.of(pathlib.Path('plugin.py').resolve()).files, sep='\\n')"
    )
    found = run([sys.executable, "-c", script, site], tmp_path).stdout.splitlines()
    assert str(site / "attncap" / "models" / "layers.py") in found
    assert not [path for path in found if "torch" in path.removeprefix(str(tmp_path))]


def test_every_exemption_from_the_digests_exists():
    assert all(list(code.PACKAGE.glob(pattern)) for pattern in code.EXEMPT)


@pytest.mark.parametrize(
    ("file", "old", "new", "rerun"),
    [
        ("models/updown.py", "# The language LSTM reads", "# It reads", set()),
        ("models/updown.py", "Anderson et al.'s", "The", set()),
        ("training/batches.py", "epoch: int)", "epoch: float)", set()),
        ("data/vocabulary.py", "no word occurs", "not one word occurs", set()),
        ("metrics/java.py", "-Xmx2G", "-Xmx3G", set()),
        ("report/plots.py", "import", "import os; import", set()),
        ("models/updown.py", "m.tanh()", "m", {"updown"}),
        ("models/arnet.py", ".square()", ".abs()", {"updown"}),
        ("models/layers.py", ".relu()", ".tanh()", {"updown", "transformer"}),
        ("models/inputs.py", "numpy(values)", "numpy(-values)", {"updown", "transformer"}),
        ("training/starting.py", "shape, seed)", "shape, seed + 1)", {"updown", "transformer"}),
        ("training/optimisation.py", "share = 1.0", "share = 0.5", {"updown", "transformer"}),
    ],
)
def test_only_code_that_decides_a_model_retrains_it(file, old, new, rerun, tmp_path, monkeypatch):
    def digest(family):
        return training_code(code.PACKAGE / "models" / f"{family}.py").attncap

    before = {family: digest(family) for family in ("updown", "transformer")}
    copy = shutil.copytree(code.PACKAGE, tmp_path / "attncap")
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new, 1))
    monkeypatch.setattr(code, "PACKAGE", copy)
    assert {f for f, was in before.items() if digest(f) != was} == rerun
