"""A CNN cut in two: the stages that stay frozen, and those that are tuned with the decoder."""

import math
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from attncap.errors import ConfigError
from attncap.features.network import Inputs

# Decoding reads hundreds of images at once, which a CNN's activations cannot afford.
_IMAGES_AT_ONCE = 32


class StageSplit:
    """The layers of a timm network by name, and the shapes between them."""

    def __init__(self, model: Any, name: str, side: int, tuned_stages: int, pool_to: int | None):
        ends = [stage["module"] for stage in getattr(model, "feature_info", [])]
        layers, shapes = _chain(model.eval(), ends, side)
        if not (ends := [end for end in ends if end in layers]):
            raise ConfigError(f"'{name}' cannot be fine-tuned: it is no CNN of successive stages")
        if tuned_stages > len(ends):
            raise ConfigError(f"fine_tune.stages is {tuned_stages}, but '{name}' has {len(ends)}")
        at = layers.index(ends[-tuned_stages - 1]) + 1 if tuned_stages < len(ends) else 0
        self.frozen, self.tuned, self.shape = layers[:at], layers[at:], shapes[at]
        self.grid = (pool_to, pool_to) if pool_to else shapes[-1][:2]


@torch.no_grad()
def _chain(model: Any, ends: list[str], side: int) -> tuple[list[str], list[tuple[int, int, int]]]:
    """The layers that give the network's map when run one after another, or none if none do."""
    names: dict[nn.Module, str] = {}
    for name, child in model.named_children():
        holds_stages = any(end.startswith(f"{name}.") for end in ends)
        inner = {layer: f"{name}.{key}" for key, layer in child.named_children()}
        names |= inner if holds_stages else {child: name}
    called: list[nn.Module] = []
    hooks = [m.register_forward_pre_hook(lambda layer, _: called.append(layer)) for m in names]
    x = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    expected, shapes = model.forward_features(x), [(side, side, 3)]
    for hook in hooks:
        hook.remove()
    if expected.ndim != 4 or getattr(model, "output_fmt", None) == "NHWC":
        return [], []
    try:
        for layer in called:
            x = layer(x)
            shapes.append((x.shape[2], x.shape[3], x.shape[1]))
    except (RuntimeError, TypeError, IndexError, AttributeError):
        return [], []
    is_chain = x.shape == expected.shape and x.allclose(expected, atol=1e-5)
    return ([names[layer] for layer in called], shapes) if is_chain else ([], [])


def sequence(model: nn.Module, names: list[str]) -> nn.Sequential:
    layers = ((name.replace(".", "_"), model.get_submodule(name)) for name in names)
    return nn.Sequential(OrderedDict(layers))


def into_slots(maps: Tensor, slots: int) -> Tensor:
    """[B, H, W, C] as [B, slots, width]: so that the stored boxes are the final grid's."""
    flat = maps.flatten(1)
    return functional.pad(flat, (0, -flat.shape[1] % slots)).unflatten(1, (slots, -1))


class TunedStages(nn.Module):
    """From what `into_slots` stored to the grid's values [B, S, D]."""

    def __init__(self, model: nn.Module, split: StageSplit, pixels: Inputs | None) -> None:
        super().__init__()
        self.grid, self.pixels = split.grid, pixels
        self.shape = (pixels.side, pixels.side, 3) if pixels else split.shape
        self.frozen = sequence(model, split.frozen if pixels else [])
        self.tuned = sequence(model, split.tuned)
        self.crop = 1.0
        if pixels:
            for name, values in (("mean", pixels.mean), ("std", pixels.std)):
                self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], False)
        for layer in self.modules():
            if type(layer) is nn.Conv2d and _Pointwise.can_run(layer):
                layer.__class__ = _Pointwise
            elif type(layer) is nn.Conv2d:
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> "TunedStages":
        """Batch norm keeps its statistics: a batch of a few images would ruin them."""
        super().train(False)
        self.training = mode
        return self

    def forward(self, stored: Tensor) -> Tensor:
        if not torch.is_grad_enabled() and len(stored) > _IMAGES_AT_ONCE:
            return torch.cat([self(part) for part in stored.split(_IMAGES_AT_ONCE)])
        flat = stored.flatten(1)[:, : math.prod(self.shape)]
        x = flat.unflatten(1, self.shape).permute(0, 3, 1, 2).float()
        if self.pixels:
            x = (x - self.get_buffer("mean")) / self.get_buffer("std")
            x = random_crops(x, self.crop) if self.training and self.crop < 1 else x
        x = self.tuned(self.frozen(x.contiguous(memory_format=torch.channels_last))).float()
        x = x if x.shape[2:] == self.grid else functional.adaptive_avg_pool2d(x, self.grid)
        return x.permute(0, 2, 3, 1).flatten(1, 2)


class _Pointwise(nn.Conv2d):
    """A 1 x 1 convolution as a matrix product, whose gradients a CPU computes a third faster."""

    @staticmethod
    def can_run(layer: nn.Conv2d) -> bool:
        return (layer.kernel_size, layer.padding, layer.groups) == ((1, 1), (0, 0), 1)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda:
            return super().forward(input)
        cells = input.permute(0, 2, 3, 1)[:, :: self.stride[0], :: self.stride[1]]
        return functional.linear(cells, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def random_crops(images: Tensor, min_share: float) -> Tensor:
    """At least `min_share` of each side, resized to the full size. No flips: captions say left."""
    draws = torch.rand(2, len(images), 2, device=images.device)
    size = min_share + (1 - min_share) * draws[0]
    centre = (1 - size) * (2 * draws[1] - 1)
    with torch.autocast(images.device.type, enabled=False):  # coordinates need full precision
        transform = torch.cat([size.diag_embed(), centre[:, :, None]], 2)
        places = functional.affine_grid(transform, list(images.shape), align_corners=False)
        return functional.grid_sample(images, places, padding_mode="border", align_corners=False)
