"""Frees the permits of responses that were dropped without being closed.

Such a response is usually part of a reference cycle, and a program that only waits makes no
garbage, so Python would never collect it. A thread does, while one that has a permit goes unread.
"""

import functools
import gc
import os
import threading
import time
import weakref

from tidegate.clients.call import Call

_INTERVAL = 0.05
_UNHURRIED = 5.0  # for which a response may go unread if no call of this process is waiting
_REST = 20  # after collections that freed nothing, as a multiple of the time that they took


class Collector:
    def __init__(self) -> None:
        self.waiters: set[Call] = set()
        self._lock = threading.Lock()
        self._is_running = False
        self._watched: dict[weakref.ref[Call], float] = {}
        """For how long each must go unread before it is worth a collection."""

    def watch(self, call: Call) -> None:
        call.unread_since = time.monotonic()
        with self._lock:
            self._watched[weakref.ref(call)] = _INTERVAL
            if not self._is_running:
                threading.Thread(target=self._run, name="tidegate-collector", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            with self._lock:
                overdue = [each for each in list(self._watched) if self._is_overdue(each)]
                if not self._watched:
                    self._is_running = False
                    return
            if overdue:
                self._collect(overdue)

    def _is_overdue(self, reference: weakref.ref[Call]) -> bool:
        if not (call := reference()) or call.is_released:
            del self._watched[reference]
            return False
        unread = time.monotonic() - call.unread_since
        if unread < max(self._watched[reference], 0 if self.waiters else _UNHURRIED):
            return False
        self._watched[reference] = 2 * unread
        return True

    def _collect(self, overdue: list[weakref.ref[Call]]) -> None:
        """Between collections, an event loop closes the async generators that were found."""
        began = time.thread_time()
        for _ in range(3):
            gc.collect()
            time.sleep(_INTERVAL / 5)
            if not all(call and not call.is_released for call in (each() for each in overdue)):
                return
        time.sleep(_REST * (time.thread_time() - began))


@functools.lru_cache(1)
def _collector_of(pid: int) -> Collector:
    return Collector()


def collector() -> Collector:
    return _collector_of(os.getpid())
