"""What providers say of their limits in a reply's headers."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"
_YEAR = 366 * 86400
# Each has the unit that it counts, and a name with a place for "limit", "remaining" and "reset".
_FAMILIES = (
    ("requests", "x-ratelimit-{}-requests"),
    ("tokens", "x-ratelimit-{}-tokens"),
    ("requests", "anthropic-ratelimit-requests-{}"),
    ("tokens", "anthropic-ratelimit-tokens-{}"),
    ("requests", "x-ratelimit-{}"),
    ("requests", "ratelimit-{}"),
)


class Report(NamedTuple):
    """One of the provider's limits. `reset` and `window` are seconds. None is what it left out."""

    unit: str
    remaining: int
    limit: int | None
    reset: float | None
    window: float | None = None


def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\s*\d{1,15}\s*", text) else None


def _instant(text: str) -> float:
    when = datetime.fromisoformat(text) if text[:1].isdigit() else parsedate_to_datetime(text)
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def _now(headers: Mapping[str, str]) -> float:
    """By the provider's clock, if that is off from ours by more than its whole seconds hide."""
    now = time.time()
    try:
        theirs = _instant(headers.get("date", ""))
    except (ValueError, OverflowError):
        return now
    return now if -1 < now - theirs < 2 else theirs


def _seconds_until(text: str, headers: Mapping[str, str]) -> float:
    """Reads seconds, a duration such as 6m0s, a Unix time or a date. NaN for anything else."""
    text = text.strip()[:64]
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    try:
        if not re.fullmatch(r"\d+(\.\d+)?", text):
            return _instant(text) - _now(headers)
    except (ValueError, OverflowError):
        return math.nan
    number = float(text)
    return number if number < 1e9 else (number if number < 1e12 else number / 1000) - _now(headers)


def _members(text: str) -> dict[str, dict[str, str]]:
    """Of the IETF's RateLimit and RateLimit-Policy: each policy's parameters."""
    members = (member.partition(";") for member in text.split(","))
    return {name.strip(): dict(re.findall(r'(\w+)="?([\w-]+)', rest)) for name, _, rest in members}


def _all_reports(headers: Mapping[str, str]) -> Iterator[Report]:
    for unit, name in _FAMILIES:
        if (remaining := _count(headers.get(name.format("remaining")))) is not None:
            limit, reset = headers.get(name.format("limit")), headers.get(name.format("reset"))
            after = None if reset is None else _seconds_until(reset, headers)
            yield Report(unit, remaining, _count(limit), after)
    policies = _members(headers.get("ratelimit-policy", ""))
    for name, state in _members(headers.get("ratelimit", "")).items():
        policy, remaining = policies.get(name, {}), _count(state.get("r"))
        if remaining is not None and policy.get("qu", "requests") == "requests":
            quota, window = _count(policy.get("q")), _count(policy.get("w"))
            yield Report("requests", remaining, quota, _count(state.get("t")), window)


def reports(headers: Mapping[str, str]) -> list[Report]:
    """Those that make sense and are of the present. `headers` must ignore case."""
    if _count(headers.get("age")):
        return []
    return [
        report
        for report in _all_reports(headers)
        if (report.reset is None or 0 <= report.reset <= _YEAR)
        and (report.limit is None or max(report.remaining, 1) <= report.limit)
    ]


def is_refusal(status: int, headers: Mapping[str, str]) -> bool:
    """GitHub refuses with 403 too."""
    is_spent = headers.get("x-ratelimit-remaining") == "0" or "retry-after" in headers
    return status == 429 or (status == 403 and is_spent)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """How long a refusal says to wait, if it does."""
    for name, unit in ("retry-after-ms", "ms"), ("retry-after", ""):
        if (seconds := _seconds_until(headers.get(name, "") + unit, headers)) >= 0:
            return seconds
    resets = [report.reset for report in reports(headers) if report.reset and not report.remaining]
    return max(resets, default=None)
