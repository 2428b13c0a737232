"""The perplexity of the references, for each token. It varies less between runs than CIDEr."""

from typing import ClassVar

import numpy as np

from attncap.config.metrics import MetricSettings
from attncap.config.registry import register
from attncap.metrics.metric import Column, ModelMetric


class PerplexitySettings(MetricSettings):
    name: str = "perplexity"


@register(PerplexitySettings)
class Perplexity(ModelMetric):
    """An image's row holds the nats of its references, and their tokens."""

    columns: ClassVar = {"perplexity": Column("Perplexity", scale=1, higher_is_better=False)}

    @classmethod
    def scores(cls, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        nats, tokens = (counts @ rows).T
        return np.exp(nats / tokens)[:, None]
