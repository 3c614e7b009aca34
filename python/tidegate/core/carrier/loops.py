"""Carrying for an event loop, whose calls are pipelined over one connection to each address."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from tidegate._native import MOST_JOINED, Exchange, join_head
from tidegate.core.carrier.connection import NO_ANSWER, Connection, step_of
from tidegate.core.carrier.pool import Pool, report
from tidegate.core.carrier.settings import Address

# Further calls wait here, before their deadline starts. Otherwise a big enough burst would time
# out on a healthy server, and be admitted by the outage policy on top of what the server admitted.
_MOST_IN_FLIGHT = 128

_Outcome: TypeAlias = tuple[list[object], BaseException | None]
"""The replies that came, and why any others did not."""


class _Request(NamedTuple):
    replies: int
    deadline: float
    outcomes: list[asyncio.Future[_Outcome]]
    """Several, for calls that were joined."""


class _Pipeline:
    """One connection. Its `clock` runs only while the loop does, and while replies are owed."""

    def __init__(self, pool: Pool, timeout: float, patient: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()  # the first caller's would be kept alive
        self._requests: deque[_Request] = deque()
        self._replies: list[object] = []
        self._joining: list[tuple[bytes, int, int, int]] = []  # the messages of the last request
        self._ticking = self._flushing = False
        self.connection: Connection | None = None
        self.failure: BaseException | None = None
        self.settled = asyncio.Event()
        self.clock = 0.0

        def connect() -> None:
            outcome: Connection | Exception
            try:
                outcome = pool.take(timeout, patient)
            except Exception as error:
                outcome = error.with_traceback(None)
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._settle, outcome, context=self._context)

        threading.Thread(target=connect, name="tidegate", daemon=True).start()

    def _settle(self, outcome: Connection | Exception) -> None:
        self.settled.set()
        if isinstance(outcome, Exception):
            self.fail(outcome)
        elif not self.failure:
            self.connection = outcome
            self._loop.add_reader(outcome.sock, self._read, outcome)

    def is_usable(self) -> bool:
        # The server may have hung up while the loop was not running to notice.
        if self.connection and not self._requests and not self.connection.is_sound():
            self.fail(ConnectionError("it closed the connection"))
        return not self.failure

    def send(
        self, payload: bytes, replies: int, timeout: float, parts: tuple[int, int, int]
    ) -> asyncio.Future[_Outcome]:
        outcome: asyncio.Future[_Outcome] = self._loop.create_future()
        if not self.connection:
            outcome.set_result(([], self.failure))
            return outcome
        if parts[0] and 0 < len(self._joining) < MOST_JOINED:
            self._joining.append((payload, *parts))
            self._requests[-1].outcomes.append(outcome)
            return outcome
        self._join(self.connection)
        step = step_of(timeout)
        self._requests.append(_Request(replies, self.clock + timeout + step, [outcome]))
        if not self._ticking:
            self._tick(step)
        if parts[0] and len(self._requests) > 1:
            self._joining.append((payload, *parts))
        else:
            self.connection.unsent += payload
        if len(self._requests) == 1:
            self._flush()
        elif not self._flushing:  # one write for all that this turn of the loop adds
            self._flushing = True
            self._loop.call_soon(self._flush, context=self._context)
        return outcome

    def _join(self, connection: Connection) -> None:
        if messages := self._joining:
            self._joining = []
            pieces = [join_head(len(messages), sum([message[1] for message in messages]))]
            pieces += [payload[-keys - call : -call] for payload, _, keys, call in messages]
            pieces += [payload[-call:] for payload, _, _, call in messages]
            connection.unsent += b"".join(pieces)

    def _flush(self, when_writable: bool = False) -> None:
        if not (connection := self.connection):
            return
        if when_writable:
            self._loop.remove_writer(connection.sock)
        self._join(connection)
        try:
            connection.flush()
        except OSError as error:
            return self.fail(error)
        self._flushing = bool(connection.unsent)
        if connection.unsent:
            self._loop.add_writer(connection.sock, self._flush, True)

    def _read(self, connection: Connection) -> None:
        requests, replies, failure = self._requests, self._replies, None
        try:
            connection.receive(replies)
        except OSError as error:
            failure = error
        while requests and len(replies) >= requests[0].replies:
            self._answer(None)
        if failure or (replies and not requests):
            self.fail(failure or ConnectionError("it sent more than was asked for"))

    def _answer(self, failure: BaseException | None) -> None:
        count, _, outcomes = self._requests.popleft()
        replies = self._replies[:count]
        del self._replies[:count]
        each = replies[0] if replies and isinstance(replies[0], list) else []
        is_split = len(each) == len(outcomes) > 1
        for at, outcome in enumerate(outcomes):
            if not outcome.done():
                outcome.set_result(([each[at]] if is_split else replies, failure))

    def _tick(self, step: float) -> None:
        if any(request.deadline <= self.clock for request in self._requests):
            self.fail(TimeoutError(NO_ANSWER))
        self._ticking = bool(self._requests)
        if self._ticking:
            self.clock += step
            self._loop.call_later(step, self._tick, step, context=self._context)

    def end_after(self, replies: list[object]) -> None:
        """Calls behind a refusal need their own replies, to know whether they were charged."""
        if not (self._requests and replies and isinstance(replies[0], str)):
            self.fail(ConnectionError("it gave an answer that ends the connection"))

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure.with_traceback(None)
        while self._requests:
            self._answer(failure)
        if connection := self.connection:
            self.connection = None
            self._loop.remove_reader(connection.sock)
            self._loop.remove_writer(connection.sock)
            connection.close()


class LoopCarrier:
    def __init__(self, pool_for: Callable[[Address], Pool]) -> None:
        self._pool_for = pool_for
        self._pipelines: dict[Address, _Pipeline] = {}
        self._room = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def carry(self, exchange: Exchange, wait_to_connect: bool = False) -> None:
        async with self._room:
            spent = 0.0
            while message := exchange.next(spent):
                address, payload, count, delay, timeout, patient, parts = message
                if delay:
                    await asyncio.sleep(delay)
                pipeline = self._pipelines.get(address)
                if pipeline is None or not pipeline.is_usable():
                    pipeline = self._pipelines[address] = _Pipeline(
                        self._pool_for(address), timeout, patient or wait_to_connect
                    )
                if not pipeline.connection:
                    await pipeline.settled.wait()
                began, sent = pipeline.clock, pipeline.connection is not None
                replies, failure = await pipeline.send(payload, count, timeout, parts)
                if not report(exchange, replies, failure, sent):
                    pipeline.end_after(replies)
                timed_out = isinstance(failure, TimeoutError)
                spent += delay + (timeout if timed_out else pipeline.clock - began)

    def close(self) -> None:
        """Call this on the loop."""
        while self._pipelines:
            self._pipelines.popitem()[1].fail(ConnectionError("the storage was closed"))
