"""State in this process."""

from tidegate.core.storage.base import Clock, Storage


class MemoryStorage(Storage):
    """A table shared by this process's threads, of at most `max_memory` bytes.

    `clock` returns Unix seconds, and replaces the real clock in tests.
    """

    def __init__(self, *, clock: Clock | None = None, max_memory: int | None = None) -> None:
        super().__init__("memory://", clock, max_memory, None, False)
