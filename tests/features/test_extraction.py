import functools
import http.server
import subprocess
import sys
import threading

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from feature_samples import (
    EXACT_GRID,
    SMALL_GRID,
    example,
    extractor_for,
    picture,
    relative_error,
    write_dataset,
)
from safetensors.torch import save_file
from tiny_detector import write_tiny_detector

from attncap.config.features import GridSettings, RegionSettings, SaliencySettings
from attncap.data.images import load_image
from attncap.errors import ConfigError, InputError
from attncap.features.extractor import build_extractor
from attncap.features.store import FeatureStore
from attncap.stages.features import extract, fetch

EXAMPLES = [example(f"{n}.png") for n in range(7)]
EVERY_NETWORK = [
    SMALL_GRID,
    GridSettings(source="transformers", network="facebook/dinov2-small", image_size=56),
    RegionSettings(source="fixed_boxes", backbone=SMALL_GRID),
    RegionSettings(backbone=SMALL_GRID, detector_size=128),
    SaliencySettings(image_size=56),
]

# A process in which any attempt to reach a network fails the test.
OFFLINE = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from attncap.stages.features import extract, fetch
from attncap.config.features import FeatureSettings
from pathlib import Path
from pydantic import TypeAdapter
folder, *every = Path(sys.argv[1]), *map(TypeAdapter(FeatureSettings).validate_json, sys.argv[2:])
for settings in every:
    fetch(settings, folder / "marker")
for number, settings in enumerate(every):
    extract(settings, folder / "dataset.json", folder / f"{number}.h5", 0, 1, 2, "cpu")
"""


def test_after_fetch_the_stage_needs_no_network_and_gives_each_photos_own_features(tmp_path):
    write_dataset(tmp_path, EXAMPLES)
    for settings in EVERY_NETWORK:
        fetch(settings, tmp_path / "marker")
    arguments = [settings.model_dump_json() for settings in EVERY_NETWORK]
    subprocess.run([sys.executable, "-c", OFFLINE, tmp_path, *arguments], check=True)
    for number, settings in enumerate(EVERY_NETWORK):
        store = FeatureStore([tmp_path / f"{number}.h5"])
        assert store.settings == settings
        for entry in EXAMPLES[::3]:
            (alone,) = extractor_for(settings)([load_image(tmp_path / "images" / entry.file)])
            stored = store.get(entry.id)
            np.testing.assert_array_equal(stored.values, alone.values, settings.describe())
            np.testing.assert_array_equal(stored.boxes, alone.boxes)


@pytest.mark.parametrize("settings", [EXACT_GRID, *EVERY_NETWORK], ids=lambda s: s.describe())
def test_features_depend_on_neither_threads_nor_neighbours(settings):
    extractor, before = extractor_for(settings), torch.get_num_threads()
    results = []
    for threads, neighbours in ((1, []), (2, [picture(1), picture(2, (50, 90))])):
        torch.set_num_threads(threads)
        results.append(extractor([*neighbours, picture(0)])[-1].values)
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    np.testing.assert_array_equal(*results)


def test_shards_cover_the_data_set_once_even_if_some_are_empty(tmp_path):
    dataset = write_dataset(tmp_path, EXAMPLES[:4])
    for count in (3, 5):
        shards = [tmp_path / f"{count}.{shard}.h5" for shard in range(count)]
        for shard, path in enumerate(shards):
            extract(SMALL_GRID, dataset, path, shard, count, device="cpu")
        store = FeatureStore(shards)
        assert len(store) == 4
        assert [store.get(f"{n}.png").size[0] for n in range(4)] == [120, 121, 122, 123]
    with pytest.raises(ConfigError, match="count from 0"):
        extract(SMALL_GRID, dataset, shards[0], 5, 5)


def test_an_unreadable_image_is_named_and_leaves_no_shard(tmp_path):
    dataset = write_dataset(tmp_path, EXAMPLES)
    (tmp_path / "images" / "5.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"5\.png"):
        extract(SMALL_GRID, dataset, tmp_path / "out" / "0.h5", 0, 1, 2, "cpu")
    assert not list((tmp_path / "out").iterdir())


def test_weights_by_address_are_downloaded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "own.safetensors")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/own.safetensors"
        settings = GridSettings(network="test_resnet", weights=address, image_size=64)
        fetch(settings, tmp_path / "marker")
        server.shutdown()
    assert list((tmp_path / "cache").rglob("own.safetensors"))
    local = settings.model_copy(update={"weights": str(tmp_path / "own.safetensors")})
    first, second = (build_extractor(s)([picture(0)])[0].values for s in (settings, local))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "settings",
    [
        RegionSettings(source="imported", files=["a.tsv"]),
        SaliencySettings(source="folder", folder="maps"),
    ],
)
def test_sources_that_cannot_see_a_new_photo_say_so(settings):
    with pytest.raises(ConfigError, match="cannot compute them for a new image"):
        build_extractor(settings)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [*EVERY_NETWORK, "detectron2"], ids=range(6))
def test_cuda_agrees_with_the_cpu_and_with_itself(tmp_path, settings):
    if settings == "detectron2":
        settings = RegionSettings(**write_tiny_detector(tmp_path))
    extract(settings, write_dataset(tmp_path, EXAMPLES), tmp_path / "0.h5", 0, 1, 3, "cuda")
    stored = FeatureStore([tmp_path / "0.h5"]).get("3.png")
    image = load_image(tmp_path / "images" / "3.png")
    np.testing.assert_array_equal(
        stored.values, build_extractor(settings, "cuda")([image])[0].values
    )
    (on_cpu,) = build_extractor(settings, "cpu")([image])
    if settings.source in ("detr", "detectron2"):  # rounding reorders boxes of like confidence
        ours, theirs = (f.values[: f.count].astype(np.float32).mean(0) for f in (stored, on_cpu))
        assert relative_error(ours, theirs) < 0.3
    else:
        assert relative_error(stored.values, on_cpu.values) < 0.15
