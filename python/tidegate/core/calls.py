"""Calls on several (algorithm, key, cost) items of one storage, which are all or nothing."""

from collections.abc import Sequence

from tidegate import _native
from tidegate._native import AcquireResult, Exchange, Permit
from tidegate.core.types import Duration, Item
from tidegate.core.waiting import wait, wait_sync


async def finish(outcome: AcquireResult | Exchange) -> AcquireResult:
    """Carry a call or a query to Redis, if that is where it must go."""
    if isinstance(outcome, AcquireResult):
        return outcome
    try:
        await outcome.storage._carry(outcome)
    except BaseException:
        outcome.close()  # at once, since it may have taken a permit
        raise
    return outcome.finish()


def finish_sync(outcome: AcquireResult | Exchange) -> AcquireResult:
    if isinstance(outcome, AcquireResult):
        return outcome
    try:
        outcome.storage._carry_sync(outcome)
    except BaseException:
        outcome.close()
        raise
    return outcome.finish()


async def perform(
    operation: int,
    items: Sequence[Item],
    argument: Duration | AcquireResult | None = None,
    permit: Permit | None = None,
) -> AcquireResult:
    outcome = _native.perform(operation, items, argument, permit)
    return outcome if isinstance(outcome, AcquireResult) else await finish(outcome)


def perform_sync(
    operation: int,
    items: Sequence[Item],
    argument: Duration | AcquireResult | None = None,
    permit: Permit | None = None,
) -> AcquireResult:
    return finish_sync(_native.perform(operation, items, argument, permit))


async def acquire_all(
    items: Sequence[Item],
    block: bool = False,
    timeout: Duration | None = None,
    *,
    max_delay: Duration | None = None,
) -> AcquireResult:
    """Take every item's cost, or none.

    With `block`, wait up to `timeout` until all fit. Without it, `max_delay` denies a request that
    would have to queue for longer in a leaky bucket.
    """
    if block:
        return await wait(items, timeout)
    if timeout is not None:
        _native.check_timeout(timeout)
    return await perform(_native.ACQUIRE, items, max_delay)


def acquire_all_sync(
    items: Sequence[Item],
    block: bool = False,
    timeout: Duration | None = None,
    *,
    max_delay: Duration | None = None,
) -> AcquireResult:
    """`acquire_all` for code without an event loop."""
    if block:
        return wait_sync(items, timeout)
    if timeout is not None:
        _native.check_timeout(timeout)
    return perform_sync(_native.ACQUIRE, items, max_delay)
