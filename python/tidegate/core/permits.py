"""A place under the caps of a call, from when it is taken until it is released."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from tidegate import _native
from tidegate._native import RELEASE, RENEW, Exchange
from tidegate.core.calls import perform_sync
from tidegate.core.runners import Runner
from tidegate.core.types import Item


class Permit(_native.Permit):
    """True while it is held. Releasing it again, or in a forked child, does nothing."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._is_ending = False

    def keep(self) -> None:
        """Call this once it is taken."""
        self._items[0][0].storage._keep(self)

    def renew(self) -> None:
        twin, items = self.twin(), [item for item in self._items if item[2]]
        if twin and not self._is_ending:
            perform_sync(RENEW, items, None, twin)
            if self._is_ending:  # the release may have reached Redis first
                perform_sync(RELEASE, items, None, twin)

    async def release(self, runner: Runner) -> None:
        if isinstance(sys.exception(), GeneratorExit):  # which allows no waiting
            self.abandon()
        elif self and not self._is_ending:
            self._is_ending = True
            await runner.perform(RELEASE, self._items, None, self)

    def abandon(self) -> None:
        """Release it without waiting. Redis hears in the background, or with the next call."""
        if self and not self._is_ending:
            self._is_ending = True
            if isinstance(outcome := _native.perform(RELEASE, self._items, None, self), Exchange):
                outcome.close()

    def __del__(self) -> None:
        if self:
            with suppress(Exception):  # the interpreter may be half gone
                self.abandon()
