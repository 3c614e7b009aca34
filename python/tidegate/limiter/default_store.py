"""The store of an app whose user has named none."""

import functools
import inspect
import itertools
import logging
import multiprocessing
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

from tidegate.core.storage import Clock, MemoryStorage, Storage, open_storage

CAN_SHARE = sys.platform == "linux"
# A module that makes more apps than this makes them on the fly, and their stores must not pile up.
_MOST_KEPT = 100

_apps_by_module: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class App(NamedTuple):
    """What tells an app from others, as the members of a tidegate_app do."""

    source: str
    identity: str
    role: str | None


def caller() -> FrameType:
    """Where the user's code has called this package."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tidegate."):
        frame = frame.f_back
    return frame


def next_app() -> App:
    """Counting by module gives the same answer in workers that import in different orders."""
    frame = caller()
    source = os.path.realpath(frame.f_code.co_filename) if CAN_SHARE else ""
    module = frame.f_globals.get("__name__", "").replace("__mp_main__", "__main__")
    number = next(_apps_by_module[module])
    # Not the directory's path, which containers that share /dev/shm may have in common.
    place = os.stat("/proc/self/cwd" if CAN_SHARE else "/")
    identity = ascii((source, place.st_dev, place.st_ino, number))
    role = ascii((module, os.path.basename(source), number))
    return App(source, identity, role if number < _MOST_KEPT else None)


def is_under_test() -> bool:
    """A server that a test starts inherits pytest's variables, but does not import it."""
    if "pytest" in sys.modules and "PYTEST_VERSION" in os.environ:
        return True
    return is_under_unittest()


def is_under_unittest() -> bool:
    """Many libraries import it, so only a test that is running shows that it is in use."""
    if (unittest := sys.modules.get("unittest")) is None:
        return False
    runs = unittest.TestSuite.run.__code__, unittest.TestCase.run.__code__
    stacks = map(walk_stack, sys._current_frames().values())
    return any(frame.f_code in runs for stack in stacks for frame, _ in stack)


def open_private(clock: Clock | None = None) -> Storage:
    return open_storage(
        "shared://private" if CAN_SHARE else "memory://", clock=clock, isolated=True
    )


def open_default(app: App) -> tuple[Storage, str]:
    """The store, and words for where that is and whom it covers."""
    if is_under_test():
        return open_private(), "a store of its own, since it is under test"
    if not CAN_SHARE:
        _warn_in_workers()
        return MemoryStorage(), f"memory://, for process {os.getpid()}"
    parent = multiprocessing.parent_process()
    members = app.identity, app.role, parent.pid if parent and parent.pid else 0
    storage = Storage(members, None, None, None, False)
    return storage, f"{storage.url}, for this user's processes that run {app.source} from here"


@functools.cache
def _warn_in_workers() -> None:
    def warn() -> None:
        logging.getLogger("tidegate").warning(
            "only Linux has a shared store, so each worker has its own allowance: use Redis"
        )

    if multiprocessing.parent_process() or os.getpgrp() not in (0, os.getpid()):
        warn()
    os.register_at_fork(after_in_child=warn)  # for a master that loads the app before it forks
