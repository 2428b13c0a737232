"""Turns the fast paths off, to test them or to debug a new model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_plain = ContextVar("plain", default=False)


def is_plain() -> bool:
    return _plain.get()


@contextmanager
def plain_paths() -> Iterator[None]:
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)
