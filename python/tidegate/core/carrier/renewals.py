"""Keeping this process's permits from lapsing on Redis."""

import threading
import time
from contextlib import suppress
from typing import Protocol
from weakref import WeakValueDictionary

from tidegate.core.errors import BackendFailure


class Renewable(Protocol):
    def renew(self) -> None: ...


class Renewals:
    """A thread that runs while any permit is held. Unlike a task, blocking work cannot stall it."""

    def __init__(self, permit_ttl: float) -> None:
        self._interval = permit_ttl / 3
        self._permits: WeakValueDictionary[int, Renewable] = WeakValueDictionary()
        self._running = threading.Lock()

    def add(self, permit: Renewable) -> None:
        self._permits[id(permit)] = permit
        self._start()

    def _start(self) -> None:
        if self._running.acquire(blocking=False):
            threading.Thread(target=self._run, name="tidegate", daemon=True).start()

    def _run(self) -> None:
        try:
            due = time.monotonic()
            while self._permits:
                due = max(due + self._interval, time.monotonic())
                time.sleep(max(due - time.monotonic(), 0))
                self._renew()
        finally:
            self._running.release()
        if self._permits:  # from a call that found the thread running
            self._start()

    def _renew(self) -> None:
        for reference in self._permits.valuerefs():
            if permit := reference():
                with suppress(BackendFailure):  # the holder's own calls report it
                    permit.renew()
            elif permit is not None:
                self._permits.pop(id(permit), None)
