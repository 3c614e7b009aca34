"""What this process has learnt of one key's allowance from the provider's replies."""

import math
import random
import time

from tidegate.clients.limits import Limit

_IDLE = 5.0  # after which clients close a connection
_MEMORY = 60.0
_LEAST_SUCCESSES = 10


class Account:
    """Threads share one without a lock: at worst a reply is learnt from a little later."""

    def __init__(self) -> None:
        self.counts: dict[Limit, int] = {}
        """As the provider's headers have them."""
        self.has_waited = False
        self._share = 1.0
        self._refusals = self._successes = 0
        self._refused_at = self._sent_at = self._cold_at = -math.inf
        self._warm_at = math.inf

    def count(self, limit: Limit) -> int:
        count = min(self.counts.get(limit, limit.count), limit.count)
        if self._share < 1 and time.monotonic() - self._refused_at > _MEMORY:
            self._share = 1.0
        return math.ceil(count * self._share) if limit.unit == "requests" else count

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
        is_at_risk = limit.kind == "rolling_window" and self.has_waited and since >= 0
        return max(lateness - since, 0) if is_at_risk else 0
