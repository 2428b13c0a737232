"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from attncap.config.data import TokenSettings
from attncap.config.models import Tokeniser
from attncap.config.training import VocabularySettings
from attncap.data.tokeniser import SPACE
from attncap.data.writing import pieces
from attncap.errors import ConfigError

# A caption may hold END and any later id, so search bans the rest with one slice.
PAD, START, UNKNOWN, END = range(4)
FIRST_WORD = END + 1

USUAL_MIN_COUNT = 5
LEAST_COVERAGE = 0.95


class Vocabulary:
    def __init__(self, words: Sequence[str], tokens: TokenSettings | None = None) -> None:
        self.words, self.tokens = list(words), tokens or TokenSettings()
        self._ids = {word: index for index, word in enumerate(self.words, FIRST_WORD)}

    @classmethod
    def build(
        cls,
        captions: Iterable[str],
        settings: VocabularySettings,
        tokens: TokenSettings | None = None,
    ) -> "Vocabulary":
        """From space-separated training captions: the most frequent words, ties by spelling."""
        counts = Counter(word for caption in captions for word in caption.split())
        least = _auto_min_count(counts) if settings.min_count == "auto" else settings.min_count
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        words = [word for word in ranked if counts[word] >= least][: settings.size]
        if not words:
            raise ConfigError(
                f"no word occurs {least} times in the training captions; lower vocabulary.min_count"
            )
        return cls(words, tokens)

    def __len__(self) -> int:
        return FIRST_WORD + len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def sizes(self, words: Sequence[str]) -> list[int]:
        """How many ids each word takes."""
        return [1] * len(words)

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [word for word, _ in self.spans(ids)]

    def spans(self, ids: Sequence[int]) -> list[tuple[str, slice]]:
        """Each word, with its place among the ids."""
        places = (place for place, index in enumerate(ids) if index >= FIRST_WORD)
        return [(self.words[ids[n] - FIRST_WORD], slice(n, n + 1)) for n in places]


class Subwords(Vocabulary):
    """A family's own tokens. It reads a caption as people write it, and gives back whole words."""

    def __init__(self, tokeniser: Tokeniser, tokens: TokenSettings | None = None) -> None:
        super().__init__(tokeniser.pieces, tokens)
        self._tokeniser, self._known = tokeniser, dict[str, list[int]]()

    def _spelt(self, words: Iterable[str]) -> Iterator[list[int]]:
        for word, attached in pieces(list(words), self.tokens):
            if (text := word if attached else f" {word}") not in self._known:
                self._known[text] = [FIRST_WORD + n for n in self._tokeniser.encode(text)]
            yield self._known[text] or [UNKNOWN]

    def encode(self, words: Iterable[str]) -> list[int]:
        return [index for ids in self._spelt(words) for index in ids]

    def sizes(self, words: Sequence[str]) -> list[int]:
        return list(map(len, self._spelt(words)))

    def spans(self, ids: Sequence[int]) -> list[tuple[str, slice]]:
        def text(start: int, stop: int) -> str:
            return self._tokeniser.decode(
                [n - FIRST_WORD for n in ids[start:stop] if n >= FIRST_WORD]
            )

        by_character, starts = self.tokens.kind == "characters", [0]
        for place in range(1, len(ids)):
            # A character may take several pieces, and until its last it reads as U+FFFD.
            is_whole = by_character and text(starts[-1], place)[-1:] not in " \ufffd"
            if ids[place] < FIRST_WORD or is_whole or text(place, place + 1)[:1].isspace():
                starts.append(place)
        spans = []
        for start, stop in pairwise([*starts, len(ids)]):
            if word := "".join((written := text(start, stop)).split()):
                mark = SPACE if by_character and written[0].isspace() else ""
                spans.append((mark + word, slice(start, stop)))
        return spans


def _auto_min_count(counts: Counter[str]) -> int:
    for least in range(USUAL_MIN_COUNT, 1, -1):
        if sum(n for n in counts.values() if n >= least) >= LEAST_COVERAGE * counts.total():
            return least
    return 1
