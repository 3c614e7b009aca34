"""The carriers that one process has for one storage."""

import asyncio
import os
import weakref
from contextlib import suppress

from tidegate.core.carrier.loops import LoopCarrier
from tidegate.core.carrier.polling import Poller
from tidegate.core.carrier.pool import Pool
from tidegate.core.carrier.settings import Accesses, Address
from tidegate.core.carrier.threads import ThreadCarrier


class Carriers:
    """A child must make its own, going by `pid`, since a server in C forks without telling."""

    def __init__(self, accesses: Accesses, connect_timeout: float, interval: float) -> None:
        pools: dict[Address, Pool] = {}

        def pool_for(address: Address) -> Pool:
            return pools.get(address) or pools.setdefault(
                address, Pool(address, accesses[address[2]], connect_timeout)
            )

        self.pid = os.getpid()
        self.threads = ThreadCarrier(pool_for)
        self.poller = Poller(interval)
        self._pools, self._pool_for = pools, pool_for
        self._loops: dict[asyncio.AbstractEventLoop, LoopCarrier] = {}
        weakref.finalize(self, _close_soon, self._loops, self.pid).atexit = False

    def on(self, loop: asyncio.AbstractEventLoop) -> LoopCarrier:
        if loop not in self._loops:
            for other in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(other, None)
            self._loops[loop] = LoopCarrier(self._pool_for)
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
