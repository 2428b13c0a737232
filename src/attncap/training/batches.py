"""Training batches: images, each with all its captions, so that features are read once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from attncap.data.dataset import Example, ImageId
from attncap.data.vocabulary import END, PAD, START, Vocabulary
from attncap.models.decoder import Features
from attncap.models.inputs import FeatureSource
from attncap.models.ops import Tokens
from attncap.util.digests import derive_seed

IMAGES_AT_ONCE = 512
# The rest of a job's GPU memory is for the model, its optimiser and its graphs.
SHARE_OF_MEMORY = 0.4


def fits(source: FeatureSource, ids: Sequence[ImageId], free_bytes: float) -> bool:
    one = sum(tensor.nbytes for tensor in source.read(ids[:1]).tensors().values())
    return one * len(ids) < SHARE_OF_MEMORY * free_bytes


class ResidentSource:
    """Features that stay on the GPU, so that a step reads nothing from the host."""

    def __init__(self, source: FeatureSource, ids: Sequence[ImageId], device: torch.device) -> None:
        self.rows, self.device = {image: row for row, image in enumerate(ids)}, device
        first = source.read(ids[:1])
        mask = torch.ones(len(ids), first.values.shape[1], dtype=torch.bool, device=device)
        empty = first.map(lambda one: one.new_empty(len(ids), *one.shape[1:], device=device))
        self.features = replace(empty, mask=mask)
        for start in range(0, len(ids), IMAGES_AT_ONCE):
            for name, values in source.read(ids[start : start + IMAGES_AT_ONCE]).tensors().items():
                getattr(self.features, name)[start : start + IMAGES_AT_ONCE] = values
        if mask.all():
            self.features = replace(empty, mask=None)

    def read(self, ids: Sequence[ImageId]) -> Features:
        rows = torch.tensor([self.rows[image] for image in ids]).to(self.device, non_blocking=True)
        return self.features.map(lambda table: table.index_select(0, rows))


@dataclass(frozen=True)
class Captions:
    """What a model reads, and the word it should predict after each token."""

    tokens: Tokens
    targets: Tensor  # [P]

    @classmethod
    def pack(cls, targets: Tensor, images: int) -> "Captions":
        """From [B*K, T] ids on the host, padded with PAD."""
        lengths = (targets != PAD).sum(1)
        inputs = torch.nn.functional.pad(targets[:, :-1], (1, 0), value=START)
        tokens = Tokens.pack(inputs, images, lengths)
        return cls(tokens, tokens.by_caption.unpad(targets[:, : len(tokens.running)]))

    @classmethod
    def padded(cls, targets: Tensor, images: int) -> "Captions":
        """The same on any device, with the padding kept and masked out of every sum."""
        inputs = torch.nn.functional.pad(targets[:, :-1], (1, 0), value=START)
        tokens = Tokens.padded(inputs, images, targets != PAD)
        return cls(tokens, targets.masked_fill(targets == PAD, END).T.flatten())

    def total(self, per_token: Tensor) -> Tensor:
        real = self.tokens.by_caption.real
        return per_token.sum() if real is None else per_token.masked_fill(~real, 0).sum()

    def map(self, move: Callable[[Tensor], Tensor]) -> "Captions":
        return Captions(self.tokens.map(move), move(self.targets))


@dataclass(frozen=True)
class Batch:
    """One process's share of a batch."""

    features: Features
    captions: Captions
    images: tuple[int, ...]  # positions in the training split
    # Of the whole batch, so that the processes' losses add up to its mean.
    total_images: int
    total_captions: int
    weight: float = 1.0  # 0 for the dummy batch of a process whose share is empty

    def map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(self, features=self.features.map(move), captions=self.captions.map(move))

    def pin_memory(self) -> "Batch":
        return self.map(Tensor.pin_memory)

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))


class TrainingSet(Dataset[Batch]):
    """Indexed by a whole batch of image positions, of which it returns this process's share."""

    def __init__(
        self,
        examples: Sequence[Example],
        source: FeatureSource | ResidentSource,
        vocabulary: Vocabulary,
        max_length: int,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        self.ids = [example.id for example in examples]
        self.source, self.rank, self.processes = source, rank, processes
        self.counts = np.array([len(example.tokenised) for example in examples])
        self.starts = np.cumsum(self.counts) - self.counts
        # One array, since workers would copy a list of lists just by reading it.
        self.targets = np.full((self.counts.sum(), max_length + 1), PAD, dtype=np.int32)
        captions = (caption.split() for example in examples for caption in example.tokenised)
        for row, words in zip(self.targets, captions, strict=True):
            # A caption that is cut short gets no END: it would teach stopping in mid-sentence.
            ids = vocabulary.encode(words)
            ids = [*ids, END] if len(ids) <= max_length else ids[:max_length]
            row[: len(ids)] = ids

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, batch: Sequence[int]) -> Batch:
        share = list(batch[self.rank :: self.processes])
        images = share or [batch[0]]
        targets = np.full((len(images), self.counts[images].max(), self.targets.shape[1]), PAD)
        for rows, start, count in zip(
            targets, self.starts[images], self.counts[images], strict=True
        ):
            rows[:count] = self.targets[start : start + count]
        return Batch(
            self.source.read([self.ids[image] for image in images]),
            Captions.pack(torch.from_numpy(targets).flatten(0, 1), len(images)),
            tuple(images),
            total_images=len(batch),
            total_captions=int(self.counts[list(batch)].sum()),
            weight=1.0 if share else 0.0,
        )


def token_counts(examples: Sequence[Example], vocabulary: Vocabulary) -> Tensor:
    """[V]: how often each token is the one to predict."""
    captions = (caption.split() for example in examples for caption in example.tokenised)
    ids = (token for words in captions for token in (*vocabulary.encode(words), END))
    return torch.from_numpy(np.bincount(np.fromiter(ids, np.int64), minlength=len(vocabulary)))


def epoch_order(images: int, batch_images: int, seed: int, epoch: int) -> list[list[int]]:
    order = np.random.default_rng(derive_seed(seed, "order", epoch)).permutation(images).tolist()
    return [order[start : start + batch_images] for start in range(0, images, batch_images)]


def load_batches(
    data: TrainingSet, order: list[list[int]], device: torch.device, workers: int
) -> Iterable[Batch]:
    if isinstance(data.source, ResidentSource) or (device.type == "cpu" and not workers):
        return map(data.__getitem__, order)
    pin = device.type == "cuda"
    return DataLoader(data, batch_size=None, sampler=order, num_workers=workers, pin_memory=pin)
