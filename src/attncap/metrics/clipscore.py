"""CLIPScore and RefCLIPScore (Hessel et al.), on any dual encoder of transformers."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from filelock import FileLock

from attncap.config.features import Text, short_name
from attncap.config.metrics import MetricSettings
from attncap.config.registry import PACKAGE, register
from attncap.errors import InputError
from attncap.metrics.metric import Column, Metric, References, System
from attncap.util.digests import digest, file_digest
from attncap.util.files import atomic_path

PROMPT = "A photo depicts "
W = 2.5


class ClipScoreSettings(MetricSettings):
    needs_network: ClassVar[bool] = True

    name: str = "clipscore"
    network: Text = "openai/clip-vit-base-patch32"

    def signature(self) -> dict[str, str]:
        return {"clipscore": short_name(self.network)}


@register(ClipScoreSettings)
class ClipScore(Metric):
    columns: ClassVar = {"CLIPScore": Column("CLIPScore"), "RefCLIPScore": Column("RefCLIPScore")}

    def __init__(self, settings: ClipScoreSettings, references: References) -> None:
        super().__init__(settings, references)
        if references.images is None:
            raise InputError(
                "CLIPScore looks at the photos: name their folder with --images "
                "(`images` in Python)"
            )
        self.photos = references.images

    @staticmethod
    def fetch(settings: ClipScoreSettings) -> None:
        from attncap.features.dual_encoder import load_processor

        load_processor(settings.network)

    def per_image(self, system: System) -> np.ndarray:
        c = self.embed_captions(system.written)
        clip_s = self.clip_s(c)
        nearest = np.array(
            [max((r @ caption).max(), 0) for caption, r in zip(c, self.r, strict=True)]
        )
        harmonic_mean = 2 * clip_s * nearest / (clip_s + nearest).clip(min=1e-12)
        return np.column_stack([clip_s, harmonic_mean])

    def clip_s(self, c: np.ndarray) -> np.ndarray:
        return W * (c * self.v).sum(1).clip(min=0)

    @cached_property
    def v(self) -> np.ndarray:
        return self._embed("images", self.photos, shared=True)

    @cached_property
    def r(self) -> list[np.ndarray]:
        written = self.references.written
        flat = self.embed_captions([text for texts in written for text in texts], shared=True)
        return np.split(flat, np.cumsum([len(texts) for texts in written])[:-1])

    def embed_captions(self, captions: Sequence[str], shared: bool = False) -> np.ndarray:
        return self._embed("texts", [PROMPT + caption for caption in captions], shared)

    def _embed(self, tower: str, items: Sequence[Any], shared: bool) -> np.ndarray:
        """What all of an experiment's runs share is computed by the first to ask for it."""
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        distinct, order = list(places), [places[item] for item in items]
        if not shared or self.references.cache is None:
            return self._compute(tower, distinct)[order].astype(np.float64)
        path = self.references.cache / "embeddings" / f"{self._key(distinct)}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                vectors = self._compute(tower, distinct)
                with atomic_path(path) as temporary, temporary.open("wb") as file:
                    np.save(file, vectors)
        return np.load(path)[order].astype(np.float64)

    def _compute(self, tower: str, items: list[Any]) -> np.ndarray:
        from attncap.util.runtime import job_device

        with job_device(self.references.device) as device:
            return np.asarray(getattr(self._encoder, tower)(items, device))

    @cached_property
    def _encoder(self) -> Any:
        from attncap.features.dual_encoder import DualEncoder

        return DualEncoder(self.settings.network)

    @cached_property
    def _network_key(self) -> list[str]:
        from attncap.features.hub import transformers_folder

        self.fetch(self.settings)
        files = sorted(filter(Path.is_file, transformers_folder(self.settings.network).iterdir()))
        code = [PACKAGE / "features" / "dual_encoder.py", PACKAGE / "data" / "images.py"]
        return list(map(file_digest, [*files, *code]))

    def _key(self, items: list[Any]) -> str:
        contents = [file_digest(item) if isinstance(item, Path) else item for item in items]
        return digest(self._network_key, contents)
