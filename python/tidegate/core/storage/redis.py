"""State in Redis or Valkey, shared by any number of machines."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine
from contextlib import closing
from typing import Any
from urllib.parse import quote

from tidegate import _native
from tidegate._native import AcquireResult, Exchange
from tidegate.core.carrier.process import Carriers
from tidegate.core.carrier.settings import Accesses, describe_client, describe_endpoint
from tidegate.core.loops import asyncio_loop, in_trio_thread
from tidegate.core.storage.base import Clock, Storage
from tidegate.core.types import Duration, OnFailure


class RedisStorage(Storage):
    """A server, a cluster or a Sentinel group, from a URL or from a redis-py client.

    A client, sync or asyncio, lends its address, credentials and TLS settings, and is itself left
    alone. `prefix`, `timeout` and `on_failure` are the URL's options of those names. `fallback` is
    the local storage that decides in an outage, in place of the one that the machine shares.
    """

    remote = True

    def __init__(
        self,
        url: str | object = "redis://localhost:6379",
        prefix: str | None = None,
        *,
        timeout: Duration | None = None,
        on_failure: OnFailure | None = None,
        fallback: Storage | None = None,
        clock: Clock | None = None,
        isolated: bool = False,
    ) -> None:
        url, client = (url, None) if isinstance(url, str) else describe_client(url)
        if timeout is not None:
            url = _with_option(url, "timeout", f"{_native.check_timeout(timeout):f}")
        url = _with_option(_with_option(url, "prefix", prefix), "on_failure", on_failure)
        self._open(url, client, clock, fallback, isolated)

    def _open(
        self,
        url: str,
        client: Accesses | None,
        clock: Clock | None,
        fallback: Storage | None,
        isolated: bool,
    ) -> None:
        if not url.lower().startswith(("redis", "valkey")):
            raise ValueError("a Redis URL starts with redis://, rediss://, valkey:// or the like")
        super().__init__(url, clock, None, fallback, isolated)
        self._opened_with = (url, client, clock, isolated)
        self._has_fallback = fallback is not None
        self._accesses = client or describe_endpoint(self._endpoint)
        self._carriers = self._new_carriers()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._opened_with[1]:
            raise TypeError(f"cannot pickle {self!r}, since it was made from a client: use a URL")
        return super().__reduce__()

    def _open_again(self, url: str, max_memory: int | None, fallback: Storage | None) -> None:
        self._open(url, None, None, fallback, False)

    def _new_carriers(self) -> Carriers:
        return Carriers(self._accesses, self._endpoint["connect_timeout"], self._poll_interval)

    def with_fallback(self, fallback: Storage) -> Storage:
        url, client, clock, isolated = self._opened_with
        if self._has_fallback or isolated:
            return self
        twin = RedisStorage.__new__(RedisStorage)
        twin._open(url, client, clock, fallback, isolated)
        return twin

    def _set_out(self) -> Carriers:
        carriers = self._carriers
        if carriers.pid != os.getpid():
            carriers = self._carriers = self._new_carriers()
        if probe := self._open_probe():
            carriers.threads.probe(probe)
        return carriers

    def _start_polling(self) -> None:
        """The extension calls this when there is a journal, a permit or blocks to look after."""
        if self._carriers.pid == os.getpid():
            self._carriers.poller.start(self)

    def _poll(self, is_ending: bool) -> None:
        if probe := self._open_probe():
            with closing(probe):
                self._carriers.threads.carry(probe)
            if is_ending:
                self._carriers.close_connections()

    def _carry_sync(self, exchange: Exchange, wait_to_connect: bool = False) -> AcquireResult:
        try:
            self._set_out().threads.carry(exchange, wait_to_connect)
        except BaseException:
            exchange.close()  # at once, since it may have taken a permit
            raise
        return exchange.finish()

    def _carry(
        self, exchange: Exchange, wait_to_connect: bool = False
    ) -> Coroutine[Any, Any, AcquireResult]:
        if loop := asyncio_loop():
            return self._set_out().on(loop).carry(exchange, wait_to_connect)
        return in_trio_thread(self._carry_sync, exchange, wait_to_connect)

    def _greeting(self) -> Exchange:
        limiter = _native.Limiter(self, "1/second", "token_bucket", None)
        exchange = _native.perform(_native.PEEK, ((limiter, "", 1),), None)
        assert isinstance(exchange, Exchange)
        return exchange

    async def initialize(self) -> None:
        """Connect now. A wrong password or certificate raises; a server that is down does not."""
        await self._carry(self._greeting(), wait_to_connect=True)

    def initialize_sync(self) -> None:
        self._carry_sync(self._greeting(), wait_to_connect=True)

    async def close(self) -> None:
        self.close_sync()
        if asyncio_loop():
            await asyncio.sleep(0)  # for this loop to close its own

    def close_sync(self) -> None:
        self._carriers.close()


def _with_option(url: str, name: str, value: str | None) -> str:
    if value is None:
        return url
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return f"{url}{'&' if '?' in url else '?'}{name}={quote(value, safe=':')}"
