"""Telling `on_decision` and the metrics of each decision."""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from tidegate.core.abstracts import AcquireResult
from tidegate.core.runners import Runner
from tidegate.core.types import Item, Key
from tidegate.limiter.terms import Limit

Outcome: TypeAlias = Literal["allowed", "denied", "shadow_denied", "uncharged"]
OnDecision: TypeAlias = Callable[[str, Key, Outcome, AcquireResult], Any]


class Decision(NamedTuple):
    """One call to the store. `seconds` is None if it included a wait."""

    outcomes: list[tuple[str, Key, Outcome]]
    result: AcquireResult
    seconds: float | None


def _outcomes(
    charges: Mapping[Limit, Item], result: AcquireResult
) -> Iterator[tuple[str, Key, Outcome]]:
    figures = iter(() if result.allowed else result.limits)
    for limit, (rule, key, _) in charges.items():
        own = list(islice(figures, len(rule._kinds)))
        denies = len(charges) == 1 or any(each.denied for each in own)
        if isinstance(key, bytes) and key[:1] in (b"\xfe", b"\xff") and key[1:].isascii():
            key = key[1:].decode()  # an address that stands in for another kind of key
        denial: Outcome = "shadow_denied" if limit.terms.shadow else "denied"
        yield limit.name, key, "allowed" if result.allowed else denial if denies else "uncharged"


class Observers:
    def __init__(self, on_decision: OnDecision | None) -> None:
        self._on_decision = on_decision
        self._meters: list[Callable[[Decision], None]] = []
        self.any = on_decision is not None

    def add(self, meter: Callable[[Decision], None]) -> None:
        self._meters.append(meter)
        self.any = True

    async def tell(
        self,
        charges: Mapping[Limit, Item],
        result: AcquireResult,
        seconds: float | None,
        runner: Runner,
    ) -> None:
        decision = Decision(list(_outcomes(charges, result)), result, seconds)
        try:
            for meter in self._meters:
                meter(decision)
            for outcome in decision.outcomes if self._on_decision else ():
                await runner.call(self._on_decision, (*outcome, result), {})  # type: ignore[arg-type]
        except Exception:
            logging.getLogger("tidegate").exception(
                "on_decision has failed, and the decision stands"
            )
