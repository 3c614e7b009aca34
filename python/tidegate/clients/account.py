"""What this process has learnt of one key's allowance from the provider's replies."""

import math
import random
import re
import time
from collections import deque
from collections.abc import Mapping

from tidegate.clients.headers import Report
from tidegate.clients.limits import Limit

_IDLE = 5.0  # after which clients close a connection
_MEMORY = 60.0
_LEAST_SUCCESSES = 10
_MOST_ROUTES = 4096
_POLL = 0.05


class Allowance:
    """The calls that a provider says are left until a stated time.

    Once that time has passed it is a guess, which the next reply corrects. With none, it expires.
    """

    def __init__(self) -> None:
        self._remaining = self._refill = 0
        self._window = 0.0
        self._heard_at = self._ends_at = -math.inf
        self._is_guess = False
        self._taken_at: deque[float] = deque(maxlen=256)

    def _has_expired(self, now: float) -> bool:
        return now > self._heard_at + 2 * self._window

    def wait(self) -> float:
        now = time.monotonic()
        if now >= self._ends_at:
            self._remaining, self._ends_at, self._is_guess = self._refill, now + self._window, True
        if self._remaining > 0 or self._has_expired(now):
            return 0
        return _POLL if self._is_guess else self._ends_at - now

    def take(self) -> None:
        self._remaining -= 1
        self._taken_at.append(time.monotonic())

    def learn(self, report: Report, sent_at: float, max_pause: float) -> None:
        """Replies come in any order, so only a call made since the last one may raise it."""
        now, reset = time.monotonic(), report.reset or 0
        left = report.remaining - sum(at > sent_at for at in self._taken_at)
        is_news = sent_at > self._heard_at or self._has_expired(now)
        self._remaining = left if is_news else min(self._remaining, report.remaining)
        self._refill = report.limit if report.limit and reset <= max_pause else max(left, 1)
        self._window = max(self._window, min(reset, max_pause))
        self._heard_at, self._ends_at, self._is_guess = now, now + min(reset, max_pause), False


def route_of(method: str, path: str) -> str:
    """Paths that differ only in an id after their first are one route."""
    parts = re.split(r"(/\d+\b)", path)
    return "".join([method, " ", *parts[:2], *parts[2::2]])


class Account:
    """Threads share one without a lock: at worst a reply is learnt from a little later."""

    def __init__(self) -> None:
        self._counts: dict[Limit, tuple[int, float]] = {}
        """As the provider's headers have them, and until when they are believed."""
        self._said: dict[Limit, tuple[int, float]] = {}
        """What the headers had remaining, and when."""
        self._by_limit: dict[Limit, Allowance] = {}
        self._by_scope: dict[str, Allowance] = {}
        self._by_route: dict[str, Allowance] = {}
        self.unanswered: dict[int, Mapping[Limit, int]] = {}
        """The costs of the calls in flight, which the latest headers may not have counted."""
        self.has_waited = False
        self._share = 1.0
        self._refusals = self._successes = 0
        self._refused_at = self._sent_at = self._cold_at = -math.inf
        self._warm_at = math.inf

    def count(self, limit: Limit) -> int:
        count, until = self._counts.get(limit, (0, 0))
        count = count if 0 < count < limit.count and time.monotonic() < until else limit.count
        if self._share < 1 and time.monotonic() - self._refused_at > _MEMORY:
            self._share = 1.0
        return math.ceil(count * self._share) if limit.unit == "requests" else count

    def note_report(self, limit: Limit, report: Report, sent_at: float, max_pause: float) -> bool:
        """False if it is kept here alone, since the store would keep it long past its reset."""
        now = time.monotonic()
        if report.remaining < self.most_remaining(limit) or sent_at > self._said[limit][1]:
            self._said[limit] = report.remaining, now
        if limit.window > 60 and limit.unit == "requests" and report.reset:
            self._by_limit.setdefault(limit, Allowance()).learn(report, sent_at, max_pause)
            return False
        if report.limit and (limit.window <= 60 or report.window):
            self._counts[limit] = report.limit, now + (report.reset or 0) + min(limit.window, 60)
        return True

    def most_remaining(self, limit: Limit) -> float:
        """What the headers said, and what has come back since."""
        remaining, at = self._said.get(limit, (math.inf, 0))
        return remaining + (time.monotonic() - at) * self.count(limit) / limit.window

    def allowance_named(self, scope: str, route: str) -> Allowance:
        """Calls on the route use it from now on."""
        if len(self._by_route) + len(self._by_scope) > _MOST_ROUTES:
            self._by_route, self._by_scope = {}, {}
        allowance = self._by_route[route] = self._by_scope.setdefault(scope, Allowance())
        return allowance

    def allowances(self, method: str, path: str) -> list[Allowance]:
        """A new route is taken to use the allowance that is named after its first segment."""
        own = self._by_scope and (
            self._by_route.get(route_of(method, path))
            or self._by_scope.get(path[1:].partition("/")[0])
        )
        return [own] if own else list(self._by_limit.values())

    def note_sending(self) -> None:
        now = time.monotonic()
        if now - self._sent_at > _IDLE:
            self._cold_at, self._warm_at = now, math.inf
        self._sent_at = now

    def note_reply(self) -> None:
        self._warm_at = min(self._warm_at, time.monotonic())

    def note_success(self) -> None:
        self._refusals = 0
        self._successes += 1

    def note_refusal(self, sent_at: float) -> float:
        """Gives a time to back off. Refusals that keep coming back slow the pace for a while."""
        if sent_at > self._refused_at:
            now = time.monotonic()
            if self._successes >= _LEAST_SUCCESSES and now - self._refused_at < _MEMORY:
                self._share = max(self._share * 0.7, 0.1)
            self._refusals, self._successes, self._refused_at = self._refusals + 1, 0, now
        return float(min(2 ** min(self._refusals, 8) / 2, _MEMORY) * random.uniform(0.75, 1))

    def cold_wait(self, limit: Limit) -> float:
        """Calls that had to connect came late, so their places in a rolling window free up late."""
        since = time.monotonic() - self._cold_at - limit.window
        lateness = min(self._warm_at - self._cold_at, limit.longest_delay)
        is_at_risk = limit.kind == "rolling_window" and since >= 0
        return max(lateness - since, 0) if is_at_risk else 0
