"""Two ways to carry out the same coroutine: in an event loop, or on the calling thread."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from tidegate.core import calls
from tidegate.core.abstracts import AcquireResult
from tidegate.core.algorithms import Rule
from tidegate.core.calls import Item, Key

T = TypeVar("T")


class Runner:
    """Does its waiting in the event loop."""

    async def acquire(
        self, items: Sequence[Item], block: bool, timeout: float | None
    ) -> AcquireResult:
        if block:
            return await calls.acquire_all(items, True, timeout)
        return await calls.acquire_all(items, max_delay=timeout)

    async def book(self, rule: Rule, key: Key, cost: int, timeout: float | None) -> AcquireResult:
        return await rule.book(key, cost, timeout)

    async def peek(self, items: Sequence[Item]) -> AcquireResult:
        return await calls.peek_all(items)

    async def adjust(self, items: Sequence[Item], charged: AcquireResult) -> None:
        await calls.adjust_all(items, charged)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


def _run_apart(function: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    # A thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, asyncio.run, function()).result()


class SyncRunner(Runner):
    """Blocks the thread and never suspends, so `run_sync` can drive whatever uses it.

    `run_async` is how the framework lets sync code call an async function.
    """

    def __init__(
        self, run_async: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any] = _run_apart
    ) -> None:
        self._run_async = run_async

    async def acquire(
        self, items: Sequence[Item], block: bool, timeout: float | None
    ) -> AcquireResult:
        if block:
            return calls.acquire_all_sync(items, True, timeout)
        return calls.acquire_all_sync(items, max_delay=timeout)

    async def book(self, rule: Rule, key: Key, cost: int, timeout: float | None) -> AcquireResult:
        return rule.book_sync(key, cost, timeout)

    async def peek(self, items: Sequence[Item]) -> AcquireResult:
        return calls.peek_all_sync(items)

    async def adjust(self, items: Sequence[Item], charged: AcquireResult) -> None:
        calls.adjust_all_sync(items, charged)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        value = function(*args, **kwargs)
        if not inspect.isawaitable(value):
            return value

        async def finish() -> Any:
            return await value

        return self._run_async(finish)


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run to its end a coroutine that awaits only a SyncRunner."""
    try:
        work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise AssertionError("a SyncRunner suspended")
