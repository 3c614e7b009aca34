"""Telling `on_decision` and the metrics of each decision."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tidegate.core.abstracts import AcquireResult
from tidegate.core.runners import Runner
from tidegate.core.types import Key

Outcome: TypeAlias = Literal["allowed", "denied", "shadow_denied", "uncharged"]
OnDecision: TypeAlias = Callable[[str, Key, Outcome, AcquireResult], Any]


class Decision(NamedTuple):
    """Limits that were charged together. `seconds` is None if that included a wait."""

    outcomes: Sequence[tuple[str, Key, Outcome]]
    result: AcquireResult
    seconds: float | None


def _shown(key: Key) -> Key:
    """An address that stands in for another kind of key is shown without its mark."""
    is_marked = isinstance(key, bytes) and key[:1] in (b"\xfe", b"\xff") and key[1:].isascii()
    return key[1:].decode() if isinstance(key, bytes) and is_marked else key


class Observers:
    def __init__(self, on_decision: OnDecision | None) -> None:
        self._on_decision = on_decision
        self._meters: list[Callable[[Decision], None]] = []
        self.any = on_decision is not None

    def add(self, meter: Callable[[Decision], None]) -> None:
        self._meters.append(meter)
        self.any = True

    async def tell(self, decision: Decision, runner: Runner) -> None:
        try:
            for meter in self._meters:
                meter(decision)
            if self._on_decision:
                for name, key, outcome in decision.outcomes:
                    told = name, _shown(key), outcome, decision.result
                    await runner.call(self._on_decision, told, {})
        except Exception:
            logging.getLogger("tidegate").exception(
                "on_decision has failed, and the decision stands"
            )
