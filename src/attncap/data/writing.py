"""From a model's tokens back to a caption that people can read."""

import re
from collections.abc import Sequence

from attncap.config.data import TokenSettings
from attncap.data.tokeniser import JOINER, SPACE, SPELT_AS
from attncap.data.tokens import BRACKETS, tokenise

_BRACKET_NAMED = {name: bracket for bracket, name in BRACKETS.items()}
_CLOSES = re.compile(r"[)\]}%]|n't|'(?:[smd]|re|ve|ll)|[?!]+")
_RUN_TOGETHER = {("gon", "na"), ("wan", "na"), ("got", "ta"), ("gim", "me"), ("lem", "me")}

Piece = tuple[str, bool]  # a token as people read it, and whether it touches the one before


def written(tokens: Sequence[str], settings: TokenSettings) -> str:
    return _text(pieces(tokens, settings))


def pieces(tokens: Sequence[str], settings: TokenSettings) -> list[Piece]:
    if settings.kind == "whitespace":
        return [(token, False) for token in tokens]
    if settings.kind == "characters":
        return [(token.removeprefix(SPACE), not token.startswith(SPACE)) for token in tokens]
    if settings.case_and_punctuation:
        return [
            (token.strip(JOINER), token.startswith(JOINER) or before.endswith(JOINER))
            for before, token in zip(["", *tokens], tokens, strict=False)
        ]
    signs = {SPELT_AS.get(sign): sign for sign in settings.currencies}
    return _treebank_pieces([signs.get(token, token) for token in tokens])


def _text(parts: Sequence[Piece]) -> str:
    return "".join(word if attached else f" {word}" for word, attached in parts).strip()


def _treebank_pieces(tokens: Sequence[str]) -> list[Piece]:
    """Brackets, clitics and signs close up, but only where no score can change by it."""
    words = [re.sub("-[lr][rsc]b-", lambda name: _BRACKET_NAMED[name[0]], t) for t in tokens]
    parts = [(word, False) for word in words]
    for place in range(1, len(words)):
        before, word = words[place - 1 : place + 1]
        opens = before in ("(", "[", "{") or (before in ("$", *SPELT_AS) and word[0].isdecimal())
        if opens or _CLOSES.fullmatch(word) or (before, word) in _RUN_TOGETHER:
            joined = [*parts[:place], (word, True), *parts[place + 1 :]]
            if tokenise(_text(joined)) == tokenise(_text(parts)):
                parts = joined
    return parts
