"""What makes the models fast. No equation of any paper lives here.

Each fast path computes the same function as a plain one beside it, which `plain_paths` selects.
"""

from attncap.models.machinery.kernels import additive_scores, lstm, token_losses, weighted_sum
from attncap.models.machinery.linear import Linear, fixed_weights
from attncap.models.machinery.offsets import sum_by_offset
from attncap.models.machinery.packing import Groups, Tensors, Tokens, scan
from attncap.models.machinery.switch import plain_paths

__all__ = [
    "Groups",
    "Linear",
    "Tensors",
    "Tokens",
    "additive_scores",
    "fixed_weights",
    "lstm",
    "plain_paths",
    "scan",
    "sum_by_offset",
    "token_losses",
    "weighted_sum",
]
