"""The model that training starts from: new, with pretrained word vectors, or a parent's."""

from pathlib import Path

import torch

from attncap.config.training import Recipe
from attncap.data.vocabulary import Vocabulary
from attncap.errors import InputError
from attncap.models.building import build_model, load_decoders
from attncap.models.decoder import Decoder
from attncap.models.file import Member, ModelFile
from attncap.models.fine_tuned import FineTuned
from attncap.models.word_layers import start_at_frequencies, start_from, word_embeddings


def new_model(
    recipe: Recipe,
    member: Member,
    vocabulary: Vocabulary,
    seed: int,
    word_vectors: Path | None,
    counts: torch.Tensor,
) -> Decoder:
    if member.features.has_trainable_stages or recipe.fine_tuning:
        raise InputError("fine-tuning a CNN goes on from a trained parent, but none was given")
    model = build_model(recipe.model, member.shape, seed)
    if recipe.training.unigram_bias and not recipe.model.has_tokeniser:
        smoothing = recipe.training.label_smoothing
        start_at_frequencies(model, recipe.model, member.shape, counts, smoothing)
    if word_vectors:
        start_from(word_embeddings(model, recipe.model, member.shape), vocabulary, word_vectors)
    _freeze_words(model, recipe, member)
    return model


def from_parent(recipe: Recipe, member: Member, parent: ModelFile, source: Path) -> Decoder:
    (model,) = load_decoders(parent, torch.device("cpu"), source)
    if member.features.has_trainable_stages and not isinstance(model, FineTuned):
        model = FineTuned(model, member.features)
    if recipe.fine_tuning:
        if not isinstance(model, FineTuned):
            raise InputError("fine-tuning a CNN needs features of the source frozen_stages")
        model.unfreeze(recipe.fine_tuning, recipe.training.learning_rate)
    _freeze_words(model.decoder if isinstance(model, FineTuned) else model, recipe, member)
    return model


def _freeze_words(model: Decoder, recipe: Recipe, member: Member) -> None:
    if recipe.frozen_words:
        for layer in word_embeddings(model, recipe.model, member.shape):
            layer.requires_grad_(False)
