"""Calls on several (algorithm, key, cost) items of one storage, which are all or nothing."""

from collections.abc import Sequence

from tidegate import _native
from tidegate._native import AcquireResult
from tidegate.core.loops import asyncio_loop
from tidegate.core.steps import Admission, finish, finish_sync, take_steps, take_steps_sync
from tidegate.core.types import Duration, Item

_UNTIMED_WAIT = _native.charge_options(_native.WAITS, None)


async def perform(
    operation: int, items: Sequence[Item], argument: Duration | AcquireResult | None = None
) -> AcquireResult:
    outcome = _native.perform(operation, items, argument)
    return outcome if isinstance(outcome, AcquireResult) else await finish(outcome)


def perform_sync(
    operation: int, items: Sequence[Item], argument: Duration | AcquireResult | None = None
) -> AcquireResult:
    return finish_sync(_native.perform(operation, items, argument))


def _prepare_wait(items: Sequence[Item], timeout: Duration | None, loop: object) -> Admission:
    admission, items = Admission(), tuple(items)
    options = _UNTIMED_WAIT if timeout is None else _native.charge_options(_native.WAITS, timeout)
    admission.add(items, None, options)
    for rule, _, cost in items:
        if rule._has_cap and cost:
            raise ValueError(
                "a rule with a cap needs a permit: use hold, hold_all or the decorator"
            )
    admission.loop = loop
    return admission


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
        admission = _prepare_wait(items, timeout, asyncio_loop())
        if admission.advance():
            admission.may_wait = True
            await take_steps(admission)
        return admission.result()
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
        admission = _prepare_wait(items, timeout, None)
        if admission.advance():
            take_steps_sync(admission)
        return admission.result()
    if timeout is not None:
        _native.check_timeout(timeout)
    return perform_sync(_native.ACQUIRE, items, max_delay)
