"""Lu et al., "Knowing When to Look": spatial attention, and adaptive attention with a sentinel."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import nn

from attncap.config.models import LstmSettings, Shape
from attncap.config.registry import register
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.layers import (
    AdditiveAttention,
    FeatureInput,
    mean_of_slots,
    padding,
    real_values,
    zero_state,
)
from attncap.models.ops import Dropout, Groups, Linear, Tensors, Tokens, lstm, scan, weighted_sum


class AdaptiveSettings(LstmSettings):
    family: Literal["adaptive"] = "adaptive"
    sentinel: bool = True
    sentinel_handicap: NonNegativeFloat = 3.0


@register(AdaptiveSettings)
class Adaptive(Decoder):
    def __init__(self, settings: AdaptiveSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        words, hidden = settings.word_size, settings.hidden_size
        self.W_a = FeatureInput(settings, shape.width, hidden)
        self.W_b = FeatureInput(settings, shape.width, hidden)
        self.embed = nn.Embedding(shape.vocabulary, words)
        # The LSTM reads x = [word; v_g]. Its weights are split by input, to keep x out of the loop.
        self.gates_word = Linear(words, 4 * hidden)
        self.gates_image = Linear(hidden, 4 * hidden, bias=False)
        self.gates_state = Linear(hidden, 4 * hidden, bias=False)
        self.attention = AdditiveAttention(hidden, hidden, settings.attention_size)  # W_v, W_g, w
        if settings.sentinel:
            self.W_x = Linear(words + hidden, hidden)
            self.W_h = Linear(hidden, hidden, bias=False)
            self.W_s = Linear(hidden, settings.attention_size)
        self.W_p = Linear(hidden, shape.vocabulary)
        self.word_dropout = Dropout(settings.input_dropout)
        self.dropout = Dropout(settings.dropout)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start with the sentinel's score low.

        The sentinel helps with grammar at once, while attention is still noise. From an even start
        it can take all the weight within an epoch, and attention then never gets a gradient.
        """
        if self.settings.sentinel:
            self.W_s.bias.sub_(self.settings.sentinel_handicap * self.attention.w.weight[0].sign())

    def encode(self, features: Features) -> Memory:
        a = real_values(features)
        v, v_g = self.W_a(a), self.W_b(mean_of_slots(a, features.mask))
        memory = {"v": v, "v_g": v_g, "keys": self.attention.W_key(v)}
        return memory | {"gates": self.gates_image(v_g)} | padding(features)

    def start(self, memory: Memory, k: int) -> State:
        return zero_state(memory["v"], len(memory["v"]) * k, self.settings.hidden_size, "h", "m")

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        images = tokens.by_image
        word = self.word_dropout(self.embed(tokens.ids))
        gates = self.gates_word(word) + images.broadcast(memory["gates"])
        gates_state = self.gates_state.in_loop()

        def step(now: Tensors, state: State, _: Groups) -> tuple[Tensors, State]:
            h, m = lstm(now["gates"], gates_state(state["h"]), state["m"])
            return {"h": h, "m": m, "h_before": state["h"]}, {"h": h, "m": m}

        steps, state = scan(step, tokens, {"gates": gates}, state)

        # Attention does not feed the LSTM, so it runs once over all steps.
        h = steps["h"]
        query = self.attention.W_query(h)
        z = self.attention.scores(query, memory, images)
        alpha = z.softmax(1)
        c = weighted_sum(alpha, memory["v"], images)
        if not self.settings.sentinel:
            return Output(self.W_p(self.dropout(c + h)), alpha), state

        x = torch.cat([word, images.broadcast(memory["v_g"])], 1)
        g = torch.sigmoid(self.W_x(x) + self.W_h(steps["h_before"]))
        s = g * steps["m"].tanh()
        alpha_hat = torch.cat([z, self.attention.score_one(self.W_s(s), query)], 1).softmax(1)
        beta = alpha_hat[:, -1:]
        c_hat = beta * s + (1 - beta) * c
        logits = self.W_p(self.dropout(c_hat + h))
        return Output(logits, alpha_hat[:, :-1], {"sentinel": beta[:, 0]}), state
