"""Running a function, a generator or a streamed body under its charges, until it ends.

Each step runs with the call's charges in `present`, for `settle` to find. A stream that is dropped
before its end releases its permits too.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from contextvars import ContextVar
from types import CoroutineType, GeneratorType
from typing import Any, Self, TypeAlias

from tidegate import _native
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.limiter.charges import Charges
from tidegate.limiter.wrapping import Args, Function, Kwargs

Present: TypeAlias = ContextVar[Any]
Admit: TypeAlias = Callable[[Args, Kwargs, Runner], Any]
"""Gives the call's Charges, or None if it is part of a longer call, or a coroutine for either."""


class Stream(Generator[Any, Any, Any]):
    def __init__(self, inner: Iterable[Any], call: Charges, present: Present) -> None:
        self._inner, self._call, self._present = inner, call, present
        self._steps: Any = iter(inner)

    def _step(self, function: Function, *args: Any) -> Any:
        token = self._present.set(self._call)
        try:
            return function(*args)
        except BaseException:
            run_sync(self._call.release(SYNC))
            raise
        finally:
            self._present.reset(token)

    def send(self, value: Any) -> Any:
        if value is None:
            return self._step(next, self._steps)
        return self._step(self._steps.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._steps.throw, *error)

    def close(self) -> None:
        if close := getattr(self._inner, "close", None):
            self._step(close)
        self._call.abandon()

    def __del__(self) -> None:
        self._call.abandon()


class AsyncStream:
    def __init__(self, inner: AsyncIterable[Any], call: Charges, present: Present) -> None:
        self._steps, self._call, self._present = aiter(inner), call, present

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await within(anext(self._steps), self._call, self._present)
        except BaseException:
            await self._call.release(ASYNC)
            raise

    def close(self) -> None:
        self._call.abandon()

    __del__ = close


async def within(step: Awaitable[Any], call: Charges | None, present: Present) -> Any:
    """Await `step` as part of that call."""
    if call is None:
        return await step
    # Not by its token, since a step that is abandoned ends in another context.
    before = present.get()
    present.set(call)
    try:
        return await step
    finally:
        if present.get() is call:
            present.set(before)


class Guard(_native.Guard):
    def __init__(
        self, admit: Admit, present: Present, runner: Runner, follows_streams: bool = False
    ) -> None:
        def end(call: Charges, value: Any, error: BaseException | None) -> Any:
            if follows_streams and type(value) is GeneratorType:
                return Stream(value, call, present)
            if error is not None or not call.end_at_once():
                run_sync(call.end_call(runner, value, error))
            return value

        self.admit_any, self.end, self.runner = admit, end, runner
        self.present, self.follows_streams = present, follows_streams
        self.get_present, self.set_present = present.get, present.set
        self.reset_present = present.reset


def guard_function(function: Function, guard: Guard) -> Function:
    run = guard.run

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return run(function, args, kwargs)

    return wrapper


def guard_coroutine(function: Function, guard: Guard) -> Function:
    admit, present = guard.admit, guard.present

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if type(call := admit(args, kwargs)) is CoroutineType:
            call = await call
        if call is None:
            return await function(*args, **kwargs)
        before = present.get()  # `within`, written out to spare each call a coroutine
        present.set(call)
        try:
            try:
                value = await function(*args, **kwargs)
            finally:
                if present.get() is call:
                    present.set(before)
        except BaseException as error:
            await call.end_call(guard.runner, None, error)
            raise
        if not call.end_at_once():
            await call.end_call(guard.runner, value, None)
        return value

    return wrapper


def guard_generator(function: Function, guard: Guard) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from guard.run(function, args, kwargs))

    return wrapper


def guard_async_generator(function: Function, guard: Guard) -> Function:
    present = guard.present

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        if type(call := guard.admit(args, kwargs)) is CoroutineType:
            call = await call
        try:
            # What `yield from` does for a sync generator.
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    value = await within(step, call, present)
                except StopAsyncIteration:
                    return
                try:
                    sent = yield value
                except GeneratorExit:
                    await within(inner.aclose(), call, present)
                    raise
                except BaseException as error:
                    step = inner.athrow(error)
                else:
                    step = inner.asend(sent)
        finally:
            if call:
                await call.release(ASYNC)

    return wrapper
