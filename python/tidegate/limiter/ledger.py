"""What one call or request has been charged."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from tidegate.core.abstracts import AcquireResult
from tidegate.core.algorithms import Rule
from tidegate.core.calls import Key
from tidegate.limiter.errors import RateLimitExceeded
from tidegate.limiter.runners import Runner
from tidegate.limiter.stores import Rules
from tidegate.limiter.terms import Limit

logger = logging.getLogger("tidegate")

Item: TypeAlias = tuple[Rule, Key, int]
Charge: TypeAlias = tuple[Limit, Item]


class Ledger:
    """Limits that are charged together go to the store as one call, which is all or nothing.

    Where that takes several calls, the ledger remembers the earlier ones so as to refund them.
    """

    default_timeout: ClassVar[float] = math.inf

    # Defaults live on the class, which keeps a ledger cheap to make.
    paid: tuple[tuple[AcquireResult, list[Charge]], ...] = ()
    denial: RateLimitExceeded | None = None
    waited = 0.0

    rules: Rules

    def key(self, limit: Limit) -> Key:
        """The key when there is no `key_func`, or it returns None."""
        return ""

    def who(self) -> str:
        """For the log. Never a `key_func`'s value, which may be a secret."""
        return "a call"

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        return RateLimitExceeded(result)

    def deny(self, result: AcquireResult) -> RateLimitExceeded:
        self.denial = self.exceeded(result)
        return self.denial

    async def price(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Item | None:
        """What the limit asks of this call, or None if it does not apply."""
        terms = limit.terms
        if terms.exempt_when and await runner.call(terms.exempt_when, args, kwargs):
            return None
        rule, cost = terms.rule, terms.cost
        text = rule if isinstance(rule, str) else await runner.call(rule, args, kwargs)
        if text is None:
            return None
        key = await runner.call(terms.key_func, args, kwargs) if terms.key_func else None
        return (
            self.rules.get(limit.policy, text, terms.algorithm),
            self.key(limit) if key is None else key,
            cost if isinstance(cost, int) else await runner.call(cost, args, kwargs),
        )

    async def charge(
        self,
        limits: Sequence[Limit],
        runner: Runner,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        keep: int = 0,
    ) -> None:
        """Return once the call may start, or raise RateLimitExceeded.

        A denial refunds all but the first `keep` entries of `paid`.
        """
        prompt: list[Charge] = []
        blocking: list[Charge] = []
        shadow: list[Limit] = []
        for limit in limits:
            if limit.terms.shadow:
                shadow.append(limit)
            elif item := await self.price(limit, runner, args, kwargs):
                (blocking if limit.terms.block else prompt).append((limit, item))

        before = len(self.paid)
        try:
            if prompt:
                await self._take(prompt, False, runner)
            if blocking:
                await self._take(blocking, True, runner)
        except RateLimitExceeded:
            await self.undo(runner, keep)
            raise
        except BaseException:
            # A caller who gives up waiting has not used the limits that let it through. A place in
            # a leaky bucket's queue lapses instead: a refund would give two calls the same turn.
            if len(self.paid) > before and not self.paid[before][0].delay:
                await self.undo(runner, before)
            raise
        if shadow:
            try:
                priced = [(each, await self.price(each, runner, args, kwargs)) for each in shadow]
                if charges := [(limit, item) for limit, item in priced if item]:
                    await self._observe(charges, runner)
            except Exception:  # a trial must not be what fails the call
                logger.exception("shadow limit %s would have failed %s", shadow[0].name, self.who())

    def _patience(self, limits: Sequence[Limit]) -> float | None:
        """How much longer the call may be held. None is as long as it takes."""
        timeouts = [limit.timeout for limit in limits if limit.timeout is not None]
        timeout = min(timeouts, default=self.default_timeout)
        return None if math.isinf(timeout) else max(0.0, timeout - self.waited)

    async def _take(self, charges: list[Charge], block: bool, runner: Runner) -> None:
        limits, items = zip(*charges, strict=True)
        began = time.monotonic()
        result = await runner.acquire(items, block, self._patience(limits))
        if block:
            self.waited += time.monotonic() - began
        if not result:
            raise self.deny(result)
        self.paid += ((result, charges),)
        if result.delay:
            self.waited += result.delay
            await runner.sleep(result.delay)

    async def _observe(self, charges: list[Charge], runner: Runner) -> None:
        limits, items = zip(*charges, strict=True)
        if len(limits) == 1 and limits[0].terms.block:
            result = await runner.book(*charges[0][1], self._patience(limits))
        else:
            result = await runner.acquire(items, False, self._patience(limits))
        if result:
            self.paid += ((result, charges),)
        else:
            denied = {figures.name for figures in result.limits if figures.denied}
            names = sorted({limit.name for limit in limits if limit.policy in denied})
            logger.warning("shadow limit %s would have denied %s", ", ".join(names), self.who())

    async def undo(self, runner: Runner, keep: int = 0) -> None:
        undone, self.paid = self.paid[keep:], self.paid[:keep]
        for result, charges in undone:
            await _refund(charges, result, runner)

    async def forgive(self, outcome: Any, failed: Callable[[Any], bool], runner: Runner) -> None:
        """Refund the limits that count only failures, unless `outcome` is one.

        `failed` judges it for the limits that bring no test of their own.
        """
        for result, charges in self.paid:
            succeeded = [
                (limit, item)
                for limit, item in charges
                if (test := limit.terms.only_failures)
                and not await runner.call(test if callable(test) else failed, (outcome,), {})
            ]
            if succeeded:
                await _refund(succeeded, result, runner)


async def _refund(charges: list[Charge], result: AcquireResult, runner: Runner) -> None:
    await runner.adjust([(rule, key, -cost) for _, (rule, key, cost) in charges], result)
