"""Loading transformers' networks with the preprocessing that they were trained with."""

import inspect
import math
import pickle
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from attncap.errors import ConfigError, InputError
from attncap.features.hub import transformers_folder
from attncap.features.network import Inputs
from attncap.util.files import read_json

UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, pickle.PickleError, SafetensorError)


def load_pretrained(
    network: str, folder: Path, auto_class: str, dtype: Any = torch.float32, **options: Any
) -> Any:
    import transformers

    # Its bar and its list of unused classifier weights would reach the user on every load.
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        model, loaded = getattr(transformers, auto_class).from_pretrained(
            folder,
            dtype=dtype,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    except UNREADABLE as error:
        raise InputError(f"'{network}' cannot be loaded ({brief(error)})") from error
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise InputError(f"'{network}' lacks {len(missing)} weights, such as {missing[0]}")
    return model


def load_transformers(
    network: str, side: int, auto_class: str = "AutoModel", **options: Any
) -> tuple[Any, Inputs]:
    """A model, or its vision tower if it also reads text."""
    folder = transformers_folder(network)
    model = load_pretrained(network, folder, auto_class, **options)
    model = getattr(model, "vision_model", model)
    if isinstance(embeddings := getattr(model, "embeddings", None), nn.Module):
        embeddings.register_forward_hook(_make_contiguous)
    check_patches(network, side, getattr(model.config, "patch_size", 1))
    trained = read_json(folder / "preprocessor_config.json")
    mean, std = [0.0] * 3, [1.0] * 3
    if trained.get("do_normalize", True):
        if not {"image_mean", "image_std"} <= trained.keys():
            raise InputError(f"'{network}' does not state its image_mean and image_std")
        mean, std = trained["image_mean"], trained["image_std"]
    resample = Image.Resampling(trained.get("resample", Image.Resampling.BILINEAR))
    return model, Inputs(side, mean, std, resample)


def _make_contiguous(_: nn.Module, inputs: Any, tokens: Any) -> Any:
    """SigLIP's embeddings are not contiguous, which slows every later layer."""
    return tokens.contiguous() if isinstance(tokens, Tensor) and tokens.ndim == 3 else tokens


def position_options(model: Any, side: int) -> dict[str, bool]:
    """Some transformers must be asked to interpolate their position embeddings to another size."""
    can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    needed = can_interpolate and getattr(model.config, "image_size", side) != side
    return {"interpolate_pos_encoding": True} if needed else {}


def patch_grid(tokens: Tensor) -> Tensor:
    """[B, N, ...] to [B, rows, columns, ...], without the class and register tokens in front."""
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].unflatten(1, (side, side))


def check_patches(network: str, side: int, patch: Any) -> None:
    patch = patch[0] if isinstance(patch, tuple | list) else patch
    if side % patch:
        raise ConfigError(
            f"`image_size` {side} is not a multiple of the {patch}-pixel patches of '{network}', "
            "so the image's edge would be cut off"
        )


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
