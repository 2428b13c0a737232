"""Turns the fast paths off: for small work, to test them, or to debug a new model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

# On fewer elements, in fp32 on a CPU, a custom backward's Python overhead outweighs its gain.
WORTHWHILE_FROM = 2**17

_plain = ContextVar("plain", default=False)


def is_plain() -> bool:
    return _plain.get()


def stays_plain(x: torch.Tensor, elements: int) -> bool:
    """Whether to skip a fast path that would save autograd `elements` of temporaries."""
    is_small = elements < WORTHWHILE_FROM and x.is_cpu and torch.is_grad_enabled()
    return is_plain() or (is_small and not torch.is_autocast_enabled("cpu"))


@contextmanager
def plain_paths() -> Iterator[None]:
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)
