"""Other people's data, which some tests read if a copy lies beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("ATTNCAP_TEST_DATA", ROOT.parent / "shared" / "data"))


def real_data(name):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"needs the real data '{name}'; ATTNCAP_TEST_DATA names its folder")
    return path
