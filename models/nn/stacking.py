"""The number of trials that the current forward pass computes under `torch.func.vmap`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STACK_SIZE = ContextVar("stack_size", default=1)


def get_stack_size() -> int:
    return _STACK_SIZE.get()


@contextmanager
def set_stack_size(stack_size: int) -> Iterator[None]:
    token = _STACK_SIZE.set(stack_size)
    try:
        yield
    finally:
        _STACK_SIZE.reset(token)
