"""Ngo and Shim's Spatial Cross-Attention: where the attended patches lie from each other."""

import torch
from torch import Tensor, nn


class SpatialTerm(nn.Module):
    """sum_s alpha_s l_s, where l_s = sum_i alpha_s alpha_i R[h_s - h_i, w_s - w_i].

    alpha_s enters twice. With it entering once, offsets d and -d would always weigh the same,
    and left could not be told from right.
    """

    def __init__(self, grid: tuple[int, int], size: int) -> None:
        super().__init__()
        self.grid = grid
        self.offsets = (2 * grid[0] - 1, 2 * grid[1] - 1)
        # Offset (dh, dw) has row (dh + H - 1) * (2W - 1) + dw + W - 1, split by head as values are.
        self.R = nn.Embedding(self.offsets[0] * self.offsets[1], size)

    def forward(self, alpha: Tensor) -> Tensor:
        """[P, heads, S] -> [P, size]."""
        alpha = alpha.to(self.R.weight.dtype).unflatten(2, self.grid)
        # The weight of each offset is the convolution of alpha^2 with alpha turned by 180 degrees.
        spectra = torch.fft.rfft2(torch.stack([alpha**2, alpha.flip(2, 3)]), s=self.offsets)
        by_offset = torch.fft.irfft2(spectra[0] * spectra[1], s=self.offsets).flatten(2)
        R = self.R.weight.unflatten(1, (alpha.shape[1], -1))
        return torch.einsum("pho,ohd->phd", by_offset, R).flatten(1)
