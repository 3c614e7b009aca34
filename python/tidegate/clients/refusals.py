"""Whether a reply says to come back later, and when."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidegate.clients.headers import Report, seconds_until
from tidegate.clients.providers import of_any

STATUSES = (403, 429, 503, 529)

_FINAL, _WAIT, _RATE_LIMITED = of_any("final"), of_any("wait"), of_any("rate_limited")


class Refusal(NamedTuple):
    """A reply to a call that the provider has not carried out."""

    wait: float | None = None
    is_final: bool = False
    """No wait will help."""
    is_for_scope: bool = False
    """If the reply names an allowance, then it is only that one that is spent."""


def read(
    status: int,
    headers: Mapping[str, str],
    body: str,
    reports: Sequence[Report],
    costs: Mapping[str, int],
) -> Refusal | None:
    """For a reply with one of STATUSES. `costs` are the call's estimates."""
    spent = [report for report in reports if not report.remaining]
    stated = [headers.get("retry-after-ms", "") + "ms", headers.get("retry-after", "")]
    is_limit = status in (429, 529) or "retry-after" in headers or (status == 403 and spent)
    if not is_limit and not (status == 403 and _RATE_LIMITED.search(body)):
        return None
    # It needs more than all of a limit, and was refused even though none of that was in use.
    is_too_large = status == 429 and any(
        each.limit == each.remaining < costs.get(each.unit, 0) for each in reports
    )
    if is_too_large or _FINAL.search(body):
        return Refusal(is_final=True)
    if found := _WAIT.search(body):
        stated += filter(None, found.groups())
    waits = [seconds for text in stated if (seconds := seconds_until(text, headers)) >= 0]
    waits += sorted((each.reset for each in spent if each.reset), reverse=True)
    named = headers.get("x-ratelimit-scope")  # Discord's
    is_for_scope = named in ("user", "shared") or (bool(spent) and named != "global")
    return Refusal(waits[0] if waits else None if is_limit else 60, False, is_for_scope)
