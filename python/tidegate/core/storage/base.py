"""What all storages have in common."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakKeyDictionary

from tidegate import _native

Clock: TypeAlias = Callable[[], float]

# A slim container may have no time zones but PyPI's.
if (_tzdata := find_spec("tzdata")) and _tzdata.origin:
    _native.set_spare_zone_directory(os.fsencode(f"{os.path.dirname(_tzdata.origin)}/zoneinfo"))


class Storage(_native.Store):
    """Where state lives. It is ready once made, and is freed with its last algorithm."""

    remote: ClassVar[bool] = False
    """Whether calls cross the network."""

    def __init__(
        self,
        url: str | tuple[str, str | None, int],
        clock: Clock | None,
        max_memory: int | None,
        fallback: Storage | None,
        isolated: bool,
    ) -> None:
        super().__init__(url, clock, max_memory, fallback, isolated)
        self._has_clock = clock is not None
        self._is_private = isolated or self.url.lower().startswith("memory:")
        self._reopened_with = url, max_memory, fallback
        self._kept: WeakKeyDictionary[_native.Limiter, _native.Limiter] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_private or self._has_clock:
            part = "state" if self._is_private else "clock"
            raise TypeError(f"cannot pickle {self!r}, since its {part} belongs to this process")
        return _reopen, (type(self), *self._reopened_with)

    def _open_again(self, url: str, max_memory: int | None, fallback: Storage | None) -> None:
        Storage.__init__(self, url, None, max_memory, fallback, False)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"

    def _log(self, notice: str) -> None:
        """The extension brings the library's notices here: an outage, its end, a warning."""
        logging.getLogger("tidegate").warning("%s", notice)

    def with_fallback(self, fallback: Storage) -> Storage:
        """A storage like this one that uses `fallback` in an outage, if it needs and has none."""
        return self

    async def initialize(self) -> None:
        """Connect now, if there is a server, rather than at the first call."""

    def initialize_sync(self) -> None:
        """`initialize` for code without an event loop."""

    async def close(self) -> None:
        """Close any connections. State is kept, and a later call connects again."""

    def close_sync(self) -> None:
        """`close` for code without an event loop."""

    async def __aenter__(self) -> Self:
        await self.initialize()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        self.initialize_sync()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close_sync()


@functools.lru_cache(64)  # so that a worker does not connect again for every task
def _reopen(
    kind: type[Storage], url: str, max_memory: int | None, fallback: Storage | None
) -> Storage:
    storage = kind.__new__(kind)
    storage._open_again(url, max_memory, fallback)
    return storage
