"""Carrying for threads and greenlets, each of which borrows a connection for one message."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from tidegate._native import Exchange
from tidegate.core.carrier.connection import Timer
from tidegate.core.carrier.pool import Pool, report
from tidegate.core.carrier.settings import Address

# Further calls wait here, before their deadline starts. Otherwise a big enough crowd would swamp
# a healthy server with handshakes, and be admitted by the outage policy.
_MOST_IN_FLIGHT = 32


class ThreadCarrier:
    def __init__(self, pool_for: Callable[[Address], Pool]) -> None:
        self._pool_for = pool_for
        self._room = threading.Semaphore(_MOST_IN_FLIGHT)

    def carry(self, exchange: Exchange, wait_to_connect: bool = False) -> None:
        with self._room:
            spent = 0.0
            while message := exchange.next(spent):
                address, payload, count, delay, timeout, patient, _ = message
                if delay:
                    time.sleep(delay)
                pool, timer = self._pool_for(address), Timer(timeout, timeout)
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
                spent += delay + (timeout if isinstance(failure, TimeoutError) else timer.spent)

    def probe(self, exchange: Exchange) -> None:
        """Carry a probe in the background."""

        def run() -> None:
            with closing(exchange):
                self.carry(exchange)

        try:
            threading.Thread(target=run, name="tidegate", daemon=True).start()
        except RuntimeError:  # a later call brings another
            exchange.close()
