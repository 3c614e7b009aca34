"""What all storages have in common."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import ClassVar, Self, TypeAlias

from tidegate import _native

Clock: TypeAlias = Callable[[], float]


class Storage(_native.Store):
    """Where state lives. It is ready once made, and is freed with its last algorithm."""

    remote: ClassVar[bool] = False
    """Whether calls cross the network."""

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
