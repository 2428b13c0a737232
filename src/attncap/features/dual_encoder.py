"""A network such as CLIP, which embeds photos and sentences in one space."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from attncap.data.images import load_image
from attncap.errors import InputError
from attncap.features.backbones import UNREADABLE, brief
from attncap.features.hub import transformers_folder
from attncap.util.progress import progress

BATCH = 32


def load_processor(network: str) -> Any:
    """Its tokeniser and its preparation of photos, with all of its files now on disk."""
    folder = transformers_folder(network)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if not (hasattr(config, "text_config") and hasattr(config, "vision_config")):
            raise InputError(f"'{network}' is no dual encoder of images and text, as CLIP is")

        def load(place: str | Path, **options: Any) -> Any:
            found = transformers.AutoProcessor.from_pretrained(
                place, trust_remote_code=False, **options
            )
            # Without its files a tokeniser loads all the same, knowing only its special tokens.
            if len(getattr(found, "tokenizer", ())) < config.text_config.vocab_size / 2:
                raise OSError("its tokeniser's files are missing")
            return found

        if Path(network).expanduser().is_dir():
            return load(folder)
        with suppress(*UNREADABLE, TypeError):
            return load(folder)
        return load(network.partition("@")[0], revision=folder.name)
    except (*UNREADABLE, TypeError) as error:
        raise InputError(f"'{network}' cannot be loaded ({brief(error)})") from error


class DualEncoder:
    """Computes in fp32 on any device, so that a score does not depend on the machine."""

    def __init__(self, network: str) -> None:
        self.processor = load_processor(network)
        try:
            self.model, loaded = transformers.AutoModel.from_pretrained(
                transformers_folder(network),
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except UNREADABLE as error:
            raise InputError(f"'{network}' cannot be loaded ({brief(error)})") from error
        if missing := sorted(loaded["missing_keys"]):
            raise InputError(f"'{network}' lacks {len(missing)} weights, such as {missing[0]}")

    def images(self, paths: Sequence[Path], device: torch.device) -> np.ndarray:
        def prepare(batch: Sequence[Path]) -> Any:
            return self.processor.image_processor(list(map(load_image, batch)), return_tensors="pt")

        return self._embed(paths, prepare, self.model.get_image_features, device, "photo")

    def texts(self, texts: Sequence[str], device: torch.device) -> np.ndarray:
        tokeniser, config = self.processor.tokenizer, self.model.config
        positions = getattr(config.text_config, "max_position_embeddings", 512)
        options = {
            # SigLIP reads its last position, so it must be padded as it was in training.
            "padding": "longest" if config.model_type == "clip" else "max_length",
            "max_length": min(tokeniser.model_max_length, positions),
            "truncation": True,
            "return_tensors": "pt",
        }

        def prepare(batch: Sequence[str]) -> Any:
            return tokeniser(list(batch), **options)

        return self._embed(texts, prepare, self.model.get_text_features, device, "caption")

    @torch.inference_mode()
    def _embed(
        self,
        items: Sequence[Any],
        prepare: Callable[[Sequence[Any]], Any],
        tower: Callable[..., Any],
        device: torch.device,
        unit: str,
    ) -> np.ndarray:
        """A unit vector for each item."""
        self.model.to(device)
        parts = []
        with progress(None, f"Embedding {unit}s", total=len(items), unit=unit) as bar:
            for start in range(0, len(items), BATCH):
                output = tower(**prepare(items[start : start + BATCH]).to(device))
                vectors = getattr(output, "pooler_output", output)
                parts.append(torch.nn.functional.normalize(vectors, dim=-1).cpu().numpy())
                bar.update(len(vectors))
        return np.concatenate(parts)
