"""What an operator does with a limiter: see who is limited, and block, free or override them."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tidegate._native import (
    BLOCK,
    LIST_BLOCKS,
    LIST_DENIALS,
    LIST_OVERRIDES,
    OVERRIDE,
    REMOVE_OVERRIDE,
    UNBLOCK,
    AcquireResult,
    check_timeout,
)
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.storage import Storage
from tidegate.core.types import Duration, Item, Key
from tidegate.limiter.options import Limit
from tidegate.limiter.stores import Rules, refuse_default_store


class Limited(NamedTuple):
    """A client whom a rule has denied in the last hour. Instants are Unix seconds."""

    rule: str
    client: str | None
    """The address or the key. None if the key may be a secret."""
    id: str
    denials: int
    last_denied_at: float
    until: float
    shadow: bool
    digest: bytes


class Block(NamedTuple):
    """`rule` and `id` are None for an address or a range, and `until` may be infinite."""

    rule: str | None
    client: str | None
    id: str | None
    blocked_at: float
    until: float
    digest: bytes


class Override(NamedTuple):
    """A key that has `limit` in place of the text of `rule`. `until` may be infinite."""

    rule: str
    client: str | None
    id: str
    limit: str
    made_at: float
    until: float
    digest: bytes


def _id_of(digest: bytes) -> str:
    return digest[7::-1].hex()


async def _read(storage: Storage, kind: int, runner: Runner) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = []
    await runner.finish(storage._ask(kind, rows))
    return rows


async def _list_limited(storage: Storage, runner: Runner) -> list[Limited]:
    found = [
        Limited(rule, who, _id_of(digest), count, at, until, shadow, digest)
        for rule, who, digest, count, at, until, shadow, _ in await _read(
            storage, LIST_DENIALS, runner
        )
    ]
    return sorted(found, key=lambda each: -each.denials)


async def _list_blocks(storage: Storage, runner: Runner) -> list[Block]:
    found = [
        Block(rule or None, who, _id_of(digest) if rule else None, at, until, digest)
        for rule, who, digest, _, at, until, _, _ in await _read(storage, LIST_BLOCKS, runner)
    ]
    return sorted(found, key=lambda each: -each.blocked_at)


async def _list_overrides(storage: Storage, runner: Runner) -> list[Override]:
    found = [
        Override(rule, who, _id_of(digest), limit, at, until, digest)
        for rule, who, digest, _, at, until, _, limit in await _read(
            storage, LIST_OVERRIDES, runner
        )
    ]
    return sorted(found, key=lambda each: -each.made_at)


# A block needs only the name of its rule. An override may have a cap only if the rule has one.
_ANY_RULE = "1/second; 1 concurrent"
_Noted = Limited | Block | Override


class Admin(ABC):
    async def limited(self) -> list[Limited]:
        """Who was denied in the last hour by any named rule of the store, the most denied first."""
        return await _list_limited(self._current_rules().storage, ASYNC)

    def limited_sync(self) -> list[Limited]:
        return run_sync(_list_limited(self._current_rules().storage, SYNC))

    async def blocks(self) -> list[Block]:
        """The store's blocks, the latest first."""
        return await _list_blocks(self._current_rules().storage, ASYNC)

    def blocks_sync(self) -> list[Block]:
        return run_sync(_list_blocks(self._current_rules().storage, SYNC))

    async def block(self, target: Any, duration: Duration | None, name: object = None) -> None:
        """Shut out an address or a range everywhere or, with `name`, a key under that limit.

        A duration of None or infinity is for good. `name` may be a decorated function, and
        `target` an entry of `limited()` or `blocks()`, which stands for its key under its rule.
        """
        await self._ask(BLOCK, target, duration, name, ASYNC)

    def block_sync(self, target: Any, duration: Duration | None, name: object = None) -> None:
        run_sync(self._ask(BLOCK, target, duration, name, SYNC))

    async def unblock(self, target: Any, name: object = None) -> None:
        """Lift a block. It is a ValueError if there is none on that very target."""
        await self._unblock(target, name, ASYNC)

    def unblock_sync(self, target: Any, name: object = None) -> None:
        run_sync(self._unblock(target, name, SYNC))

    async def override(
        self, key: Any, rule: str, duration: Duration | None, name: object = None
    ) -> None:
        """Give a key another rule under the limit `name`, in every process that shares the store.

        The key, the duration and the name are as for `block`. What the key has used carries over.
        """
        await self._ask(OVERRIDE, key, duration, name, ASYNC, rule)

    def override_sync(
        self, key: Any, rule: str, duration: Duration | None, name: object = None
    ) -> None:
        run_sync(self._ask(OVERRIDE, key, duration, name, SYNC, rule))

    async def remove_override(self, key: Any, name: object = None) -> None:
        """It is a ValueError if the key has none."""
        await self._remove_override(key, name, ASYNC)

    def remove_override_sync(self, key: Any, name: object = None) -> None:
        run_sync(self._remove_override(key, name, SYNC))

    async def overrides(self) -> list[Override]:
        """The store's overrides, the latest first."""
        return await _list_overrides(self._current_rules().storage, ASYNC)

    def overrides_sync(self) -> list[Override]:
        return run_sync(_list_overrides(self._current_rules().storage, SYNC))

    @abstractmethod
    def _current_rules(self) -> Rules: ...

    @abstractmethod
    def _limits_named(self, target: object) -> list[Limit]: ...

    @abstractmethod
    def _state_key(self, limit: Limit, key: Any) -> Key:
        """The key that `peek`, `reset` and `block` mean."""

    def _blocked_key(self, limit: Limit, key: Any) -> Key:
        if not limit.spec.key_func:
            raise ValueError(f"{limit.name} has no key_func, so all its calls have one key")
        return self._state_key(limit, key)

    def _subjects(self, kind: int, target: Any, name: object) -> list[tuple[Item]]:
        """The key under each limit of that name. An item's cost says whether it has a digest."""
        is_block, rules = kind in (BLOCK, UNBLOCK), self._current_rules()
        named = self._limits_named(name)
        limits = {each.state_name: each for each in named if not (is_block and each.spec.shadow)}
        if not limits:
            raise ValueError(f"{name!r} is a shadow limit, and denies nobody")
        subjects: list[tuple[Item]] = []
        for limit in limits.values():
            text = limit.spec.rule if isinstance(limit.spec.rule, str) else _ANY_RULE
            if isinstance(target, _Noted):
                subjects.append(((rules.get(limit, text), target.digest, 1),))
            else:
                key = (self._blocked_key if is_block else self._state_key)(limit, target)
                subjects.append(((rules.get(limit, text), key, 0),))
        return subjects

    async def _ask(
        self,
        kind: int,
        target: Any,
        duration: Duration | None,
        name: object,
        runner: Runner,
        rule: str | None = None,
    ) -> list[AcquireResult]:
        rules, label = self._current_rules(), None
        if target is None:
            raise TypeError("the target must be an address, a range or a key, not None")
        is_endless = duration is None or check_timeout(duration) == math.inf
        if kind in (BLOCK, OVERRIDE) and is_endless and rules.chosen is None:
            refuse_default_store(
                f"a restart would erase an endless {'override' if rule else 'block'}"
            )
        if isinstance(target, _Noted):
            name, label = name or target.rule, target.client and target.client.replace("\0", "?")
            target = target if name else label
        if name is None and kind in (OVERRIDE, REMOVE_OVERRIDE):
            raise TypeError("an override is under one limit: say which with name=")
        subjects: list[Any] = [str(target)] if name is None else self._subjects(kind, target, name)
        return [
            await runner.finish(rules.storage._ask(kind, each, duration, label, rule))
            for each in subjects
        ]

    async def _unblock(self, target: Any, name: object, runner: Runner) -> None:
        if not any(each.blocked for each in await self._ask(UNBLOCK, target, None, name, runner)):
            raise ValueError("there is no block on that very target")

    async def _remove_override(self, key: Any, name: object, runner: Runner) -> None:
        if not any(
            each.overridden for each in await self._ask(REMOVE_OVERRIDE, key, None, name, runner)
        ):
            raise ValueError("that key has no override")
