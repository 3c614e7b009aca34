"""The calls that every algorithm and rule answers."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias
from weakref import WeakSet

from tidegate import _native
from tidegate._native import AcquireResult
from tidegate.core.calls import acquire_all, acquire_all_sync, perform, perform_sync
from tidegate.core.holding import Held
from tidegate.core.storage import Storage, as_storage
from tidegate.core.types import Description, Duration, Item, Key

__all__ = ["AcquireResult", "Algorithm", "Storage"]

Substitute: TypeAlias = Callable[[Storage], Storage] | None
"""Gives the storage that a test uses in place of a real one."""


class Algorithm(_native.Limiter):
    """A rule joined to a storage. State belongs to (name, limit, key), not to this object.

    Each call has a `_sync` form for code without an event loop. An object may be used from any
    number of threads and event loops.
    """

    _all: ClassVar[WeakSet["Algorithm"]] = WeakSet()
    _substitute: ClassVar[Substitute] = None

    def __init__(
        self,
        storage: Storage | str,
        rule: str | tuple[int, Duration, int | None],
        algorithm: str,
        name: str | None,
        generic: bool = False,
        description: Description | None = None,
    ) -> None:
        self._storage = self._own_storage = as_storage(storage)
        self._name = name or None
        self._remote = self._storage.remote
        self._arguments = rule, algorithm, name, generic, description or Description()
        super().__init__(self._storage, *self._arguments)
        self._has_cap = "concurrent" in self._kinds
        if not self._storage._has_clock:
            Algorithm._all.add(self)
            self._follow_substitute()

    @staticmethod
    def _redirect(substitute: Substitute) -> Substitute:
        """Move every algorithm to the substitute for its storage. Returns the one before."""
        before, Algorithm._substitute = Algorithm._substitute, substitute
        for algorithm in list(Algorithm._all):
            algorithm._follow_substitute()
        return before

    def _follow_substitute(self) -> None:
        substitute = Algorithm._substitute
        storage = substitute(self._own_storage) if substitute else self._own_storage
        if storage is self._storage:
            return
        # A call in progress may yet use the old limiter, which the old storage therefore keeps.
        other = storage._kept.pop(self, None) or _native.Limiter(storage, *self._arguments)
        self._swap(other)
        self._storage._kept[self] = other
        self._storage, self._remote = storage, storage.remote

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._own_storage, self._arguments)

    @property
    def storage(self) -> Storage:
        return self._storage

    @property
    def name(self) -> str | None:
        return self._name

    def __repr__(self) -> str:
        name = f" name={self._name!r}" if self._name else ""
        return f"<{type(self).__name__} {self.rule!r}{name} on {self._storage.url}>"

    async def acquire(
        self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
    ) -> AcquireResult:
        """Take `cost` units if they fit now or, with `block`, wait up to `timeout` for a turn."""
        if timeout is not None:
            _native.check_timeout(timeout)
        if not self._remote:
            if not block:
                return self.acquire_sync(key, cost)
            if (result := self._acquire_if_free(key, cost)) is not None:
                return result
        elif not block:
            exchange: Any = _native.perform(_native.ACQUIRE, ((self, key, cost),), None)
            carried: AcquireResult = await exchange.storage._carry(exchange)
            return carried
        return await acquire_all(((self, key, cost),), block, timeout)

    def _acquire_sync(
        self, items: tuple[Item], block: bool, timeout: Duration | None
    ) -> AcquireResult:
        """The extension's `acquire_sync` comes here with a call that may sleep or do I/O."""
        if block or timeout is not None or not self._remote:
            return acquire_all_sync(items, block, timeout)
        exchange: Any = _native.perform(_native.ACQUIRE, items, None)
        carried: AcquireResult = exchange.storage._carry_sync(exchange)
        return carried

    if TYPE_CHECKING:  # the extension has these, but does not know of Held

        def hold(
            self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
        ) -> AbstractAsyncContextManager[Held]: ...

        def hold_sync(
            self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
        ) -> AbstractContextManager[Held]: ...

    async def peek(self, key: Key, cost: int = 1) -> AcquireResult:
        """Say whether `acquire` would be allowed, and report the state as it stands."""
        return await perform(_native.PEEK, ((self, key, cost),))

    def peek_sync(self, key: Key, cost: int = 1) -> AcquireResult:
        return perform_sync(_native.PEEK, ((self, key, cost),))

    async def reset(self, key: Key) -> None:
        """Make the key as new."""
        await perform(_native.RESET, ((self, key, 0),))

    def reset_sync(self, key: Key) -> None:
        perform_sync(_native.RESET, ((self, key, 0),))

    async def book(self, key: Key, cost: int = 1, timeout: Duration | None = None) -> AcquireResult:
        """Book a turn within `timeout`, without sleeping. The result's `delay` says when it is."""
        return await perform(_native.BOOK, ((self, key, cost),), timeout)

    def book_sync(self, key: Key, cost: int = 1, timeout: Duration | None = None) -> AcquireResult:
        return perform_sync(_native.BOOK, ((self, key, cost),), timeout)

    async def adjust(
        self, key: Key, delta: int, charged_at: AcquireResult | float | None = None
    ) -> AcquireResult:
        """Charge `delta` more units, or refund them if it is negative. Never denies.

        `charged_at` is the result of the first charge, or its Unix time. A window limit takes a
        refund only off the window of that charge, and a rolling window needs to be told.
        """
        return await perform(_native.ADJUST, ((self, key, delta),), charged_at)

    def adjust_sync(
        self, key: Key, delta: int, charged_at: AcquireResult | float | None = None
    ) -> AcquireResult:
        return perform_sync(_native.ADJUST, ((self, key, delta),), charged_at)

    async def pause(self, key: Key, duration: Duration) -> AcquireResult:
        """Let nothing new through for `duration`, then resume the pace with no burst."""
        return await perform(_native.PAUSE, ((self, key, 0),), duration)

    def pause_sync(self, key: Key, duration: Duration) -> AcquireResult:
        return perform_sync(_native.PAUSE, ((self, key, 0),), duration)


def _restore(kind: type[Algorithm], storage: Storage, arguments: tuple[Any, ...]) -> Algorithm:
    algorithm = kind.__new__(kind)
    Algorithm.__init__(algorithm, storage, *arguments)
    return algorithm
