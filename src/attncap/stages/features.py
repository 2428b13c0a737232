"""Stages that fetch pretrained networks and extract features."""

import logging
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from attncap.cache.features import find_or_extract
from attncap.cache.store import Seal, Store
from attncap.config.features import FeatureSettings
from attncap.data.dataset import Dataset, ImageId
from attncap.errors import ConfigError
from attncap.features.provenance import identify
from attncap.features.store import FeatureStore, ImageFeatures, Shard, write_index, write_shard
from attncap.util.digests import file_digest, note, note_contents
from attncap.util.files import write_json
from attncap.util.progress import progress

log = logging.getLogger(__name__)
Item = TypeVar("Item")


def fetch(settings: FeatureSettings, output: Path) -> None:
    """Download the networks that these settings need, so that `extract` needs no network."""
    weights = None if settings.reads_files else identify(settings)[0].model_dump()
    write_json(output, {"format_version": 1, "features": settings.describe(), "weights": weights})


def from_parts(
    settings: FeatureSettings, parts: list[Path], ids: list[ImageId]
) -> Iterator[ImageFeatures]:
    from attncap.features.extractor import derive

    for seal in (Seal.of(pack) for shard in parts for pack in Shard(shard).packs):
        for path in seal.noted if seal else ():  # what shaped a part shapes the whole
            note(Path(path))
    return derive(settings, *(map(FeatureStore([shard]).get, ids) for shard in parts))


def extract(
    settings: FeatureSettings,
    dataset: Path,
    output: Path,
    shard: int,
    shards: int,
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
    store: Store | None = None,
    parts: list[Path] | None = None,
) -> None:
    """Write shard number `shard` of `shards`, counting from 0.

    With a `store`, only the photos that it lacks are extracted, and the shard points into it.
    `parts` are the same shard of each feature set that this one is derived from.
    """
    if not 0 <= shard < shards:
        raise ConfigError(f"there is no shard {shard} among {shards}; they count from 0")
    data = Dataset.load(dataset)
    examples = data.examples[shard::shards]
    if settings.in_one_shard:
        examples = data.examples if shard == 0 else []
    label = f"{output.parent.name} {shard + 1}/{shards}"

    def counted(items: Iterable[Item], total: int) -> Iterator[Item]:
        with progress(items, label, total=total, unit="image") as bar:
            yield from bar

    def extracted(paths: list[Path]) -> Generator[ImageFeatures, None, None]:
        if not paths:
            return
        if parts:
            ids = {data.image_path(example): example.id for example in examples}
            yield from counted(from_parts(settings, parts, [ids[p] for p in paths]), len(paths))
            return
        from attncap.features.extractor import build_extractor
        from attncap.util.runtime import job_device

        with job_device(device, jobs_per_gpu) as chosen:
            features = build_extractor(settings, chosen).stream(paths, threads)
            yield from counted(features, len(paths))

    if settings.reads_files:
        for path in settings.inputs() if examples else []:
            note_contents(path)
        items = type(settings).implementation(settings, examples, data) if examples else []
        write_shard(output, settings, counted(items, len(examples)), len(examples))
    elif store is None:
        paths = [data.image_path(example) for example in examples]
        items = zip((example.id for example in examples), extracted(paths), strict=True)
        write_shard(output, settings, items, len(examples), identify(settings)[0])
    else:
        digests = {e.id: e.digest or file_digest(data.image_path(e)) for e in examples}
        photos = {digests[example.id]: data.image_path(example) for example in examples}
        weights, places = find_or_extract(store, settings, photos, extracted)
        write_index(output, settings, weights, {i: places[photo] for i, photo in digests.items()})
    log.info("%s: %d images in %s", settings.describe(), len(examples), output)
