"""What training minimises. Losses are summed over a caption's tokens and averaged over captions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attncap.config.training import TrainingSettings
from attncap.data.dataset import Example
from attncap.data.vocabulary import END, FIRST_WORD, PAD, Vocabulary
from attncap.inference.search import sample
from attncap.metrics.reward import CiderReward
from attncap.models.decoder import Decoder, Features, Output
from attncap.models.ops import Tensors, token_losses
from attncap.training.batches import Batch, Captions


class Objective(nn.Module):
    """Maps a batch to figures by name, of which "loss" is minimised. Processes' figures add up."""

    def __init__(self, model: Decoder, settings: TrainingSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings


def teacher_force(model: Decoder, features: Features, captions: Captions) -> Output:
    memory = model.encode(features)
    return model(captions.tokens, memory, model.start(memory, captions.tokens.k))[0]


class CrossEntropy(Objective):
    def forward(self, batch: Batch) -> Tensors:
        self.model.train()
        captions = batch.captions
        output = teacher_force(self.model, batch.features, captions)
        losses, likelihood = token_losses(
            output.logits, captions.targets, self.settings.label_smoothing
        )
        penalties = self.model.penalties(output, captions.tokens, likelihood)
        scale = batch.weight / batch.total_captions
        parts = {name: scale * loss.sum() for name, loss in penalties.items()}
        total = scale * losses.sum() + sum(parts.values())
        return {"loss": total, "cross_entropy": -scale * likelihood.sum(), **parts}


class SelfCritical(Objective):
    """Rennie et al.'s REINFORCE on CIDEr-D, against the mean reward of an image's other samples."""

    def __init__(self, model: Decoder, settings: TrainingSettings, reward: CiderReward) -> None:
        super().__init__(model, settings)
        self.reward = reward

    def forward(self, batch: Batch) -> Tensors:
        # Without dropout, the captions are scored by the very policy that drew them.
        self.model.eval()
        settings = self.settings
        drawn = sample(self.model, batch.features, settings.samples, settings.validation.max_length)
        # Autocast has cached copies of the weights that carry no gradient.
        torch.clear_autocast_cache()
        return self.loss(batch, drawn.cpu())

    def loss(self, batch: Batch, drawn: Tensor) -> Tensors:
        n, device = self.settings.samples, batch.features.values.device
        owners = torch.tensor(batch.images).repeat_interleave(n)
        rewards = self.reward(owners.numpy(), drawn.numpy(), (drawn != PAD).sum(1).numpy())
        r = torch.from_numpy(rewards).view(-1, n)
        advantage = r - (r.sum(1, keepdim=True) - r) / (n - 1)

        captions = Captions.pack(drawn, len(batch.images)).map(lambda tensor: tensor.to(device))
        logits = teacher_force(self.model, batch.features, captions).logits
        # Sampling chooses among END and the words only.
        surprise, _ = token_losses(logits[:, END:], captions.targets - END)
        per_caption = captions.tokens.by_caption.total(surprise)
        scale = batch.weight / (batch.total_images * n)
        loss = scale * (advantage.flatten().to(per_caption) * per_caption).sum()
        return {"loss": loss, "reward": (scale * r.sum()).to(loss)}


def training_reward(examples: Sequence[Example], vocabulary: Vocabulary) -> CiderReward:
    """END counts as a word. Rare words get ids of their own, or they would all match each other."""
    ids = {word: index for index, word in enumerate(vocabulary.words, FIRST_WORD)}

    def encode(caption: str) -> list[int]:
        return [*(ids.setdefault(word, FIRST_WORD + len(ids)) for word in caption.split()), END]

    return CiderReward([[encode(caption) for caption in e.tokenised] for e in examples])
