"""Attention-based image captioning. `Captioner` captions photos, and `score` scores captions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attncap.config.registry import register
    from attncap.inference.captioner import Captioner
    from attncap.metrics.scoring import score

__all__ = ["Captioner", "register", "score"]

_HOMES = {
    "Captioner": "inference.captioner",
    "register": "config.registry",
    "score": "metrics.scoring",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the Snakefile and `--help` never wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'attncap' has no attribute '{name}'")
    return getattr(importlib.import_module(f"attncap.{_HOMES[name]}"), name)
