"""Drives ruotianluo/ImageCaptioning.pytorch, imported from a checkout, through the same work."""

import contextlib
import importlib
import io
import pickle
import subprocess
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from workloads import BATCH_IMAGES, BEAM, MAX_LENGTH, WIDTH, WORDS, word_numbers

from attncap.data.dataset import Example
from attncap.features.store import FeatureStore
from attncap.util.runtime import autocast

SIZES = {
    "updown": {"rnn_size": 1024, "input_encoding_size": 1024, "num_layers": 2},
    "transformer": {"rnn_size": 2048, "input_encoding_size": 512, "num_layers": 6},
}


def padded(example: Example, width: int) -> np.ndarray:
    rows = [word_numbers(caption) for caption in example.tokenised]
    return np.array([row + [0] * (width - len(row)) for row in rows])


class Peer:
    def __init__(self, checkout: Path, store: FeatureStore, device: torch.device) -> None:
        for needed in ("captioning/models", "cider/pyciderevalcap"):
            if not (checkout / needed).is_dir():
                sys.exit(f"{checkout}: it has no {needed}; check the peer out with its submodules")
        sys.path += [str(checkout), str(checkout / "cider")]
        self.store, self.device = store, device
        with contextlib.redirect_stdout(io.StringIO()):
            self.models, self.losses, self.rewards = (
                importlib.import_module(f"captioning.{name}")
                for name in ("models", "modules.losses", "utils.rewards")
            )
        commit = ["git", "-C", str(checkout), "rev-parse", "--short", "HEAD"]
        self.commit = subprocess.run(commit, capture_output=True, text=True).stdout.strip()

    def _model(self, variant: str) -> nn.Module:
        options = Namespace(
            caption_model=variant,
            cached_transformer=True,
            vocab_size=WORDS,
            vocab={str(number): f"w{number}" for number in range(1, WORDS + 1)},
            max_length=MAX_LENGTH,
            drop_prob_lm=0.5,
            fc_feat_size=WIDTH,
            att_feat_size=WIDTH,
            att_hid_size=1024,
            **SIZES[variant],
        )
        return self.models.setup(options).to(self.device)

    def _features(self, ids: range) -> list[torch.Tensor]:
        regions = torch.from_numpy(self.store.read(ids)[0]).float()
        return [regions.mean(1), regions]

    def trainer(
        self, examples: list[Example], dtype: torch.dtype
    ) -> tuple[Callable[[], None], nn.Module]:
        model, criterion = self._model("updown"), self.losses.LanguageModelCriterion()
        optimiser, batches = torch.optim.Adam(model.parameters(), 5e-4), []
        for start in range(0, len(examples), BATCH_IMAGES):
            words = np.stack(
                [padded(e, MAX_LENGTH) for e in examples[start : start + BATCH_IMAGES]]
            )
            labels = nn.functional.pad(torch.from_numpy(words), (1, 1))
            masks = (torch.arange(MAX_LENGTH + 2) < (labels > 0).sum(2, keepdim=True) + 2).float()
            batch = [*self._features(range(start, start + BATCH_IMAGES)), labels, masks]
            batches.append([t.pin_memory() for t in batch] if self.device.type == "cuda" else batch)

        def train() -> None:
            for batch in batches:
                mean, regions, labels, masks = (tensor.to(self.device) for tensor in batch)
                optimiser.zero_grad()
                with autocast(self.device, dtype):
                    log_p = model(mean, regions, labels[..., :-1], None)
                    loss = criterion(log_p, labels[..., 1:], masks[..., 1:])
                loss.backward()
                optimiser.step()

        return train, model

    def decoder(self, variant: str) -> tuple[Callable[[int, int], None], nn.Module]:
        model = self._model(variant).eval()
        (model.logit if variant == "updown" else model.model.generator.proj).bias.data[0] = -1e4

        @torch.no_grad()
        def decode(images: int, at_once: int) -> None:
            for start in range(0, images, at_once):
                ids = range(start, min(images, start + at_once))
                inputs = [tensor.to(self.device) for tensor in self._features(ids)]
                words, _ = model(
                    *inputs, None, opt={"beam_size": BEAM, "sample_n": 1}, mode="sample"
                )
                assert (words > 0).all()

        return decode, model

    def reward(
        self, examples: list[Example], folder: Path
    ) -> Callable[[list[int], np.ndarray], np.ndarray]:
        frequencies: Counter[tuple[str, ...]] = Counter()
        for example in examples:
            texts = [[*map(str, word_numbers(caption)), "0"] for caption in example.tokenised]
            spans = (
                (text, at, n)
                for text in texts
                for n in (1, 2, 3, 4)
                for at in range(len(text) - n + 1)
            )
            frequencies.update({tuple(text[at : at + n]) for text, at, n in spans})
        table = {"document_frequency": defaultdict(float, frequencies), "ref_len": len(examples)}
        (folder / "frequencies.p").write_bytes(pickle.dumps(table))
        self.rewards.CiderD_scorer = self.rewards.CiderD(df=str(folder / "frequencies"))
        references = [padded(example, MAX_LENGTH + 1) for example in examples]
        weights = Namespace(cider_reward_weight=1, bleu_reward_weight=0)

        def score(images: list[int], samples: np.ndarray) -> np.ndarray:
            own = [references[image] for image in images]
            with contextlib.redirect_stdout(io.StringIO()):
                return self.rewards.get_scores(own, torch.from_numpy(samples), weights)

        return score
