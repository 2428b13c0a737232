"""The share of a caption's distinct words that some reference of its image uses."""

from typing import ClassVar

from attncap import register
from attncap.config.metrics import MetricSettings
from attncap.metrics.metric import Column, Metric


class WordPrecisionSettings(MetricSettings):
    name: str = "word_precision"
    shortest: int = 1  # letters in a word that counts


@register(WordPrecisionSettings)
class WordPrecision(Metric):
    columns: ClassVar = {"word_precision": Column("Word precision")}

    def per_image(self, system):
        shares = []
        for caption, references in zip(system.tokens, self.references.tokens, strict=True):
            words = {word for word in caption.split() if len(word) >= self.settings.shortest}
            shares.append(len(words & set(" ".join(references).split())) / max(len(words), 1))
        return shares
