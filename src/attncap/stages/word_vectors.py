"""Looking a variant's vocabulary up in pretrained word vectors."""

import logging
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from attncap.config.training import VocabularySettings, WordVectorSettings
from attncap.data.dataset import Dataset
from attncap.data.tokeniser import JOINER, SPACE
from attncap.data.vocabulary import Vocabulary
from attncap.errors import InputError
from attncap.features.word_vectors import read_encoder, read_glove
from attncap.util.files import atomic_path
from attncap.util.text import some

log = logging.getLogger(__name__)


def look_up(
    settings: WordVectorSettings, vocabulary: VocabularySettings, dataset: Path, output: Path
) -> None:
    """Write the vectors of the words that training will know. It names no path and no source."""
    examples = Dataset.load(dataset).split("train")
    known = Vocabulary.build((text for e in examples for text in e.tokenised), vocabulary)
    words, pieced = known.words, 0
    spellings = {word: word.strip(JOINER + SPACE) or word for word in words}
    wanted = list(dict.fromkeys(spellings.values()))
    if settings.file:
        by_spelling = read_glove(settings.file, wanted)
    else:
        by_spelling, pieced = read_encoder(settings.source, wanted)
    vectors = {
        word: by_spelling[spelt] for word, spelt in spellings.items() if spelt in by_spelling
    }
    missing = [word for word in words if word not in vectors]
    found = f"{settings.source}: found {len(vectors):,} of {len(words):,} words"
    found += f", {pieced:,} of them in several pieces" if pieced else ""
    found += f". Not found: {some(missing, 10)}" if missing else ""
    if len(vectors) < 2:
        raise InputError(f"{found}. Are the vectors for the captions' language?")
    log.log(logging.WARNING if len(missing) > len(vectors) else logging.INFO, "%s", found)
    tensors: dict[str, np.ndarray] = {
        "words": np.frombuffer("\n".join(words).encode(), np.uint8),
        "ids": np.array(known.encode(vectors), np.int64),
        "vectors": np.stack(list(vectors.values())),
    }
    with atomic_path(output) as temporary:
        temporary.write_bytes(save(tensors))
