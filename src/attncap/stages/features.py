"""Stages that fetch pretrained networks and extract features."""

import logging
from collections.abc import Iterable
from pathlib import Path

from attncap.config.features import FeatureSettings
from attncap.data.dataset import Dataset, ImageId
from attncap.errors import ConfigError
from attncap.features.store import ImageFeatures, write_shard
from attncap.util.files import write_json
from attncap.util.progress import progress

log = logging.getLogger(__name__)


def fetch(settings: FeatureSettings, output: Path) -> None:
    """Download the networks that these settings need, so that `extract` needs no network."""
    if not settings.reads_files:
        type(settings).implementation.fetch(settings)
    write_json(output, {"format_version": 1, "features": settings.describe()})


def extract(
    settings: FeatureSettings,
    dataset: Path,
    output: Path,
    shard: int,
    shards: int,
    threads: int = 1,
    device: str = "auto",
    jobs_per_gpu: int = 1,
) -> None:
    """Write shard number `shard` of `shards`, counting from 0."""
    if not 0 <= shard < shards:
        raise ConfigError(f"there is no shard {shard} among {shards}; they count from 0")
    data = Dataset.load(dataset)
    examples = data.examples[shard::shards]
    if settings.in_one_shard:
        examples = data.examples if shard == 0 else []

    def write(items: Iterable[tuple[ImageId, ImageFeatures]]) -> None:
        label = f"{settings.kind} {shard + 1}/{shards}"
        with progress(items, label, total=len(examples), unit="image") as counted:
            write_shard(output, settings, counted, len(examples))
        log.info("%s: %d images in %s", settings.describe(), len(examples), output)

    if not examples:
        write([])
    elif settings.reads_files:
        write(type(settings).implementation(settings, examples, data))
    else:
        from attncap.features.extractor import build_extractor
        from attncap.util.runtime import job_device

        with job_device(device, jobs_per_gpu) as own_device:
            paths = [data.image_path(example) for example in examples]
            features = build_extractor(settings, own_device).stream(paths, threads)
            write(zip((example.id for example in examples), features, strict=True))
