"""Starting any family's output at the words' frequencies.

A bias moves by the learning rate at most, so from zero it takes thousands of steps to get there.
Meanwhile an LSTM saturates its units to make up for it, and is slow to recover.
"""

import logging

import torch
from torch import Tensor, nn

from attncap.config.models import DecoderSettings, Shape
from attncap.models.building import layers_by_vocabulary
from attncap.models.decoder import Decoder

log = logging.getLogger(__name__)


@torch.no_grad()
def start_at_frequencies(
    model: Decoder, settings: DecoderSettings, shape: Shape, counts: Tensor, smoothing: float
) -> None:
    """Set the output bias to what minimises the loss for a model that ignores its inputs."""
    outputs = [
        layer.bias
        for layer in layers_by_vocabulary(model, settings, shape)
        if isinstance(layer, nn.Linear) and layer.bias is not None
    ]
    if len(outputs) != 1:
        log.info("no unigram_bias: '%s' has %d output biases", settings.family, len(outputs))
        return
    shares = (counts + 1) / (counts + 1).sum()  # a token that never occurs still needs a logarithm
    logits = ((1 - smoothing) * shares + smoothing / len(counts)).log()
    outputs[0].copy_(logits - logits.mean())
