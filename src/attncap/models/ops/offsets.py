"""Sums over pairs of grid cells, grouped by the offset between the two."""

import math
from functools import cache

import torch
from torch import Tensor

from attncap.models.ops.switch import is_plain


def sum_by_offset(first: Tensor, second: Tensor, grid: tuple[int, int]) -> Tensor:
    """sum of first_s * second_i for each offset s - i: [..., H*W] -> [..., (2H-1)(2W-1)]."""
    if is_plain():
        places, offsets = _on_a_line(grid)
        index = (places[:, None] - places + offsets // 2).flatten().to(first.device)
        pairs = (first[..., None] * second[..., None, :]).flatten(-2)
        return pairs.new_zeros(*pairs.shape[:-1], offsets).index_add(-1, index, pairs)
    # It is a cross-correlation, so a product of spectra. At these sizes a Fourier transform is far
    # quicker as a matrix product than as an FFT. Its terms cancel, so it needs full precision.
    cos, sin, from_real, from_imaginary = _transforms(grid, first.dtype, first.device)
    with torch.autocast(first.device.type, enabled=False):
        a, b, c, d = first @ cos, first @ sin, second @ cos, second @ sin
        return (a * c + b * d) @ from_real + (b * c - a * d) @ from_imaginary


def _on_a_line(grid: tuple[int, int]) -> tuple[Tensor, int]:
    """Cells on a line, with rows so far apart that each 2-D offset is a distinct 1-D one."""
    rows, columns = grid
    places = torch.arange(rows)[:, None] * (2 * columns - 1) + torch.arange(columns)
    return places.flatten(), (2 * rows - 1) * (2 * columns - 1)


@cache
def _transforms(grid: tuple[int, int], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    places, offsets = _on_a_line(grid)
    # The signals are real, so each frequency but the first also stands for its mirror image.
    frequencies = torch.arange(offsets // 2 + 1, dtype=torch.float64) * 2 * math.pi / offsets
    weights = (1 + frequencies.sign())[:, None] / offsets
    forward = places[:, None] * frequencies
    inverse = frequencies[:, None] * (torch.arange(offsets) - offsets // 2)
    matrices = forward.cos(), forward.sin(), weights * inverse.cos(), weights * inverse.sin()
    return [matrix.to(device, dtype) for matrix in matrices]
