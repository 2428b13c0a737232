"""A detectron2 checkpoint, read without running code and refused unless it is this network's."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from attncap.errors import InputError
from attncap.features.backbones import UNREADABLE, brief

ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
# Heads that read the features and never change them, and a counter.
_NOT_FOR_FEATURES = re.compile(r"attr|cls_embedding|mask_head|keypoint_head|num_batches_tracked")


def load_weights(model: Any, path: Path, from_caffe: bool) -> None:
    try:
        stored = _read(path)
        stored = {name: torch.as_tensor(v) for name, v in stored.get("model", stored).items()}
        expected = model.state_dict()
        # detectron2's own loader only warns of what is missing, and leaves it random.
        if missing := [name for name in expected if name not in stored]:
            raise ValueError(f"{len(missing)} are missing, such as {missing[0]}")
        model.load_state_dict({name: stored.pop(name) for name in expected})
        _take_anchors(model, stored.pop(ANCHORS, None), from_caffe)
        for name in ("pixel_mean", "pixel_std"):
            if name in stored and not _same(stored.pop(name), getattr(model, name)):
                raise ValueError(f"its {name} is not the config's MODEL.{name.upper()}")
        if extra := [name for name in stored if not _NOT_FOR_FEATURES.search(name)]:
            raise ValueError(f"{len(extra)} belong to layers that it lacks, such as {extra[0]}")
    except (*UNREADABLE, AttributeError, TypeError, IndexError) as error:
        raise InputError(f"{path}: not weights of this detector ({brief(error)})") from error


def _take_anchors(model: Any, stored: Tensor | None, from_caffe: bool) -> None:
    """detectron2 computes its own, but Caffe's have another order, centre and rounding."""
    (anchors,) = model.proposal_generator.anchor_generator.cell_anchors
    if from_caffe:
        if stored is None or stored.shape != anchors.shape:
            raise ValueError(f"a network from Caffe needs its {len(anchors)} anchors, as {ANCHORS}")
        anchors.copy_(stored)
    elif stored is not None and not _same(stored, anchors):
        raise ValueError(
            "its anchors are not the config's; for Anderson et al.'s network from Caffe, "
            "set `detector: visual_genome`"
        )


def _same(stored: Tensor, expected: Tensor) -> bool:
    return stored.numel() == expected.numel() and stored.float().view_as(expected).allclose(
        expected, rtol=1e-3
    )


def _read(path: Path) -> Any:
    """By content: one published `pytorch_model.bin` may be a plain pickle."""
    with path.open("rb") as file:
        start = file.read(9)
        file.seek(0)
        if start[8:] == b"{" and not any(start[4:8]):  # a length, then JSON
            return load(file.read())
        if not start.startswith(b"PK"):
            stored = _ArraysOnly(file, encoding="latin1").load()
            if not isinstance(stored, int):  # torch's older format opens with a number
                return stored
    return torch.load(path, map_location="cpu", weights_only=True)


class _ArraysOnly(pickle.Unpickler):
    """The zoo's .pkl files hold NumPy arrays. Anything else in a pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")
        if f"{module}.{name}" not in {
            "_codecs.encode",
            "collections.OrderedDict",
            "numpy.dtype",
            "numpy.ndarray",
            "numpy.core.multiarray._reconstruct",
            "numpy.core.multiarray.scalar",
            "numpy.core.numeric._frombuffer",
        }:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays are read")
        if hasattr(np, "_core"):
            module = module.replace("numpy.core", "numpy._core")
        return super().find_class(module, name)
