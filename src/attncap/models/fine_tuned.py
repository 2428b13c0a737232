"""Any decoder with the last stages of its CNN in front, so that the two train as one model."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from attncap.config.features import FeatureSettings
from attncap.config.training import FineTuningSettings
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.ops import Tensors, Tokens


class FineTuned(Decoder):
    """The stages start as pretrained, and frozen."""

    def __init__(self, decoder: Decoder, features: FeatureSettings) -> None:
        super().__init__()
        self.decoder = decoder
        self.cnn: Any = type(features).implementation.remaining_layers(features)

    def unfreeze(self, settings: FineTuningSettings, decoder_rate: float) -> None:
        self.cnn.tuned.requires_grad_(True)
        self.cnn.tuned.rate_share = settings.learning_rate / decoder_rate
        self.cnn.crop = settings.crop

    def encode(self, features: Features) -> Memory:
        return self.decoder.encode(replace(features, values=self.cnn(features.values)))

    def start(self, memory: Memory, k: int) -> State:
        return self.decoder.start(memory, k)

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        return self.decoder(tokens, memory, state)

    def penalties(self, output: Output, tokens: Tokens, log_likelihood: Tensor) -> Tensors:
        return self.decoder.penalties(output, tokens, log_likelihood)
