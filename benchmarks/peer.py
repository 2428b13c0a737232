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
from steps import Steps
from torch import nn
from workloads import BEAM, MAX_LENGTH, WIDTH, WORDS, word_numbers

from attncap.data.dataset import Example
from attncap.features.store import FeatureStore

SIZES = {
    "updown": {"rnn_size": 1024, "input_encoding_size": 1024, "num_layers": 2},
    "transformer": {"rnn_size": 2048, "input_encoding_size": 512, "num_layers": 6},
}
SELF_CRITICAL = {
    "structure_loss_type": "new_self_critical",
    "train_sample_n": 5,
    "cider_reward_weight": 1,
    "bleu_reward_weight": 0,
    "entropy_reward_weight": 0,
    "self_cider_reward_weight": 0,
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

    def _model(
        self, variant: str, words: int = WORDS, width: int = WIDTH, **sizes: float
    ) -> nn.Module:
        options = {
            "caption_model": variant,
            "cached_transformer": True,
            "vocab_size": words,
            "vocab": {str(number): f"w{number}" for number in range(1, words + 1)},
            "max_length": MAX_LENGTH,
            "drop_prob_lm": 0.5,
            "fc_feat_size": width,
            "att_feat_size": width,
            "att_hid_size": 1024,
        }
        return self.models.setup(Namespace(**options | SIZES[variant] | sizes)).to(self.device)

    def _features(self, ids: range, store: FeatureStore | None = None) -> list[torch.Tensor]:
        regions = torch.from_numpy((store or self.store).read(ids)[0]).float()
        return [regions.mean(1), regions]

    def trainer(
        self, steps: Steps, dtype: torch.dtype, folder: Path
    ) -> tuple[Callable[[], None], nn.Module]:
        ours, training, length = steps.recipe.model, steps.recipe.training, max(steps.row.lengths)
        sizes = {
            "rnn_size": ours.hidden_size,
            "input_encoding_size": ours.word_size,
            "att_hid_size": ours.attention_size,
        }
        model = self._model(
            "updown", steps.row.words, steps.row.width, drop_prob_lm=ours.dropout, **sizes
        )
        kind = {"adam": "Adam", "adamw": "AdamW", "adamax": "Adamax"}[training.optimiser]
        optimiser, batches = getattr(torch.optim, kind)(model.parameters(), 1e-5), []
        for images in steps.batches:
            words = np.stack([padded(steps.examples[image], length) for image in images])
            # Its loop would stop after the longest caption, but its loss would not.
            words = words[:, :, : (words > 0).sum(2).max()]
            labels = nn.functional.pad(torch.from_numpy(words), (1, 1))
            masks = (torch.arange(labels.shape[2]) < (labels > 0).sum(2, keepdim=True) + 2).float()
            batch = [*self._features(images, steps.store), labels, masks]
            batches.append(
                (
                    list(words),
                    [t.pin_memory() for t in batch] if self.device.type == "cuda" else batch,
                )
            )

        likelihood = self.losses.LanguageModelCriterion()
        reinforce = self.losses.StructureLosses(Namespace(**SELF_CRITICAL))
        if training.objective == "self_critical":
            self.reward(steps.examples, folder)

        def loss(references: list[np.ndarray], batch: list[torch.Tensor]) -> torch.Tensor:
            mean, regions, labels, masks = (tensor.to(self.device) for tensor in batch)
            if training.objective == "cross_entropy":
                return likelihood(
                    model(mean, regions, labels[..., :-1], None), labels[..., 1:], masks[..., 1:]
                )
            sampling = {"sample_method": "sample", "beam_size": 1, "sample_n": training.samples}
            drawn, log_p = model(mean, regions, None, opt=sampling, mode="sample")
            with contextlib.redirect_stdout(io.StringIO()):
                return reinforce(log_p, drawn, references)["loss"]

        def train() -> None:
            for references, batch in batches:
                optimiser.zero_grad()
                with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                    found = loss(references, batch)
                found.backward()
                if training.clip_norm:
                    nn.utils.clip_grad_norm_(model.parameters(), training.clip_norm)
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
            targets = [references[image] for image in images]
            with contextlib.redirect_stdout(io.StringIO()):
                return self.rewards.get_scores(targets, torch.from_numpy(samples), weights)

        return score
