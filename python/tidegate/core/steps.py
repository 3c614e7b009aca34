"""The steps that the extension leaves to Python: calls to Redis, and waiting for a turn."""

import asyncio
import os
import threading
from collections import deque
from contextlib import suppress
from functools import lru_cache, partial

from tidegate import _native
from tidegate._native import AcquireResult, Exchange
from tidegate.core.loops import asyncio_loop, in_trio_thread

# Timers take no infinity, and waking early does no harm.
_LONGEST_SLEEP = 3600.0


async def finish(outcome: AcquireResult | Exchange) -> AcquireResult:
    """Carry a call or a query to Redis, if that is where it must go."""
    return outcome if isinstance(outcome, AcquireResult) else await outcome.storage._carry(outcome)


def finish_sync(outcome: AcquireResult | Exchange) -> AcquireResult:
    return outcome if isinstance(outcome, AcquireResult) else outcome.storage._carry_sync(outcome)


class Admission(_native.Admission):
    may_wait = False
    """Some charge that is being decided waits for a turn."""

    def result(self, charges: int = 0) -> AcquireResult:
        """The summary of charges that have been decided."""
        result = self.summary(charges)
        assert result is not None
        return result


class _ThreadAlarm:
    """A thread's sleep, which any thread can cut short.

    It is not an Event, which could deadlock if a finalizer on the sleeping thread called `wake`.
    Nor is it a SimpleQueue, which before Python 3.13 waits for ever if the thread is delayed past
    its timeout.
    """

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def wake(self) -> None:
        with suppress(RuntimeError):  # it has been woken already
            self._lock.release()

    def sleep(self, seconds: float) -> None:
        self._lock.acquire(timeout=min(seconds, _LONGEST_SLEEP))


def take_steps_sync(admission: Admission) -> None:
    """Until none is left, or there is a delay."""
    alarm = None
    try:
        while (step := admission.next()) is not None:
            if isinstance(step, Exchange):
                finish_sync(step)
            elif alarm:
                alarm.sleep(step)
            else:  # it asks again before it sleeps, so no wake is missed
                alarm = _ThreadAlarm()
                admission.wake = alarm.wake
    except BaseException:
        _leave(admission)
        raise


class _TaskAlarm:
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


async def take_steps(admission: Admission) -> None:
    loop = asyncio_loop() if admission.may_wait else None
    if admission.may_wait and not loop:
        return await in_trio_thread(take_steps_sync, admission)
    alarm = call = None
    try:
        while (step := admission.next()) is not None:
            if isinstance(step, Exchange):
                # A call that was sent may book a turn, so its answer is heard out.
                call = loop and loop.create_task(finish(step))
                await (asyncio.shield(call) if call else step.storage._carry(step))
            elif alarm:
                await alarm.sleep(step)
            else:
                alarm = _TaskAlarm(asyncio.get_running_loop())
                admission.wake = alarm.wake
    except GeneratorExit:  # the task was abandoned with its loop
        admission.abandon()
        raise
    except BaseException:
        _leave(admission)
        if call and not call.done():
            call.add_done_callback(partial(_leave_after, admission))
        raise


def _leave_after(admission: Admission, call: asyncio.Task[AcquireResult]) -> None:
    if not call.cancelled():
        call.exception()  # nobody is left to hear of it
    _leave(admission)


def _leave(admission: Admission) -> None:
    """Give back what was taken for a caller who has gone, without making it wait for Redis."""
    admission.cancel()
    with suppress(Exception):  # at worst a turn lapses, and nobody is left to tell
        if isinstance(step := admission.next(), Exchange):
            _background_of(os.getpid()).add(admission, step)


class _Background:
    """Steps that nobody waits for, and the thread that runs while there are any.

    Unlike a task, it outlives a loop that is shutting down, and the process waits for it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: deque[tuple[Admission, Exchange]] = deque()
        self._running = False

    def add(self, admission: Admission, exchange: Exchange) -> None:
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="tidegate", daemon=False).start()
                self._running = True
            self._pending.append((admission, exchange))

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._pending:
                    self._running = False
                    return
                admission, exchange = self._pending.popleft()
            with suppress(Exception):
                finish_sync(exchange)
                take_steps_sync(admission)


@lru_cache(1)
def _background_of(pid: int) -> _Background:
    return _Background()
