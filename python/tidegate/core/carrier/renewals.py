"""Keeping this process's permits from lapsing on Redis."""

import threading
import time
from typing import Protocol
from weakref import WeakValueDictionary


class Renewable(Protocol):
    @property
    def holds_permits(self) -> bool: ...
    def renew_permits(self) -> None: ...


class Renewals:
    """A thread that runs while any permit is held. Unlike a task, blocking work cannot stall it."""

    def __init__(self, permit_ttl: float) -> None:
        self._interval = permit_ttl / 3
        self._permits: WeakValueDictionary[int, Renewable] = WeakValueDictionary()
        self._running = threading.Lock()

    def add(self, holder: Renewable) -> None:
        self._permits[id(holder)] = holder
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
            if (holder := reference()) and holder.holds_permits:
                holder.renew_permits()
            elif holder:
                self._permits.pop(id(holder), None)
