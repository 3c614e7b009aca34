"""Bringing Redis what it missed in an outage, even if no further call comes."""

import atexit
import os
import threading
import time
import weakref
from typing import Protocol

_INTERVAL = 0.25
_WAIT_AT_EXIT = 1.0


class _Storage(Protocol):
    def stats(self) -> dict[str, int]: ...
    def _set_out(self) -> object: ...


class Backlog:
    """A thread that starts a storage's probes for as long as it has anything unsent."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._pid = os.getpid()

    def tend(self, storage: _Storage) -> None:
        if self._running.acquire(blocking=False):
            atexit.register(self._linger)
            arguments = [weakref.ref(storage)]
            threading.Thread(target=self._run, args=arguments, name="tidegate", daemon=True).start()

    def _run(self, reference: weakref.ref[_Storage]) -> None:
        try:
            while (storage := reference()) and storage.stats()["unsent"]:
                storage._set_out()
                del storage
                time.sleep(_INTERVAL)
        finally:
            atexit.unregister(self._linger)
            self._running.release()
        if storage and storage.stats()["unsent"]:  # from a call that found the thread running
            self.tend(storage)

    def _linger(self) -> None:
        if self._pid == os.getpid():
            self._running.acquire(timeout=_WAIT_AT_EXIT)
