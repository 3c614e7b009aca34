"""Telling `on_decision` and the metrics of each decision."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakSet

from tidegate._native import Guard
from tidegate.core.base_algorithm import AcquireResult
from tidegate.core.runners import Runner
from tidegate.core.types import Key

Outcome: TypeAlias = Literal["allowed", "denied", "shadow_denied", "uncharged", "settled"]
OnDecision: TypeAlias = Callable[[str, Key, Outcome, AcquireResult], Any]


class Decision(NamedTuple):
    """Limits that were charged together. `seconds` is None if that included a wait."""

    outcomes: Sequence[tuple[str, Key, Outcome]]
    result: AcquireResult
    seconds: float | None
    is_shadow: bool


def _shown(key: Key) -> Key:
    """An address that stands in for another kind of key is shown without its mark."""
    if isinstance(key, bytes) and key[:1] in (b"\xfe", b"\xff") and key[1:].isascii():
        return key[1:].decode()
    return key


class Observers:
    def __init__(self, on_decision: OnDecision | None) -> None:
        self._on_decision = on_decision
        self._meters: list[Callable[[Decision], None]] = []
        self.any = on_decision is not None
        self.bypassing: WeakSet[Guard] = WeakSet()
        """The guards that keep their charges, and tell nobody of them."""

    def add(self, meter: Callable[[Decision], None]) -> None:
        self._meters.append(meter)
        self.any = True
        self.reset_guards()

    def reset_guards(self) -> None:
        for guard in list(self.bypassing):
            guard.charges = None

    async def tell(self, decision: Decision, runner: Runner) -> None:
        for meter in self._meters:
            meter(decision)
        for name, key, outcome in decision.outcomes if self._on_decision else ():
            await self.call_back(name, key, outcome, decision.result, runner)

    async def call_back(
        self, name: str, key: Key, outcome: Outcome, result: AcquireResult, runner: Runner
    ) -> None:
        try:
            if self._on_decision:
                await runner.call(self._on_decision, (name, _shown(key), outcome, result), {})
        except Exception:
            logging.getLogger("tidegate").exception(
                "on_decision has failed, and the decision stands"
            )
