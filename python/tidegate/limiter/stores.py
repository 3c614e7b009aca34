"""Which store a limiter uses, and the rules that it has opened there."""

from __future__ import annotations

import functools
import logging
import os
import threading
from collections.abc import Hashable
from typing import Any, ClassVar
from weakref import WeakSet

from tidegate._native import BY_ADDRESS
from tidegate.core.base_algorithm import Algorithm, Substitute
from tidegate.core.errors import SetupError
from tidegate.core.storage import Storage, as_storage
from tidegate.core.types import Charge, Description, Key
from tidegate.limiter.default_store import (
    App,
    is_under_test,
    is_under_unittest,
    open_default,
    open_private,
)
from tidegate.limiter.observers import Observers
from tidegate.limiter.options import Limit

_CACHED_RULES = 4096
_LOGGERS = ("tidegate", "uvicorn.error", "gunicorn.error", "hypercorn.error")


def choose_store(storage: Storage | str | None) -> Storage | str | None:
    """None stands for the default store."""
    if storage is not None and not isinstance(storage, Storage | str):
        raise TypeError(f"storage must be a Storage or a URL, not {type(storage).__name__}")
    return (os.environ.get("TIDEGATE_STORE") or None) if storage is None else storage


def check_store_lasts(rule: object, kinds: tuple[str, ...]) -> None:
    """For a rule on the default store."""
    if "calendar" in kinds:
        refuse_default_store(f"{rule!r} has a calendar quota, which a restart would erase")


def refuse_default_store(reason: str) -> None:
    if not (Algorithm._substitute or is_under_test()):
        raise SetupError(
            f"{reason} from the default store: name a store with storage= or TIDEGATE_STORE, "
            "such as shared:///var/lib/app/limits or redis://localhost"
        )


class Rules:
    """One app's store, and the rules that have been opened on it."""

    _all: ClassVar[WeakSet[Rules]] = WeakSet()

    def __init__(self, chosen: Storage | str | None, app: App, observers: Observers) -> None:
        self.chosen, self.app, self.observers = chosen, app, observers
        self._opened = functools.lru_cache(_CACHED_RULES)(self._open_rule)
        self.get = functools.lru_cache(_CACHED_RULES)(self._rule_for)
        self.constant_charges = functools.lru_cache(_CACHED_RULES)(self._constant_charges)
        self.routes: dict[Hashable, Any] = {}
        """What a web app has learnt of its routes, with their charges."""
        self._lock = threading.Lock()
        self._storage, covered = self._open_store()
        self._storage._advertise(os.fsencode(f"Python, in {app.source}"))
        self._used = False
        Rules._all.add(self)
        # A server sets up its own logger, and seldom the root one.
        loggers = [logging.getLogger(name) for name in _LOGGERS]
        logger = next((each for each in loggers if each.hasHandlers()), loggers[0])
        logger.info("tidegate keeps its limits in %s", covered)

    @staticmethod
    def redirect(substitute: Substitute) -> Substitute:
        """Move every app and algorithm to the substitute for its store. Returns the one before."""
        for rules in list(Rules._all):
            vars(rules).pop("storage", None)
            rules._opened.cache_clear()
            rules.get.cache_clear()
            rules.constant_charges.cache_clear()
            rules.routes.clear()
            rules.observers.reset_guards()
        return Algorithm._redirect(substitute)

    @functools.cached_property
    def storage(self) -> Storage:
        if substitute := Algorithm._substitute:
            return substitute(self._storage)
        with self._lock:
            # That runner may start, or fork, after the app is made.
            if not self._used and self.chosen is None and is_under_unittest():
                self._storage, _ = self._open_store()
            self._used = True
            return self._storage

    def _rule_for(self, limit: Limit, text: str) -> Algorithm:
        rule = self._opened(
            limit.state_name, text, limit.spec.algorithm, limit.generic, limit.description
        )
        if not limit.spec.name:
            limit.check_quota_is_named(text, rule._kinds)
        return rule

    def _constant_charges(self, limits: tuple[Limit, ...]) -> tuple[Charge, ...] | None:
        """What the limits ask of every call, or None if that must be worked out for each."""
        if not all(limit.is_constant for limit in limits):
            return None
        return tuple(self.charge_for(limit, None, BY_ADDRESS) for limit in limits)

    def charge_for(self, limit: Limit, key: Key | None, kind: int) -> Charge:
        """For a limit that varies only in its key. A key of None is the one given with the call."""
        rule, cost = limit.spec.rule, limit.spec.cost
        assert isinstance(rule, str) and isinstance(cost, int)
        return self.get(limit, rule), key, cost, limit.spec.packed(kind), limit

    def clear(self) -> None:
        if self.chosen and not Algorithm._substitute and not _is_memory(self.storage):
            raise ValueError(
                f"reset_all empties only a default or memory store, not {self.storage.url}"
            )
        self.storage._clear()

    def _open_store(self) -> tuple[Storage, str]:
        if self.chosen is None:
            return open_default(self.app)
        storage = as_storage(self.chosen)
        if storage.remote:
            storage = storage.with_fallback(open_private()) if is_under_test() else storage
            return storage, f"{storage.url}, for all its clients"
        covered = "this process" if _is_memory(storage) else "all who open it"
        return storage, f"{storage.url}, for {covered}"

    def _open_rule(
        self, name: str, text: str, algorithm: str, generic: bool, description: Description
    ) -> Algorithm:
        rule = Algorithm(self.storage, text, algorithm, name, generic, description)
        if self.chosen is None:
            check_store_lasts(text, rule._kinds)
        return rule


def _is_memory(storage: Storage) -> bool:
    return storage.url.lower().startswith("memory:")
