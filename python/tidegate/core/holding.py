"""Work that has been admitted: its permit, and its cost, which may be known only afterwards."""

import sys
from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Self

from tidegate._native import PEEK, AcquireResult, Hold, make_hold, set_subclasses
from tidegate.core import steps
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.types import Duration, Item


class Admission(steps.Admission):
    """Adds what needs a runner: taking the steps that the extension cannot."""

    def expect_wait(self, runner: Runner) -> None:
        self.may_wait, self.loop = True, runner.loop()

    async def take_steps(self, runner: Runner) -> None:
        if self.advance():
            await runner.take_steps(self)

    async def decide(self, runner: Runner) -> None:
        """Decide the charges that were added. A `delay` may be left to sleep out."""
        try:
            await self.take_steps(runner)
            if self.may_wait and self.delay:  # which comes before the wait for a turn
                await self.sleep_out_delay(runner)
        finally:
            self.may_wait = False

    async def sleep_out_delay(self, runner: Runner) -> None:
        await runner.sleep(self.delay)
        self.delay = 0
        await self.take_steps(runner)

    async def release(self, runner: Runner) -> None:
        """Ending it again, or in a forked child, does nothing."""
        if self.leave(type(sys.exception())):
            await runner.take_steps(self)


class Held(Hold):
    """What `hold` gives. `result` is the decision that admitted the work."""

    __slots__ = ()

    _admission: Admission

    @property
    def result(self) -> AcquireResult:
        if self._result is None:
            self._result = self._admission.result()
        return self._result

    async def settle(self, cost: int, name: str | None = None) -> AcquireResult:
        """Give the true cost, so that the difference is charged or refunded. Never denies.

        With several items, `name` says which: that of its rule.
        """
        return await self._settle(cost, name, ASYNC)

    def settle_sync(self, cost: int, name: str | None = None) -> AcquireResult:
        return run_sync(self._settle(cost, name, SYNC))

    async def _settle(self, cost: int, name: str | None, runner: Runner) -> AcquireResult:
        charges = self._admission.charges
        chosen = [at for at, (rule, *_) in enumerate(charges) if name in (None, rule.name)]
        if not chosen:
            raise ValueError(f"no rule of this hold is named {name!r}")
        if name is None and len(chosen) > 1:
            raise ValueError("this hold has several items: say with name= whose cost this is")
        numbers = sum(1 << at for at in chosen)
        before = self._admission.result(numbers)
        self._result = self.result  # kept now, since settling changes the summary
        self._admission.settle(numbers, cost)
        await self._admission.take_steps(runner)
        if (result := self._admission.result(numbers)) != before:
            return result
        return await runner.perform(PEEK, [(charges[at][0], charges[at][1], 0) for at in chosen])

    async def _finish(self, block: bool, runner: Runner) -> Self:
        admission = self._admission
        try:
            if not admission.is_denied:
                admission.may_wait = bool(block)
                await admission.decide(runner)
            if admission.is_denied:
                raise RateLimitExceeded(self.result)
            if admission.delay:
                self._result = admission.result()  # kept now, since time changes the summary
                await admission.sleep_out_delay(runner)
        except BaseException:
            if admission.holds_permits:
                await admission.release(runner)
            raise
        return self


class AsyncHold(Held):
    __slots__ = ()
    __aenter__, __aexit__ = Hold._aenter, Hold._aexit
    _get_loop = staticmethod(ASYNC.loop)

    def _finish_entering(self, block: bool) -> Awaitable[Held]:
        return self._finish(block, ASYNC)

    def _finish_leaving(self) -> Awaitable[None]:
        return steps.take_steps(self._admission)


class SyncHold(Held):
    __slots__ = ()
    __enter__, __exit__ = Hold._enter, Hold._exit
    _get_loop = staticmethod(SYNC.loop)

    def _finish_entering(self, block: bool) -> Held:
        return run_sync(self._finish(block, SYNC))

    def _finish_leaving(self) -> None:
        steps.take_steps_sync(self._admission)


set_subclasses(AsyncHold, SyncHold, Admission)


def hold_all(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AbstractAsyncContextManager[Held]:
    """Run a block under every (algorithm, key, cost) item, or raise RateLimitExceeded.

    A cap's permit lasts as long as the block. `timeout` is the longest wait, with `block` or in a
    leaky bucket's queue.
    """
    hold: AsyncHold = make_hold(False, tuple(items), block, timeout)
    return hold


def hold_all_sync(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AbstractContextManager[Held]:
    """`hold_all` for code without an event loop."""
    hold: SyncHold = make_hold(True, tuple(items), block, timeout)
    return hold
