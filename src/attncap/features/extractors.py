"""From settings to the extractor that they describe, and running it over many files."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

from attncap.config.features import FeatureSettings, GridSettings, SaliencySettings, describe
from attncap.data.images import load_image
from attncap.errors import ConfigError
from attncap.features.grids import GridExtractor
from attncap.features.network import Extractor, Prepared
from attncap.features.saliency import DinoSaliency
from attncap.features.store import ImageFeatures

Result = TypeVar("Result")


def build_extractor(settings: FeatureSettings, device: torch.device | str = "cpu") -> Extractor:
    """A callable that turns a sequence of PIL images into a list of `ImageFeatures`."""
    device = torch.device(device)
    if settings.source in ("imported", "folder"):
        raise ConfigError(
            f"the features '{describe(settings)}' were read from files that another tool made "
            f"(source '{settings.source}'), so attncap cannot compute them for a new image"
        )
    if isinstance(settings, GridSettings):
        return GridExtractor(settings, device)
    if isinstance(settings, SaliencySettings):
        return DinoSaliency(settings, device)
    if settings.source == "detectron2":
        from attncap.features.faster_rcnn import FasterRcnnRegions

        return FasterRcnnRegions(settings, device)
    from attncap.features.regions import DetrRegions, FixedBoxes

    return (DetrRegions if settings.source == "detr" else FixedBoxes)(settings, device)


def extract_files(
    extractor: Extractor, paths: Sequence[Path], threads: int = 1
) -> Iterator[ImageFeatures]:
    """The files' features in order, on `threads` threads, with only a few batches in memory.

    On a CPU each thread loads a batch and runs the network on it, so no core waits for another.
    With a GPU one thread feeds it and the others load.
    """

    def load(batch: Sequence[Path]) -> list[Prepared]:
        return [extractor.prepare(load_image(path)) for path in batch]

    size = extractor.batch_size
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        if extractor.device.type == "cpu":
            for features in _in_order(lambda b: extractor.run(load(b)), batches, threads):
                yield from features
        else:
            for prepared in _in_order(load, batches, max(1, threads - 1)):
                yield from extractor.run(prepared)
    finally:
        torch.set_num_threads(torch_threads)


def _in_order(
    work: Callable[[Sequence[Path]], Result], batches: list[Sequence[Path]], threads: int
) -> Iterator[Result]:
    # Executor.map would start every batch at once and keep all their results.
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    pending: deque[Future[Result]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(work, batch))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
