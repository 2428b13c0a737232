"""Grids from timm's networks, each with the preprocessing that it was trained with."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor, nn

from attncap.config.features import BackboneSettings, Text
from attncap.config.registry import register
from attncap.errors import ConfigError, InputError
from attncap.features.backbones import UNREADABLE, brief, check_patches, patch_grid
from attncap.features.grid import GridExtractor
from attncap.features.hub import check_timm_name, timm_files
from attncap.features.network import Inputs, Network
from attncap.util.files import read_json


class TimmSettings(BackboneSettings):
    source: Literal["timm"] = "timm"
    network: Text = "resnet50.a1_in1k"
    weights: Text | None = None  # a file or an address, in place of the network's own
    stride: PositiveInt | None = None  # pixels between cells, if fewer than the network's own

    def details(self) -> str:
        return super().details() + (f"(stride={self.stride})" if self.stride else "")


@register(TimmSettings)
class TimmGrid(GridExtractor):
    def __init__(self, settings: TimmSettings, device: torch.device) -> None:
        super().__init__(settings, device, _backbone(settings, device))

    @staticmethod
    def fetch(settings: TimmSettings) -> None:
        timm_files(settings.network, settings.weights, guess=True)


def load_backbone(settings: TimmSettings) -> tuple[Any, Inputs]:
    model = _load_timm(settings)
    if type(model).__name__ == "VGG":
        model.features = model.features[:-1]  # Xu et al. attend before the last pooling
        model.pre_logits = model.head = nn.Identity()  # nine tenths of its weights
    patches = getattr(model, "patch_embed", None)
    check_patches(settings.network, settings.image_size, getattr(patches, "patch_size", 1))
    trained = model.pretrained_cfg
    resample = Image.Resampling[trained["interpolation"].upper()]
    return model, Inputs(settings.image_size, trained["mean"], trained["std"], resample)


def _backbone(settings: TimmSettings, device: torch.device) -> Network:
    model, inputs = load_backbone(settings)

    def forward(pixels: Tensor) -> Tensor:
        output = model.forward_features(pixels)
        if not isinstance(output, Tensor) or (output.ndim == 3 and output.shape[1] < 4):
            raise ConfigError(f"network '{settings.network}' does not give a map of features")
        if output.ndim == 3:
            return patch_grid(output[:, getattr(model, "num_prefix_tokens", 0) :])
        # The map is square, which tells the two layouts apart unless it is a cube.
        _, first, second, third = output.shape
        channels_last = first == second and (
            second != third or getattr(model, "output_fmt", None) == "NHWC"
        )
        return output if channels_last else output.permute(0, 2, 3, 1)

    return Network(model, forward, inputs, settings.precision, device)


def _load_timm(settings: TimmSettings) -> Any:
    import timm

    name, weights = timm_files(settings.network, settings.weights)
    trained: dict[str, Any] = {}
    options: dict[str, Any] = {}
    if isinstance(name, Path):
        saved = read_json(name)
        if "architecture" not in saved:
            raise ConfigError(f"'{settings.network}' is no timm model; try `source: transformers`")
        name, options = saved["architecture"], saved.get("model_args") or {}
        known = timm.models.PretrainedCfg.__dataclass_fields__
        trained = {k: v for k, v in saved.get("pretrained_cfg", saved).items() if k in known}
    check_timm_name(str(name))
    trained = asdict(timm.get_pretrained_cfg(str(name)) or timm.models.PretrainedCfg()) | trained
    if trained["fixed_input_size"] and set(trained["input_size"][1:]) != {settings.image_size}:
        options["img_size"] = settings.image_size
    if settings.stride:
        options["output_stride"] = settings.stride  # by dilation, which keeps the receptive fields
    if "natively QuickGELU" in str(trained["notes"]):
        options["act_layer"] = "quick_gelu"  # OpenAI's CLIP: timm's plain name has another one
    trained |= {"source": None, "custom_load": weights.suffix == ".npz", "file": str(weights)}

    def create(classes: int) -> Any:
        # With equal numbers of classes timm loads strictly, so no layer can stay random.
        config = trained | {"num_classes": classes}
        arguments: dict[str, Any] = options | {"num_classes": classes}
        return timm.create_model(str(name), pretrained=True, pretrained_cfg=config, **arguments)

    try:
        try:
            return create(trained["num_classes"])
        except RuntimeError:  # fine-tuned, or saved without its classifier
            head = timm.models.load_state_dict(str(weights)).get(f"{trained['classifier']}.weight")
            return create(0 if head is None else len(head))
    except (TypeError, AssertionError) as error:
        if not settings.stride:
            raise
        raise ConfigError(f"'{name}' cannot have a `stride` of {settings.stride}") from error
    except UNREADABLE as error:
        raise InputError(f"{weights}: not weights of '{name}' ({brief(error)})") from error
