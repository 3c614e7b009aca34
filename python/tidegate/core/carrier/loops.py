"""Carrying for an event loop, whose calls are pipelined over one connection to each address."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import redis.asyncio.connection
from redis.exceptions import ResponseError

from tidegate._native import Exchange
from tidegate.core.carrier.connections import (
    NO_ANSWER,
    NO_CONNECTION,
    new_connection,
    report_failure,
    watch,
)
from tidegate.core.carrier.settings import Address, Settings

# Further calls wait here, before their deadline starts. Otherwise a big enough burst would time
# out on a healthy server, and be admitted by the outage policy on top of what the server admitted.
_MOST_IN_FLIGHT = 128

_LONGEST_TICK = 0.025
_USUAL_LATENESS = 0.005


@dataclass(slots=True)
class _Request:
    payload: bytes
    expected: int
    deadline: float
    done: asyncio.Future[BaseException | None]
    replies: list[object] = field(default_factory=list)

    def end(self, failure: BaseException | None) -> None:
        if not self.done.done():
            self.done.set_result(failure)


class _Link:
    """One connection. Its task ends when it fails, is closed, or the loop shuts down."""

    def __init__(self, settings: Settings, address: Address) -> None:
        self.failure: BaseException | None = None
        self._connection: Any = None
        self._unsent: deque[_Request] = deque()
        self._sent: deque[_Request] = deque()
        self._has_unsent = asyncio.Event()
        # Not create_task, which an eager task factory would start before `task` is set.
        self.task = asyncio.Task(
            self._run(settings, address), name="tidegate", context=contextvars.Context()
        )
        self.task.add_done_callback(lambda _: self.fail(ConnectionError("the link was closed")))

    def _is_idle(self) -> bool:
        return self._connection is not None and not (self._sent or self._unsent)

    def is_usable(self) -> bool:
        # The server may have hung up while the loop was not running to notice.
        if not self.failure and self._is_idle() and (self._stream.is_closing() or self._readable()):
            self.fail(ConnectionError("the server closed the connection"))
        return not self.failure

    def send(self, request: _Request) -> None:
        if self._is_idle():
            # The socket has room, and this saves a turn of the loop. A failure reaches the reader.
            self._sent.append(request)
            self._stream.write(request.payload)
        else:
            self._unsent.append(request)
            self._has_unsent.set()

    def fail(self, failure: BaseException) -> None:
        if self.failure:
            return
        self.failure = failure
        for requests in (self._sent, self._unsent):
            while requests:
                requests.popleft().end(failure)
        if self.task is not asyncio.current_task():
            self.task.cancel()

    def expire(self, now: float) -> bool:
        """End the requests that are past their deadline, and say whether any are left."""
        if any(request.deadline <= now for request in self._sent):
            self.fail(TimeoutError(NO_ANSWER))
        for request in self._unsent:
            if request.deadline <= now:  # the connecting goes on, for later calls
                request.end(TimeoutError(NO_CONNECTION))
        self._unsent = deque(request for request in self._unsent if not request.done.done())
        return bool(self._sent or self._unsent)

    async def _run(self, settings: Settings, address: Address) -> None:
        connection = writer = None
        try:
            make = partial(new_connection, redis.asyncio.connection, settings, address, None)
            async with asyncio.timeout(settings.connect_timeout):
                reads_files = settings.access(address).tls
                connection = await asyncio.to_thread(make) if reads_files else make()
                await connection.connect()
            self._stream: asyncio.StreamWriter = connection._writer
            self._readable = watch(self._stream.get_extra_info("socket"))
            self._connection = connection
            writer = asyncio.create_task(self._write_unsent(), name="tidegate")
            await self._read(connection)
        except Exception as error:
            self.fail(error)
        except asyncio.CancelledError:
            self.fail(ConnectionError("the connection was closed"))
        if writer:
            writer.cancel()
        if connection:
            with suppress(Exception):
                await connection.disconnect(nowait=True)

    async def _write_unsent(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            batch = [request for request in self._unsent if not request.done.done()]
            self._unsent.clear()
            self._sent.extend(batch)
            if batch and not self._stream.is_closing():  # or else the reader fails them
                self._stream.write(b"".join([request.payload for request in batch]))

    async def _read(self, connection: Any) -> None:
        while not self.failure:
            try:
                reply = await connection.read_response(
                    disable_decoding=True, disconnect_on_error=False
                )
            except ResponseError as error:
                reply = str(error)
            if not self._sent:
                raise ConnectionError(f"the server spoke out of turn: {reply!r:.100}")
            request = self._sent[0]
            request.replies.append(reply)
            if len(request.replies) == request.expected:
                self._sent.popleft().end(None)


class LoopCarrier:
    """The links of one event loop, and their deadlines.

    Time for which the program keeps the loop from running is not held against the server.
    """

    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop) -> None:
        self._settings = settings
        self._loop = loop
        self._links: dict[Address, _Link] = {}
        self._room = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._stalled = 0.0
        self._tick_due: float | None = None

    async def carry(self, exchange: Exchange, wait_to_connect: bool = False) -> None:
        async with self._room:
            began = time.monotonic()
            stalled_before = self._stalled_so_far(began)
            excused = 0.0
            while message := exchange.next(excused):
                address, payload, replies, delay, timeout, patient = message
                if delay:
                    await asyncio.sleep(delay)
                if patient or wait_to_connect:
                    timeout += self._settings.connect_timeout
                link = self._link_to(address)
                request = self._new_request(payload, replies, timeout)
                link.send(request)
                if failure := await request.done:
                    report_failure(exchange, failure, self._settings.access(address).tls)
                elif not all(map(exchange.reply, request.replies)):
                    link.fail(ConnectionError("the server gave an answer that ends the connection"))
                now = time.monotonic()
                stalled = max(0.0, self._stalled_so_far(now) - stalled_before)
                excused = now - began if wait_to_connect else stalled

    def _link_to(self, address: Address) -> _Link:
        link = self._links.get(address)
        if link is None or not link.is_usable():
            link = self._links[address] = _Link(self._settings, address)
        return link

    def _new_request(self, payload: bytes, replies: int, timeout: float) -> _Request:
        now = time.monotonic()
        if self._tick_due is None:
            self._tick_after(now, min(_LONGEST_TICK, timeout / 8))
        deadline = now - self._stalled_so_far(now) + timeout
        return _Request(payload, replies, deadline, self._loop.create_future())

    def _stalled_so_far(self, now: float) -> float:
        if self._tick_due is None:
            return self._stalled
        return self._stalled + max(0.0, now - self._tick_due - _USUAL_LATENESS)

    def _tick_after(self, now: float, interval: float) -> None:
        self._tick_due = now + interval
        self._loop.call_later(interval, self._tick, interval, context=contextvars.Context())

    def _tick(self, interval: float) -> None:
        now = time.monotonic()
        self._stalled = self._stalled_so_far(now)
        self._tick_due = None
        if [link for link in self._links.values() if link.expire(now - self._stalled)]:
            self._tick_after(now, interval)

    def close(self) -> list[asyncio.Task[None]]:
        """Call this on the loop. It returns the tasks that are closing their connections."""
        links, self._links = self._links.values(), {}
        for link in links:
            link.fail(ConnectionError("the storage was closed"))
        return [link.task for link in links]
