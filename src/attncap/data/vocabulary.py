"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attncap.config.data import TokenSettings
from attncap.config.training import VocabularySettings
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

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index - FIRST_WORD] for index in ids if index >= FIRST_WORD]


def _auto_min_count(counts: Counter[str]) -> int:
    for least in range(USUAL_MIN_COUNT, 1, -1):
        if sum(n for n in counts.values() if n >= least) >= LEAST_COVERAGE * counts.total():
            return least
    return 1
