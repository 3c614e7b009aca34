"""What one call has been charged, so that it can be settled, refunded and released."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tidegate.core.holding import Held
from tidegate.core.runners import Runner
from tidegate.core.types import Item
from tidegate.limiter.terms import Limit


class Payment(Held):
    """Limits that went to the store as one call, which is all or nothing."""

    def __init__(self, charges: dict[Limit, Item]) -> None:
        self.charges = charges
        self._items = tuple(charges.values())

    async def set_cost(self, limits: Collection[Limit], cost: int, runner: Runner) -> None:
        costs = {at: cost for at, limit in enumerate(self.charges) if limit in limits}
        await self._correct(costs, runner)


class Tab:
    # Defaults live on the class, which keeps a tab cheap to make.
    limits: tuple[Limit, ...] = ()
    """Those that stand on the call, even if they have charged it nothing."""
    paid: tuple[Payment, ...] = ()
    holding: tuple[Payment, ...] = ()
    """Those whose permits last until the call ends."""
    waited = 0.0
    outer: Tab | None = None
    """That of the call from which this one was made."""

    def add(self, payment: Payment) -> None:
        self.paid += (payment,)
        if payment._permit:
            self.holding += (payment,)

    async def set_cost(self, limits: Collection[Limit], cost: int, runner: Runner) -> None:
        for payment in self.paid:
            await payment.set_cost(limits, cost, runner)

    async def undo(self, runner: Runner, keep: int = 0) -> None:
        undone, self.paid = self.paid[keep:], self.paid[:keep]
        for payment in undone:
            await payment.set_cost(payment.charges, 0, runner)
            await payment._release(runner)

    async def forgive(self, outcome: Any, failed: bool, runner: Runner) -> None:
        """Refund the limits that count only failures, unless `outcome` is one.

        `failed` says whether it is, for the limits that bring no test of their own.
        """
        for payment in self.paid:
            succeeded = [
                limit
                for limit in payment.charges
                if (test := limit.terms.only_failures)
                and not (await runner.call(test, (outcome,), {}) if callable(test) else failed)
            ]
            await payment.set_cost(succeeded, 0, runner)

    async def release(self, runner: Runner) -> None:
        try:
            for payment in self.holding:
                await payment._release(runner)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Release without waiting for the store."""
        holding, self.holding = self.holding, ()
        for payment in holding:
            if payment._permit:
                payment._permit.abandon()
