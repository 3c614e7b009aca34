"""Bringing Redis what it missed in an outage and learning of blocks, even if no call comes."""

import atexit
import os
import threading
import weakref
from typing import Protocol

_INTERVAL = 0.25
_WAIT_AT_EXIT = 1.0


class _Storage(Protocol):
    def _needs_tending(self, is_ending: bool, /) -> bool: ...
    def _tend(self, is_ending: bool) -> None: ...


class Backlog:
    """A thread that carries a storage's probes for as long as it needs them."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._woken = threading.Event()
        self._is_ending = False
        self._pid = os.getpid()

    def tend(self, storage: _Storage) -> None:
        self._is_ending = False
        self._start(storage)

    def wind_down(self) -> None:
        """Go on only while there is something to send."""
        self._is_ending = True
        self._woken.set()

    def _start(self, storage: _Storage) -> None:
        if self._running.acquire(blocking=False):
            atexit.register(self._linger)
            arguments = [weakref.ref(storage)]
            threading.Thread(target=self._run, args=arguments, name="tidegate", daemon=True).start()

    def _run(self, reference: weakref.ref[_Storage]) -> None:
        try:
            while (storage := reference()) and storage._needs_tending(self._is_ending):
                storage._tend(self._is_ending)
                if storage._needs_tending(self._is_ending):
                    del storage
                    self._woken.wait(_INTERVAL)
                    self._woken.clear()
        finally:
            atexit.unregister(self._linger)
            self._running.release()
        if storage and storage._needs_tending(self._is_ending):  # for a call that found it running
            self._start(storage)

    def _linger(self) -> None:
        if self._pid == os.getpid():
            self.wind_down()
            self._running.acquire(timeout=_WAIT_AT_EXIT)
