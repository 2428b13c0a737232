"""A detectron2 config, refused if the network that we would build is not the one it describes."""

import importlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from attncap.errors import ConfigError, InputError, MissingDependencyError
from attncap.features import visual_genome
from attncap.features.backbones import brief
from attncap.util.digests import note
from attncap.util.text import some

_ALLOWED: dict[str, list[Any]] = {
    "MODEL.META_ARCHITECTURE": ["GeneralizedRCNN"],
    "MODEL.ROI_HEADS.NAME": ["Res5ROIHeads"],
    "MODEL.PROPOSAL_GENERATOR.NAME": ["RPN"],
    "MODEL.ANCHOR_GENERATOR.NAME": ["DefaultAnchorGenerator"],
    "MODEL.RESNETS.RES5_DILATION": [1],  # Res5ROIHeads would ignore it
    "INPUT.FORMAT": ["BGR", "RGB"],
}


def require_detectron2() -> None:
    """Without importing it, which would slow every plan."""
    if not find_spec("detectron2"):
        raise _missing("it is not installed")


def _missing(cause: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"regions from source 'detectron2' need detectron2 ({cause}). It is not on PyPI: "
        "install it with `micromamba install -c conda-forge detectron2` (or conda), "
        "or choose `source: detr`"
    )


def default_config() -> Any:
    try:
        importlib.import_module("detectron2")
        from detectron2.config import get_cfg
        from detectron2.utils.file_io import PathManager
    except ImportError as error:
        raise _missing(str(error)) from error
    PathManager.set_logging(False)  # some iopath releases print a traceback from their event log
    config = get_cfg()
    visual_genome.add_fork_keys(config)
    return config


def visual_genome_config() -> Any:
    config = default_config()
    config.merge_from_list([part for pair in visual_genome.CONFIG.items() for part in pair])
    return config


def read_detector_config(name: str, from_model_zoo: bool) -> Any:
    config = default_config()
    path = Path(name).expanduser()
    if from_model_zoo:
        path = Path(importlib.import_module("detectron2").__path__[0], "model_zoo", "configs", name)
    if not path.is_file():
        raise ConfigError(f"`detector` '{name}' is neither a file nor in detectron2's model zoo")
    known = dict(_leaves(config))
    config.set_new_allowed(True)
    try:
        # The zoo's files come with the library. A user's file may not build Python objects.
        config.merge_from_file(str(path), allow_unsafe=from_model_zoo)
        _note_with_bases(path)
    except (
        *(OSError, ValueError, KeyError, AssertionError),
        *(TypeError, AttributeError, RecursionError, yaml.YAMLError),
    ) as error:
        raise InputError(f"{path}: not a detectron2 config ({brief(error)})") from error
    values = dict(_leaves(config))
    for key, allowed in _ALLOWED.items():
        if values[key] not in allowed:
            hint = ". MODEL.ROI_BOX_HEAD.RES5HALVE: False dilates res5" if "DILATION" in key else ""
            raise ConfigError(
                f"{path}: {key} is {values[key]}, but attncap runs an R-CNN with a C4 head only "
                f"with {' or '.join(map(str, allowed))}{hint}"
            )
    if unknown := [key for key in values if key not in known and _affects_features(key)]:
        raise ConfigError(
            f"{path}: neither detectron2 nor attncap knows {some(unknown)}, so this would run as "
            "another network. Remove a key if it changes nothing in the features"
        )
    config.MODEL.MASK_ON = config.MODEL.KEYPOINT_ON = False
    return config


def _note_with_bases(path: Path) -> None:
    if base := yaml.load(note(path).read_bytes(), yaml.BaseLoader).get("_BASE_"):
        _note_with_bases(path.parent / Path(base).expanduser())


def _affects_features(key: str) -> bool:
    """Forks also add keys for attributes and for training, which play no part here."""
    return key.startswith(("MODEL.", "INPUT.")) and not ("ATTR" in key or key.endswith("_TRAIN"))


def _leaves(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
