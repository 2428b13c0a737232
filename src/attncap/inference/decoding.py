"""Captions for many stored images, and the attention behind a caption."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from attncap.config.training import DecodingSettings
from attncap.data.attention import Attention
from attncap.data.dataset import ImageId
from attncap.data.vocabulary import START, Vocabulary
from attncap.data.writing import pieces
from attncap.features.store import ImageFeatures
from attncap.inference.search import prefix_ids, search
from attncap.models.decoder import Decoder, Features
from attncap.models.inputs import FeatureSource
from attncap.models.ops import Tokens, fixed_weights
from attncap.util.progress import progress

# Enough rows to keep the matrix products busy, and few enough for a CPU's cache.
ROWS_AT_ONCE = {"cpu": 320, "cuda": 2560}

_Image = TypeVar("_Image")


def images_at_once(device: torch.device, beam: int) -> int:
    return max(1, ROWS_AT_ONCE.get(device.type, ROWS_AT_ONCE["cpu"]) // beam)


def in_batches(ids: Sequence[_Image], size: int, description: str) -> Iterator[Sequence[_Image]]:
    with progress(None, description, total=len(ids), unit="image", leave=False) as bar:
        for start in range(0, len(ids), size):
            yield ids[start : start + size]
            bar.update(min(size, len(ids) - start))


def caption_images(
    models: Sequence[Decoder],
    sources: Sequence[FeatureSource],
    ids: Sequence[ImageId],
    vocabulary: Vocabulary,
    settings: DecodingSettings,
) -> list[str]:
    """As space-separated tokens. In fp32, or rounding would let a caption depend on its batch."""
    device, captions = next(models[0].parameters()).device, []
    rows = settings.consensus or settings.beam
    with fixed_weights():
        for batch in in_batches(ids, images_at_once(device, rows), "decoding"):
            features = [source.read(batch).to(device) for source in sources]
            found = search(models, features, settings, prefix=prefix_ids(settings, vocabulary))
            captions += [" ".join(vocabulary.decode(best[0].ids)) for best in found]
    return captions


def by_word(by_token: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The mean over each word's tokens. Those after the last word are dropped."""
    if sum(sizes) == len(sizes):
        return by_token[: len(sizes)]
    return np.stack([word.mean(0) for word in np.split(by_token, np.cumsum(sizes))[:-1]])


@fixed_weights()
def trace_attention(
    model: Decoder,
    vocabulary: Vocabulary,
    features: Features,
    images: Sequence[tuple[ImageId, ImageFeatures]],
    captions: Sequence[str],
) -> list[Attention]:
    """Teacher-force one caption for each image, so that search need carry no history."""
    device = features.values.device
    words = [caption.split() for caption in captions]
    inputs = [torch.tensor([START, *vocabulary.encode(caption)]) for caption in words]
    padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    lengths = torch.tensor([len(ids) for ids in inputs])
    tokens = Tokens.pack(padded, len(images), lengths).map(lambda tensor: tensor.to(device))
    memory = model.encode(features)
    output, _ = model(tokens, memory, model.start(memory, 1))

    def unpack(values: Tensor) -> Tensor:
        return tokens.by_caption.pad(values).float().cpu()

    assert output.attention is not None
    weights, sizes = unpack(output.attention).numpy(), list(map(vocabulary.sizes, words))
    extras = {name: unpack(values).numpy() for name, values in output.extras.items()}
    shown = [pieces(caption, vocabulary.tokens) for caption in words]
    return [
        Attention(
            image_id,
            [word for word, _ in caption],
            by_word(weights[row, :, : stored.count], sizes[row]),
            stored.box_shares[: stored.count],
            stored.grid,
            {name: by_word(values[row], sizes[row]) for name, values in extras.items()},
            stored.labels,
            joined=[place for place, (_, attached) in enumerate(caption) if attached],
        )
        for row, ((image_id, stored), caption) in enumerate(zip(images, shown, strict=True))
    ]
