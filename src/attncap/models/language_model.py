"""A frozen language model that reads the image through trained cross-attention.

The blocks are Flamingo's (Alayrac et al.), at the small sizes of SmallCap (Ramos et al.).
"""

from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from attncap.config.base import Share
from attncap.config.models import DecoderSettings, Shape, Tokeniser
from attncap.config.registry import register
from attncap.models.causal_lm import CausalLM, PretrainedTokeniser
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.layers import FeatureInput, attend, padding, real_values, split_heads
from attncap.models.ops import Dropout, Groups, Linear, Tokens


class LanguageModelSettings(DecoderSettings):
    family: Literal["language_model"] = "language_model"
    network: str = "HuggingFaceTB/SmolLM2-135M"
    hidden_size: PositiveInt = 256
    dropout: Share = 0.1
    heads: PositiveInt = 4
    inner_size: PositiveInt = 512
    # Counted from the last layer, since no gradient is needed below the first block.
    blocks: PositiveInt = 6
    every: PositiveInt = 2

    @property
    def networks(self) -> list[str]:
        return [self.network]

    def tokeniser(self) -> Tokeniser:
        return PretrainedTokeniser(self.network)

    def signature(self) -> dict[str, str]:
        return {"language_model": self.network.rstrip("/").rpartition("/")[2]}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.hidden_size % self.heads:
            raise ValueError(f"hidden_size ({self.hidden_size}) must be a multiple of heads")
        return self


class Block(nn.Module):
    """x + rms(x) (cross-attention + feed-forward). Both start at zero, and so change nothing.

    A language model's hidden states grow a hundredfold with depth, hence the factor rms(x).
    """

    def __init__(self, settings: LanguageModelSettings, width: int, number: int) -> None:
        super().__init__()
        size, inner, self.heads = settings.hidden_size, settings.inner_size, settings.heads
        self.k, self.v = f"k{number}", f"v{number}"  # its entries in the memory
        self.norm = nn.LayerNorm(width)
        self.W_q, self.W_kv = Linear(width, size), Linear(size, 2 * size)
        self.W_o = Linear(size, width)
        self.W_1, self.W_2 = Linear(width + size, inner), Linear(inner, width)
        self.dropout = Dropout(settings.dropout)
        for parameter in (*self.W_o.parameters(), *self.W_2.parameters()):
            nn.init.zeros_(parameter)

    def encode(self, slots: Tensor) -> Memory:
        k, v = split_heads(self.W_kv(slots), 2, self.heads)
        return {self.k: k.contiguous(), self.v: v.contiguous()}

    def forward(self, x: Tensor, images: Groups, memory: Memory) -> tuple[Tensor, Tensor]:
        h = self.norm(x)
        (q,) = split_heads(images.pad(self.W_q(h)), 1, self.heads)
        attended, alpha = map(
            images.unpad, attend(q, memory[self.k], memory[self.v], memory.get("padding"))
        )
        attended = self.dropout(attended)
        inner = self.dropout(self.W_1(torch.cat([h, attended.to(h.dtype)], 1)).relu())
        rms = x.norm(dim=1, keepdim=True) / x.shape[1] ** 0.5
        return x + rms * (self.W_o(attended) + self.W_2(inner)), alpha.mean(1)


@register(LanguageModelSettings)
class LanguageModel(Decoder):
    def __init__(self, settings: LanguageModelSettings, shape: Shape) -> None:
        super().__init__()
        size, self.grid = settings.hidden_size, shape.grid
        self.lm = CausalLM(settings.network)
        self.input = FeatureInput(settings, shape.width, size)
        if shape.grid is not None:
            self.rows, self.columns = (nn.Embedding(side, size) for side in shape.grid)
        self.slot_norm = nn.LayerNorm(size)
        layers = range(self.lm.depth - 1, -1, -settings.every)[: settings.blocks]
        self.before = {layer: Block(settings, self.lm.width, layer) for layer in sorted(layers)}
        self.blocks = nn.ModuleList(self.before.values())

    def encode(self, features: Features) -> Memory:
        x = self.input(real_values(features)).to(self.slot_norm.weight.dtype)
        if self.grid is not None:
            x = x + 0.2 * (self.rows.weight[:, None] + self.columns.weight).flatten(0, 1)
        slots = self.slot_norm(x)
        memory = {name: mask[:, None, None] for name, mask in padding(features).items()}
        for block in self.before.values():
            memory |= block.encode(slots)
        return memory

    def start(self, memory: Memory, k: int) -> State:
        return self.lm.start(k * len(next(iter(memory.values()))))

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        alphas = []

        def look(layer: int, x: Tensor) -> Tensor:
            if layer in self.before:
                x, alpha = self.before[layer](x, tokens.by_image, memory)
                alphas.append(alpha)
            return x

        logits, state = self.lm(tokens, state, look)
        return Output(logits, torch.stack(alphas).mean(0)), state
