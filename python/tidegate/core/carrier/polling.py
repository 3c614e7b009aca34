"""Delivering the journal, renewing permits and learning of blocks, even if no call comes."""

import atexit
import os
import threading
import weakref
from typing import Protocol

_WAIT_AT_EXIT = 1.0


class _Storage(Protocol):
    def _needs_polling(self, is_ending: bool, /) -> bool: ...
    def _poll(self, is_ending: bool) -> None: ...


class Poller:
    """A thread that carries a storage's probes for as long as it needs them.

    Unlike a task, it goes on while work blocks the event loop.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._running = threading.Lock()
        self._woken = threading.Event()
        self._tried_last = threading.Event()
        self._is_ending = False
        self._pid = os.getpid()

    def start(self, storage: _Storage) -> None:
        self._is_ending = False
        if not self._running.locked():
            self._start(storage)

    def wind_down(self) -> None:
        """Go on only while there is something to send, or a permit to renew."""
        self._tried_last.clear()
        self._is_ending = True
        self._woken.set()

    def _start(self, storage: _Storage) -> None:
        if self._running.acquire(blocking=False):
            arguments = [weakref.ref(storage)]
            thread = threading.Thread(
                target=self._run, args=arguments, name="tidegate", daemon=True
            )
            atexit.register(self._linger)
            try:
                thread.start()
            except RuntimeError:  # the next call tries again
                atexit.unregister(self._linger)
                self._running.release()

    def _run(self, reference: weakref.ref[_Storage]) -> None:
        try:
            while (storage := reference()) and storage._needs_polling(is_ending := self._is_ending):
                storage._poll(is_ending)
                if is_ending:
                    self._tried_last.set()
                if storage._needs_polling(self._is_ending):
                    del storage
                    self._woken.wait(self._interval)
                    self._woken.clear()
        finally:
            atexit.unregister(self._linger)
            self._tried_last.set()
            self._running.release()
        if storage and storage._needs_polling(self._is_ending):  # for a call that found it running
            self._start(storage)

    def _linger(self) -> None:
        """What one more try leaves in the journal is for the next process."""
        if self._pid == os.getpid():
            self.wind_down()
            if self._running.locked():
                self._tried_last.wait(_WAIT_AT_EXIT)
