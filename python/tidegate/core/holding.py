"""Work that has been admitted: its permit, and its cost, which may be known only afterwards."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Final

from tidegate._native import ACQUIRE, ADJUST, AcquireResult, Limiter, check_timeout
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.permits import Permit
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.types import Duration, Item

WAIT: Final = -100
"""In place of an operation: sleep until the call may start."""


class Held:
    """What `hold` gives. `result` is the decision that admitted the work."""

    result: AcquireResult
    _permit: Permit | None = None
    _charges: list[tuple[AcquireResult, dict[int, int]]] | None = None

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items

    async def settle(self, cost: int, name: str | None = None) -> AcquireResult:
        """Give the true cost, so that the difference is charged or refunded. Never denies.

        With several items, `name` says which: that of its rule.
        """
        return await self._settle(cost, name, ASYNC)

    def settle_sync(self, cost: int, name: str | None = None) -> AcquireResult:
        return run_sync(self._settle(cost, name, SYNC))

    async def _settle(self, cost: int, name: str | None, runner: Runner) -> AcquireResult:
        check_cost(cost)
        chosen = [at for at, (rule, _, _) in enumerate(self._items) if name in (None, rule.name)]
        if not chosen:
            raise ValueError(f"no rule of this hold is named {name!r}")
        if name is None and len(chosen) > 1:
            raise ValueError("this hold has several items: say with name= whose cost this is")
        result = await self._correct(dict.fromkeys(chosen, cost), runner)
        return result or await self._adjust(dict.fromkeys(chosen, 0), None, runner)

    async def _take(self, operation: int, timeout: Duration | None, runner: Runner) -> bool:
        items, permit = self._items, None
        for rule, _, _ in items:
            if rule._has_cap:
                permit = self._permit = Permit(items)
                break
        if operation == WAIT:
            self.result = await runner.wait(items, timeout, permit)
        else:
            self.result = await runner.perform(operation, items, timeout, permit)
        if permit:
            permit.keep()
        return self.result.allowed

    async def _release(self, runner: Runner) -> None:
        if self._permit:
            await self._permit.release(runner)

    async def _correct(self, costs: Mapping[int, int], runner: Runner) -> AcquireResult | None:
        """Bring the items at these positions to these costs. None if they are there already.

        A window takes a refund only off the charge that made it, so the newest go back first.
        """
        if self._charges is None:
            self._charges = [(self.result, dict(enumerate(cost for _, _, cost in self._items)))]
        charges, result = self._charges, None
        owed = {at: costs[at] - sum(units.get(at, 0) for _, units in charges) for at in costs}
        for charged_at, units in reversed(charges):
            refunds = {at: max(n, -units[at]) for at, n in owed.items() if n < 0 < units.get(at, 0)}
            for at, refund in refunds.items():
                units[at] += refund
                owed[at] -= refund
            if refunds:
                result = await self._adjust(refunds, charged_at, runner)
        if more := {at: n for at, n in owed.items() if n > 0}:
            result = await self._adjust(more, None, runner)
            charges.append((result, more))
        return result

    async def _adjust(
        self, deltas: Mapping[int, int], charged_at: AcquireResult | None, runner: Runner
    ) -> AcquireResult:
        items = [(*self._items[at][:2], delta) for at, delta in deltas.items()]
        return await runner.perform(ADJUST, items, charged_at)


def _checked(items: Sequence[Item]) -> Sequence[Item]:
    items = tuple(items)
    if not all(isinstance(item, tuple) and len(item) == 3 for item in items):
        raise TypeError("each item must be a tuple of (algorithm, key, cost)")
    if not all(isinstance(rule, Limiter) for rule, _, _ in items):
        raise TypeError("an item's first member must be an algorithm")
    return items


def check_cost(cost: object) -> None:
    if type(cost) is not int:
        raise TypeError(f"cost must be an int, not {cost!r}")
    if cost < 0:
        raise ValueError(f"cost must be 0 or more, not {cost}")


async def _admit(held: Held, block: bool, timeout: Duration | None, runner: Runner) -> None:
    if timeout is not None:
        check_timeout(timeout)
    if not await held._take(WAIT if block else ACQUIRE, timeout, runner):
        raise RateLimitExceeded(held.result)
    if held.result.delay:
        await runner.sleep(held.result.delay)


@asynccontextmanager
async def hold_all(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> AsyncIterator[Held]:
    """Run a block under every (algorithm, key, cost) item, or raise RateLimitExceeded.

    A cap's permit lasts as long as the block. `timeout` is the longest wait, with `block` or in a
    leaky bucket's queue.
    """
    held = Held(_checked(items))
    try:
        await _admit(held, block, timeout, ASYNC)
        yield held
    finally:
        await held._release(ASYNC)


@contextmanager
def hold_all_sync(
    items: Sequence[Item], block: bool = False, timeout: Duration | None = None
) -> Iterator[Held]:
    """`hold_all` for code without an event loop."""
    held = Held(_checked(items))
    try:
        run_sync(_admit(held, block, timeout, SYNC))
        yield held
    finally:
        run_sync(held._release(SYNC))
