"""What every extractor shares: batching and threading that do not affect an image's features.

Kernels round differently for different shapes and numbers of threads. So every batch has the same
shape and runs on one thread, and a photo captioned alone gets what the workflow stored.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from attncap.config.features import FeatureSettings
from attncap.data.images import use_image
from attncap.errors import ConfigError
from attncap.features.network import Network
from attncap.features.store import ImageFeatures
from attncap.util.runtime import one_thread

_Batch = Sequence[Image.Image | Path]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Prepared:
    """An image resized for each of an extractor's networks, or as it is if there are none."""

    size: tuple[int, int]  # the original's width and height
    pixels: tuple[np.ndarray, ...]  # [H, W, 3] uint8
    parts: tuple["Prepared", ...] = ()  # for each part of a derived feature set


class Extractor(ABC):
    """Turns images into features. `prepare` needs no device, so loader threads can do it."""

    def __init__(self, settings: Any, device: torch.device, *networks: Network) -> None:
        self.settings, self.device, self.networks = settings, device, networks
        self.batch_size = 1
        if networks:
            # In images of 224 x 224. On a CPU, larger batches fall out of the cache.
            mixed = all(network.dtype != torch.float32 for network in networks)
            images = 64 if device.type == "cuda" else 4 if mixed else 1
            side = max(network.inputs.side for network in networks)
            self.batch_size = max(1, min(64, images * 224**2 // side**2))

    @staticmethod  # noqa: B027
    def fetch(settings: Any) -> None:
        """Put on disk whatever must be downloaded, since extraction may have no network."""

    def __call__(self, images: Sequence[Image.Image]) -> list[ImageFeatures]:
        return list(self.stream(images, torch.get_num_threads()))

    def stream(self, images: _Batch, threads: int) -> Iterator[ImageFeatures]:
        """The features of images or files in order, with only a few batches in memory.

        On a CPU each thread loads a batch and runs the network on it, so no core waits for another.
        With a GPU one thread feeds it and the others load.
        """
        batches = _in_batches(images, self.batch_size)
        with one_thread():
            if self.device.type == "cpu":
                for features in _in_order(lambda b: self._run(self._load(b)), batches, threads):
                    yield from features
            else:
                for prepared in _in_order(self._load, batches, max(1, threads - 1)):
                    yield from self._run(prepared)

    def prepare(self, image: Image.Image) -> Prepared:
        resized = tuple(network.resize(image) for network in self.networks)
        return Prepared(image.size, resized or (np.asarray(image),))

    @abstractmethod
    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]: ...

    def _load(self, batch: _Batch) -> list[Prepared]:
        return [
            use_image(image, self.prepare)
            if isinstance(image, Path)
            else self.prepare(image if image.mode == "RGB" else image.convert("RGB"))
            for image in batch
        ]

    @torch.inference_mode()
    def _run(self, batch: list[Prepared]) -> list[ImageFeatures]:
        return self.compute(batch + batch[-1:] * (self.batch_size - len(batch)))[: len(batch)]


class Derived(Extractor):
    """A derived feature set with all its parts. The workflow stores the parts instead."""

    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.parts = [build_extractor(part, device) for part in settings.parts().values()]
        self.batch_size = max(part.batch_size for part in self.parts)

    def prepare(self, image: Image.Image) -> Prepared:
        return Prepared(image.size, (), tuple(part.prepare(image) for part in self.parts))

    def compute(self, batch: list[Prepared]) -> list[ImageFeatures]:
        found = []
        for n, part in enumerate(self.parts):
            batches = _in_batches([image.parts[n] for image in batch], part.batch_size)
            found.append([features for each in batches for features in part._run(each)])
        return list(derive(self.settings, *found))


def derive(settings: FeatureSettings, *parts: Iterable[ImageFeatures]) -> Iterator[ImageFeatures]:
    """Each image's features from those of `settings.parts()`."""
    for of_image in zip(*parts, strict=True):
        with one_thread():
            features = type(settings).implementation(settings, *of_image)
        yield features


def build_extractor(settings: FeatureSettings, device: torch.device | str = "cpu") -> Extractor:
    """A callable that turns a sequence of PIL images into a list of `ImageFeatures`."""
    if settings.reads_files:
        raise ConfigError(
            f"the features '{settings.describe()}' were read from files that another tool made "
            f"(source '{settings.source}'), so attncap cannot compute them for a new image"
        )
    build = Derived if settings.parts() else type(settings).implementation
    return build(settings, torch.device(device))


def _in_batches(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _in_order(
    work: Callable[[_Batch], _Result], batches: Sequence[_Batch], threads: int
) -> Iterator[_Result]:
    # Executor.map would start every batch at once and keep all their results.
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    pending: deque[Future[_Result]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(copy_context().run, work, batch))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
