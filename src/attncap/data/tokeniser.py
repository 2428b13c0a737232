"""From captions to the tokens that are scored or trained on, joined by spaces."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import regex

from attncap.config.data import TokenKind, TokenSettings
from attncap.data.scripts import is_unspaced
from attncap.data.tokens import spaced_tokens
from attncap.errors import ConfigError

log = logging.getLogger(__name__)

JOINER = "￭"  # as in OpenNMT: no space on this side of a punctuation mark
SPACE = "▁"  # as in SentencePiece: a space before this character
SPELT_AS = {"£": "#", "€": "$"}  # by the Treebank

_CHARACTER = regex.compile(r"\X")
_IN_A_NUMBER = regex.compile(r"(?<=\d)(?:[.,:/-](?=\d)|%)")
_NEEDS_NO_SPACE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_AROUND_A_WORD = regex.compile(r"(\p{P}*+)(.*[^\p{P}])?(\p{P}*)")
_TOKENISED = regex.compile(r"\\[A-Za-z]{2}|[_^] ?\{| \. \w")  # LaTeX, or a report's spaced stops


def choose_tokens(captions: Sequence[str], given: TokenKind | None = None) -> TokenKind:
    if given is not None:
        if given not in get_args(TokenKind):
            raise ConfigError(f"tokens: {given!r} is not one of {', '.join(get_args(TokenKind))}")
        return given
    option = "--tokens (dataset.tokens in a config)"
    if 2 * sum(map(is_unspaced, captions)) > len(captions):
        log.warning("The captions have no spaces, so each character is a token; see %s", option)
        return "characters"
    if 2 * sum(bool(_TOKENISED.search(text)) for text in captions) > len(captions):
        log.warning(
            "The captions look like formulas or tokenised reports; to keep their case and "
            "punctuation, set %s to whitespace",
            option,
        )
    return "ptb"


def fit_tokens(
    captions: Sequence[str], given: TokenKind | None = None, case_and_punctuation: bool = False
) -> TokenSettings:
    """Of two signs that share a token, a model will write the one that its captions use more."""
    counts = Counter(regex.findall(r"[£#€$]", "".join(captions)))
    return TokenSettings(
        kind=choose_tokens(captions, given),
        case_and_punctuation=case_and_punctuation,
        currencies="".join(
            sign for sign, token in SPELT_AS.items() if counts[sign] > counts[token]
        ),
    )


def scoring_tokens(text: str, kind: TokenKind) -> str:
    if kind == "characters":
        return " ".join(filter(_is_scored, _CHARACTER.findall(text.lower())))
    return spaced_tokens(text) if kind == "ptb" else " ".join(text.split())


def training_tokens(text: str, settings: TokenSettings) -> str:
    """The scorer's tokens, with whatever else it takes to write the caption out again."""
    if settings.kind == "characters":
        return " ".join(_characters(text, settings.case_and_punctuation))
    if settings.kind == "ptb" and settings.case_and_punctuation:
        return " ".join(token for chunk in text.split() for token in _word_and_marks(chunk))
    return scoring_tokens(text, settings.kind)


def _is_scored(character: str) -> bool:
    category = unicodedata.category(character[0])
    return category[0] not in "PZ" and category not in ("Cc", "Cf")


def _characters(text: str, as_written: bool) -> list[str]:
    tokens: list[str] = []
    spaced = False
    for found in _CHARACTER.finditer(text if as_written else text.lower()):
        character = found[0]
        # 3.5 must not be read out as 35.
        is_kept = as_written or _IN_A_NUMBER.match(found.string, found.start())
        if character[0].isspace() or not (is_kept or _is_scored(character)):
            spaced = spaced or character[0].isspace()
            continue
        # A space matters between Latin words and Thai phrases, but not beside Chinese.
        spaced = spaced and bool(tokens) and not _NEEDS_NO_SPACE.search(tokens[-1] + character)
        tokens.append(SPACE + character if spaced else character)
        spaced = False
    return tokens


def _word_and_marks(chunk: str) -> list[str]:
    """`(dog),` gives four tokens, so that it shares its word with `dog`."""
    found = _AROUND_A_WORD.fullmatch(chunk)
    if not found or not found[2]:
        return [chunk]
    return [*(mark + JOINER for mark in found[1]), found[2], *(JOINER + mark for mark in found[3])]
