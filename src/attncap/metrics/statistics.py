"""What each image adds to the corpus scores, so that any sample of images can be scored again."""

from dataclasses import dataclass

import numpy as np

METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")

BLEU_COLUMNS = 6
METEOR_COLUMNS = 23

# Denkowski and Lavie, "Meteor Universal": the English parameters, which the jar uses.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase


@dataclass(frozen=True, eq=False)
class ImageStatistics:
    """One row for each image, for one system."""

    bleu: np.ndarray  # [N, 6]: length, closest reference's length, clipped 1- to 4-gram matches
    rouge: np.ndarray  # [N]
    cider: np.ndarray  # [N]
    meteor: np.ndarray | None = None  # [N, 23] as the jar prints them; None without Java

    def __len__(self) -> int:
        return len(self.cider)

    def corpus(self) -> dict[str, float]:
        scores = self.resampled(np.ones((1, len(self))))
        return {metric: float(values[0]) for metric, values in scores.items()}

    def resampled(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric on R samples, where sample r holds image i `counts[r, i]` times."""
        counts = np.asarray(counts, dtype=np.float64)
        guesses = np.maximum(self.bleu[:, :1] - np.arange(4), 0)
        columns = [np.ones(len(self)), self.rouge, self.cider, self.bleu, guesses]
        if self.meteor is not None:
            columns.append(_without_perfect_chunks(self.meteor))
        totals = counts @ np.column_stack(columns)
        images, rouge, cider = totals[:, :3].T
        scores = dict(zip(METRICS[:4], _bleu(totals[:, 3:13]).T, strict=True))
        if self.meteor is not None:
            scores["METEOR"] = _meteor(totals[:, 13:])
        return scores | {"ROUGE_L": rouge / images, "CIDEr": cider / images}


@dataclass(frozen=True)
class Scores:
    corpus: dict[str, float]  # by pycocoevalcap's keys; a metric that was not measured is absent
    per_image: ImageStatistics


def _bleu(totals: np.ndarray) -> np.ndarray:
    tiny, small = 1e-15, 1e-9  # pycocoevalcap's guards against empty counts
    length, reference_length, matches, guesses = np.split(totals, [1, 2, 6], axis=1)
    precisions = np.cumprod((matches + tiny) / (guesses + small), axis=1) ** (1 / np.arange(1, 5))
    ratio = (length + tiny) / (reference_length + small)
    return precisions * np.exp(np.minimum(1 - 1 / ratio, 0))


# METEOR's columns come in (caption, reference) pairs: 0-1 words; 2-3 function words; 4-19 for each
# matcher, matched content words then matched function words; 20 chunks, alone; 21-22 matched words.
def _without_perfect_chunks(rows: np.ndarray) -> np.ndarray:
    """The jar counts no chunk for a caption that matches a reference whole and in order."""
    perfect = (rows[:, 21:23] == rows[:, 0:2]).all(axis=1) & (rows[:, 20] == 1)
    rows = rows.copy()
    rows[perfect, 20] = 0
    return rows


def _meteor(totals: np.ndarray) -> np.ndarray:
    words, function_words = totals[:, 0:2], totals[:, 2:4]
    lengths = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
    weights = np.outer(_MATCHER_WEIGHTS, [_DELTA, 1 - _DELTA]).ravel()
    matches = np.einsum("rms,m->rs", totals[:, 4:20].reshape(-1, 8, 2), weights)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = (matches / lengths).T
        f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = totals[:, 20] / totals[:, 21:23].mean(axis=1)
        return np.nan_to_num(f_mean * (1 - _GAMMA * fragmentation**_BETA))
