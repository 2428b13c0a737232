"""What makes the models fast. No equation of any paper lives here.

Each fast path computes the same function as a plain one beside it, which `plain_paths` selects.
"""

from attncap.models.ops.kernels import Dropout, additive_scores, lstm, token_losses, weighted_sum
from attncap.models.ops.linear import Linear, fixed_weights
from attncap.models.ops.offsets import sum_by_offset
from attncap.models.ops.switch import plain_paths
from attncap.models.ops.tokens import Groups, Tensors, Tokens, scan

__all__ = [
    "Dropout",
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
