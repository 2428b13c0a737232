"""Any family's embeddings and output layer: initialising them, and adding words to them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor, nn

from attncap.config.models import DecoderSettings, Shape
from attncap.data.vocabulary import FIRST_WORD, UNKNOWN, Vocabulary
from attncap.errors import ConfigError, InputError
from attncap.models.building import construct
from attncap.models.decoder import Decoder
from attncap.models.file import ModelFile

log = logging.getLogger(__name__)


def layers_by_vocabulary(
    model: Decoder, settings: DecoderSettings, shape: Shape
) -> list[nn.Module]:
    """The layers with a row for each token, so that a family need not name them.

    Pretrained ones are left out.
    """
    try:
        larger = construct(settings, shape.model_copy(update={"vocabulary": shape.vocabulary + 1}))
    except RuntimeError:  # it loads weights that fit this vocabulary alone
        return []
    return [
        layer
        for layer, other in zip(model.modules(), larger.modules(), strict=True)
        if isinstance(layer, nn.Embedding | nn.Linear)
        and len(layer.weight) != len(weight := cast(Tensor, other.weight))
        and not _share_a_row(layer.weight, weight)
    ]


def _share_a_row(one: Tensor, other: Tensor) -> bool:
    """Weights from two seeds do so only if it was loaded. A row of zeros is for padding."""
    rows, columns = map(min, one.shape, other.shape)
    one, other = one[:rows, :columns], other[:rows, :columns]
    return bool(((one == other).all(1) & one.any(1)).any())


def word_embeddings(model: Decoder, settings: DecoderSettings, shape: Shape) -> list[nn.Embedding]:
    layers = layers_by_vocabulary(model, settings, shape)
    found = [layer for layer in layers if isinstance(layer, nn.Embedding)]
    if not found:
        raise ConfigError(
            f"`word_vectors` need an nn.Embedding, and '{settings.family}' has none to initialise"
        )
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


@torch.no_grad()
def start_at_frequencies(
    model: Decoder, settings: DecoderSettings, shape: Shape, counts: Tensor, smoothing: float
) -> None:
    """Set the output bias to what minimises the loss for a model that ignores its inputs.

    Adam moves a bias by about the learning rate at each step, so from zero it would take thousands
    of steps. Meanwhile an LSTM saturates its units to make up for it, and is slow to recover.
    """
    outputs = [
        layer.bias
        for layer in layers_by_vocabulary(model, settings, shape)
        if isinstance(layer, nn.Linear) and layer.bias is not None
    ]
    if len(outputs) != 1:
        log.info(
            "no unigram_bias: '%s' has %d output biases to initialise",
            settings.family,
            len(outputs),
        )
        return
    shares = (counts + 1) / (counts + 1).sum()  # a token that never occurs still needs a logarithm
    logits = ((1 - smoothing) * shares + smoothing / len(counts)).log()
    outputs[0].copy_(logits - logits.mean())


def with_words(file: ModelFile, words: Sequence[str]) -> ModelFile:
    """Each new word starts as the unknown word, which is how the model has met rare words so far.

    They share its probability, so that of every known word stays as it was.
    """
    known = set(file.header.words)
    added = [word for word in dict.fromkeys(words) if word not in known]
    if not added:
        return file
    vocabulary = [*file.header.words, *added]
    (member,), (weights,) = file.header.members, file.weights
    shape = member.shape.model_copy(update={"vocabulary": FIRST_WORD + len(vocabulary)})
    grown = dict(weights)
    prefix = "decoder." if member.features.has_trainable_stages else ""  # as `FineTuned` holds it
    for name, wanted in construct(member.model, shape).state_dict(prefix=prefix).items():
        if weights[name].shape != wanted.shape:
            grown[name] = _grow(weights[name], wanted.shape, len(added))
    members = [member.model_copy(update={"shape": shape})]
    header = file.header.model_copy(update={"words": vocabulary, "members": members})
    return replace(file, header=header, weights=[grown])


def _grow(values: np.ndarray, shape: Sequence[int], added: int) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=False)):
        if new == old + added:
            ids = np.concatenate([np.arange(old), np.full(added, UNKNOWN)])
            values = values.take(ids, axis)
            if values.ndim == 1:  # the output's bias
                values[ids == UNKNOWN] -= math.log(added + 1)
    return values
