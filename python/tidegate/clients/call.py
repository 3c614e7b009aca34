"""One sending of a request: its turn, what its reply teaches, and its true cost."""

import math
import time
from collections.abc import Sequence

from tidegate._native import LOWER, PAUSE, PEEK
from tidegate.clients.account import Account
from tidegate.clients.headers import Report
from tidegate.clients.limits import Limit, find_limit
from tidegate.clients.tokens import Meter
from tidegate.core.holding import Held
from tidegate.core.runners import Runner
from tidegate.core.types import Key

_NO_WAIT = 0.01


class Call:
    """`tokens` is its estimate. Once it has been admitted, it must be finished."""

    meter: Meter | None = None
    sent_at = 0.0

    def __init__(
        self, limits: Sequence[Limit], account: Account, key: Key, tokens: int, runner: Runner
    ) -> None:
        self._limits, self._account, self._key, self._runner = limits, account, key, runner
        self._counts = [account.count(limit) for limit in limits]
        self._costs = [
            1 if limit.unit == "requests" else min(tokens, limit.capacity(count))
            for limit, count in zip(limits, self._counts, strict=True)
        ]
        self._rules = [limit.rule(count) for limit, count in zip(limits, self._counts, strict=True)]
        self._held = Held()
        self._reserves: dict[int, int] = {}
        self._said: dict[int, int] = {}
        self.has_waited = False

    async def admit(self, timeout: float | None) -> None:
        began = time.monotonic()
        items = [
            (rule, self._key, cost) for rule, cost in zip(self._rules, self._costs, strict=True)
        ]
        await self._held._admit(items, True, timeout, self._runner)
        self.has_waited = time.monotonic() - began > _NO_WAIT
        self._account.has_waited |= self.has_waited

    def is_outdated(self) -> bool:
        """Whether a limit was lowered while it waited."""
        pairs = zip(self._limits, self._counts, strict=True)
        return any(self._account.count(limit) < count for limit, count in pairs)

    async def start(self, timeout: float | None) -> None:
        """Takes the reserves. A slow bucket has no unit to spare, so its waiters go late."""
        lag = 0.0
        for at, figures in enumerate(self._held.result.limits):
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

    async def learn(self, reports: Sequence[Report]) -> None:
        """Call this when the reply's headers have come."""
        elapsed = time.monotonic() - self.sent_at
        self._account.note_reply()
        for at, reserve in self._reserves.items():
            needed = math.ceil(self._limits[at].units_in(elapsed, self._counts[at]))
            self._reserves[at] = min(reserve, needed)
        if self._reserves:
            await self._charge(self._costs)
        for report in reports:
            if limit := find_limit(self._limits, report):
                if report.limit:
                    self._account.counts[limit] = report.limit
                if report.reset is None or report.reset >= elapsed:
                    await self._believe(self._limits.index(limit), report.remaining)

    async def _believe(self, at: int, remaining: int) -> None:
        """The figure is as old as the request, so what has come back since then is added."""
        believed = self._held.result.limits[at].remaining
        if remaining < believed:
            limit = self._limits[at]
            item = limit.rule(self._account.count(limit)), self._key, 0
            now = await self._runner.perform(PEEK, [item])
            remaining += max(now.remaining - believed, 0)
            await self._lower(at, remaining)
            if remaining < believed - self._costs[at]:
                self._said[at] = remaining

    async def _lower(self, at: int, remaining: int) -> None:
        limit = self._limits[at]
        rule = limit.rule(self._account.count(limit))
        await self._runner.perform(LOWER, [(rule, self._key, remaining)])

    async def pause(self, seconds: float) -> None:
        """Quick buckets resume with no burst. A slow one would lose much of its allowance."""
        items = [
            (rule, self._key, 0)
            for rule, limit in zip(self._rules, self._limits, strict=True)
            if limit.is_bucket
            and limit.unit == "requests"
            and limit.window <= min(60, limit.count / 4)
        ]
        if items:
            await self._runner.perform(PAUSE, items, seconds)

    async def _charge(self, costs: Sequence[int]) -> None:
        totals = {at: cost + self._reserves.get(at, 0) for at, cost in enumerate(costs)}
        await self._held._correct(totals, self._runner)

    async def settle(self, requests: int, tokens: int) -> None:
        if not requests:
            self._reserves.clear()
        await self._charge([tokens if each.unit == "tokens" else requests for each in self._limits])
        # A refund must not undo what the provider said a moment ago.
        for at, remaining in self._said.items():
            if time.monotonic() - self.sent_at < self._limits[at].window / 20:
                await self._lower(at, remaining)

    async def hand_back(self) -> None:
        """For a call that the provider has not counted."""
        try:
            await self.settle(0, 0)
        finally:
            await self.finish()

    def feed(self, chunk: bytes) -> None:
        if self.meter:
            self.meter.feed(chunk)

    async def finish(self) -> None:
        """With no usage, the estimate stands. Finishing again does nothing."""
        meter, self.meter = self.meter, None
        try:
            if meter and (used := meter.total()) is not None:
                if type(used) is not int or used < 0:
                    raise ValueError(f"usage= must give an int of 0 or more, or None, not {used!r}")
                await self.settle(1, used)
        finally:
            await self._held._release(self._runner)
