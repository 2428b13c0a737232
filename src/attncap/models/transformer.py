"""Vaswani et al.'s Transformer over image patches, with or without Spatial Cross-Attention."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from attncap.config.base import Share
from attncap.config.models import DecoderSettings, Shape
from attncap.config.registry import register
from attncap.models.decoder import Decoder, Features, Memory, Output, State
from attncap.models.layers import FeatureInput, attend, padding, real_values, split_heads
from attncap.models.ops import Dropout, Linear, Tensors, Tokens
from attncap.models.spatial_cross_attention import SpatialTerm


class TransformerSettings(DecoderSettings):
    family: Literal["transformer"] = "transformer"
    dropout: Share = 0.1
    encoder_layers: NonNegativeInt = 6
    decoder_layers: PositiveInt = 6
    heads: PositiveInt = 8
    inner_size: PositiveInt = 2048
    spatial_cross_attention: bool = False

    @property
    def needs_grid(self) -> bool:
        return self.spatial_cross_attention

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.hidden_size % self.heads or self.hidden_size % 2:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be even and a multiple of heads "
                f"({self.heads})"
            )
        return self


class Layer(nn.Module):
    """What encoder and decoder layers share. Each sublayer normalises its input."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        size, self.heads = settings.hidden_size, settings.heads
        self.self_norm = nn.LayerNorm(size)
        self.self_qkv, self.self_out = Linear(size, 3 * size), Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size),
            Linear(size, settings.inner_size),
            nn.ReLU(),
            Linear(settings.inner_size, size),
        )
        self.dropout = Dropout(settings.dropout)


class EncoderLayer(Layer):
    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = split_heads(self.self_qkv(self.self_norm(x)), 3, self.heads)
        x = x + self.dropout(self.self_out(attend(q, k, v, mask)[0]))
        return x + self.dropout(self.feed_forward(x))


class DecoderLayer(Layer):
    def __init__(self, settings: TransformerSettings, shape: Shape, number: int) -> None:
        super().__init__(settings)
        size = settings.hidden_size
        self.k, self.v = f"k{number}", f"v{number}"  # its entries in the memory and the state
        self.cross_norm = nn.LayerNorm(size)
        self.cross_q, self.cross_kv = Linear(size, size), Linear(size, 2 * size)
        self.cross_out = Linear(size, size)
        self.spatial = None
        if settings.spatial_cross_attention:
            assert shape.grid is not None
            self.spatial = SpatialTerm(shape.grid, size)

    def encode_patches(self, patches: Tensor) -> Memory:
        k, v = split_heads(self.cross_kv(patches), 2, self.heads)
        return {self.k: k.contiguous(), self.v: v.contiguous()}

    def forward(
        self, x: Tensor, tokens: Tokens, memory: Memory, cache: State, future: Tensor | None
    ) -> tuple[Tensor, Tensors, State]:
        captions, images = tokens.by_caption, tokens.by_image
        q, k, v = split_heads(captions.pad(self.self_qkv(self.self_norm(x))), 3, self.heads)
        k, v = torch.cat([cache[self.k], k], 2), torch.cat([cache[self.v], v], 2)
        x = x + self.dropout(self.self_out(captions.unpad(attend(q, k, v, future)[0])))

        # All of an image's tokens query its patches together, so the patches are never copied.
        (q,) = split_heads(images.pad(self.cross_q(self.cross_norm(x))), 1, self.heads)
        attended, alpha = attend(q, memory[self.k], memory[self.v], memory.get("padding"))
        attended, alpha = images.unpad(attended), images.unpad(alpha)
        cross = {"alpha": alpha, "attended": attended}
        if self.spatial is not None:
            cross["spatial"] = self.spatial(alpha)
            attended = attended + cross["spatial"]
        x = x + self.dropout(self.cross_out(attended))
        return x + self.dropout(self.feed_forward(x)), cross, {self.k: k, self.v: v}


@register(TransformerSettings)
class Transformer(Decoder):
    def __init__(self, settings: TransformerSettings, shape: Shape) -> None:
        super().__init__()
        size, self.grid = settings.hidden_size, shape.grid
        self.input = FeatureInput(settings, shape.width, size)
        if shape.grid is not None:
            self.rows, self.columns = (nn.Embedding(side, size) for side in shape.grid)
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.encoder_norm = nn.LayerNorm(size)
        self.embed = nn.Embedding(shape.vocabulary, size)
        self.layers = [DecoderLayer(settings, shape, n) for n in range(settings.decoder_layers)]
        self.decoder = nn.ModuleList(self.layers)
        self.decoder_norm = nn.LayerNorm(size)
        self.W_p = Linear(size, shape.vocabulary)
        self.dropout = Dropout(settings.dropout)

    def encode(self, features: Features) -> Memory:
        x = self.input(real_values(features)).to(self.embed.weight.dtype)
        if self.grid is not None:
            # Scaled so that position does not drown the patch at the start of training.
            x = x + 0.2 * (self.rows.weight[:, None] + self.columns.weight).flatten(0, 1)
        memory = {name: mask[:, None, None] for name, mask in padding(features).items()}
        for encoder_layer in self.encoder:
            x = encoder_layer(x, memory.get("padding"))
        patches = self.encoder_norm(x)
        for layer in self.layers:
            memory |= layer.encode_patches(patches)
        return memory

    def start(self, memory: Memory, k: int) -> State:
        images, heads, _, d = memory["k0"].shape
        empty = memory["k0"].new_zeros(images * k, heads, 0, d)
        return {name: empty for layer in self.layers for name in (layer.k, layer.v)}

    def forward(self, tokens: Tokens, memory: Memory, state: State) -> tuple[Output, State]:
        past, steps = state["k0"].shape[2], len(tokens.running)
        times = torch.arange(past + steps, device=tokens.ids.device)
        future = times > times[past:, None] if steps > 1 else None
        x = self.embed(tokens.ids)
        positions = _sinusoids(times[past:].to(x.dtype), x.shape[1])
        positions = positions.expand(tokens.by_caption.count, -1, -1)
        x = self.dropout(x + tokens.by_caption.unpad(positions))

        cache: State = {}
        internals: Tensors = {}
        for n, layer in enumerate(self.layers):
            x, cross, layer_cache = layer(x, tokens, memory, state, future)
            cache |= layer_cache
            internals |= {f"{name}{n}": value for name, value in cross.items()}
        logits = self.W_p(self.decoder_norm(x))
        return Output(logits, cross["alpha"].mean(1), internals=internals), cache

    def mechanisms(self, output: Output) -> Tensors:
        """The spatial term's norm over that of the attended values, averaged over the layers."""
        if self.layers[0].spatial is None:
            return {}
        parts = output.internals
        ratios = [
            parts[f"spatial{n}"].norm(dim=1) / parts[f"attended{n}"].norm(dim=1)
            for n in range(len(self.layers))
        ]
        return {"spatial_cross_attention": torch.stack(ratios).mean(0)}


def _sinusoids(times: Tensor, size: int) -> Tensor:
    rates = 10000 ** -(torch.arange(0, size, 2, device=times.device, dtype=times.dtype) / size)
    angles = times[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)
