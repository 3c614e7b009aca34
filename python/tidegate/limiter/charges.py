"""What one call is charged. This works out each limit's part, and the library decides the rest."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Collection, Coroutine, Mapping, Sequence
from typing import Any, Self

from tidegate._native import BY_ADDRESS, IS_PREFLIGHT, MAX_KEY, SHORT_KEY, AcquireResult
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.holding import Admission
from tidegate.core.runners import Runner
from tidegate.core.types import Charge, Key
from tidegate.limiter.observers import Decision
from tidegate.limiter.options import Limit
from tidegate.limiter.stores import Rules

logger = logging.getLogger("tidegate")

EVERY_CHARGE = 2**64 - 1


def fitted(key: Key) -> Key:
    """A client may choose its key's length, so a key that is too long stands for its digest."""
    if isinstance(key, (str, bytes)) and len(key) > SHORT_KEY:
        data = key.encode(errors="surrogatepass") if isinstance(key, str) else key
        if len(data) > MAX_KEY:
            return b"\xfd" + hashlib.sha256(data).digest()
    return key


class Charges(Admission):
    # Defaults live on the class, which keeps these cheap to make.
    rules: Rules
    limits: tuple[Limit, ...] = ()
    """Those that stand on the call, even if they have charged it nothing."""
    outer: Charges | None
    """Those of the call from which this one was made."""
    has_failed: bool | None = None
    """What the call has said of itself."""
    awaits_response = False
    """The call is part of a request, by whose response it is judged."""
    method = ""
    as_preflight = False
    """The limits are being charged on the allowance that a client has for CORS preflights."""
    names_beneath: frozenset[str] = frozenset()
    """Of limits in the same stack that are charged later, with some other decorator in between."""

    def default_key(self) -> Key:
        return ""

    def default_args(self) -> Sequence[Any]:
        return ()

    def key(self, limit: Limit, given: Any) -> tuple[Key, int]:
        """The key, and flags for its kind. `given` is what `key_func` returned, or None."""
        return "" if given is None else fitted(given), 0

    def who(self) -> str:
        """For the log. Never a `key_func`'s value, which may be a secret."""
        return "a call"

    def deny(self, result: AcquireResult) -> RateLimitExceeded:
        denial = RateLimitExceeded(result)
        denial.is_clients = False
        return denial

    def excuses(self, limit: Limit, error: Exception) -> bool:
        """Whether to go on without a limit that cannot be worked out."""
        if limit.spec.shadow:  # a trial must not be what fails the call
            logger.exception("shadow limit %s would have failed %s", limit.name, self.who())
        return limit.spec.shadow

    async def price(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Charge | None:
        """What the limit asks of this call, or None if it does not apply."""
        spec = limit.spec
        if spec.methods and self.method not in spec.methods:
            return None
        if spec.exempt_when and await runner.call(spec.exempt_when, args, kwargs):
            return None
        source, key_func, cost = spec.rule, spec.key_func, spec.cost
        text = source if isinstance(source, str) else await runner.call(source, args, kwargs)
        if text is None:
            return None
        rule = self.rules.get(limit, text)
        if self.as_preflight:
            key: Key = b"\xfe" + str(self.default_key()).encode()
            return rule, key, 1, spec.packed(BY_ADDRESS | IS_PREFLIGHT), limit
        key, kind = self.key(limit, await runner.call(key_func, args, kwargs) if key_func else None)
        units = cost if isinstance(cost, int) else await runner.call(cost, args, kwargs)
        return rule, key, units, spec.packed(kind), limit

    async def finish_charging(self, rest: Coroutine[Any, Any, None] | None, runner: Runner) -> Self:
        """Await what `charge` has left, for a call that nothing will end unless it may start."""
        try:
            if rest:
                await rest
        except BaseException:
            if self.holds_permits:
                await self.release(runner)
            raise
        return self

    async def price_and_decide(
        self,
        limits: tuple[Limit, ...],
        runner: Runner,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        target: Charges,
    ) -> None:
        """What `charge` does with limits that may ask something different of each call."""
        args, count, is_watched = args or self.default_args(), 0, self.rules.observers.any
        try:
            for limit in limits:
                try:
                    if charge := await self.price(limit, runner, args, kwargs or {}):
                        target.add((charge,))
                        count += 1
                        is_watched |= limit.spec.shadow
                        if limit.spec.block:
                            target.expect_wait(runner)
                except Exception as error:
                    if not self.excuses(limit, error):
                        raise
        except BaseException:
            target.cancel()
            raise
        if count and (is_watched or target.advance()):
            await self.decide_last(count, runner, target)
        target.may_wait = False

    async def decide_last(self, count: int, runner: Runner, target: Charges) -> None:
        """Decide the charges that were last added to `target`, and raise any denial."""
        observed = self.rules.observers.any
        began = time.monotonic() if observed and not target.may_wait else None
        if not target.is_denied:  # or else a local store has taken every step
            await target.decide(runner)
        seconds = None if began is None else time.monotonic() - began
        charges = target.charges
        enforced: list[int] = []
        shadows: list[int] = []
        for number in range(len(charges) - count, len(charges)):
            (shadows if charges[number][-1].spec.shadow else enforced).append(number)
        if observed and enforced:
            await self._tell(enforced, seconds, runner, target)
        if target.is_denied:
            raise self.deny(target.result())
        for number in shadows:
            outcome, _, fault = target.outcome(number)
            if fault or outcome == "shadow_denied":
                name, verb = charges[number][-1].name, f"failed ({fault})" if fault else "denied"
                logger.warning("shadow limit %s would have %s %s", name, verb, self.who())
            if observed:
                await self._tell([number], None, runner, target)
        if target.delay:
            await target.sleep_out_delay(runner)

    async def _tell(
        self, numbers: list[int], seconds: float | None, runner: Runner, target: Charges
    ) -> None:
        charges, mask, outcomes = target.charges, 0, []
        for number in numbers:
            _, key, _, _, limit = charges[number]
            key = self.default_key() if key is None else key
            outcomes.append((limit.name, key, target.outcome(number)[0]))
            mask |= 1 << number
        if (result := target.summary(mask)) is not None:
            decision = Decision(outcomes, result, seconds, limit.spec.shadow)
            await self.rules.observers.tell(decision, runner)

    async def set_cost(
        self, limits: Collection[Limit], cost: int, runner: Runner
    ) -> AcquireResult | None:
        made = {at: each for at, each in enumerate(self.charges) if each[-1] in limits}
        mask = sum(1 << number for number in made)
        self.settle(mask, cost)
        await self.take_steps(runner)
        result, request = self.summary(mask) if made else None, self
        while request.outer:
            request = request.outer
        if result is not None:
            for _, key, _, _, limit in made.values():
                key = request.default_key() if key is None else key
                await request.rules.observers.call_back(limit.name, key, "settled", result, runner)
        return result

    async def take_verdicts(
        self, has_failed: bool | None, outcome: Sequence[Any], runner: Runner
    ) -> None:
        """Pass on what is known of the attempt. A limit's own function is given any `outcome`."""
        if has_failed is not None:
            self.judge(EVERY_CHARGE, has_failed)
        for number, charge in enumerate(self.charges if outcome else ()):
            if callable(test := charge[-1].spec.only_failures):
                self.judge(1 << number, await runner.call(test, outcome, {}))

    async def end_call(self, runner: Runner, value: Any, error: BaseException | None) -> None:
        """For a plain function that has returned `value` or raised `error`."""
        if isinstance(error, RateLimitExceeded) and any(
            figures.name in self.names_beneath for figures in error.result.limits
        ):
            self.refund()
        try:
            if self.has_failed is None and (value is False or not self.awaits_response):
                is_cancelled = not isinstance(error, Exception | None)
                self.has_failed = None if is_cancelled else value is False or error is not None
            if self.counts_failures and not self.awaits_response:
                await self.take_verdicts(self.has_failed, (value,) if error is None else (), runner)
                self.respond()
        finally:
            await self.release(runner)
