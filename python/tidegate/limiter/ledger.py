"""What one call or request has been charged."""

import hashlib
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tidegate._native import ACQUIRE, ADJUST, BOOK, MAX_KEY
from tidegate.core.abstracts import AcquireResult, Algorithm
from tidegate.core.types import Item, Key
from tidegate.limiter.errors import RateLimitExceeded
from tidegate.limiter.runners import Runner
from tidegate.limiter.stores import Rules
from tidegate.limiter.terms import Limit

logger = logging.getLogger("tidegate")


def fitted(key: Key) -> Key:
    """A client may choose its key's length, so a key that is too long stands for its digest."""
    if isinstance(key, str | bytes) and len(key) > MAX_KEY // 4:
        data = key.encode(errors="surrogatepass") if isinstance(key, str) else key
        if len(data) > MAX_KEY:
            return b"\xfd" + hashlib.sha256(data).digest()
    return key


class Ledger:
    """Limits that are charged together go to the store as one call, which is all or nothing.

    Where that takes several calls, the ledger remembers the earlier ones so as to refund them.
    """

    default_timeout: ClassVar[float] = math.inf

    # Defaults live on the class, which keeps a ledger cheap to make.
    paid: tuple[tuple[AcquireResult, dict[Limit, Item]], ...] = ()
    denial: RateLimitExceeded | None = None
    waited = 0.0
    forgives = observes = False

    rules: Rules

    def key(self, limit: Limit, given: Any) -> Key:
        """`given` is what the limit's `key_func` returned, or None."""
        return "" if given is None else fitted(given)

    def who(self) -> str:
        """For the log. Never a `key_func`'s value, which may be a secret."""
        return "a call"

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        denial = RateLimitExceeded(result)
        denial.is_clients = False
        return denial

    def deny(self, result: AcquireResult) -> RateLimitExceeded:
        self.denial = self.exceeded(result)
        return self.denial

    async def rule_for(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Algorithm | None:
        terms, rule = limit.terms, limit.terms.rule
        if terms.exempt_when and await runner.call(terms.exempt_when, args, kwargs):
            return None
        text = rule if isinstance(rule, str) else await runner.call(rule, args, kwargs)
        return None if text is None else self.rules.get(limit, text)

    async def price(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Item | None:
        """What the limit asks of this call, or None if it does not apply."""
        if (rule := await self.rule_for(limit, runner, args, kwargs)) is None:
            return None
        key_func, cost = limit.terms.key_func, limit.terms.cost
        key = self.key(limit, await runner.call(key_func, args, kwargs) if key_func else None)
        return rule, key, cost if isinstance(cost, int) else await runner.call(cost, args, kwargs)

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
        prompt: dict[Limit, Item] = {}
        blocking: dict[Limit, Item] = {}
        shadow: list[Limit] = []
        for limit in limits:
            if limit.terms.only_failures:
                self.forgives = True
            if limit.terms.shadow:
                shadow.append(limit)
            elif item := await self.price(limit, runner, args, kwargs):
                (blocking if limit.terms.block else prompt)[limit] = item

        before = len(self.paid)
        try:
            if prompt:
                await self.take(prompt, False, self._patience(prompt), runner)
            if blocking:
                await self.take(blocking, True, self._patience(blocking), runner)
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
                priced = {each: await self.price(each, runner, args, kwargs) for each in shadow}
                if charges := {limit: item for limit, item in priced.items() if item}:
                    await self._observe(charges, runner)
            except Exception:  # a trial must not be what fails the call
                logger.exception("shadow limit %s would have failed %s", shadow[0].name, self.who())

    def _patience(self, charges: dict[Limit, Item]) -> float | None:
        """How much longer the call may be held. None is as long as it takes."""
        timeouts = [limit.timeout for limit in charges if limit.timeout is not None]
        timeout = min(timeouts) if timeouts else self.default_timeout
        return None if timeout == math.inf else max(0.0, timeout - self.waited)

    async def take(
        self, charges: dict[Limit, Item], block: bool, patience: float | None, runner: Runner
    ) -> None:
        items = tuple(charges.values())
        if block:
            began = time.monotonic()
            result = await runner.wait(items, patience)
            self.waited += time.monotonic() - began
        else:
            result = await runner.perform(ACQUIRE, items, patience)
        if not result:
            raise self.deny(result)
        self.paid += ((result, charges),)
        if result.delay:
            self.waited += result.delay
            await runner.sleep(result.delay)

    async def _observe(self, charges: dict[Limit, Item], runner: Runner) -> None:
        self.observes = True
        books = [limit.terms.block for limit in charges] == [True]
        items = tuple(charges.values())
        result = await runner.perform(BOOK if books else ACQUIRE, items, self._patience(charges))
        if result:
            self.paid += ((result, charges),)
        else:
            denied = {figures.name for figures in result.limits if figures.denied}
            names = sorted({limit.name for limit in charges if limit.policy in denied})
            logger.warning("shadow limit %s would have denied %s", ", ".join(names), self.who())

    async def undo(self, runner: Runner, keep: int = 0) -> None:
        undone, self.paid = self.paid[keep:], self.paid[:keep]
        for result, charges in undone:
            await _refund([*charges.values()], result, runner)

    async def forgive(self, outcome: Any, failed: bool, runner: Runner) -> None:
        """Refund the limits that count only failures, unless `outcome` is one.

        `failed` says whether it is, for the limits that bring no test of their own.
        """
        for result, charges in self.paid:
            succeeded = [
                item
                for limit, item in charges.items()
                if (test := limit.terms.only_failures)
                and not (await runner.call(test, (outcome,), {}) if callable(test) else failed)
            ]
            if succeeded:
                await _refund(succeeded, result, runner)


async def _refund(items: list[Item], result: AcquireResult, runner: Runner) -> None:
    await runner.perform(ADJUST, [(rule, key, -cost) for rule, key, cost in items], result)
