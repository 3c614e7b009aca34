"""A rule's limits one by one, as they must be kept so that a provider sees them kept."""

import functools
import re
from collections.abc import Sequence

from tidegate.clients.headers import Report
from tidegate.core.algorithms import Rule, check_rule
from tidegate.core.storage import Storage

_BUCKETS = ("token_bucket", "gcra", "leaky_bucket")
_STRETCH = 0.03
_LONGEST_DELAY = 1.0


class Limit:
    """Calls reach the provider after uneven delays, so it may count them closer together.

    A bucket allows for that with a reserve, which a call that finds it full holds until its reply.
    A rolling window, or a bucket with no burst to spare, is a little longer than the provider's.
    """

    def __init__(self, storage: Storage, text: str, unit: str, name: str) -> None:
        self.unit, self.text = unit, text
        self._storage, self._name = storage, f"{name}-{unit}"
        given = Rule(storage, text)
        (self.kind,) = given._kinds
        self.count, self.window, self.burst = given._first_limit
        self.is_bucket = self.kind in _BUCKETS
        self.is_cap = self.kind == "concurrent"
        self.longest_delay = min(_LONGEST_DELAY, self.window / 3)
        if self.is_bucket and self.count:
            self.longest_delay = min(_LONGEST_DELAY, self.window * self.burst / self.count / 4)
        self.rule = functools.lru_cache(16)(self._open)

    def capacity(self, count: int) -> int:
        """The most that one call may cost, if the limit is lowered to `count`."""
        return (
            min(self.burst, count) if self.is_bucket and count < self.count else self.burst or count
        )

    def units_in(self, seconds: float, count: int) -> float:
        return min(seconds, self.longest_delay) * count / self.window

    def _open(self, count: int) -> Rule:
        window = self.window
        if self.kind == "rolling_window" or (self.is_bucket and self.burst <= 2):
            window += min(window * _STRETCH, _LONGEST_DELAY)
        if self.is_bucket or self.kind == "rolling_window":
            burst = f" burst {self.capacity(count)}" if self.is_bucket and count else ""
            text = f"{count}/{round(window * 1e6)}us {self.kind}{burst}"
        else:
            text = re.sub(r"\d+", str(count), self.text, count=1)
        return Rule(self._storage, text, name=self._name)

    def may_be(self, report: Report) -> bool:
        """Whether a limit with another count could have this window.

        Few headers name theirs, and to take a minute's count for an hour's would be costly.
        """
        if report.reset is None:
            return self.window <= 60
        if report.limit is None:
            return report.reset > self.window / 20 or self.window <= 60
        refill = self.window * (report.limit - report.remaining) / report.limit
        is_telling = report.reset > self.window / 20 or report.reset <= 1.5 * refill
        return report.reset >= refill / 2 and (self.window <= 60 or is_telling)


def open_limits(storage: Storage, rule: str, unit: str, name: str) -> list[Limit]:
    if not isinstance(rule, str):
        raise TypeError(f"the limit on {unit} must be text such as '500/minute', not {rule!r}")
    kinds = Rule(storage, rule)._kinds
    if "ban" in kinds or (unit != "requests" and "concurrent" in kinds):
        raise ValueError(f"{rule!r}: a client's rule takes no ban, and only that of requests a cap")
    return [Limit(storage, text.strip(), unit, name) for text in check_rule(rule).split(";")]


def find_limit(limits: Sequence[Limit], report: Report) -> Limit | None:
    """The one of the report's unit and window, if any."""
    rates = [each for each in limits if each.unit == report.unit and not each.is_cap]
    if report.window:
        return next((each for each in rates if 0.9 < each.window / report.window < 1.1), None)
    fitting = [each for each in rates if (report.reset or 0) <= 1.05 * each.window + 1]
    same = [each for each in fitting if each.count == report.limit]
    if not same and report.reset is None and len(rates) > 1:
        same = [each for each in rates if each.window == 60]
    likely = same or [each for each in fitting if each.may_be(report)]
    return min(likely, key=lambda each: each.window, default=None)
