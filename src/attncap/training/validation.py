"""Judging an epoch by really decoding the validation split."""

from collections.abc import Sequence

from attncap.config.training import DecodingSettings
from attncap.data.dataset import Example
from attncap.data.tokens import spaced_tokens
from attncap.data.vocabulary import Vocabulary
from attncap.decoding import caption_images
from attncap.metrics.fast import FastScorer
from attncap.models import Decoder
from attncap.models.inputs import FeatureSource
from attncap.training.team import Team


class Validation:
    def __init__(
        self,
        examples: Sequence[Example],
        source: FeatureSource,
        vocabulary: Vocabulary,
        settings: DecodingSettings,
        team: Team,
    ) -> None:
        self.source, self.vocabulary, self.settings, self.team = source, vocabulary, settings, team
        self.ids = [example.id for example in examples]
        self.scorer = FastScorer([[spaced_tokens(text) for text in e.references] for e in examples])

    def captions(self, model: Decoder) -> list[str]:
        team, captions = self.team, [""] * len(self.ids)
        share = self.ids[team.rank :: team.size]
        own = caption_images([model.eval()], [self.source], share, self.vocabulary, self.settings)
        for rank, theirs in enumerate(team.gather(own)):
            captions[rank :: team.size] = theirs
        return captions

    def __call__(self, model: Decoder) -> dict[str, float]:
        scores = self.scorer.score(
            [spaced_tokens(caption) for caption in self.captions(model)]
        ).corpus
        return {name: float(value) for name, value in scores.items() if value is not None}
