"""Limits on a caption's length: fitting them to the data, and saying what they cut."""

import logging
import math
from collections.abc import Iterable, Sequence

from attncap.config.training import DECODING_LENGTH, TRAINING_LENGTH
from attncap.data.dataset import Example
from attncap.data.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# Below 1, so that one very long caption does not set the size of every batch and search.
SHARE_THAT_FITS = 0.99


def caption_lengths(examples: Iterable[Example], vocabulary: Vocabulary) -> list[int]:
    captions = (caption.split() for example in examples for caption in example.tokenised)
    return [sum(vocabulary.sizes(words)) for words in captions]


def fitted_limits(lengths: Sequence[int], training: int | None = None) -> tuple[int, int]:
    """The training and decoding limits that fit these lengths, no lower than the defaults."""
    needed = sorted(lengths)[math.ceil(SHARE_THAT_FITS * len(lengths)) - 1]
    training = training or max(needed, TRAINING_LENGTH)
    return training, max(min(needed, training) + 1, DECODING_LENGTH)  # one more for END


def share_cut(lengths: Sequence[int], limit: int) -> float:
    return sum(length > limit for length in lengths) / max(len(lengths), 1)


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def warn_of_cuts(lengths: Sequence[int], setting: str, limit: int) -> None:
    if share := share_cut(lengths, limit):
        message = "%s of the training captions are longer than %s (%d); the longest has %d tokens"
        # A fitted limit cuts up to this share by design, so that is only a note.
        say, mark = (log.warning, "") if share > 1 - SHARE_THAT_FITS else (log.info, "Note: ")
        say(mark + message, percent(share), setting, limit, max(lengths))
