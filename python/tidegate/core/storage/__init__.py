"""The storages, and opening one from a URL."""

from weakref import WeakValueDictionary

from tidegate.core.storage.base import Clock, Storage
from tidegate.core.storage.memory import MemoryStorage
from tidegate.core.storage.redis import RedisStorage
from tidegate.core.storage.shared import SharedStorage

__all__ = [
    "Clock",
    "MemoryStorage",
    "RedisStorage",
    "SharedStorage",
    "Storage",
    "as_storage",
    "open_storage",
]

_opened: WeakValueDictionary[str, Storage] = WeakValueDictionary()


def open_storage(
    url: str,
    *,
    clock: Clock | None = None,
    fallback: Storage | None = None,
    isolated: bool = False,
) -> Storage:
    """Open "memory://", "shared://NAME", "shared:///path" or a Redis URL.

    `fallback` is the local storage that decides while Redis is out of reach. An `isolated` storage
    starts empty and touches no live state; a shared one is shared with children forked later.
    """
    if isinstance(url, str) and url.lower().startswith(("redis", "valkey")):
        return RedisStorage(url, clock=clock, fallback=fallback, isolated=isolated)
    return Storage(url, clock, None, fallback, isolated)


def as_storage(storage: Storage | str) -> Storage:
    """Accept a storage or a URL. URLs that reach the same state give the same storage."""
    if isinstance(storage, Storage):
        return storage
    if not isinstance(storage, str):
        raise TypeError(f"storage must be a Storage or a store URL, not {type(storage).__name__}")
    opened = _opened.get(storage) or open_storage(storage)
    if opened.url.lower().startswith("memory:"):
        return opened
    return _opened.setdefault(storage, opened)
