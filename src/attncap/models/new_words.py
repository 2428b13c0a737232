"""Giving a trained model more words, whatever its family."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from attncap.data.vocabulary import FIRST_WORD, UNKNOWN
from attncap.models.building import build_model
from attncap.models.file import ModelFile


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
    for name, wanted in build_model(member.model, shape).state_dict(prefix=prefix).items():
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
