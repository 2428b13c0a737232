import os
import subprocess
import sys

import pytest
from shared_data import ROOT

from attncap.util.runtime import has_onednn

# Trains, and then uses 200 shapes twice. oneDNN prints a line for each kernel that it compiles.
SCRIPT = """
import sys, pathlib, torch, tiny_networks, toy
from attncap.models.language_model import LanguageModelSettings
from attncap.stages.train import train
from attncap.util import runtime

runtime.mkl_wastes_avx512 = lambda: True
folder, settings = pathlib.Path(sys.argv[1]), {"epochs": 1, "batch_images": int(sys.argv[2])}
data, linear = toy.write_data(folder), torch.ops.mkldnn._linear_pointwise
recipe = toy.recipe("soft", settings)
if sys.argv[3] == "language_model":
    model = LanguageModelSettings(network=tiny_networks.language_model(folder / "network"))
    recipe = recipe.model_copy(update={"model": model})
train(recipe=recipe, output=folder / "model", device="cpu", **data)
for turn in ("first", "second"):
    print(turn, flush=True)
    for rows in range(1, 201):
        linear(torch.ones(rows, 64), torch.ones(64, 64), None, "none", [], "")
"""


@pytest.mark.skipif(not has_onednn(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("variant", "batch_images", "compiled_again"),
    [("soft", 99, False), ("soft", 100, True), ("language_model", 4, True)],
)
def test_only_large_batches_and_language_models_keep_few_kernels(
    tmp_path, variant, batch_images, compiled_again
):
    """The toy images have two captions each."""
    environment = {name: value for name, value in os.environ.items() if "CAPACITY" not in name}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, tmp_path, str(batch_images), variant],
        cwd=ROOT / "tests",
        env=environment | {"ONEDNN_VERBOSE": "profile_create"},
        text=True,
    )
    first, second = output.partition("first\n")[2].split("second\n")
    assert "cache_miss" in first and ("cache_miss" in second) == compiled_again
