"""Carrying for threads and greenlets, each of which borrows a connection for one message."""

import threading
import time
from contextlib import closing, suppress

from tidegate._native import Exchange
from tidegate.core.carrier.connection import Timer
from tidegate.core.carrier.pool import Pools, report

# Further calls wait here, before their deadline starts. Otherwise a big enough crowd would swamp
# a healthy server with handshakes, and be admitted by on_failure.
_MOST_IN_FLIGHT = 32


class ThreadCarrier:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        # A Semaphore, written out so that a call which finds room takes no lock.
        self._room = [None] * _MOST_IN_FLIGHT
        self._has_room = threading.Condition()
        self._waiting = 0

    def carry(self, exchange: Exchange, wait_to_connect: bool = False) -> None:
        try:
            self._room.pop()
        except IndexError:
            self._wait_for_room()
        try:
            spent = 0.0
            while message := exchange.next(spent):
                address, payload, count, delay, timeout, patient, _ = message
                if delay:
                    time.sleep(delay)
                pool, timer = self._pools[address], Timer(timeout, timeout)
                replies: list[object] = []
                connection = failure = None
                try:
                    connection = pool.take(timeout, patient or wait_to_connect)
                    connection.ask(payload, count, replies, timer)
                except (OSError, RuntimeError) as error:  # the second is for lack of a thread
                    failure = error.with_traceback(None)
                if report(exchange, replies, failure, connection is not None) and connection:
                    pool.idle.append(connection)
                else:
                    pool.idle.clear()  # they would fail in turn
                timed_out = failure and isinstance(failure, TimeoutError)
                spent += delay + (timeout if timed_out else timer.spent)
        finally:
            self._room.append(None)
            if self._waiting:
                with self._has_room:
                    self._has_room.notify()

    def _wait_for_room(self) -> None:
        with self._has_room:
            self._waiting += 1
            try:
                while True:
                    with suppress(IndexError):
                        return self._room.pop()
                    self._has_room.wait()
            finally:
                self._waiting -= 1

    def probe(self, exchange: Exchange) -> None:
        """Carry a probe in the background."""

        def run() -> None:
            with closing(exchange):
                self.carry(exchange)

        try:
            threading.Thread(target=run, name="tidegate", daemon=True).start()
        except RuntimeError:  # a later call brings another
            exchange.close()
