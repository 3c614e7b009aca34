"""Which store a limiter uses, and the default one that a server's workers share."""

from __future__ import annotations

import functools
import hashlib
import itertools
import logging
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator

from tidegate.core.algorithms import AlgorithmType, Rule
from tidegate.core.storage import MemoryStorage, Storage, as_storage, open_storage
from tidegate.limiter import masters, worker_files
from tidegate.limiter.wrapping import users_frame

_CAN_SHARE = sys.platform == "linux"
_CACHED_RULES = 4096
_LOGGERS = ("tidegate", "uvicorn.error", "gunicorn.error", "hypercorn.error", "_granian")

_apps_by_origin: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class StoreChoice:
    """What was asked for, and by which source file."""

    def __init__(self, storage: Storage | str | None) -> None:
        if storage is not None and not isinstance(storage, Storage | str):
            raise TypeError(f"storage must be a Storage or a URL, not {type(storage).__name__}")
        self.storage = (os.environ.get("TIDEGATE_STORE") or None) if storage is None else storage
        self._origin = os.path.abspath(users_frame().f_code.co_filename)

    def next_app(self) -> str:
        """A label that is the same in every worker, as all run the same code, and in no other app.

        Counting by source file keeps it so when workers import modules in different orders.
        """
        digest = hashlib.sha256(os.fsencode(self._origin)).hexdigest()[:12]
        return f"{digest}-{next(_apps_by_origin[self._origin])}"


class Rules:
    """One app's store, and the rules that have been opened on it."""

    def __init__(self, choice: StoreChoice) -> None:
        self._chosen = choice.storage
        self._app = choice.next_app()
        self._storage: Storage | None = None
        self._lock = threading.Lock()
        self.get = functools.lru_cache(_CACHED_RULES)(self._open_rule)
        if masters.is_starting():
            os.register_at_fork(before=self.open)
        else:
            self.open()

    @property
    def storage(self) -> Storage:
        return self._storage or self.open()

    def open(self) -> Storage:
        with self._lock:
            if self._storage is None:
                self._storage, covered = self._open_store()
                # A server sets up its own logger, and seldom the root one.
                loggers = [logging.getLogger(name) for name in _LOGGERS]
                logger = next((each for each in loggers if each.hasHandlers()), loggers[0])
                logger.info("tidegate keeps its limits in %s", covered)
            return self._storage

    def _open_store(self) -> tuple[Storage, str]:
        if self._chosen is None:
            return _open_default(self._app)
        storage = as_storage(self._chosen)
        if storage.remote:
            local, covered = _open_default(self._app)
            storage = storage.with_fallback(local)
            return storage, f"{storage.url}, for all its clients; during an outage, in {covered}"
        private = storage.url.lower().startswith("memory:")
        return storage, f"{storage.url}, for {'this process' if private else 'all who open it'}"

    def _open_rule(self, name: str, text: str, algorithm: AlgorithmType | str) -> Rule:
        return Rule(self.storage, text, algorithm=algorithm, name=name)


def _open_default(app: str) -> tuple[Storage, str]:
    if not _CAN_SHARE:
        _warn_in_workers()
        return MemoryStorage(), f"memory://, for process {os.getpid()}"
    master = masters.find_master()
    if master:
        storage = worker_files.open_for(master.pid, app)
        return storage, f"{storage.url}, for all workers of {master.server} (PID {master.pid})"
    storage = open_storage("shared://default", isolated=True)
    return storage, f"shared memory, for process {os.getpid()} and those that it forks"


@functools.cache
def _warn_in_workers() -> None:
    def warn() -> None:
        if master := masters.find_master():
            logging.getLogger("tidegate").warning(
                "only Linux has a shared store, so each %s worker has its own allowance: use Redis",
                master.server,
            )

    warn()
    os.register_at_fork(after_in_child=warn)  # for a master that loads the app before it forks
