"""One sending of a request: its turn, what its reply teaches, and its true cost."""

import math
import time
from collections.abc import Mapping, Sequence

from tidegate._native import LOWER, PAUSE, PEEK, WAITS, LimitFigures, charge_options
from tidegate.clients.account import Account
from tidegate.clients.headers import Report
from tidegate.clients.limits import Limit, find_limit
from tidegate.clients.tokens import NO_TOKENS, Meter
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.holding import Admission
from tidegate.core.runners import Runner
from tidegate.core.types import Key

NOTHING = {"requests": 0, **NO_TOKENS}

_NO_WAIT = 0.01
_UNTIMED_WAIT = charge_options(WAITS, None)


class Call:
    """`costs` has its estimate in each unit. Once it has been admitted, it must be finished."""

    meter: Meter | None = None
    refunds = True
    """The provider gives back the tokens that a call did not use."""
    sent_at = 0.0
    has_waited = is_released = False
    _figures: Sequence[LimitFigures]
    """Each limit's, as they stood when the call was admitted."""
    unread_since = math.inf
    """Since when the response has been waiting for its reader."""

    def __init__(
        self,
        limits: Sequence[Limit],
        account: Account,
        key: Key,
        costs: Mapping[str, int],
        runner: Runner,
    ) -> None:
        self._limits, self._account, self._key, self._runner = limits, account, key, runner
        self._counts: list[int] = []
        self._costs: list[int] = []
        items = []
        for limit in limits:
            count = account.count(limit)
            # An estimate may be wrong, so one that is too large only waits for the whole allowance.
            cost = min(costs[limit.unit], limit.capacity(count) or 1)
            self._counts.append(count)
            self._costs.append(cost)
            items.append((limit.rule(count), key, cost))
        self._items = tuple(items)
        self._admission = Admission()
        self._reserves: dict[int, int] = {}
        self._spare: dict[int, int] = {}
        """How much more the provider had remaining than the store, after this call."""

    def admit_at_once(self, timeout: float | None, priority: int) -> bool:
        """False leaves it to `wait_for_turn`."""
        is_usual = timeout is None and not priority
        options = _UNTIMED_WAIT if is_usual else charge_options(WAITS, timeout, None, priority)
        self._admission.add(self._items, None, options)
        self._admission.expect_wait(self._runner)
        if self._admission.advance():
            return False
        self._note_admission()
        return True

    async def wait_for_turn(self) -> None:
        began, admission = time.monotonic(), self._admission
        await admission.decide(self._runner)
        if admission.is_denied:
            raise RateLimitExceeded(admission.result())
        self._note_admission()
        self.has_waited = time.monotonic() - began > _NO_WAIT
        self._account.has_waited |= self.has_waited

    def _note_admission(self) -> None:
        self._admission.may_wait = False
        self._figures = self._admission.result().limits
        self._account.unanswered[id(self)] = dict(zip(self._limits, self._costs, strict=True))

    @property
    def needs_body(self) -> bool:
        """Whether anything is left to do as the response's body is read."""
        return bool(self.meter) or self._admission.holds_permits

    def is_outdated(self) -> bool:
        """Whether a limit was lowered while it waited."""
        pairs = zip(self._limits, self._counts, strict=True)
        return any(self._account.count(limit) < count for limit, count in pairs)

    async def start(self, timeout: float | None) -> None:
        """Takes the reserves. A slow bucket has no unit to spare, so its waiters go late."""
        lag = 0.0
        for at, figures in enumerate(self._figures):
            limit, count = self._limits[at], self._counts[at]
            if not limit.is_bucket or not self._costs[at]:
                continue
            reserve = int(limit.units_in(math.inf, count))
            if reserve and figures.remaining + self._costs[at] >= limit.capacity(count):
                self._reserves[at] = reserve
            elif not reserve and self.has_waited and not figures.remaining and limit.burst > 1:
                lag = max(lag, min(limit.longest_delay, 0.25))
        if self._reserves:
            await self._charge(self._costs)
        if lag:
            await self._runner.sleep(lag if timeout is None else min(lag, timeout))
        self._account.note_sending()
        self.sent_at = time.monotonic()

    async def learn(self, reports: Sequence[Report], max_pause: float) -> list[Report]:
        """Call this when the reply's headers have come. Gives the reports that fit no limit."""
        elapsed = time.monotonic() - self.sent_at
        self._account.note_reply()
        for at, reserve in self._reserves.items():
            needed = math.ceil(self._limits[at].units_in(elapsed, self._counts[at]))
            self._reserves[at] = min(reserve, needed)
        if self._reserves:
            await self._charge(self._costs)
        others = []
        for report in reports:
            if not (limit := find_limit(self._limits, report)):
                others.append(report)
                continue
            is_for_store = self._account.note_report(limit, report, self.sent_at, max_pause)
            if report.reset is None or report.reset >= elapsed:
                at = self._limits.index(limit)
                self._spare[at] = report.remaining - self._figures[at].remaining
                if is_for_store and self._spare[at] < 0:
                    await self._believe(at, report.remaining)
        self._account.unanswered.pop(id(self), None)
        return others

    async def _believe(self, at: int, remaining: int) -> None:
        """The figure is as old as the request, so what has come back since then is added."""
        limit = self._limits[at]
        remaining += max(await self._remaining(limit) - self._figures[at].remaining, 0)
        rule = limit.rule(self._account.count(limit))
        await self._runner.perform(LOWER, [(rule, self._key, remaining)])

    async def _remaining(self, limit: Limit) -> int:
        item = limit.rule(self._account.count(limit)), self._key, 0
        return (await self._runner.perform(PEEK, [item])).remaining

    async def pause(self, seconds: float) -> None:
        """Quick buckets resume with no burst. A slow one would lose much of its allowance."""
        items = [
            (rule, self._key, 0)
            for (rule, *_), limit in zip(self._items, self._limits, strict=True)
            if limit.is_bucket
            and limit.unit == "requests"
            and limit.window <= min(60, limit.count / 4)
        ]
        if items:
            await self._runner.perform(PAUSE, items, seconds)

    async def _charge(self, costs: Sequence[int]) -> None:
        for at, cost in enumerate(costs):
            self._admission.settle(1 << at, cost + self._reserves.get(at, 0))
        if self._admission.advance():
            await self._runner.take_steps(self._admission)

    async def _settled(self, at: int, used: int) -> int:
        """No refund lifts what remains above what the provider's headers have said."""
        limit, refund = self._limits[at], self._costs[at] - used
        if refund > 0 and at in self._spare and (refund := max(min(refund, self._spare[at]), 0)):
            room = self._account.most_remaining(limit) - await self._remaining(limit)
            room -= sum(costs[limit] for costs in list(self._account.unanswered.values()))
            refund = max(min(refund, int(room)), 0)
        return self._costs[at] - refund

    async def settle(self, used: Mapping[str, int]) -> None:
        """The estimate stands for a unit that is left out."""
        if used.get("requests") == 0:
            self._reserves.clear()
        units = [
            used.get(each.unit, cost) for each, cost in zip(self._limits, self._costs, strict=True)
        ]
        await self._charge([await self._settled(at, each) for at, each in enumerate(units)])

    async def settle_if_free(self) -> None:
        """Refunds the limits for which the headers show that the call has cost nothing."""
        costs = enumerate(self._costs)
        await self._charge(
            [
                0 if self._spare.get(at, 0) > 0 or self._limits[at].unit != "requests" else cost
                for at, cost in costs
            ]
        )

    async def hand_back(self) -> None:
        """For a call that the provider has not counted."""
        try:
            await self.settle(NOTHING)
        finally:
            await self.finish()

    def feed(self, chunk: bytes) -> None:
        self.unread_since = time.monotonic()
        if self.meter:
            self.meter.feed(chunk)

    async def release(self) -> None:
        self.is_released = True
        self._account.unanswered.pop(id(self), None)
        if self._admission.holds_permits:
            await self._admission.release(self._runner)

    async def finish(self) -> None:
        """With no usage, the estimate stands. Finishing again does nothing."""
        meter, self.meter = self.meter, None
        try:
            if meter and (used := meter.total()):
                await self.settle(used if self.refunds else self._no_less_than_estimate(used))
        finally:
            await self.release()

    def _no_less_than_estimate(self, used: Mapping[str, int]) -> dict[str, int]:
        pairs = zip(self._limits, self._costs, strict=True)
        return {each.unit: max(used.get(each.unit, 0), cost) for each, cost in pairs}
