"""Carrying for an event loop, whose calls are pipelined over one connection to each address."""

import asyncio
import contextvars
import threading
from collections import deque
from contextlib import suppress
from typing import TypeAlias

from tidegate._native import AcquireResult, Exchange, join_messages
from tidegate.core.carrier.connection import NO_ANSWER, Connection, step_of
from tidegate.core.carrier.pool import Pool, Pools, report
from tidegate.core.carrier.settings import Address

# Further calls wait here, before their deadline starts. Otherwise a big enough burst would time
# out on a healthy server, and be admitted by on_failure on top of what the server admitted.
_MOST_IN_FLIGHT = 128
# So many are sent without waiting for the rest, and the server works while the loop does.
_MOST_JOINED = 32

_Outcome: TypeAlias = tuple[list[object], BaseException | None]
"""The replies that came, and why any others did not."""
_Future: TypeAlias = asyncio.Future[_Outcome]
_Parts: TypeAlias = tuple[int, int, int, int]
"""For joining a message: its count of keys, their length, the length of its call, and its slot."""
_Batch: TypeAlias = tuple[list[tuple[bytes, _Parts]], list[_Future]]
_Request: TypeAlias = tuple[int, float, list[_Future]]
"""How many replies it is owed, its deadline, and the outcome of each call that is joined in it."""


class _Pipeline:
    """One connection. Its `clock` runs only while the loop does, and while replies are owed."""

    def __init__(self, pool: Pool, timeout: float, patient: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()  # the first caller's would be kept alive
        self._requests: deque[_Request] = deque()
        self._replies: list[object] = []
        self._joining: dict[int, _Batch] = {}  # by slot
        self._step = step_of(timeout)
        self._longest_wait = timeout + self._step
        self._ticking = self._flushing = self._is_retired = False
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

        try:
            threading.Thread(target=connect, name="tidegate", daemon=True).start()
        except RuntimeError as error:
            self._settle(error)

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
        return not self.failure and not self._is_retired

    def send(self, payload: bytes, replies: int, parts: _Parts) -> _Future:
        outcome: _Future = asyncio.Future(loop=self._loop)
        if not (connection := self.connection):
            outcome.set_result(([], self.failure))
            return outcome
        is_due = not self._requests and not self._joining
        if is_due or not parts[0]:
            self._expect(replies, [outcome])
            connection.unsent += payload
        else:
            if (batch := self._joining.get(parts[3])) is None:
                batch = self._joining[parts[3]] = [], []
            batch[0].append((payload, parts))
            batch[1].append(outcome)
            is_due = len(batch[1]) == _MOST_JOINED
        if is_due:
            self._flush()
        elif not self._flushing:  # one write for all that this turn of the loop adds
            self._flushing = True
            self._loop.call_soon(self._flush, context=self._context)
        return outcome

    def _expect(self, replies: int, outcomes: list[_Future]) -> None:
        self._requests.append((replies, self.clock + self._longest_wait, outcomes))
        if not self._ticking:
            self._tick()

    def _flush(self, when_writable: bool = False) -> None:
        if not (connection := self.connection):
            return
        if when_writable:
            self._loop.remove_writer(connection.sock)
        while self._joining:
            messages, outcomes = self._joining.popitem()[1]
            self._expect(1, outcomes)
            connection.unsent += join_messages(messages)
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
        while requests and len(replies) >= requests[0][0]:
            self._answer(None)
        if failure or (replies and not requests):
            self.fail(failure or ConnectionError("it sent more than was asked for"))
        if self._is_retired:
            self._close_if_unawaited()

    def _close_if_unawaited(self) -> None:
        awaited = (each for *_, outcomes in self._requests for each in outcomes if not each.done())
        if not self._joining and not any(awaited):
            self.fail(TimeoutError(NO_ANSWER))

    def _answer(self, failure: BaseException | None) -> None:
        count, _, outcomes = self._requests.popleft()
        replies = self._replies[:count]
        del self._replies[:count]
        each = replies[0] if len(outcomes) > 1 and replies else None
        parts = iter(each) if isinstance(each, list) and len(each) == len(outcomes) else None
        for outcome in outcomes:
            own = [next(parts)] if parts else replies
            if not outcome.done():
                outcome.set_result((own, failure))

    def _tick(self) -> None:
        """Each call gives up at its own deadline, since Redis may act on it until then."""
        for _, deadline, outcomes in self._requests:
            for outcome in outcomes if deadline <= self.clock else ():
                self._is_retired = True
                if not outcome.done():
                    outcome.set_result(([], TimeoutError(NO_ANSWER)))
        if self._is_retired:
            self._close_if_unawaited()
        self._ticking = bool(self._requests)
        if self._ticking:
            self.clock += self._step
            self._loop.call_later(self._step, self._tick, context=self._context)

    def end_after(self, replies: list[object]) -> None:
        """Calls behind a refusal need their own replies, to know whether they were charged."""
        if replies and not (self._requests and isinstance(replies[0], str)):
            self.fail(ConnectionError("it gave an answer that ends the connection"))

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure.with_traceback(None)
        while self._joining:
            self._requests.append((0, 0, self._joining.popitem()[1][1]))
        while self._requests:
            self._answer(failure)
        if connection := self.connection:
            self.connection = None
            self._loop.remove_reader(connection.sock)
            self._loop.remove_writer(connection.sock)
            connection.close()


class LoopCarrier:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._pipelines: dict[Address, _Pipeline] = {}
        self._room = _MOST_IN_FLIGHT  # asyncio's Semaphore would add a tenth to each call
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def carry(self, exchange: Exchange, wait_to_connect: bool) -> AcquireResult:
        has_room, spent = self._room > 0, 0.0
        try:
            if has_room:
                self._room -= 1
            else:
                has_room = await self._wait_for_room()
            while message := exchange.next(spent):
                address, payload, count, delay, timeout, patient, parts = message
                if delay:
                    await asyncio.sleep(delay)
                pipeline = self._pipelines.get(address)
                if pipeline is None or not pipeline.is_usable():
                    pipeline = self._pipelines[address] = _Pipeline(
                        self._pools[address], timeout, patient or wait_to_connect
                    )
                if not pipeline.connection:
                    await pipeline.settled.wait()
                began, sent = pipeline.clock, pipeline.connection is not None
                replies, failure = await pipeline.send(payload, count, parts)
                if not report(exchange, replies, failure, sent):
                    pipeline.end_after(replies)
                timed_out = failure and isinstance(failure, TimeoutError)
                spent += delay + (timeout if timed_out else pipeline.clock - began)
        except BaseException:
            exchange.close()  # at once, since it may have taken a permit
            raise
        finally:
            if has_room and not (self._waiting and self._wake_next()):
                self._room += 1
        return exchange.finish()

    async def _wait_for_room(self) -> bool:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not self._wake_next():
                self._room += 1
            raise
        return True

    def _wake_next(self) -> bool:
        """Pass a call's room to the first that still waits for it. False if none does."""
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                return True
        return False

    def close(self) -> None:
        """Call this on the loop."""
        while self._pipelines:
            self._pipelines.popitem()[1].fail(ConnectionError("the storage was closed"))
