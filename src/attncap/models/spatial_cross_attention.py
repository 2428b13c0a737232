"""Ngo and Shim's Spatial Cross-Attention: where the attended patches lie from each other."""

import torch
from torch import Tensor, nn

from attncap.models.ops import sum_by_offset


class SpatialTerm(nn.Module):
    """sum_s alpha_s l_s, where l_s = sum_i alpha_s alpha_i R[h_s - h_i, w_s - w_i].

    alpha_s enters twice. With it entering once, offsets d and -d would always weigh the same,
    and left could not be told from right.
    """

    def __init__(self, grid: tuple[int, int], size: int) -> None:
        super().__init__()
        self.grid = grid
        # Offset (dh, dw) has row (dh + H - 1) * (2W - 1) + dw + W - 1, split by head as values are.
        self.R = nn.Embedding((2 * grid[0] - 1) * (2 * grid[1] - 1), size)

    def forward(self, alpha: Tensor) -> Tensor:
        """[P, heads, S] -> [P, size]."""
        by_offset = sum_by_offset(alpha**2, alpha, self.grid)
        R = self.R.weight.unflatten(1, (alpha.shape[1], -1))
        return torch.einsum("pho,ohd->phd", by_offset, R).flatten(1)
