"""Loading timm's and transformers' networks, each with the preprocessing it was trained with."""

import inspect
import math
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from attncap.config.features import GridSettings
from attncap.errors import ConfigError, InputError
from attncap.features.network import Inputs, Network
from attncap.features.weights import check_timm_name, timm_files, transformers_folder
from attncap.files import read_json

UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, pickle.PickleError, SafetensorError)


def load_backbone(settings: GridSettings, device: torch.device) -> Network:
    """A network that gives a map [B, rows, columns, D]."""
    load = _timm_backbone if settings.source == "timm" else _transformers_backbone
    return load(settings, device)


def _timm_backbone(settings: GridSettings, device: torch.device) -> Network:
    model = _load_timm(settings)
    if type(model).__name__ == "VGG":
        model.features = model.features[:-1]  # Xu et al. attend before the last pooling
        model.pre_logits = model.head = nn.Identity()  # nine tenths of its weights
    patches = getattr(model, "patch_embed", None)
    _check_patches(settings.network, settings.image_size, getattr(patches, "patch_size", 1))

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

    trained = model.pretrained_cfg
    resample = Image.Resampling[trained["interpolation"].upper()]
    inputs = Inputs(settings.image_size, trained["mean"], trained["std"], resample)
    return Network(model, forward, inputs, settings.precision, device)


def _load_timm(settings: GridSettings) -> Any:
    import timm

    name, weights = timm_files(settings)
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
    except UNREADABLE as error:
        raise InputError(f"{weights}: not weights of '{name}' ({brief(error)})") from error


def _transformers_backbone(settings: GridSettings, device: torch.device) -> Network:
    model, inputs = load_transformers(settings.network, settings.image_size)
    options = position_options(model, settings.image_size)

    def forward(pixels: Tensor) -> Tensor:
        output = model(pixel_values=pixels, **options).last_hidden_state
        return patch_grid(output) if output.ndim == 3 else output.permute(0, 2, 3, 1)

    return Network(model, forward, inputs, settings.precision, device)


def load_transformers(
    network: str, side: int, auto_class: str = "AutoModel", **options: Any
) -> tuple[Any, Inputs]:
    """A model, or its vision tower if it also reads text."""
    import transformers

    folder = transformers_folder(network)
    # Its bar and its list of unused classifier weights would reach the user on every load.
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        model, loaded = getattr(transformers, auto_class).from_pretrained(
            folder,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    except UNREADABLE as error:
        raise InputError(f"'{network}' cannot be loaded ({brief(error)})") from error
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise InputError(f"'{network}' lacks {len(missing)} weights, such as {missing[0]}")
    model = getattr(model, "vision_model", model)
    _check_patches(network, side, getattr(model.config, "patch_size", 1))
    trained = read_json(folder / "preprocessor_config.json")
    mean, std = [0.0] * 3, [1.0] * 3
    if trained.get("do_normalize", True):
        if not {"image_mean", "image_std"} <= trained.keys():
            raise InputError(f"'{network}' does not state its image_mean and image_std")
        mean, std = trained["image_mean"], trained["image_std"]
    resample = Image.Resampling(trained.get("resample", Image.Resampling.BILINEAR))
    return model, Inputs(side, mean, std, resample)


def position_options(model: Any, side: int) -> dict[str, bool]:
    """Some transformers must be asked to stretch their positions to another image size."""
    can_stretch = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    needed = can_stretch and getattr(model.config, "image_size", side) != side
    return {"interpolate_pos_encoding": True} if needed else {}


def patch_grid(tokens: Tensor) -> Tensor:
    """[B, N, ...] to [B, rows, columns, ...], without the class and register tokens in front."""
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].unflatten(1, (side, side))


def _check_patches(network: str, side: int, patch: Any) -> None:
    patch = patch[0] if isinstance(patch, tuple | list) else patch
    if side % patch:
        raise ConfigError(
            f"`image_size` {side} is not a multiple of the {patch}-pixel patches of '{network}', "
            "so the image's edge would be cut off"
        )


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
