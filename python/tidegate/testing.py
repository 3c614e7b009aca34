"""Testing an app's limits, even if the app was made at import. pytest loads this as a plugin."""

import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self

from tidegate import _native
from tidegate.core.storage import Storage
from tidegate.core.types import Duration
from tidegate.limiter.default_store import open_private
from tidegate.limiter.stores import Rules


class Clock:
    """A clock that stands still until the test moves it. `now` is in Unix seconds.

    Inside `with Clock()`, every Limiter and algorithm keeps its time and uses an empty store, in
    place of the one that it was given. It also serves as any storage's `clock=`.
    """

    def __init__(self, start: datetime | float = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self.now = start.timestamp() if isinstance(start, datetime) else start

    def __call__(self) -> float:
        return self.now

    def advance(self, duration: Duration) -> None:
        self.now = round(self.now + _native.check_timeout(duration), 6)

    def __enter__(self) -> Self:
        stores: dict[object, Storage] = {}

        def substitute(storage: Storage) -> Storage:
            place = storage if storage._is_private else storage.url
            return stores.get(place) or stores.setdefault(place, open_private(self))

        self._outer = Rules.redirect(substitute)
        return self

    def __exit__(self, *exception: object) -> None:
        Rules.redirect(self._outer)


if "pytest" in sys.modules:
    import pytest

    def pytest_load_initial_conftests() -> None:
        os.environ.setdefault("PYTEST_VERSION", pytest.__version__)  # as pytest does from 8.2

    @pytest.fixture
    def tidegate_clock() -> Iterator[Clock]:
        """A clean start for every Limiter and algorithm, on a Clock that the test moves."""
        with Clock() as clock:
            yield clock
