"""Blocking calls. The library keeps the line and books the turns; this module sleeps for it."""

import asyncio
import os
import queue
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial

from tidegate._native import AcquireResult, Exchange, Permit, Waiter
from tidegate.core.loops import asyncio_loop, in_trio_thread
from tidegate.core.types import Duration, Item

# Timers take no infinity, and waking early does no harm.
_LONGEST_SLEEP = 3600.0


def wait_sync(
    items: Sequence[Item], timeout: Duration | None, permit: Permit | None = None
) -> AcquireResult:
    wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
    waiter = Waiter(items, timeout, partial(wakes.put, None), None, permit)
    try:
        while not isinstance(step := waiter.next(), AcquireResult):
            if isinstance(step, Exchange):
                step.storage._carry_sync(step)
            else:
                with suppress(queue.Empty):
                    wakes.get(timeout=min(step, _LONGEST_SLEEP))
    except BaseException:
        _leave(waiter)
        raise
    waiter.close()
    return step


class _Alarm:
    """A task's sleep, which any thread can cut short."""

    __slots__ = ("_loop", "_sleeper")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._sleeper: asyncio.Future[None] | None = None

    def wake(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._ring)

    def _ring(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        self._sleeper = self._loop.create_future()
        timer = self._loop.call_later(min(seconds, _LONGEST_SLEEP), self._ring)
        try:
            await self._sleeper
        finally:
            timer.cancel()


async def wait(
    items: Sequence[Item], timeout: Duration | None, permit: Permit | None = None
) -> AcquireResult:
    if not (loop := asyncio_loop()):
        return await in_trio_thread(wait_sync, items, timeout, permit)
    alarm = _Alarm(loop)
    waiter = Waiter(items, timeout, alarm.wake, loop, permit)
    call: asyncio.Task[None] | None = None
    try:
        while not isinstance(step := waiter.next(), AcquireResult):
            if isinstance(step, Exchange):
                # A call that was sent may book a turn, so its answer is heard out.
                call = loop.create_task(step.storage._carry(step))
                await asyncio.shield(call)
            else:
                await alarm.sleep(step)
    except GeneratorExit:  # the task was abandoned with its loop
        waiter.close()
        raise
    except BaseException:
        if call and not call.done():
            call.add_done_callback(lambda _: _leave(waiter))
        else:
            _leave(waiter)
        raise
    waiter.close()
    return step


def _leave(waiter: Waiter) -> None:
    """Pass the waiter's turn on or hand it back, without making the caller wait for Redis."""
    exchange = None
    try:
        exchange = waiter.give_up()
    finally:
        if exchange:
            _hand_backs_of(os.getpid()).add(waiter, exchange)
        else:
            waiter.close()


class _HandBacks:
    """Turns on their way back to Redis, and the thread that runs while there are any.

    Unlike a task, it outlives a loop that is shutting down, and the process waits for it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: deque[tuple[Waiter, Exchange]] = deque()
        self._running = False

    def add(self, waiter: Waiter, exchange: Exchange) -> None:
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="tidegate", daemon=False).start()
                self._running = True
            self._pending.append((waiter, exchange))

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._pending:
                    self._running = False
                    return
                waiter, exchange = self._pending.popleft()
            # At worst the turn lapses, and nobody is left to tell.
            with closing(waiter), suppress(Exception):
                step: Exchange | None = exchange
                while step:
                    step.storage._carry_sync(step)
                    step = waiter.give_up()


@lru_cache(1)
def _hand_backs_of(pid: int) -> _HandBacks:
    return _HandBacks()
