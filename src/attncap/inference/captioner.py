"""Captioning new photos from model files alone."""

import math
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from PIL import Image
from pydantic import Field

from attncap.config.base import Settings
from attncap.config.checking import checked
from attncap.config.plugins import load_plugins
from attncap.config.start import READY, model_path
from attncap.config.training import SAMPLING_KEYS, DecodingSettings
from attncap.data.attention import Attention
from attncap.data.photos import Photo, each_photo, in_batches, is_folder, is_several, open_photo
from attncap.data.writing import pieces, written
from attncap.errors import ConfigError, InputError
from attncap.inference.decoding import images_at_once, trace_attention
from attncap.inference.search import Hypothesis, prefix_ids, search
from attncap.models.building import load_decoders
from attncap.models.file import ModelFile
from attncap.models.inputs import Extractors, FeatureSource
from attncap.models.pretrained import vocabulary_of
from attncap.util.runtime import choose_device

PHOTOS_AT_ONCE = 16


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # log-probability, divided by length ** length_normalisation
    attention: Attention | None = None
    words: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()  # of each word, given the photo and the words before it


class _Request(Settings):
    n_best: int = Field(ge=1)


class Captioner:
    """The ready model, one model file, or several that decode as an ensemble."""

    def __init__(
        self,
        *models: str | PathLike[str],
        device: str = "auto",
        plugins: Sequence[str | PathLike[str]] = (),
    ) -> None:
        plugin_files = [plugins] if isinstance(plugins, str | PathLike) else plugins
        for given in (*models, *plugin_files):
            if not isinstance(given, str | PathLike):
                raise InputError(f"models and plugins are paths, one by one; got {given!r:.80}")
        load_plugins(plugin_files)
        self._plugins = [Path(plugin).expanduser().resolve() for plugin in plugin_files]
        paths = [model_path(model) for model in models or [READY]]
        self._load(ModelFile.join(paths), paths[0], device)

    def _load(self, file: ModelFile, path: Path, device: str) -> None:
        self._file, self._path, self._device_name = file, path, device
        self._device, self._header = choose_device(device), file.header
        self._vocabulary = vocabulary_of(file.header)
        self._models = load_decoders(file, self._device, path)
        self._extractors = Extractors(file.header.members, self._device)

    def __getstate__(self) -> tuple[Any, ...]:
        # Pickled apart, since its settings' classes may come from the plugins.
        return self._plugins, pickle.dumps(self._file), self._path, self._device_name

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._plugins, file, path, device = state
        load_plugins(self._plugins)
        self._load(pickle.loads(file), path, device)

    @property
    def decoding(self) -> DecodingSettings:
        """How the workflow decoded this model, and how it decodes unless told otherwise."""
        return self._header.decoding

    @property
    def attends(self) -> bool:
        return self._header.members[0].model.attends

    def settings(
        self, beam: int | None = None, n_best: int = 1, **changes: Any
    ) -> DecodingSettings:
        """How `caption` decodes when given these arguments."""
        return _settings(self.decoding, beam, n_best, changes)

    def __call__(self, photo: Photo | Iterable[Photo], **decoding: Any) -> Any:
        """A photo's best caption; a list of them for a list; for a folder, a dict by path."""
        photos = list(each_photo(photo)) if is_folder(photo) else photo
        texts = [best.text for best, *_ in self.caption(photos, **decoding)]
        if is_folder(photo):
            return dict(zip(map(str, each_photo(photos)), texts, strict=True))
        return texts if is_several(photo) else texts[0]

    def caption(
        self,
        photos: Photo | Iterable[Photo],
        beam: int | None = None,
        n_best: int = 1,
        attention: bool | Literal["all"] = False,
        **decoding: Any,
    ) -> list[list[Caption]]:
        """Each photo's captions, best first. `decoding` takes any of `DecodingSettings`' keys.

        With `attention`, the best caption says where it looked; with "all", each one does.
        """
        n_best = checked(_Request, {"n_best": n_best}).n_best
        settings = self.settings(beam, n_best, **decoding)
        prefix = prefix_ids(settings, self._vocabulary)
        rows = settings.consensus or (n_best if settings.samples else settings.beam)
        at_once = min(PHOTOS_AT_ONCE, images_at_once(self._device, rows))
        if attention and not self.attends:
            raise ConfigError(f"{self._path}: its family has no attention to show")
        traced = n_best if attention == "all" else int(bool(attention))
        name = "the photo at index {}" if is_several(photos) else "the photo"
        images = (open_photo(photo, name.format(n)) for n, photo in enumerate(each_photo(photos)))
        results = []
        for batch in in_batches(images, at_once):
            results += self._caption_batch(batch, settings, prefix, n_best, traced)
        return results

    def _caption_batch(
        self,
        images: list[Image.Image],
        settings: DecodingSettings,
        prefix: list[int],
        n_best: int,
        traced: int,
    ) -> list[list[Caption]]:
        stores = self._extractors(images)
        sources = [FeatureSource.of(member, stores) for member in self._header.members]
        inputs = [source.read(range(len(images))).to(self._device) for source in sources]
        found = search(self._models, inputs, settings, n_best, prefix)
        results = [list(map(self._as_caption, hypotheses)) for hypotheses in found]
        for rank in range(min(traced, max(map(len, results)))):
            slots = [(number, sources[0].store.get(number)) for number in range(len(images))]
            ids = [ranked[min(rank, len(ranked) - 1)].ids for ranked in found]
            texts = [" ".join(self._vocabulary.decode(caption)) for caption in ids]
            traces = trace_attention(self._models[0], self._vocabulary, inputs[0], slots, texts)
            for captions, trace in zip(results, traces, strict=True):
                if rank < len(captions):
                    captions[rank] = replace(captions[rank], attention=trace)
        return results

    def _as_caption(self, found: Hypothesis) -> Caption:
        spans, settings = self._vocabulary.spans(found.ids), self._vocabulary.tokens
        tokens = [token for token, _ in spans]
        words = tuple(word for word, _ in pieces(tokens, settings))
        probabilities = tuple(math.exp(sum(found.log_probabilities[span])) for _, span in spans)
        return Caption(written(tokens, settings), found.score, None, words, probabilities)


def _settings(
    stored: DecodingSettings, beam: int | None, n_best: int, changes: dict[str, Any]
) -> DecodingSettings:
    """A beam means beam search, even for a model that is stored to sample."""
    changes = {key: value for key, value in changes.items() if value is not None}
    if beam is None:
        changes["beam"] = max(stored.beam, n_best)
    elif clash := [key for key in SAMPLING_KEYS if key in changes]:
        raise ConfigError(f"beam and {clash[0]} exclude each other: {clash[0]} draws at random")
    else:
        changes |= {"beam": beam, **dict.fromkeys(SAMPLING_KEYS)}
    settings = checked(DecodingSettings, stored.model_dump() | changes).fitted(stored.limit)
    if settings.consensus and n_best > settings.consensus:
        raise ConfigError(f"{settings.consensus} draws cannot give the {n_best} best captions")
    if not settings.samples and n_best > settings.beam:
        raise ConfigError(f"a beam of {settings.beam} cannot give the {n_best} best captions")
    return settings
