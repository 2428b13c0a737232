"""Any decoder with the last stages of its CNN in front, so that the two train as one model."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from attncap.config.features import FeatureSettings
from attncap.config.training import FineTuningSettings
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.ops import Tensors, Tokens

# Adam's steps do not grow with the weights, and networks' weights differ tenfold in size.
RATE_PER_WEIGHT = 0.015

log = logging.getLogger(__name__)


class FineTuned(Decoder):
    """The stages start with their pretrained weights, and are frozen until `unfreeze`."""

    def __init__(self, decoder: Decoder, features: FeatureSettings) -> None:
        super().__init__()
        self.decoder = decoder
        self.cnn: Any = type(features).implementation.remaining_layers(features)

    def unfreeze(self, settings: FineTuningSettings, decoder_rate: float) -> None:
        self.cnn.tuned.requires_grad_(True)
        rate = settings.learning_rate
        if rate == "auto":
            rate = RATE_PER_WEIGHT * _root_mean_square(self.cnn.tuned)
        log.info("the CNN's last stages are tuned at a rate of %.2g", rate)
        self.cnn.tuned.rate_share = rate / decoder_rate
        self.cnn.crop = settings.crop

    def encode(self, features: Features) -> Memory:
        return self.decoder.encode(replace(features, values=self.cnn(features.values)))

    def start(self, memory: Memory, k: int) -> State:
        return self.decoder.start(memory, k)

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        return self.decoder(tokens, memory, state)

    def penalties(self, output: Output, tokens: Tokens, log_likelihood: Tensor) -> Tensors:
        return self.decoder.penalties(output, tokens, log_likelihood)

    def mechanisms(self, output: Output) -> Tensors:
        return self.decoder.mechanisms(output)


def _root_mean_square(stages: nn.Module) -> float:
    """Of the convolutions' and linear layers' weights. A norm's scale is near 1 in any network."""
    weights = [weight.detach().flatten() for weight in stages.parameters() if weight.ndim > 1]
    return torch.cat(weights).double().square().mean().sqrt().item()
