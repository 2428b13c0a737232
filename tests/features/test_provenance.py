"""Which weights an extractor had, and the packs that hold its features."""

import huggingface_hub.constants
import numpy as np
import pytest

from attncap.cache import features as packs
from attncap.cache.store import Store
from attncap.config.features import GridSettings
from attncap.errors import InputError
from attncap.features.provenance import identify, revisions_for
from attncap.features.store import ImageFeatures
from attncap.util.digests import file_digest, without_paths

FIRST, SECOND = "a" * 40, "b" * 40


def test_a_model_goes_back_to_the_hubs_revision_that_it_was_trained_on(tmp_path, monkeypatch):
    def publish(revision):
        folder = tmp_path / "models--own--net"
        (folder / "snapshots" / revision).mkdir(parents=True)
        for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
            (folder / "snapshots" / revision / name).write_text(revision)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs" / "main").write_text(revision)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    settings = GridSettings(source="transformers", network="own/net")
    publish(FIRST)
    weights = identify(settings)[0]
    assert (weights.revisions, revisions_for(settings, weights)) == ({"own/net": FIRST}, {})
    publish(SECOND)
    assert identify(settings)[0].digest != weights.digest
    assert revisions_for(settings, weights) == {"own/net": FIRST}


def test_weights_count_by_their_contents_and_not_their_path(tmp_path):
    def identified(name, contents):
        (tmp_path / name).write_text(contents)
        weights, files = identify(settings := GridSettings(weights=str(tmp_path / name)))
        return weights, without_paths(settings.model_dump(), files)

    weights, key = identified("a.pth", "one")
    assert identified("b.pth", "one") == (weights, key) != identified("a.pth", "other")
    with pytest.raises(InputError, match="not those that this model was trained on"):
        revisions_for(GridSettings(weights=str(tmp_path / "a.pth")), weights)


def test_a_killed_extraction_keeps_its_whole_packs_and_never_stores_a_changed_photo(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(packs, "PHOTOS_IN_A_PACK", 2)
    (tmp_path / "weights.pth").touch()
    settings, photos, asked = GridSettings(weights=str(tmp_path / "weights.pth")), {}, []
    for number in range(5):
        (path := tmp_path / f"{number}.jpg").write_text(str(number))
        photos[file_digest(path)] = path

    def extract(paths):
        asked.append(len(paths))
        yield from (
            ImageFeatures.padded(np.ones((1, 2)), np.ones((1, 4)), 1, (1, 1)) for _ in paths
        )

    path.write_text("changed")
    with pytest.raises(InputError, match=r"4\.jpg: changed during the run"):
        packs.find_or_extract(Store(tmp_path), settings, photos, extract)
    path.write_text("4")
    _, places = packs.find_or_extract(Store(tmp_path), settings, photos, extract)
    assert (asked, len(set(places.values()))) == ([5, 1], 5)
