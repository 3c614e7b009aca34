"""State in Redis or Valkey, shared by any number of machines."""

from __future__ import annotations

import asyncio
import weakref
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

from tidegate import _native
from tidegate.core.carrier.settings import Settings, describe_client, settings_of_url
from tidegate.core.storage.base import Clock, Storage

if TYPE_CHECKING:
    from tidegate.core.carrier.loops import LoopCarrier


class RedisStorage(Storage):
    """A server, a cluster or a Sentinel group, from a URL or from a redis-py client.

    A client, sync or asyncio, lends its address, credentials and TLS settings, and is itself left
    alone. `prefix`, `timeout` and `on_failure` are the URL's options of those names. `fallback` is
    the local storage that decides in an outage, in place of a private one.
    """

    remote = True

    def __init__(
        self,
        url: str | object = "redis://localhost:6379",
        prefix: str | None = None,
        *,
        timeout: float | timedelta | None = None,
        on_failure: Literal["local", "allow", "deny"] | None = None,
        fallback: Storage | None = None,
        clock: Clock | None = None,
        isolated: bool = False,
    ) -> None:
        url, client = (url, None) if isinstance(url, str) else describe_client(url)
        if timeout is not None:
            _native.check_timeout(timeout)
            seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
            url = _with_option(url, "timeout", f"{seconds:f}")
        url = _with_option(_with_option(url, "prefix", prefix), "on_failure", on_failure)
        self._open(url, client, clock, fallback, isolated)

    def _open(
        self,
        url: str,
        client: Settings | None,
        clock: Clock | None,
        fallback: Storage | None,
        isolated: bool,
    ) -> None:
        if not url.lower().startswith(("redis", "valkey")):
            raise ValueError("a Redis URL starts with redis://, rediss://, valkey:// or the like")
        try:
            from tidegate.core.carrier.threads import ThreadCarrier
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "a Redis store needs redis-py, which tidegate's `redis` extra installs",
                name="redis",
            ) from error
        super().__init__(url, clock, None, fallback, isolated)
        self._opened_with = (url, client, clock, isolated)
        self._has_fallback = fallback is not None
        self._settings = settings_of_url(self._endpoint, client)
        self._threads = ThreadCarrier(self._settings)
        self._loops: dict[asyncio.AbstractEventLoop, LoopCarrier] = {}
        weakref.finalize(self, _close_soon, self._loops).atexit = False

    def with_fallback(self, fallback: Storage) -> Storage:
        url, client, clock, isolated = self._opened_with
        if self._has_fallback or isolated:
            return self
        twin = RedisStorage.__new__(RedisStorage)
        twin._open(url, client, clock, fallback, isolated)
        return twin

    def _carry_sync(self, exchange: _native.Exchange, wait_to_connect: bool = False) -> None:
        if probe := self._open_probe():
            self._threads.probe(probe)
        self._threads.carry(exchange, wait_to_connect)

    async def _carry(self, exchange: _native.Exchange, wait_to_connect: bool = False) -> None:
        if probe := self._open_probe():
            self._threads.probe(probe)
        loop = asyncio.get_running_loop()
        await (self._loops.get(loop) or self._add_loop(loop)).carry(exchange, wait_to_connect)

    def _add_loop(self, loop: asyncio.AbstractEventLoop) -> LoopCarrier:
        from tidegate.core.carrier.loops import LoopCarrier

        for other in list(self._loops):
            if other.is_closed():
                self._loops.pop(other, None)
        return self._loops.setdefault(loop, LoopCarrier(self._settings, loop))

    def _greeting(self) -> _native.Exchange:
        limiter = _native.Limiter(self, "1/second", "token_bucket", None)
        exchange = _native.perform(_native.PEEK, ((limiter, "", 1),), None)
        assert isinstance(exchange, _native.Exchange)
        return exchange

    async def initialize(self) -> None:
        """Connect now. A wrong password or certificate raises; a server that is down does not."""
        await self._carry(greeting := self._greeting(), wait_to_connect=True)
        greeting.finish()

    def initialize_sync(self) -> None:
        self._carry_sync(greeting := self._greeting(), wait_to_connect=True)
        greeting.finish()

    async def close(self) -> None:
        carrier = self._loops.pop(asyncio.get_running_loop(), None)
        self.close_sync()
        if carrier:
            await asyncio.gather(*carrier.close(), return_exceptions=True)

    def close_sync(self) -> None:
        self._threads.close()
        _close_soon(self._loops)


def _with_option(url: str, name: str, value: str | None) -> str:
    if value is None:
        return url
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return f"{url}{'&' if '?' in url else '?'}{name}={quote(value, safe=':')}"


def _close_soon(loops: dict[asyncio.AbstractEventLoop, LoopCarrier]) -> None:
    with suppress(KeyError):
        while True:
            loop, carrier = loops.popitem()
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(carrier.close)
