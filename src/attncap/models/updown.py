"""Anderson et al.'s Up-Down captioner, with Suleymanzade and Ahmed's ablations as options."""

from collections.abc import Callable
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from attncap.config.models import LstmSettings, Shape
from attncap.config.registry import register
from attncap.models.arnet import ARNet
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
from attncap.models.ops.tokens import Step

RECONSTRUCTED = {"none": [], "attention": ["h1"], "language": ["h2"], "both": ["h1", "h2"]}


class UpDownSettings(LstmSettings):
    family: Literal["updown"] = "updown"
    project_to: PositiveInt | None = None
    one_layer: bool = False
    sentinel: bool = False
    saliency: bool = False
    saliency_slot: Literal["linear", "relu"] = "linear"  # model files before format 3 have relu
    arnet: Literal["none", "attention", "language", "both"] = "none"
    arnet_weight: NonNegativeFloat = 0.005

    @property
    def needs_saliency(self) -> bool:
        return self.saliency

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.one_layer and self.sentinel:
            raise ValueError(
                "one_layer cannot have the sentinel: the LSTM would need the attention first, "
                "and the attention the LSTM"
            )
        if self.one_layer and self.arnet in ("language", "both"):
            raise ValueError(f"one_layer has no language LSTM for arnet: {self.arnet}")
        return self


class Sentinel(nn.Module):
    """s = W_s (sigmoid(W_x x + W_h h_(t-1)) * tanh(m)), with the attention LSTM's x, h and m."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_word = Linear(words, hidden)
        self.gate_mean = Linear(width, hidden, bias=False)
        self.gate_state = Linear(2 * hidden, hidden, bias=False)
        self.W_s = Linear(hidden, width)

    def in_loop(self) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        gate_state, W_s = self.gate_state.in_loop(), self.W_s.in_loop()
        return lambda gate, h2_h1, m: W_s(torch.sigmoid(gate + gate_state(h2_h1)) * m.tanh())


class SaliencySlot(nn.Module):
    """W_m m + b, rescaled to the mean norm of the image's regions.

    Adam moves a map's 4,096 weights together. Left free, the norm grows until the slot's key
    saturates the attention's tanh, and then it gets no gradient.
    """

    def __init__(self, map_width: int, width: int, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise
        self.projection = Linear(map_width, width)

    def forward(self, saliency: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        dtype = self.projection.weight.dtype
        m = saliency.to(dtype)
        if self.normalise:  # or the map's mean makes every image's slot much the same
            m = nn.functional.layer_norm(m, m.shape[-1:])
        slot = self.projection(m).to(dtype)
        scale = mean_of_slots(v.to(dtype).norm(dim=2, keepdim=True), mask)
        return (scale[:, None] * nn.functional.normalize(slot, dim=2)).to(v.dtype)


@register(UpDownSettings)
class UpDown(Decoder):
    def __init__(self, settings: UpDownSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.input = FeatureInput(settings, shape.width, settings.project_to)
        width, words, hidden = self.input.width, settings.word_size, settings.hidden_size

        self.W_e = nn.Embedding(shape.vocabulary, words)
        self.attention = AdditiveAttention(width, hidden, settings.attention_size)  # W_va W_ha w_a
        # An LSTM's weights are split by input, so that only the recurrent term is in the loop.
        self.gates1_word = Linear(words, 4 * hidden)
        if settings.one_layer:
            self.gates1_context = Linear(width + hidden, 4 * hidden, bias=False)
        else:
            self.gates1_mean = Linear(width, 4 * hidden, bias=False)
            self.gates1_state = Linear(2 * hidden, 4 * hidden, bias=False)
            self.gates2_input = Linear(width + hidden, 4 * hidden)
            self.gates2_state = Linear(hidden, 4 * hidden, bias=False)
        self.W_p = Linear(hidden, shape.vocabulary)
        self.word_dropout = Dropout(settings.input_dropout)
        self.dropout = Dropout(settings.dropout)

        self.sentinel = Sentinel(words, width, hidden) if settings.sentinel else None
        self.arnets = nn.ModuleDict({h: ARNet(hidden) for h in RECONSTRUCTED[settings.arnet]})
        if settings.saliency:
            assert shape.saliency_width is not None
            self.saliency_input = (
                SaliencySlot(shape.saliency_width, width, settings.normalise_features)
                if settings.saliency_slot == "linear"
                else FeatureInput(settings, shape.saliency_width, width)
            )
            self.saliency_key = Linear(width, settings.attention_size)

    def encode(self, features: Features) -> Memory:
        v = self.input(real_values(features))
        memory = {"v": v, "keys": self.attention.W_key(v), **padding(features)}
        if not self.settings.one_layer:
            v_mean = mean_of_slots(v, features.mask)
            memory["gates1"] = self.gates1_mean(v_mean)
            if self.sentinel is not None:
                memory["sentinel_gate"] = self.sentinel.gate_mean(v_mean)
        if self.settings.saliency:
            regions = (v, features.mask) if self.settings.saliency_slot == "linear" else ()
            slot = self.saliency_input(features.saliency, *regions)
            memory["v"] = torch.cat([v, slot], 1)
            memory["keys"] = torch.cat([memory["keys"], self.saliency_key(slot)], 1)
            if "padding" in memory:
                memory["padding"] = nn.functional.pad(memory["padding"], (0, 1))
        return memory

    def start(self, memory: Memory, k: int) -> State:
        names = ("h1", "c1") if self.settings.one_layer else ("h1", "c1", "h2", "c2")
        return zero_state(memory["v"], len(memory["v"]) * k, self.settings.hidden_size, *names)

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        word, images = self.word_dropout(self.W_e(tokens.ids)), tokens.by_image
        inputs = {"gates1": self.gates1_word(word)}
        if not self.settings.one_layer:
            inputs["gates1"] = inputs["gates1"] + images.broadcast(memory["gates1"])
        if self.sentinel is not None:
            from_mean = images.broadcast(memory["sentinel_gate"])
            inputs["sentinel_gate"] = self.sentinel.gate_word(word) + from_mean

        step = self._one_layer(memory) if self.settings.one_layer else self._two_layers(memory)
        steps, state = scan(step, tokens, inputs, state)
        logits = self.W_p(self.dropout(steps["h1" if self.settings.one_layer else "h2"]))

        alpha, extras = steps["alpha"], {}
        for slot in ("sentinel", "saliency"):
            if getattr(self.settings, slot):
                alpha, extras[slot] = alpha[:, :-1], alpha[:, -1]
        return Output(logits, alpha, extras, internals=steps), state

    def _two_layers(self, memory: Memory) -> Step:
        gates1_state, W_ha = self.gates1_state.in_loop(), self.attention.W_query.in_loop()
        gates2_input, gates2_state = self.gates2_input.in_loop(), self.gates2_state.in_loop()
        if self.sentinel is not None:
            sentinel, W_va = self.sentinel.in_loop(), self.attention.W_key.in_loop()

        def step(now: Tensors, state: State, images: Groups) -> tuple[Tensors, State]:
            # The attention LSTM reads x1 = [h2_(t-1); mean v; word].
            h2_h1 = torch.cat([state["h2"], state["h1"]], 1)
            h1, c1 = lstm(now["gates1"], gates1_state(h2_h1), state["c1"])

            query = W_ha(h1)
            a = self.attention.scores(query, memory, images)
            if self.sentinel is None:
                alpha = a.softmax(1)
                v_hat = weighted_sum(alpha, memory["v"], images)
            else:
                s = sentinel(now["sentinel_gate"], h2_h1, c1)
                alpha = torch.cat([a, self.attention.score_one(W_va(s), query)], 1).softmax(1)
                v_hat = weighted_sum(alpha[:, :-1], memory["v"], images) + alpha[:, -1:] * s

            # The language LSTM reads x2 = [v_hat; h1].
            x2 = torch.cat([v_hat, h1], 1)
            h2, c2 = lstm(gates2_input(x2), gates2_state(state["h2"]), state["c2"])
            return {"h1": h1, "h2": h2, "alpha": alpha}, {"h1": h1, "c1": c1, "h2": h2, "c2": c2}

        return step

    def _one_layer(self, memory: Memory) -> Step:
        gates1_context, W_ha = self.gates1_context.in_loop(), self.attention.W_query.in_loop()

        def step(now: Tensors, state: State, images: Groups) -> tuple[Tensors, State]:
            alpha = self.attention.scores(W_ha(state["h1"]), memory, images).softmax(1)
            v_hat = weighted_sum(alpha, memory["v"], images)
            from_state = gates1_context(torch.cat([v_hat, state["h1"]], 1))
            h1, c1 = lstm(now["gates1"], from_state, state["c1"])
            return {"h1": h1, "alpha": alpha}, {"h1": h1, "c1": c1}

        return step

    def penalties(self, output: Output, tokens: Tokens, log_likelihood: Tensor) -> Tensors:
        return {
            f"arnet_{h}": self.settings.arnet_weight * arnet(output.internals[h], tokens)
            for h, arnet in self.arnets.items()
        }
