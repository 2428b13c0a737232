"""Stages that fetch pretrained networks and extract features."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from attncap.config.features import FeatureSettings, RegionSettings, SaliencySettings, describe
from attncap.data.dataset import Dataset, ImageId
from attncap.errors import ConfigError
from attncap.files import write_json
from attncap.progress import progress

if TYPE_CHECKING:
    from attncap.features.store import ImageFeatures

log = logging.getLogger(__name__)


def fetch(settings: FeatureSettings, output: Path) -> None:
    """Download the networks that these settings need, so that `extract` needs no network."""
    from attncap.features.weights import fetch_networks

    fetch_networks(settings)
    write_json(output, {"format_version": 1, "features": describe(settings)})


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
    from attncap.features.store import write_shard

    if not 0 <= shard < shards:
        raise ConfigError(f"there is no shard {shard} among {shards}; they count from 0")
    data = Dataset.load(dataset)
    examples = data.examples[shard::shards]
    if settings.source == "imported":
        # A TSV has no index, so the first shard takes it all and the files are read once.
        examples = data.examples if shard == 0 else []

    def write(items: Iterable[tuple[ImageId, "ImageFeatures"]]) -> None:
        label = f"{settings.kind} {shard + 1}/{shards}"
        with progress(items, label, total=len(examples), unit="image") as counted:
            write_shard(output, settings, counted, len(examples))
        log.info("%s: %d images in %s", describe(settings), len(examples), output)

    if not examples:
        write([])
    elif isinstance(settings, RegionSettings) and settings.source == "imported":
        from attncap.features.imported import read_tsv

        write(read_tsv(settings, examples))
    elif isinstance(settings, SaliencySettings) and settings.source == "folder":
        from attncap.features.maps import read_maps

        write(read_maps(settings, data, examples))
    else:
        from attncap.features.extractors import build_extractor
        from attncap.runtime import job_device

        with job_device(device, jobs_per_gpu) as own_device:
            paths = [data.image_path(example) for example in examples]
            features = build_extractor(settings, own_device).stream(paths, threads)
            write(zip((example.id for example in examples), features, strict=True))
