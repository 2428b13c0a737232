import os
import shutil
import tempfile

import pytest

# The suite runs one process on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A job with more threads would spin on a core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Files that tests serve stay out of the user's cache. The hub reads this once, on import.
ASSETS = tempfile.TemporaryDirectory(prefix="assets")
os.environ["HF_ASSETS_CACHE"] = ASSETS.name

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def pytest_collection_modifyitems(items):
    """The files that run Snakemake go first, so that no core is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("workflow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def fast_at_any_size(monkeypatch):
    """Toy sizes would stay on the plain paths."""
    monkeypatch.setattr("attncap.models.ops.switch.WORTHWHILE_FROM", 0)


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not program:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)
