"""Pacing for HTTP clients: `tidegate.clients.httpx2`, `.httpx`, `.requests` and `.aiohttp`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

__all__ = ["priority"]

_priority = ContextVar("tidegate_priority", default=0)


@contextmanager
def priority(level: int) -> Iterator[None]:
    """Calls made inside go ahead of this process's waiting calls that have a lower level.

    The default is 0. A task inherits the level, but a new thread does not.
    """
    if not isinstance(level, int) or not -(2**31) <= level < 2**31:
        raise ValueError(f"a priority must be an int such as 1 or -1, not {level!r}")
    outer = _priority.set(level)
    try:
        yield
    finally:
        _priority.reset(outer)
