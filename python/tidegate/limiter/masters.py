"""Recognising the master process of the pre-fork server that this process is a worker of."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

# The modules that hold the `target` of the multiprocessing.Process that each server starts.
_WORKER_MODULES = {
    "uvicorn._subprocess": "uvicorn",
    "hypercorn.asyncio.run": "hypercorn",
    "hypercorn.trio.run": "hypercorn",
    "granian.server.mp": "granian",
}


class Master(NamedTuple):
    server: str
    pid: int


def find_master() -> Master | None:
    """None also in a master that loads the app before it forks, whose workers inherit the store."""
    return _uwsgi() or _gunicorn() or _multiprocessing()


def is_starting() -> bool:
    """Whether multiprocessing is still importing `__main__`, before it says what the child is."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def _uwsgi() -> Master | None:
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "masterpid"):
        return None
    # Without --master, the first worker forks the others.
    first_worker = os.getppid() if uwsgi.worker_id() > 1 else os.getpid()
    return Master("uWSGI", uwsgi.masterpid() or first_worker)


def _gunicorn() -> Master | None:
    arbiter = sys.modules.get("gunicorn.arbiter")
    if arbiter is None:
        return None
    # A worker never returns from the call that forked it.
    for frame in _frames():
        if frame.f_globals is vars(arbiter) and frame.f_code.co_name == "spawn_worker":
            return Master("gunicorn", frame.f_locals["self"].pid)
    return None


def _multiprocessing() -> Master | None:
    target = getattr(multiprocessing.current_process(), "_target", None)
    server = _WORKER_MODULES.get(getattr(target, "__module__", ""))
    parent = multiprocessing.parent_process()
    return Master(server, parent.pid) if server and parent and parent.pid else None


def _frames() -> Iterator[FrameType]:
    """Those of every thread and, under gevent, of the greenlets that started this one."""
    tops: list[FrameType | None] = list(sys._current_frames().values())
    greenlet = sys.modules["greenlet"].getcurrent() if "greenlet" in sys.modules else None
    while greenlet is not None:
        tops.append(greenlet.gr_frame)
        greenlet = greenlet.parent
    for frame in tops:
        while frame:
            yield frame
            frame = frame.f_back
