"""What training minimises. Losses are summed over a caption's tokens and averaged over captions."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from attncap.config.training import TrainingSettings
from attncap.data.dataset import Example
from attncap.data.tokeniser import training_tokens
from attncap.data.vocabulary import END, FIRST_WORD, PAD, Subwords, Vocabulary
from attncap.data.writing import written
from attncap.inference.search import sample
from attncap.metrics.cider import CiderReward
from attncap.models.decoder import Decoder, Features, Memory, Output
from attncap.models.ops import Tensors, token_losses
from attncap.training.batches import Batch, Captions

# From the images' numbers [N], their captions' ids [N, T] and lengths [N].
Reward = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Objective(nn.Module):
    """Maps a batch to losses by name, of which "loss" is minimised. They add up over processes."""

    def __init__(self, model: Decoder, settings: TrainingSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def host_inputs(self, batch: Batch, draw: Callable[[], Tensor]) -> Tensors:
        """The host's part of a padded step: `targets` [B*K, T], and any more with B*K rows."""
        raise NotImplementedError

    def padded(self, features: Features, captions: Captions, inputs: Tensors) -> Tensors:
        """The device's part. For a CUDA graph, no value may pass through the host."""
        raise NotImplementedError


def teacher_force(model: Decoder, features: Features | Memory, captions: Captions) -> Output:
    memory = model.encode(features) if isinstance(features, Features) else features
    return model(captions.tokens, memory, model.start(memory, captions.tokens.k))[0]


class CrossEntropy(Objective):
    def forward(self, batch: Batch) -> Tensors:
        return self._losses(batch.features, batch.captions, batch.weight / batch.total_captions)

    def host_inputs(self, batch: Batch, draw: Callable[[], Tensor]) -> Tensors:
        return {"targets": batch.captions.tokens.by_caption.pad(batch.captions.targets)}

    def padded(self, features: Features, captions: Captions, inputs: Tensors) -> Tensors:
        return self._losses(features, captions, 1 / (inputs["targets"][:, 0] != PAD).sum())

    def _losses(self, features: Features, captions: Captions, scale: float | Tensor) -> Tensors:
        output = teacher_force(self.model.train(self.training), features, captions)
        per_token, likelihood = token_losses(
            output.logits, captions.targets, self.settings.label_smoothing
        )
        penalties = self.model.penalties(output, captions.tokens, likelihood)
        parts = {name: scale * loss.sum() for name, loss in penalties.items()}
        total = scale * captions.total(per_token) + sum(parts.values())
        return {"loss": total, "cross_entropy": -scale * captions.total(likelihood), **parts}


class SelfCritical(Objective):
    """Rennie et al.'s REINFORCE on CIDEr-D, against the mean reward of an image's other samples.

    Dropout is off, so that the captions are scored by the very policy that drew them.
    """

    def __init__(self, model: Decoder, settings: TrainingSettings, reward: Reward) -> None:
        super().__init__(model, settings)
        self.reward = reward

    def forward(self, batch: Batch) -> Tensors:
        memory = self.model.eval().encode(batch.features)
        drawn = self.draw(memory).cpu()
        # A caller's autocast may have cached copies of the weights that carry no gradient.
        torch.clear_autocast_cache()
        return self.loss(batch, drawn, memory)

    def draw(self, features: Features | Memory, static: bool = False) -> Tensor:
        samples, length = self.settings.samples, self.settings.validation.limit
        return sample(self.model.eval(), features, samples, length, static)

    def loss(self, batch: Batch, drawn: Tensor, memory: Memory | None = None) -> Tensors:
        device, inputs = batch.features.values.device, self.host_inputs(batch, lambda: drawn)
        captions = Captions.pack(drawn, len(batch.images)).map(lambda tensor: tensor.to(device))
        return self.padded(memory or batch.features, captions, inputs)

    def host_inputs(self, batch: Batch, draw: Callable[[], Tensor]) -> Tensors:
        n, drawn = self.settings.samples, draw()
        owners = torch.tensor(batch.images).repeat_interleave(n)
        rewards = self.reward(owners.numpy(), drawn.numpy(), (drawn != PAD).sum(1).numpy())
        r = batch.weight / (batch.total_images * n) * torch.from_numpy(rewards).view(-1, n)
        advantage = r - (r.sum(1, keepdim=True) - r) / (n - 1)
        return {"targets": drawn, "advantage": advantage.flatten(), "reward": r.flatten()}

    def padded(self, features: Features | Memory, captions: Captions, inputs: Tensors) -> Tensors:
        logits = teacher_force(self.model.eval(), features, captions).logits
        # Sampling chooses among END and the words only.
        nll, _ = token_losses(logits[:, END:], captions.targets - END)
        per_caption = captions.tokens.by_caption.total(nll)
        loss = (inputs["advantage"].to(per_caption) * per_caption).sum()
        return {"loss": loss, "reward": inputs["reward"].sum().to(loss)}


def training_reward(examples: Sequence[Example], vocabulary: Vocabulary) -> Reward:
    """END counts as a word. Rare words get ids of their own, or they would all match each other."""
    ids = {word: index for index, word in enumerate(vocabulary.words, FIRST_WORD)}
    new_ids = count(len(vocabulary))

    def encode(caption: str) -> list[int]:
        return [ids.get(word) or ids.setdefault(word, next(new_ids)) for word in caption.split()]

    reward = CiderReward([[[*encode(text), END] for text in e.tokenised] for e in examples])
    if not isinstance(vocabulary, Subwords):
        return reward

    def in_words(row: list[int]) -> Tensor:
        text = written(vocabulary.decode(row), vocabulary.tokens)
        words = encode(training_tokens(text, vocabulary.tokens))
        return torch.tensor([*words, END] if END in row else words, dtype=torch.long)

    def by_word(images: np.ndarray, tokens: np.ndarray, _: np.ndarray) -> np.ndarray:
        rows = nn.utils.rnn.pad_sequence(list(map(in_words, tokens.tolist())), batch_first=True)
        return reward(images, rows.numpy(), (rows != PAD).sum(1).numpy())

    return by_word
