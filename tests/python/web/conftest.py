import pytest

from tidegate import MemoryStorage

NOON = 1_800_000_000.0  # on the hour


class Clock:
    now = NOON

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def storage(clock):
    return MemoryStorage(clock=clock)
