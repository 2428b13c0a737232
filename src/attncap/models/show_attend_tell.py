"""Xu et al., "Show, Attend and Tell": soft attention, hard attention, and a control with none."""

import torch
from torch import Tensor, nn

from attncap.config.models import Shape, ShowAttendTellSettings
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.hard_attention import HardAttention
from attncap.models.layers import (
    AdditiveAttention,
    FeatureInput,
    mean_of_slots,
    padding,
    real_values,
)
from attncap.models.machinery import Groups, Linear, Tensors, Tokens, lstm, scan, weighted_sum


class ShowAttendTell(Decoder):
    def __init__(self, settings: ShowAttendTellSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.input = FeatureInput(settings, shape.width, settings.project_to)
        width, words, hidden = self.input.width, settings.word_size, settings.hidden_size

        self.E = nn.Embedding(shape.vocabulary, words)
        self.f_init_h, self.f_init_c = Linear(width, hidden), Linear(width, hidden)
        if settings.attention != "none":
            self.f_att = AdditiveAttention(width, hidden, settings.attention_size)
        self.hard = HardAttention(settings.hard) if settings.attention == "hard" else None
        self.f_beta = nn.Linear(hidden, 1)
        # The LSTM reads [E y; z; h]. The word's share of its gates is known before the loop.
        self.gates_word = Linear(words, 4 * hidden)
        self.gates_state = Linear(width + hidden, 4 * hidden, bias=False)
        self.L_h, self.L_z = Linear(hidden, words), Linear(width, words, bias=False)
        self.L_o = Linear(words, shape.vocabulary)
        self.word_dropout = nn.Dropout(settings.input_dropout)
        self.dropout = nn.Dropout(settings.dropout)

    def encode(self, features: Features) -> Memory:
        a = self.input(real_values(features))
        memory = {"a": a, "mean": mean_of_slots(a, features.mask), **padding(features)}
        if self.settings.attention != "none":
            memory["keys"] = self.f_att.W_key(a)
        return memory

    def start(self, memory: Memory, k: int) -> State:
        mean = memory["mean"]
        state = {"h": self.f_init_h(mean).tanh(), "c": self.f_init_c(mean).tanh()}
        return {name: value.repeat_interleave(k, dim=0) for name, value in state.items()}

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        Ey = self.word_dropout(self.E(tokens.ids))
        inputs = {"gates": self.gates_word(Ey)}
        if self.hard is not None and self.training:
            inputs["sampled"] = tokens.by_image.share(self.hard.choose_images(memory["mean"]))
        gates_state = self.gates_state.in_loop()
        W_h = self.f_att.W_query.in_loop() if self.settings.attention != "none" else None

        def step(now: Tensors, state: State, images: Groups) -> tuple[Tensors, State]:
            h, c = state["h"], state["c"]
            if W_h is None:
                e = _equal_scores(memory, images)
            else:
                e = self.f_att.scores(W_h(h), memory, images)
            alpha = e.softmax(1)
            weights = alpha if self.hard is None else self.hard(alpha, now.get("sampled"))
            beta = self.f_beta(h).sigmoid()
            z = beta * weighted_sum(weights, memory["a"], images)
            h, c = lstm(now["gates"], gates_state(torch.cat([z, h], 1)), c)
            return {"h": h, "z": z, "e": e, "weights": weights}, {"h": h, "c": c}

        steps, state = scan(step, tokens, inputs, state)
        deep = torch.tanh(Ey + self.L_h(self.dropout(steps["h"])) + self.L_z(steps["z"]))
        logits = self.L_o(self.dropout(deep))
        return Output(logits, steps["weights"], internals=inputs | steps), state

    def penalties(self, output: Output, tokens: Tokens, log_likelihood: Tensor) -> Tensors:
        e, losses = output.internals["e"], {}
        if self.settings.doubly_stochastic:
            real = tokens.by_caption.total(e.isfinite().to(e.dtype)) > 0
            unused = 1 - tokens.by_caption.total(e.softmax(1))
            losses["doubly_stochastic"] = self.settings.doubly_stochastic * (real * unused**2).sum(
                1
            )
        if self.hard is not None and self.training:
            sampled = output.internals["sampled"]
            losses |= self.hard.penalties(e, output.attention, sampled, tokens, log_likelihood)
        return losses


def _equal_scores(memory: Memory, images: Groups) -> Tensor:
    scores = memory["mean"].new_zeros(memory["a"].shape[:2])
    if "padding" in memory:
        scores = scores.masked_fill(memory["padding"], -torch.inf)
    return images.share(scores)


MODEL = ShowAttendTell
