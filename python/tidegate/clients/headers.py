"""What providers say of their limits in a reply's headers."""

import functools
import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from tidegate.clients.providers import PROVIDERS

_SCOPED = [provider for provider in PROVIDERS if provider.scope_header]
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"
_YEAR = 366 * 86400
_NAME = re.compile(r"(?:x-|anthropic-)?rate-?limit-(.+)")
_FIELDS = ("limit", "remaining", "reset", "reset-after")
_UNITS = {
    **dict.fromkeys(("", "req", "request", "requests"), "requests"),
    **dict.fromkeys(("token", "tokens"), "tokens"),
    "input-tokens": "input_tokens",
    "output-tokens": "output_tokens",
}
_WINDOWS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "month": 30 * 86400}
# As in 59, 59.0, 5,000, or the first of a list.
_COUNT = re.compile(r"\s*(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:\.\d*)?\s*(?:[,;].*)?")


class Report(NamedTuple):
    """One of the provider's limits. `reset` and `window` are seconds. None is what it left out."""

    unit: str
    remaining: int
    limit: int | None
    reset: float | None
    window: float | None = None


def _count(text: str | None) -> int | None:
    found = _COUNT.fullmatch(text or "")
    return int(found[1].replace(",", "")) if found else None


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


def seconds_until(text: str, headers: Mapping[str, str]) -> float:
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


@functools.lru_cache(1024)
def _meaning(header: str) -> tuple[str, int | None, str] | None:
    """The unit, window and field that a header is about. Its words may come in any order."""
    if not (found := _NAME.fullmatch(header.lower())):
        return None
    words = [word for word in re.split("[-_]", found[1]) if word != "per"]
    window = next((_WINDOWS[word] for word in words if word in _WINDOWS), None)
    field = "-".join(word for word in words if word in _FIELDS or word == "after")
    unit = "-".join(word for word in words if word not in (*_FIELDS, "after", *_WINDOWS))
    return (_UNITS[unit], window, field) if field in _FIELDS and unit in _UNITS else None


def _all_reports(headers: Mapping[str, str], request_window: int | None) -> Iterator[Report]:
    found: dict[tuple[str, int | None], dict[str, str]] = {}
    for name, value in headers.items():
        if meaning := _meaning(name):
            found.setdefault(meaning[:2], {})[meaning[2]] = value
    if not (drafts := headers.get("ratelimit", "")).startswith('"') and "remaining=" in drafts:
        found["requests", None] = dict(re.findall(r"(\w+)=([\d.]+)", drafts))
    for (unit, window), fields in found.items():
        if (remaining := _count(fields.get("remaining"))) is not None:
            reset = fields.get("reset-after", fields.get("reset"))
            after = None if reset is None else seconds_until(reset, headers)
            usual = request_window if unit == "requests" else None
            yield Report(unit, remaining, _count(fields.get("limit")), after, window or usual)
    if not drafts:
        return
    policies = _members(headers.get("ratelimit-policy", ""))
    for name, state in _members(drafts).items():
        policy, remaining = policies.get(name, {}), _count(state.get("r", state.get("a")))
        if remaining is not None and policy.get("qu", "requests") == "requests":
            quota, window = _count(policy.get("q")), _count(policy.get("w"))
            yield Report(
                "requests", remaining, quota, _count(state.get("t", state.get("w"))), window
            )


def reports(headers: Mapping[str, str], request_window: int | None) -> list[Report]:
    """Those that make sense and are of the present. Names must be in lower case."""
    if "limit" not in " ".join(headers) or _count(headers.get("age")):
        return []
    # The reset of an allowance that is whole is the moment of the reply, which has just passed.
    found = (
        each._replace(reset=0)
        if each.remaining == each.limit and -5 < (each.reset or 0) < 0
        else each
        for each in _all_reports(headers, request_window)
    )
    return [
        report
        for report in found
        if (report.reset is None or 0 <= report.reset <= _YEAR)
        and (report.limit is None or max(report.remaining, 1) <= report.limit)
    ]


def scope(headers: Mapping[str, str], path: str) -> str | None:
    """The name of the allowance that they are about, unless that is the whole account's."""
    for provider in _SCOPED:
        if (name := headers.get(provider.scope_header)) and name != provider.main_scope:
            first_id = provider.scope_is_per_id and re.search(r"/\d+\b", path)
            return name + first_id[0] if first_id else name
    return None
