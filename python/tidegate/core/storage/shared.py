"""State shared by the processes of one machine."""

import os
from urllib.parse import quote

from tidegate.core.storage.base import Clock, Storage


class SharedStorage(Storage):
    """A table in RAM under a name, or in a file if `name` is a Path or holds a slash.

    `max_memory` counts when the table is created. `clock` returns Unix seconds, and replaces the
    real clock in tests.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        clock: Clock | None = None,
        max_memory: int | None = None,
    ) -> None:
        if isinstance(name, str) and name.startswith("shared://"):
            url = name
        elif isinstance(name, str) and "/" not in name:
            url = f"shared://{quote(name)}"
        else:
            url = f"shared://{quote(os.fsencode(os.path.abspath(name)))}"
        super().__init__(url, clock, max_memory, None, False)
