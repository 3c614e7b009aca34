"""A limiter's decisions, for prometheus_client or OpenTelemetry, under the server's names."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from tidegate.core.errors import SetupError
from tidegate.core.storage import MemoryStorage, Storage
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.default_store import next_app, open_default
from tidegate.limiter.observers import Decision, Outcome

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from prometheus_client.registry import CollectorRegistry

__all__ = ["opentelemetry", "prometheus"]

_BOUNDS = (5e-6, 25e-6, 1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.05, 0.25, 1.0)
_OUTCOMES = {outcome: number for number, outcome in enumerate(get_args(Outcome))}


def _storages(limiters: Iterable[BaseLimiter]) -> tuple[Storage, ...]:
    storages = set()
    for limiter in limiters:
        with suppress(SetupError):  # it has no app yet
            storages.add(limiter.storage)
    return tuple(storages)


class _Collector:
    """The library counts, in a store that an app's workers share."""

    def __init__(self, limiters: Iterable[BaseLimiter]) -> None:
        self._limiters = limiters
        self._counters, _ = open_default(next_app())

    def add(self, decision: Decision) -> None:
        for name, _, outcome in decision.outcomes:
            self._counters._count_decision(name, _OUTCOMES[outcome], decision.result.degraded)
        if not decision.is_shadow:
            self._counters._count_result(decision.result, decision.seconds)

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> Iterable[Any]:
        from prometheus_client.parser import text_string_to_metric_families

        return text_string_to_metric_families(
            self._counters._format_metrics(_storages(self._limiters))
        )


def prometheus(*limiters: BaseLimiter, registry: "CollectorRegistry | None" = None) -> None:
    """Register one collector for the limiters. Any worker then reports the totals of all."""
    from prometheus_client import REGISTRY

    collector = _Collector(limiters)
    for limiter in _checked(limiters):
        limiter._observers.add(collector.add)
    (REGISTRY if registry is None else registry).register(collector)


def opentelemetry(*limiters: BaseLimiter, meter_provider: "MeterProvider | None" = None) -> None:
    """Record the limiters' decisions. Forked workers share a resource, so each adds its `pid`."""
    from opentelemetry.metrics import Observation, get_meter

    meter = get_meter("tidegate", meter_provider=meter_provider)
    no_counts = MemoryStorage()
    helps = dict(re.findall(r"# HELP (\S+) (.*)", no_counts._format_metrics(())))
    name = "tidegate_decisions_total"
    decisions = meter.create_counter(name, description=helps[name])
    name = "tidegate_decision_seconds"
    seconds = meter.create_histogram(
        name, "s", helps[name], explicit_bucket_boundaries_advisory=_BOUNDS
    )

    def observe(name: str, _options: object) -> Iterator[Observation]:
        for value in re.findall(rf"\n{name} (\d+)", no_counts._format_metrics(_storages(limiters))):
            yield Observation(int(value), {"process.pid": os.getpid()})

    def record(decision: Decision) -> None:
        worker = {"process.pid": os.getpid()}
        degraded = str(decision.result.degraded).lower()
        for name, _, outcome in decision.outcomes:
            decisions.add(1, {"rule": name, "outcome": outcome, "degraded": degraded, **worker})
        if decision.seconds is not None:
            seconds.record(decision.seconds, worker)

    for limiter in _checked(limiters):
        limiter._observers.add(record)
    for name, description in helps.items():
        if name.startswith(("tidegate_store", "tidegate_journal")):
            callbacks = [partial(observe, name)]
            if name.endswith("_total"):
                meter.create_observable_counter(name, callbacks, description=description)
            else:
                meter.create_observable_gauge(name, callbacks, description=description)


def _checked(limiters: tuple[BaseLimiter, ...]) -> tuple[BaseLimiter, ...]:
    if not limiters or not all(isinstance(limiter, BaseLimiter) for limiter in limiters):
        raise TypeError("give one or more Limiters")
    return limiters
