"""A limiter's decisions, for prometheus_client or OpenTelemetry, under the server's names."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any, get_args

from tidegate._native import LIST_RULES
from tidegate.core.algorithms import Rule
from tidegate.core.runners import SYNC, run_sync
from tidegate.limiter import notes
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.default_store import next_app, open_default
from tidegate.limiter.observers import Decision, Outcome

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from prometheus_client.registry import CollectorRegistry

__all__ = ["opentelemetry", "prometheus"]

_BOUNDS = (5e-6, 25e-6, 1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.05, 0.25, 1.0)
_DECISIONS = "Requests that met a rule."
_SECONDS = "Time to decide a request, without any hold."


class _Counts:
    """Counters that an app's workers share: each is a key's usage in a store of their own.

    A counter starts again once a year, which Prometheus takes as it does a restart.
    """

    def __init__(self) -> None:
        self._storage, _ = open_default(next_app())
        self._rules: dict[str | None, Rule] = {}
        self._unsent_seconds = 0.0

    def _under(self, name: str | None) -> Rule:
        if name not in self._rules:
            self._rules[name] = Rule(self._storage, "1000000000000/366d fixed_window", name=name)
        return self._rules[name]

    def _read(self, name: str | None, key: str | int) -> int:
        return self._under(name).peek_sync(key).limits[0].used

    def add(self, decision: Decision) -> None:
        for name, _, outcome in decision.outcomes:
            self._under(name).acquire_sync(f"{outcome} {decision.result.degraded}")
        if decision.seconds is not None:
            self._under(None).acquire_sync(bisect_left(_BOUNDS, decision.seconds))
            whole, self._unsent_seconds = divmod(self._unsent_seconds + decision.seconds, 1e-4)
            self._under(None).acquire_sync("sum", int(whole))

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        labels = ["rule", "outcome", "degraded"]
        decisions = CounterMetricFamily("tidegate_decisions", _DECISIONS, labels=labels)
        names = sorted({row[0] for row in run_sync(notes.read(self._storage, LIST_RULES, SYNC))})
        for name, outcome, degraded in product(names, get_args(Outcome), (False, True)):
            count = self._read(name, f"{outcome} {degraded}")
            decisions.add_metric([name, outcome, str(degraded).lower()], count)
        yield decisions
        counts = accumulate(self._read(None, at) for at in range(len(_BOUNDS) + 1))
        buckets = list(zip([*(f"{bound:g}" for bound in _BOUNDS), "+Inf"], counts, strict=True))
        total = self._read(None, "sum") * 1e-4
        yield HistogramMetricFamily("tidegate_decision_seconds", _SECONDS, buckets, total)


def prometheus(*limiters: BaseLimiter, registry: "CollectorRegistry | None" = None) -> None:
    """Register one collector for the limiters. Any worker then reports the totals of all."""
    from prometheus_client import REGISTRY

    counts = _Counts()
    for limiter in _checked(limiters):
        limiter._observers.add(counts.add)
    (REGISTRY if registry is None else registry).register(counts)


def opentelemetry(*limiters: BaseLimiter, meter_provider: "MeterProvider | None" = None) -> None:
    """Record the limiters' decisions. Forked workers share a resource, so each adds its `pid`."""
    from opentelemetry.metrics import get_meter

    meter = get_meter("tidegate", meter_provider=meter_provider)
    decisions = meter.create_counter("tidegate_decisions_total", description=_DECISIONS)
    seconds = meter.create_histogram(
        "tidegate_decision_seconds", "s", _SECONDS, explicit_bucket_boundaries_advisory=_BOUNDS
    )

    def record(decision: Decision) -> None:
        worker = {"process.pid": os.getpid()}
        degraded = str(decision.result.degraded).lower()
        for name, _, outcome in decision.outcomes:
            decisions.add(1, {"rule": name, "outcome": outcome, "degraded": degraded, **worker})
        if decision.seconds is not None:
            seconds.record(decision.seconds, worker)

    for limiter in _checked(limiters):
        limiter._observers.add(record)


def _checked(limiters: tuple[BaseLimiter, ...]) -> tuple[BaseLimiter, ...]:
    if not limiters or not all(isinstance(limiter, BaseLimiter) for limiter in limiters):
        raise TypeError("give one or more Limiters")
    return limiters
