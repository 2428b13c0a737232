"""Judging an epoch by really decoding the validation split."""

import math
from collections.abc import Sequence

import numpy as np

from attncap.config.training import DecodingSettings
from attncap.data.dataset import Example
from attncap.data.tokeniser import scoring_tokens
from attncap.data.vocabulary import Vocabulary
from attncap.data.writing import written
from attncap.inference.decoding import caption_images
from attncap.inference.references import read_references
from attncap.metrics.fast import FastScorer
from attncap.models.decoder import Decoder
from attncap.models.inputs import FeatureSource
from attncap.training.distributed import ProcessGroup


class Validation:
    def __init__(
        self,
        examples: Sequence[Example],
        source: FeatureSource,
        vocabulary: Vocabulary,
        settings: DecodingSettings,
        group: ProcessGroup,
    ) -> None:
        self.source, self.vocabulary = source, vocabulary
        self.settings, self.group = settings, group
        self.examples, self.ids = examples, [example.id for example in examples]
        self.scorer = FastScorer([self._scored(example.references) for example in examples])

    def _scored(self, captions: Sequence[str]) -> list[str]:
        return [scoring_tokens(text, self.vocabulary.tokens.kind) for text in captions]

    def captions(self, model: Decoder) -> list[str]:
        group, captions = self.group, [""] * len(self.ids)
        share = self.ids[group.rank :: group.size]
        local = caption_images([model.eval()], [self.source], share, self.vocabulary, self.settings)
        for rank, decoded in enumerate(group.gather(local)):
            captions[rank :: group.size] = decoded
        return captions

    def perplexity(self, model: Decoder) -> float:
        share = self.examples[self.group.rank :: self.group.size]
        readings = read_references([model.eval()], [self.source], share, self.vocabulary)
        shares = self.group.gather([(reading.nats, reading.tokens) for reading in readings])
        nats, tokens = np.sum([row for rows in shares for row in rows], 0)
        return math.exp(min(nats / tokens, 700))  # a model that is diverging would overflow

    def __call__(self, model: Decoder) -> dict[str, float]:
        texts = [written(text.split(), self.vocabulary.tokens) for text in self.captions(model)]
        scores = self.scorer.score(self._scored(texts)).corpus
        return scores | {"perplexity": self.perplexity(model)}
