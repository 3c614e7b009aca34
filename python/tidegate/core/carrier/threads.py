"""Carrying for threads, each of which borrows a connection for one message."""

from __future__ import annotations

import os
import threading
import time
from contextlib import closing
from typing import Any
from weakref import WeakSet

import redis.connection
from redis.exceptions import ResponseError

from tidegate._native import Exchange
from tidegate.core.carrier.connections import (
    NO_CONNECTION,
    new_connection,
    report_failure,
    watch,
)
from tidegate.core.carrier.settings import Address, Settings

# redis-py's own errors, and what its parser raises on garbage. Not every Exception, since a signal
# handler may raise one to end the caller's work.
_FAILURES = (
    redis.RedisError,
    OSError,
    ValueError,
    TypeError,
    OverflowError,
    RecursionError,
    MemoryError,
)

# A reply that is waiting is read even if this thread was held up past the deadline.
_LEAST_TIMEOUT = 0.001


def _is_open(idle: Any) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    try:
        # can_read is several times slower, but sees past TLS's own records.
        return not (watch(idle._sock)() and idle.can_read(0))
    except _FAILURES:
        return False


class _Pool:
    """The idle connections to one address.

    A thread of its own makes each new one. So a caller can stop waiting while a name lookup or a
    handshake goes on, and a crowd of first callers share the first connection that is ready.
    """

    def __init__(self, settings: Settings, address: Address) -> None:
        self._settings = settings
        self._address = address
        self._idle: list[Any] = []
        self._changed = threading.Condition()
        self._connecting = False
        self._failure: Exception | None = None

    def take(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while True:
            connection = self._wait_for_idle(deadline)
            if _is_open(connection):
                return connection
            connection.disconnect()

    def _wait_for_idle(self, deadline: float) -> Any:
        with self._changed:
            earlier_failure = self._failure
            while not self._idle:
                if self._failure and self._failure is not earlier_failure:
                    raise self._failure
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(NO_CONNECTION)
                if not self._connecting:
                    threading.Thread(target=self._connect, name="tidegate", daemon=True).start()
                    self._connecting = True
                self._changed.wait(left)
            return self._idle.pop()

    def _connect(self) -> None:
        try:
            timeout = self._settings.connect_timeout
            connection = new_connection(redis.connection, self._settings, self._address, timeout)
            connection.connect()
        except Exception as error:
            with self._changed:
                self._failure, self._connecting = error, False
                self._changed.notify_all()
        else:
            with self._changed:
                self._connecting = False
                self.give_back(connection)

    def give_back(self, connection: Any) -> None:
        with self._changed:
            self._idle.append(connection)
            self._changed.notify()

    def drop_idle(self) -> None:
        with self._changed:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()


class ThreadCarrier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pools: dict[Address, _Pool] = {}
        _carriers.add(self)

    def carry(self, exchange: Exchange, wait_to_connect: bool = False) -> None:
        excused = 0.0
        while message := exchange.next(excused):
            address, payload, replies, delay, timeout, patient = message
            if delay:
                time.sleep(delay)
            pool = self._pools.get(address) or self._pools.setdefault(
                address, _Pool(self._settings, address)
            )
            try:
                started = time.monotonic()
                if patient or wait_to_connect:
                    connection = pool.take(self._settings.connect_timeout)
                    excused += time.monotonic() - started if wait_to_connect else 0.0
                else:
                    connection = pool.take(timeout)
                    timeout -= time.monotonic() - started
                _send(pool, connection, exchange, payload, replies, timeout)
            except _FAILURES as error:
                pool.drop_idle()
                report_failure(exchange, error, self._settings.access(address).tls)

    def probe(self, exchange: Exchange) -> None:
        """Carry a probe in the background."""

        def run() -> None:
            with closing(exchange):
                self.carry(exchange)

        threading.Thread(target=run, name="tidegate", daemon=True).start()

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.drop_idle()


def _send(
    pool: _Pool, connection: Any, exchange: Exchange, payload: bytes, replies: int, timeout: float
) -> None:
    sound = False
    try:
        # Few versions of redis-py take a timeout for one command.
        connection._sock.settimeout(max(timeout, _LEAST_TIMEOUT))
        connection.send_packed_command((payload,), check_health=False)
        sound = all(exchange.reply(_read(connection)) for _ in range(replies))
    finally:
        if sound:
            pool.give_back(connection)
        else:
            connection.disconnect()
            pool.drop_idle()


def _read(connection: Any) -> object:
    try:
        return connection.read_response(disable_decoding=True)
    except ResponseError as error:
        return str(error)


_carriers: WeakSet[ThreadCarrier] = WeakSet()


def _forget_connections() -> None:
    """redis-py closes a child's copy of a socket without disturbing the parent's."""
    for carrier in _carriers:
        carrier._pools = {}


os.register_at_fork(after_in_child=_forget_connections)
