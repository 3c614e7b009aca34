"""Calls on several (algorithm, key, cost) items of one storage, which are all or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

from tidegate import _native
from tidegate._native import AcquireResult
from tidegate.core.waiting import wait, wait_sync

Key: TypeAlias = str | bytes | int
Duration: TypeAlias = float | timedelta
Item: TypeAlias = tuple[_native.Limiter, Key, int]


async def perform(
    operation: int, items: Sequence[Item], argument: Duration | AcquireResult | None = None
) -> AcquireResult:
    outcome = _native.perform(operation, items, argument)
    if isinstance(outcome, AcquireResult):
        return outcome
    await outcome.storage._carry(outcome)
    return outcome.finish()


def perform_sync(
    operation: int, items: Sequence[Item], argument: Duration | AcquireResult | None = None
) -> AcquireResult:
    outcome = _native.perform(operation, items, argument)
    if isinstance(outcome, AcquireResult):
        return outcome
    outcome.storage._carry_sync(outcome)
    return outcome.finish()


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


async def peek_all(items: Sequence[Item]) -> AcquireResult:
    """Say whether `acquire_all` would be allowed, and store nothing."""
    return await perform(_native.PEEK, items)


def peek_all_sync(items: Sequence[Item]) -> AcquireResult:
    """`peek_all` for code without an event loop."""
    return perform_sync(_native.PEEK, items)


async def adjust_all(
    items: Sequence[Item], charged_at: AcquireResult | float | None = None
) -> AcquireResult:
    """Adjust every item by its third member, which is negative for a refund."""
    return await perform(_native.ADJUST, items, charged_at)


def adjust_all_sync(
    items: Sequence[Item], charged_at: AcquireResult | float | None = None
) -> AcquireResult:
    """`adjust_all` for code without an event loop."""
    return perform_sync(_native.ADJUST, items, charged_at)
