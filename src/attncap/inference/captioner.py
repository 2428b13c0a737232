"""Captioning new photos from model files alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from PIL import Image

from attncap.config.checking import checked
from attncap.config.plugins import load_plugins
from attncap.config.training import DecodingSettings
from attncap.data.attention import Attention
from attncap.data.images import load_image
from attncap.data.vocabulary import Vocabulary
from attncap.errors import ConfigError, InputError
from attncap.features.store import MemoryStore
from attncap.inference.decoding import trace_attention
from attncap.inference.search import beam_search
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import FeatureSource, extractors_for
from attncap.util.runtime import choose_device

Photo = str | PathLike[str] | Image.Image
PHOTOS_AT_ONCE = 16


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # log-probability, divided by length ** length_normalisation
    attention: Attention | None = None


class Captioner:
    """One model file, or several that decode as an ensemble, with the extractors that they name."""

    def __init__(
        self,
        *models: str | PathLike[str],
        device: str = "auto",
        plugins: Sequence[str | PathLike[str]] = (),
    ) -> None:
        if not models:
            raise InputError("a Captioner needs at least one model file")
        load_plugins(plugins)
        paths = [Path(model) for model in models]
        file = ModelFile.join(paths)
        self._device, self._header = choose_device(device), file.header
        self._vocabulary = Vocabulary(file.header.words)
        self._models = load_decoders(file, self._device, paths[0])
        self._extractors = extractors_for(file.header.members, self._device)

    def __call__(self, photo: Photo) -> str:
        """One photo's best caption, decoded as the workflow decoded this model's."""
        return self.caption([photo])[0][0].text

    def caption(
        self,
        photos: Sequence[Photo],
        beam: int | None = None,
        n_best: int = 1,
        attention: bool = False,
    ) -> list[list[Caption]]:
        """Each photo's captions, best first. With `attention`, the best says where it looked."""
        if isinstance(photos, str):
            raise InputError("`photos` is a list; for one photo, call the Captioner itself")
        if n_best < 1:
            raise ConfigError(f"n_best must be 1 or more; got {n_best}")
        stored = self._header.decoding
        width = max(stored.beam, n_best) if beam is None else beam
        settings = checked(DecodingSettings, stored.model_dump() | {"beam": width})
        if n_best > settings.beam:
            raise ConfigError(f"a beam of {settings.beam} cannot give the {n_best} best captions")
        results = []
        for start in range(0, len(photos), PHOTOS_AT_ONCE):
            batch = photos[start : start + PHOTOS_AT_ONCE]
            images = [p if isinstance(p, Image.Image) else load_image(Path(p)) for p in batch]
            results += self._caption_batch(images, settings, n_best, attention)
        return results

    def _caption_batch(
        self, images: list[Image.Image], settings: DecodingSettings, n_best: int, attention: bool
    ) -> list[list[Caption]]:
        stores = [MemoryStore(own, extract(images)) for own, extract in self._extractors]
        sources = [FeatureSource.of(member, stores) for member in self._header.members]
        inputs = [source.read(range(len(images))).to(self._device) for source in sources]
        results = [
            [Caption(" ".join(self._vocabulary.decode(h.ids)), h.score) for h in hypotheses]
            for hypotheses in beam_search(self._models, inputs, settings, n_best)
        ]
        if attention:
            slots = [(number, sources[0].store.get(number)) for number in range(len(images))]
            texts = [best.text for best, *_ in results]
            traces = trace_attention(self._models[0], self._vocabulary, inputs[0], slots, texts)
            for captions, trace in zip(results, traces, strict=True):
                captions[0] = Caption(captions[0].text, captions[0].score, trace)
        return results
