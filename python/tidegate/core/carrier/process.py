"""The carriers that one process has for one storage, and the thread that polls it.

Polling delivers the journal, renews permits and learns of blocks, even if no call comes.
"""

import asyncio
import atexit
import os
import threading
import weakref
from contextlib import suppress
from typing import Protocol

from tidegate.core.carrier.loops import LoopCarrier
from tidegate.core.carrier.pool import Pools
from tidegate.core.carrier.settings import Accesses
from tidegate.core.carrier.threads import ThreadCarrier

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


class Carriers:
    """A child must make its own, going by `pid`, since a server in C forks without telling."""

    def __init__(self, accesses: Accesses, connect_timeout: float, interval: float) -> None:
        self.pid = os.getpid()
        self._pools = Pools(accesses, connect_timeout)
        self.threads = ThreadCarrier(self._pools)
        self.poller = Poller(interval)
        self._loops: dict[asyncio.AbstractEventLoop, LoopCarrier] = {}
        weakref.finalize(self, _close_soon, self._loops, self.pid).atexit = False

    def on(self, loop: asyncio.AbstractEventLoop) -> LoopCarrier:
        if loop not in self._loops:
            for other in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(other, None)
            self._loops[loop] = LoopCarrier(self._pools)
        return self._loops[loop]

    def close(self) -> None:
        self.poller.wind_down()
        self.close_connections()

    def close_connections(self) -> None:
        for pool in list(self._pools.values()):
            pool.idle.clear()
        _close_soon(self._loops, self.pid)


def _close_soon(loops: dict[asyncio.AbstractEventLoop, LoopCarrier], pid: int) -> None:
    with suppress(KeyError):
        while pid == os.getpid():  # a child's copy of a loop watches its parent's sockets
            loop, carrier = loops.popitem()
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(carrier.close)
