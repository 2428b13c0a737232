"""One pretrained vector for each word, from a GloVe text file or a text encoder."""

import contextlib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from attncap.errors import InputError
from attncap.util.digests import note_contents

# Far above any line of vectors; a file that is something else is then never read whole.
_LONGEST_LINE = 2**20


def read_glove(path: Path, words: Sequence[str]) -> dict[str, np.ndarray]:
    """Where a word is not there as it is spelt, its first spelling in another case stands in."""
    wanted = {_folded(word) for word in words}
    exact: dict[str, np.ndarray] = {}
    any_case: dict[str, np.ndarray] = {}
    width, last = 0, None
    for where, line in _lines(path):
        if not width:
            fields = line.split()
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                continue  # word2vec's and fastText's count of words and width
            width = len(fields) - 1
            _vector(where, line, width)
        # Files hold millions of words, so only the wanted lines are parsed.
        word, last = line.split(None, 1)[0], (where, line)
        if _folded(word) in wanted and (vector := _vector(where, line, width)) is not None:
            exact.setdefault(unicodedata.normalize("NFC", word), vector)
            any_case.setdefault(_folded(word), vector)
    if last is None:
        raise InputError(f"{path}: it holds no word vectors")
    _vector(*last, width)  # a download that broke off
    return {w: exact.get(w, any_case[_folded(w)]) for w in words if _folded(w) in any_case}


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower()


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if line.strip():
                    yield f"{path}, line {number}", line
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not UTF-8 text. Unpack an archive, and save binary vectors as text"
        ) from error


def _vector(where: str, line: str, width: int) -> np.ndarray | None:
    """None for an entry of several words, of which glove.840B has a few."""
    fields = line.split()[1:]
    with contextlib.suppress(ValueError):
        vector = np.array(fields[-width:], np.float32)
        if 0 < width == len(vector) and np.isfinite(vector).all():
            if len(fields) == width:
                return vector
            if not _is_number(fields[-width - 1]):
                return None
    count = f"{width} " if width else ""
    raise InputError(
        f"{where}: not a word and {count}numbers with spaces between them, but "
        f"{line.strip()[:60]!r} with {len(fields)} fields after its first"
    )


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def read_encoder(name: str, words: Sequence[str]) -> tuple[dict[str, np.ndarray], int]:
    """The mean of the input embeddings of each word's pieces, and how many words had several."""
    import transformers

    from attncap.features.backbones import UNREADABLE, brief

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    place, _, revision = name.partition("@")
    if Path(name).expanduser().is_dir():
        place, revision = str(Path(name).expanduser()), ""
        note_contents(Path(place))
    options: dict[str, Any] = {"revision": revision or "main", "trust_remote_code": False}
    try:
        model, loaded = transformers.AutoModel.from_pretrained(
            place, output_loading_info=True, **options
        )
        tokeniser = transformers.AutoTokenizer.from_pretrained(place, **options)
        embedding = model.get_input_embeddings()
        table = embedding.weight.detach().float().numpy()
    except (*UNREADABLE, AttributeError) as error:
        raise InputError(
            f"word_vectors.source '{name}' is neither a file nor a text encoder that can be "
            f"loaded ({brief(error)})"
        ) from error
    if any(
        n in loaded["missing_keys"] for n, p in model.named_parameters() if p is embedding.weight
    ):
        raise InputError(f"'{name}' lacks the weights of its word embeddings")
    # A space first, as in mid-sentence: byte-level tokenisers have other pieces without it.
    pieces = tokeniser([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
    known = {
        word: ids
        for word, ids in zip(words, pieces, strict=True)
        if ids and tokeniser.unk_token_id not in ids
    }
    vectors = {word: table[ids].mean(0) for word, ids in known.items()}
    return vectors, sum(len(ids) > 1 for ids in known.values())
