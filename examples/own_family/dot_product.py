"""An LSTM with scaled dot-product attention, after Luong et al."""

import torch
from torch import nn

from attncap import register
from attncap.config.models import LstmSettings
from attncap.models.decoder import Decoder, Output
from attncap.models.layers import FeatureInput, mean_of_slots, padding, real_values
from attncap.models.ops import Linear, lstm, scan, weighted_sum


class DotProductSettings(LstmSettings):
    family: str = "dot_product"
    temperature: float = 1.0


@register(DotProductSettings)
class DotProduct(Decoder):
    def __init__(self, settings, shape):
        super().__init__()
        size = settings.hidden_size
        self.scale = 1 / (settings.temperature * size**0.5)
        self.input = FeatureInput(settings, shape.width, size)
        self.embed = nn.Embedding(shape.vocabulary, settings.word_size)
        self.gates_word = Linear(settings.word_size, 4 * size)
        self.gates_state = Linear(size, 4 * size, bias=False)
        self.W_q, self.W_c = Linear(size, size), Linear(2 * size, size)
        self.W_p = Linear(size, shape.vocabulary)

    def encode(self, features):
        v = self.input(real_values(features))
        return {"v": v, "mean": mean_of_slots(v, features.mask), **padding(features)}

    def start(self, memory, k):
        h = memory["mean"].repeat_interleave(k, dim=0)
        return {"h": h, "c": h}

    def forward(self, tokens, memory, state):
        gates_state, images = self.gates_state.in_loop(), tokens.by_image

        def step(now, state, _):
            h, c = lstm(now["gates"], gates_state(state["h"]), state["c"])
            return {"h": h}, {"h": h, "c": c}

        steps, state = scan(step, tokens, {"gates": self.gates_word(self.embed(tokens.ids))}, state)
        # Attention does not feed the LSTM, so it runs once over all of an image's words.
        scores = images.unpad(images.pad(self.W_q(steps["h"])) @ memory["v"].mT) * self.scale
        if "padding" in memory:
            scores = scores.masked_fill(images.broadcast(memory["padding"]), -torch.inf)
        alpha = scores.softmax(1)
        context = weighted_sum(alpha, memory["v"], images)
        logits = self.W_p(self.W_c(torch.cat([context, steps["h"]], 1)).tanh())
        return Output(logits, alpha), state
