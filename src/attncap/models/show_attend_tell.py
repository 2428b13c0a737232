"""Xu et al., "Show, Attend and Tell": soft attention, hard attention, and a control with none."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, distributed, nn

from attncap.config.base import Settings
from attncap.config.models import LstmSettings, Shape
from attncap.config.registry import register
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.layers import (
    AdditiveAttention,
    FeatureInput,
    mean_of_slots,
    padding,
    real_values,
)
from attncap.models.ops import Dropout, Groups, Linear, Tensors, Tokens, lstm, scan, weighted_sum

BASELINE_DECAY = 0.9


class HardAttentionSettings(Settings):
    reinforce_weight: NonNegativeFloat = 0.1
    entropy_weight: NonNegativeFloat = 0.002
    expectation_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    reward: Literal["mean", "sum"] = "mean"
    decode: Literal["expectation", "most_likely"] = "expectation"


class ShowAttendTellSettings(LstmSettings):
    family: Literal["show_attend_tell"] = "show_attend_tell"
    attention: Literal["soft", "hard", "none"] = "soft"
    project_to: PositiveInt | None = None
    doubly_stochastic: NonNegativeFloat = 0.0
    hard: HardAttentionSettings = HardAttentionSettings()

    def signature(self) -> dict[str, str]:
        return {"hard": self.hard.decode} if self.attention == "hard" else {}


@register(ShowAttendTellSettings)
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
        # The LSTM reads [E y; z; h]. The word's term of its gates is computed before the loop.
        self.gates_word = Linear(words, 4 * hidden)
        self.gates_state = Linear(width + hidden, 4 * hidden, bias=False)
        self.L_h, self.L_z = Linear(hidden, words), Linear(width, words, bias=False)
        self.L_o = Linear(words, shape.vocabulary)
        self.word_dropout = Dropout(settings.input_dropout)
        self.dropout = Dropout(settings.dropout)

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
            inputs["sampled"] = tokens.by_image.broadcast(self.hard.choose_images(memory["mean"]))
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
            penalty = (real * unused**2).sum(1)
            losses["doubly_stochastic"] = self.settings.doubly_stochastic * penalty
        if self.hard is not None and self.training:
            weights, sampled = output.internals["weights"], output.internals["sampled"]
            losses |= self.hard.penalties(e, weights, sampled, tokens, log_likelihood)
        return losses


def _equal_scores(memory: Memory, images: Groups) -> Tensor:
    scores = memory["mean"].new_zeros(memory["a"].shape[:2])
    if "padding" in memory:
        scores = scores.masked_fill(memory["padding"], -torch.inf)
    return images.broadcast(scores)


class HardAttention(nn.Module):
    """Stochastic attention: one location for each word, learnt by REINFORCE."""

    baseline: Tensor

    def __init__(self, settings: HardAttentionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("baseline", torch.zeros(()))

    def choose_images(self, per_image: Tensor) -> Tensor:
        """[B]: true where an image's locations are sampled, false where it uses the expectation."""
        return (
            torch.rand(len(per_image), device=per_image.device) >= self.settings.expectation_share
        )

    def draw(self, alpha: Tensor) -> Tensor:
        """One location from each row of alpha. `multinomial` would wait for the GPU."""
        return (alpha / torch.empty_like(alpha).exponential_().clamp_(min=1e-20)).argmax(1)

    def forward(self, alpha: Tensor, sampled: Tensor | None) -> Tensor:
        """The weights that make the context: a one-hot s, or its expectation alpha."""
        if sampled is not None:
            return torch.where(sampled[:, None], _one_hot(self.draw(alpha.detach()), alpha), alpha)
        return alpha if self.settings.decode == "expectation" else _one_hot(alpha.argmax(1), alpha)

    def penalties(
        self, e: Tensor, s: Tensor, sampled: Tensor, tokens: Tokens, log_likelihood: Tensor
    ) -> Tensors:
        """Losses whose gradients are the estimator's REINFORCE and entropy terms."""
        per_caption = tokens.by_caption.total
        log_alpha = e.log_softmax(1).masked_fill(e.isinf(), 0)
        log_p_s = per_caption(sampled * (s.detach() * log_alpha).sum(1))
        entropy = per_caption(sampled * -(e.softmax(1) * log_alpha).sum(1))

        lengths = per_caption(torch.ones_like(log_likelihood))
        reward = per_caption(log_likelihood)
        if self.settings.reward == "mean":
            reward = reward / lengths.clamp(min=1)
        advantage = reward - self.baseline
        self._update_baseline(reward, per_caption(sampled.to(reward.dtype)) > 0)
        return {
            "reinforce": -self.settings.reinforce_weight * advantage * log_p_s,
            "entropy": -self.settings.entropy_weight * entropy,
        }

    def _update_baseline(self, reward: Tensor, counted: Tensor) -> None:
        totals = torch.stack([(reward * counted).sum(), counted.sum()])
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(totals)
        mean = torch.where(totals[1] > 0, totals[0] / totals[1], self.baseline)
        self.baseline.mul_(BASELINE_DECAY).add_((1 - BASELINE_DECAY) * mean)


def _one_hot(locations: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, locations[:, None], 1)
