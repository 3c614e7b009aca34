"""Who was denied lately, who is blocked and who has an override, as a store's notes have it."""

from typing import Any, NamedTuple

from tidegate._native import LIST_BLOCKS, LIST_DENIALS, LIST_OVERRIDES
from tidegate.core.runners import Runner
from tidegate.core.storage import Storage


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


async def limited(storage: Storage, runner: Runner) -> list[Limited]:
    found = [
        Limited(rule, who, _id_of(digest), count, at, until, shadow, digest)
        for rule, who, digest, count, at, until, shadow, _ in await _read(
            storage, LIST_DENIALS, runner
        )
    ]
    return sorted(found, key=lambda each: -each.denials)


async def blocks(storage: Storage, runner: Runner) -> list[Block]:
    found = [
        Block(rule or None, who, _id_of(digest) if rule else None, at, until, digest)
        for rule, who, digest, _, at, until, _, _ in await _read(storage, LIST_BLOCKS, runner)
    ]
    return sorted(found, key=lambda each: -each.blocked_at)


async def overrides(storage: Storage, runner: Runner) -> list[Override]:
    found = [
        Override(rule, who, _id_of(digest), limit, at, until, digest)
        for rule, who, digest, _, at, until, _, limit in await _read(
            storage, LIST_OVERRIDES, runner
        )
    ]
    return sorted(found, key=lambda each: -each.made_at)
