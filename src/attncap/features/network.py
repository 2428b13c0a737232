"""Running a frozen pretrained network fast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from attncap.config.base import Precision
from attncap.data.images import strips
from attncap.features import onednn
from attncap.util import runtime

# torch has vectorised versions of these two Pillow filters, equal up to rounding.
_TORCH_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


@dataclass(frozen=True)
class Inputs:
    """The pixels that a network was trained on: RGB from 0 to 1, less `mean`, over `std`."""

    side: int
    mean: Sequence[float]
    std: Sequence[float]
    resample: Image.Resampling


class Network:
    """A frozen model on a device. `forward` calls it on normalised pixels [B, 3, H, W]."""

    def __init__(
        self,
        model: nn.Module,
        forward: Callable[[Tensor], Any],
        inputs: Inputs,
        precision: Precision,
        device: torch.device,
    ) -> None:
        self.forward, self.inputs, self.device = forward, inputs, device
        self.dtype = runtime.compute_dtype(precision, device)
        self.model = freeze(model, self.dtype, device)
        if onednn.can_run(device, self.dtype):
            onednn.fuse(model)
        # As long as a row of pixels: broadcasting three values is several times slower.
        self._mean, self._std = (
            255 * torch.tensor(values, device=device).expand(inputs.side, 3).contiguous()
            for values in (inputs.mean, inputs.std)
        )

    def resize(self, image: Image.Image) -> np.ndarray:
        """The whole image, never a crop, so that a place on the grid is a place in the photo."""
        size, resample = (self.inputs.side,) * 2, self.inputs.resample
        if image.size == size or resample not in _TORCH_FILTERS:
            return np.asarray(image.resize(size, resample))

        def scale(pixels: np.ndarray, rows: int) -> np.ndarray:
            batch = torch.from_numpy(pixels).unsqueeze(0).permute(0, 3, 1, 2)
            mode = _TORCH_FILTERS[resample]
            scaled = functional.interpolate(batch, (rows, size[1]), mode=mode, antialias=True)
            return scaled[0].permute(1, 2, 0).numpy()

        # torch scales across and then down, so strips give the same, with no copy of the whole.
        narrow = [scale(np.array(strip), strip.height) for strip in strips(image)]
        return scale(np.concatenate(narrow), size[0])

    def __call__(self, pixels: Sequence[np.ndarray]) -> Any:
        batch = torch.from_numpy(np.stack(pixels)).to(self.device)
        batch = batch.float().sub_(self._mean).div_(self._std).permute(0, 3, 1, 2)
        with runtime.autocast(self.device, self.dtype):
            return self.forward(batch)


def freeze(model: nn.Module, dtype: torch.dtype, device: torch.device) -> nn.Module:
    """Ready a model for inference under autocast: norms and residual sums keep their precision."""
    model.eval().requires_grad_(False)
    _fold_resnet_norms(model)
    if dtype != torch.float16:  # in which the scaled weights could underflow
        _fold_layer_scales(model)
    for module in model.modules():
        # Autocast would otherwise convert these weights again for every batch.
        if type(module) is nn.Conv2d:
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif type(module) is nn.Linear:
            module.to(dtype)
        elif type(module) is nn.MultiheadAttention and module.batch_first:  # SigLIP's pooling
            module.register_forward_pre_hook(_lay_out_by_position)
    return model.to(device)


def _lay_out_by_position(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The layer transposes its inputs, and on strided ones copies its weights for each position."""
    return tuple(x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs)


def _fold_layer_scales(model: nn.Module) -> None:
    """DINOv2 scales each sublayer's output, which that sublayer's last weights can do."""
    for block in list(model.modules()):
        for (_, sublayer), (name, scale) in pairwise(list(block.named_children())):
            if type(scale).__name__ == "Dinov2LayerScale":
                linears = [layer for layer in sublayer.modules() if type(layer) is nn.Linear]
                if not linears:  # they were quantised
                    continue
                last = linears[-1]
                (factors,) = scale.parameters()
                last.weight.data = last.weight * factors[:, None]
                last.bias.data = last.bias * factors
                setattr(block, name, nn.Identity())


def _fold_resnet_norms(model: nn.Module) -> None:
    """Fold batch norm into the convolution before it, in timm's ResNets (DETR's is one).

    Elsewhere a name does not tell whether a norm follows its convolution or comes before it.
    """
    for module in list(model.modules()):
        if onednn.is_resnet_block(module) or onednn.is_resnet(module):
            for index in "123":
                _fold(module, f"conv{index}", f"bn{index}")
            if isinstance(shortcut := getattr(module, "downsample", None), nn.Sequential):
                _fold(shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1))


def _fold(parent: nn.Module, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(parent, conv_name, None), getattr(parent, norm_name, None)
    if type(conv) is nn.Conv2d and norm and type(norm).__name__.endswith("BatchNorm2d"):
        conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
            conv.weight,
            conv.bias,
            norm.running_mean,
            norm.running_var,
            getattr(norm, "eps", 1e-5),
            norm.weight,
            norm.bias,
        )
        setattr(parent, norm_name, nn.Identity())
