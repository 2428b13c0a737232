"""Xu et al.'s stochastic attention: one location for each word, learnt by REINFORCE."""

import torch
from torch import Tensor, distributed, nn

from attncap.config.models import HardAttentionSettings
from attncap.models.machinery import Tensors, Tokens

BASELINE_DECAY = 0.9


class HardAttention(nn.Module):
    baseline: Tensor

    def __init__(self, settings: HardAttentionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("baseline", torch.zeros(()))

    def choose_images(self, per_image: Tensor) -> Tensor:
        """[B]: true where an image's locations are sampled, false where it uses the expectation."""
        return (
            torch.rand(len(per_image), device=per_image.device) >= self.settings.expectation_share
        )

    def draw(self, alpha: Tensor) -> Tensor:
        """One location from each row of alpha. `multinomial` would wait for the GPU."""
        return (alpha / torch.empty_like(alpha).exponential_().clamp_(min=1e-20)).argmax(1)

    def forward(self, alpha: Tensor, sampled: Tensor | None) -> Tensor:
        """The weights that make the context: a one-hot s, or its expectation alpha."""
        if sampled is not None:
            return torch.where(sampled[:, None], _one_hot(self.draw(alpha.detach()), alpha), alpha)
        return alpha if self.settings.decode == "expectation" else _one_hot(alpha.argmax(1), alpha)

    def penalties(
        self, e: Tensor, s: Tensor, sampled: Tensor, tokens: Tokens, log_likelihood: Tensor
    ) -> Tensors:
        """Losses whose gradients are the estimator's REINFORCE and entropy terms."""
        per_caption = tokens.by_caption.total
        log_alpha = e.log_softmax(1).masked_fill(e.isinf(), 0)
        log_p_s = per_caption(sampled * (s.detach() * log_alpha).sum(1))
        entropy = per_caption(sampled * -(e.softmax(1) * log_alpha).sum(1))

        lengths = per_caption(torch.ones_like(log_likelihood))
        reward = per_caption(log_likelihood)
        if self.settings.reward == "mean":
            reward = reward / lengths.clamp(min=1)
        advantage = reward - self.baseline
        self._follow(reward, per_caption(sampled.to(reward.dtype)) > 0)
        return {
            "reinforce": -self.settings.reinforce_weight * advantage * log_p_s,
            "entropy": -self.settings.entropy_weight * entropy,
        }

    def _follow(self, reward: Tensor, counted: Tensor) -> None:
        totals = torch.stack([(reward * counted).sum(), counted.sum()])
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(totals)
        mean = torch.where(totals[1] > 0, totals[0] / totals[1], self.baseline)
        self.baseline.mul_(BASELINE_DECAY).add_((1 - BASELINE_DECAY) * mean)


def _one_hot(locations: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, locations[:, None], 1)
