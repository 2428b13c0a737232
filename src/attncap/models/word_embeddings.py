"""Starting any family's word embeddings from pretrained vectors."""

import logging
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import nn

from attncap.config.models import DecoderSettings, Shape
from attncap.data.vocabulary import Vocabulary
from attncap.errors import ConfigError, InputError
from attncap.models.building import layers_by_vocabulary
from attncap.models.decoder import Decoder

log = logging.getLogger(__name__)


def word_embeddings(model: Decoder, settings: DecoderSettings, shape: Shape) -> list[nn.Embedding]:
    layers = layers_by_vocabulary(model, settings, shape)
    found = [layer for layer in layers if isinstance(layer, nn.Embedding)]
    if not found:
        raise ConfigError(f"`word_vectors` need an nn.Embedding, and '{settings.family}' has none")
    return found


@torch.no_grad()
def start_from(layers: list[nn.Embedding], vocabulary: Vocabulary, path: Path) -> None:
    """Read the word_vectors stage's file. Words without a vector keep their initial weights."""
    try:
        stored = load_file(path)
        vectors, ids = stored["vectors"], torch.from_numpy(stored["ids"])
        words = stored["words"].tobytes().decode().split("\n")
    except (OSError, KeyError, SafetensorError) as error:
        raise InputError(f"{path}: not a file of the word_vectors stage ({error})") from error
    if words != vocabulary.words:
        raise InputError(f"{path}: it was made for another vocabulary")
    for layer in layers:
        fitted = torch.from_numpy(fit_to_width(vectors, layer.embedding_dim))
        layer.weight[ids] = fitted * layer.weight.square().mean().sqrt()
    log.info("%d of %d words start from pretrained vectors", len(ids), len(words))


def fit_to_width(vectors: np.ndarray, width: int) -> np.ndarray:
    """Centred, cut to their principal components or padded with zeros, to a mean square of 1."""
    fitted = vectors.astype(np.float64) - vectors.mean(0)
    if fitted.shape[1] > width:
        axes = np.linalg.svd(fitted, full_matrices=False)[2][:width]
        # Libraries disagree on an axis's sign.
        signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(1)[:, None], 1))
        fitted = fitted @ (axes * signs).T
    fitted = np.pad(fitted, ((0, 0), (0, width - fitted.shape[1])))
    return (fitted / (np.sqrt(np.square(fitted).mean()) or 1)).astype(np.float32)
