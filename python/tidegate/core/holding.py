"""Work that has been admitted: its permit, and its cost, which may be known only afterwards."""

import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager

from tidegate._native import PEEK, WAITS, AcquireResult, charge_options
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
        if isinstance(sys.exception(), GeneratorExit):  # which allows no waiting
            self.abandon()
        else:
            self.end()
            await self.take_steps(runner)


class Held:
    """What `hold` gives. `result` is the decision that admitted the work."""

    result: AcquireResult

    def __init__(self) -> None:
        self._admission = Admission()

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

    async def _admit(
        self,
        items: Sequence[Item],
        block: bool,
        timeout: Duration | None,
        runner: Runner,
        priority: int = 0,
    ) -> None:
        admission = self._admission
        admission.add(
            tuple(items), None, charge_options(WAITS if block else 0, timeout, None, priority)
        )
        if block:
            admission.expect_wait(runner)
        await admission.decide(runner)
        self.result = admission.result()
        if admission.is_denied:
            raise RateLimitExceeded(self.result)
        if admission.delay:
            await admission.sleep_out_delay(runner)

    async def _release(self, runner: Runner) -> None:
        if self._admission.holds_permits:
            await self._admission.release(runner)

    async def _correct(self, costs: Mapping[int, int], runner: Runner) -> None:
        """Bring the items at these positions to these costs."""
        for at, cost in costs.items():
            self._admission.settle(1 << at, cost)
        await self._admission.take_steps(runner)


@asynccontextmanager
async def hold_all(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AsyncIterator[Held]:
    """Run a block under every (algorithm, key, cost) item, or raise RateLimitExceeded.

    A cap's permit lasts as long as the block. `timeout` is the longest wait, with `block` or in a
    leaky bucket's queue.
    """
    held = Held()
    try:
        await held._admit(items, block, timeout, ASYNC)
        yield held
    finally:
        await held._release(ASYNC)


@contextmanager
def hold_all_sync(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> Iterator[Held]:
    """`hold_all` for code without an event loop."""
    held = Held()
    try:
        run_sync(held._admit(items, block, timeout, SYNC))
        yield held
    finally:
        run_sync(held._release(SYNC))
