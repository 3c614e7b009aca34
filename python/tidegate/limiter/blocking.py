"""What an operator does with a limiter: see who is limited, and block or free them."""

import math
from abc import ABC, abstractmethod
from typing import Any

from tidegate._native import BLOCK, UNBLOCK, check_timeout
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.types import Duration, Item, Key
from tidegate.limiter import notes
from tidegate.limiter.notes import Block, Limited
from tidegate.limiter.stores import Rules, refuse_default_store
from tidegate.limiter.terms import Limit

_ANY_RULE = "1/second"  # a block needs only the name of its rule


class Blocking(ABC):
    async def limited(self) -> list[Limited]:
        """Who was denied in the last hour by any named rule of the store, the most denied first."""
        return await notes.limited(self._current_rules().storage, ASYNC)

    def limited_sync(self) -> list[Limited]:
        return run_sync(notes.limited(self._current_rules().storage, SYNC))

    async def blocks(self) -> list[Block]:
        """The store's blocks, the latest first."""
        return await notes.blocks(self._current_rules().storage, ASYNC)

    def blocks_sync(self) -> list[Block]:
        return run_sync(notes.blocks(self._current_rules().storage, SYNC))

    async def block(self, target: Any, duration: Duration | None, name: object = None) -> None:
        """Shut out an address or a range everywhere or, with `name`, a key under that limit.

        A duration of None or infinity is for good. `name` may be a decorated function, and
        `target` an entry of `limited()` or `blocks()`, which stands for its key under its rule.
        """
        await self._change(BLOCK, target, duration, name, ASYNC)

    def block_sync(self, target: Any, duration: Duration | None, name: object = None) -> None:
        run_sync(self._change(BLOCK, target, duration, name, SYNC))

    async def unblock(self, target: Any, name: object = None) -> None:
        """Lift a block. It is a ValueError if there is none on that very target."""
        await self._change(UNBLOCK, target, None, name, ASYNC)

    def unblock_sync(self, target: Any, name: object = None) -> None:
        run_sync(self._change(UNBLOCK, target, None, name, SYNC))

    @abstractmethod
    def _current_rules(self) -> Rules: ...

    @abstractmethod
    def _limits_named(self, target: object) -> list[Limit]: ...

    @abstractmethod
    def _state_key(self, limit: Limit, key: Any) -> Key:
        """The key that `peek`, `reset` and `block` mean."""

    def _blocked_key(self, limit: Limit, key: Any) -> Key:
        if not limit.terms.key_func:
            raise ValueError(f"{limit.name} has no key_func, so all its calls have one key")
        return self._state_key(limit, key)

    def _blocked_items(self, target: Any, name: object) -> list[tuple[Item]]:
        limits = {each.policy: each for each in self._limits_named(name) if not each.terms.shadow}
        if not limits:
            raise ValueError(f"{name!r} is a shadow limit, and denies nobody")
        is_noted, rules = isinstance(target, Limited | Block), self._current_rules()
        return [
            (
                (
                    rules.get(each, _ANY_RULE),
                    target.digest if is_noted else self._blocked_key(each, target),
                    int(is_noted),
                ),
            )
            for each in limits.values()
        ]

    async def _change(
        self, kind: int, target: Any, duration: Duration | None, name: object, runner: Runner
    ) -> None:
        rules, label = self._current_rules(), None
        if target is None:
            raise TypeError("the target must be an address, a range or a key, not None")
        if (
            kind == BLOCK
            and rules.chosen is None
            and (duration is None or check_timeout(duration) == math.inf)
        ):
            refuse_default_store("a restart would erase an endless block")
        if isinstance(target, Limited | Block):
            name, label = name or target.rule, target.client and target.client.replace("\0", "?")
            target = target if name else label
        subjects: list[Any] = [str(target)] if name is None else self._blocked_items(target, name)
        results = [
            await runner.finish(rules.storage._ask(kind, each, duration, label))
            for each in subjects
        ]
        if not any(result.blocked for result in results):
            raise ValueError("there is no block on that very target")
