"""Two ways to carry out the same coroutine: in an event loop, or on the calling thread."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from tidegate._native import run_sync
from tidegate.core import calls, loops, steps

__all__ = ["ASYNC", "SYNC", "Runner", "SyncRunner", "is_awaitable", "run_sync"]

_PLAIN = (str, int, bool, type(None))


def is_awaitable(value: object) -> bool:
    """Unlike inspect's, it goes by what a proxy stands for, such as Flask-Login's current_user."""
    return hasattr(value.__class__, "__await__")


class Runner:
    """Does its waiting in the event loop."""

    perform = staticmethod(calls.perform)
    finish = staticmethod(steps.finish)
    take_steps = staticmethod(steps.take_steps)
    loop = staticmethod(loops.asyncio_loop)
    sleep = staticmethod(loops.sleep)

    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        value = function(*args, **kwargs)
        return await value if type(value) not in _PLAIN and is_awaitable(value) else value


def _run_apart(function: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    # A thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, asyncio.run, function()).result()


def _awaitable(function: Callable[..., Any]) -> Any:
    async def call(*args: Any) -> Any:
        return function(*args)

    return staticmethod(call)


class SyncRunner(Runner):
    """Blocks the thread and never suspends, so `run_sync` can drive whatever uses it.

    `run_async` is how the framework lets sync code call an async function.
    """

    perform = _awaitable(calls.perform_sync)
    finish = _awaitable(steps.finish_sync)
    take_steps = _awaitable(steps.take_steps_sync)
    loop = staticmethod(lambda: None)
    sleep = _awaitable(lambda seconds: time.sleep(seconds))  # gevent may replace it later

    def __init__(
        self, run_async: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any] = _run_apart
    ) -> None:
        self._run_async = run_async

    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        value = function(*args, **kwargs)
        if type(value) in _PLAIN or not is_awaitable(value):
            return value

        async def finish() -> Any:
            return await value

        return self._run_async(finish)


ASYNC = Runner()
SYNC = SyncRunner()
