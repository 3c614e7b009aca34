"""Work that has been admitted: its permit, and its cost, which may be known only afterwards."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from tidegate._native import PEEK, WAITS, AcquireResult, charge_options
from tidegate.core import steps
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.types import Duration, Item

_AT_ONCE = charge_options(0, None)
_ONCE = "a hold can be entered only once: call hold again for each block"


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


class Held:
    """What `hold` gives. `result` is the decision that admitted the work."""

    _result: AcquireResult | None = None

    def __init__(self) -> None:
        self._admission = Admission()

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
        await self._correct(dict.fromkeys(chosen, cost), runner)
        if (result := self._admission.result(numbers)) != before:
            return result
        return await runner.perform(PEEK, [(charges[at][0], charges[at][1], 0) for at in chosen])

    def _begin(
        self, items: tuple[Item, ...], block: bool, timeout: Duration | None, priority: int = 0
    ) -> bool:
        """Add the items, and decide them if that takes no waiting. True leaves it to `_finish`."""
        options = _AT_ONCE
        if block or timeout is not None:
            options = charge_options(WAITS if block else 0, timeout, None, priority)
        self._admission.add(items, None, options)
        return block or self._admission.advance()

    async def _finish(self, block: bool, runner: Runner) -> None:
        admission = self._admission
        if block:
            admission.expect_wait(runner)
        await admission.decide(runner)
        self._result = admission.result()
        if admission.is_denied:
            raise RateLimitExceeded(self.result)
        if admission.delay:
            await admission.sleep_out_delay(runner)

    async def _release(self, runner: Runner) -> None:
        if self._admission.holds_permits:
            await self._admission.release(runner)

    async def _correct(self, costs: Mapping[int, int], runner: Runner) -> None:
        """Bring the items at these positions to these costs."""
        self._result = self.result  # kept now, since settling changes the summary
        for at, cost in costs.items():
            self._admission.settle(1 << at, cost)
        await self._admission.take_steps(runner)


class _Hold(Held):
    def __init__(self, items: tuple[Item, ...], block: bool, timeout: Duration | None) -> None:
        self._admission = Admission()
        self._items, self._block, self._timeout = items, block, timeout

    async def _finish_or_release(self, runner: Runner) -> None:
        try:
            await self._finish(self._block, runner)
        except BaseException:
            await self._release(runner)
            raise


class AsyncHold(_Hold):
    async def __aenter__(self) -> Held:
        if self._admission.charges:
            raise RuntimeError(_ONCE)
        if self._begin(self._items, self._block, self._timeout):
            await self._finish_or_release(ASYNC)
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if self._admission.holds_permits and self._admission.leave(kind):
            await ASYNC.take_steps(self._admission)


class SyncHold(_Hold):
    def __enter__(self) -> Held:
        if self._admission.charges:
            raise RuntimeError(_ONCE)
        if self._begin(self._items, self._block, self._timeout):
            run_sync(self._finish_or_release(SYNC))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._admission.holds_permits and self._admission.leave(kind):
            steps.take_steps_sync(self._admission)


def hold_all(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AbstractAsyncContextManager[Held]:
    """Run a block under every (algorithm, key, cost) item, or raise RateLimitExceeded.

    A cap's permit lasts as long as the block. `timeout` is the longest wait, with `block` or in a
    leaky bucket's queue.
    """
    return AsyncHold(tuple(items), block, timeout)


def hold_all_sync(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AbstractContextManager[Held]:
    """`hold_all` for code without an event loop."""
    return SyncHold(tuple(items), block, timeout)
