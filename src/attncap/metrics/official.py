"""The official scorer: pycocoevalcap's own classes and jars.

Its two Java wrappers are not used. They write into their install folder, wait for ever on a Java
that has died, and lose count of captions that hold a line break.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from attncap.metrics.java import run_jar
from attncap.metrics.meteor import meteor
from attncap.metrics.statistics import METRICS, ImageStatistics, Scores

_JAR = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
_LINE_BREAK = re.compile("[\n\r\v\f\x85\u2028\u2029]")


def official_tokens(captions: Sequence[str]) -> list[str]:
    """Each caption as space-separated tokens."""
    arguments = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = run_jar(_JAR, arguments, [_LINE_BREAK.sub(" ", caption) for caption in captions])
    dropped = set(ptbtokenizer.PUNCTUATIONS)
    return [" ".join(t for t in line.rstrip().split(" ") if t not in dropped) for line in lines]


def official_scores(
    references: Sequence[Sequence[str]],
    systems: Sequence[Sequence[str]],
    counted: Sequence[ImageStatistics],
) -> list[Scores]:
    """Score tokenised systems. `counted` supplies BLEU's counts, which `Bleu` does not give out."""
    truth = {image: list(texts) for image, texts in enumerate(references)}
    results = []
    for captions, statistics, (meteor_score, meteor_rows) in zip(
        systems, counted, meteor(references, systems), strict=True
    ):
        guesses = {image: [caption] for image, caption in enumerate(captions)}
        bleu, _ = Bleu(4).compute_score(truth, guesses, verbose=0)
        rouge, rouge_rows = Rouge().compute_score(truth, guesses)
        cider, cider_rows = Cider().compute_score(truth, guesses)
        corpus = dict(zip(METRICS, map(float, [*bleu, meteor_score, rouge, cider]), strict=True))
        per_image = replace(statistics, rouge=rouge_rows, cider=cider_rows, meteor=meteor_rows)
        results.append(Scores(corpus, per_image))
    return results
