"""Charging one call or request to its limits."""

import hashlib
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tidegate._native import ACQUIRE, BOOK, MAX_KEY, PREFLIGHT
from tidegate.core.abstracts import AcquireResult, Algorithm
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.holding import WAIT
from tidegate.core.runners import Runner
from tidegate.core.types import Item, Key
from tidegate.limiter.stores import Rules
from tidegate.limiter.tab import Payment, Tab
from tidegate.limiter.terms import Limit

logger = logging.getLogger("tidegate")


def fitted(key: Key) -> Key:
    """A client may choose its key's length, so a key that is too long stands for its digest."""
    if isinstance(key, str | bytes) and len(key) > MAX_KEY // 4:
        data = key.encode(errors="surrogatepass") if isinstance(key, str) else key
        if len(data) > MAX_KEY:
            return b"\xfd" + hashlib.sha256(data).digest()
    return key


class Ledger(Tab):
    """Limits that are charged together go to the store as one call, which is all or nothing.

    Where that takes several calls, a later denial refunds the earlier ones.
    """

    default_timeout: ClassVar[float] = math.inf

    denial: RateLimitExceeded | None = None
    forgives = observes = as_preflight = False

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
        tab: Tab | None = None,
    ) -> None:
        """Return once the call may start, or refund the whole tab and raise RateLimitExceeded.

        A `tab` other than the ledger's own is for a call within this one.
        """
        tab = tab or self
        prompt: dict[Limit, Item] = {}
        blocking: dict[Limit, Item] = {}
        shadow: list[Limit] = []
        for limit in limits:
            if limit.terms.only_failures:
                self.forgives = True
            if limit.terms.shadow:
                shadow.append(limit)
            elif item := await self.price(limit, runner, args, kwargs):
                (blocking if limit.terms.block and not self.as_preflight else prompt)[limit] = item

        before = len(tab.paid)
        try:
            if prompt:
                await self.take(prompt, self._operation(), self._patience(prompt, tab), runner, tab)
            if blocking:
                await self.take(blocking, WAIT, self._patience(blocking, tab), runner, tab)
        except RateLimitExceeded:
            await tab.undo(runner)
            raise
        except BaseException:
            # A caller who gives up waiting has not used the limits that let it through. A place in
            # a leaky bucket's queue lapses instead: a refund would give two calls the same turn.
            if len(tab.paid) > before and not tab.paid[before].result.delay:
                await tab.undo(runner, before)
            raise
        if shadow:
            try:
                priced = {each: await self.price(each, runner, args, kwargs) for each in shadow}
                if charges := {limit: item for limit, item in priced.items() if item}:
                    await self._observe(charges, runner, tab)
            except Exception:  # a trial must not be what fails the call
                logger.exception("shadow limit %s would have failed %s", shadow[0].name, self.who())

    def _operation(self) -> int:
        return PREFLIGHT if self.as_preflight else ACQUIRE

    def _patience(self, charges: dict[Limit, Item], tab: Tab) -> float | None:
        """How much longer the call may be held. None is as long as it takes."""
        timeouts = [limit.timeout for limit in charges if limit.timeout is not None]
        timeout = min(timeouts) if timeouts else self.default_timeout
        return None if timeout == math.inf else max(0.0, timeout - tab.waited)

    async def take(
        self,
        charges: dict[Limit, Item],
        operation: int,
        patience: float | None,
        runner: Runner,
        tab: Tab,
    ) -> None:
        payment = Payment(charges)
        is_observed = self.rules.observers.any
        began = time.monotonic() if operation == WAIT or is_observed else 0.0
        if is_allowed := await payment._take(operation, patience, runner):
            tab.add(payment)
        if is_observed:
            seconds = None if operation == WAIT else time.monotonic() - began
            await self.rules.observers.tell(charges, payment.result, seconds, runner)
        if not is_allowed:
            raise self.deny(payment.result)
        if operation == WAIT:
            tab.waited += time.monotonic() - began
        if delay := payment.result.delay:
            tab.waited += delay
            await runner.sleep(delay)

    async def _observe(self, charges: dict[Limit, Item], runner: Runner, tab: Tab) -> None:
        self.observes = True
        books = [limit.terms.block for limit in charges] == [True] and not self.as_preflight
        payment = Payment(charges)
        if await payment._take(
            BOOK if books else self._operation(), self._patience(charges, tab), runner
        ):
            tab.add(payment)
        else:
            denied = {figures.name for figures in payment.result.limits if figures.denied}
            names = sorted({limit.name for limit in charges if limit.policy in denied})
            logger.warning("shadow limit %s would have denied %s", ", ".join(names), self.who())
        if self.rules.observers.any:
            await self.rules.observers.tell(charges, payment.result, None, runner)
