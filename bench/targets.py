"""The figures that tidegate means to reach. A ratio is of throughput unless its unit says time."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal


@dataclass(frozen=True)
class Target:
    work: str
    side: Literal["at least", "at most"]
    bound: float
    unit: str

    def margin(self, values: Sequence[float]) -> float:
        """How far the median is on the right side of the bound."""
        excess = median(values) - self.bound
        return excess if self.side == "at least" else -excess

    def met(self, values: Sequence[float]) -> bool:
        return self.margin(values) >= 0


TARGETS = {
    "c-clock": Target("C, 1,000 keys", "at most", 0.9, "clock reads"),
    "c-folly": Target("C, 1,000 keys", "at least", 1.25, "x folly"),
    "c-governor": Target("C, 1,000 keys", "at least", 1.6, "x governor"),
    "c-million": Target("C, 1,000,000 keys", "at least", 2.2, "x the fastest peer"),
    "c-batch": Target("C, batches of 64 out of 1,000,000", "at least", 10, "x the fastest peer"),
    "c-several": Target("C, two limits or two items", "at most", 2.2, "x one limit's time"),
    "c-rolling": Target("C, a rolling window", "at most", 2.5, "x a token bucket's time"),
    "c-permit": Target("C, a permit taken and released", "at most", 4, "x a token bucket's time"),
    "c-variants": Target("C, a peek or a cost of 7", "at most", 1.3, "x a plain acquire's time"),
    "c-wait": Target("C, a wait that is not needed", "at most", 2, "x a plain acquire's time"),
    "c-threads": Target("C, two threads on separate keys", "at least", 1.7, "x one thread"),
    "c-shared": Target("C, shared store", "at most", 1.4, "x the memory store's time"),
    "c-tail": Target("99.99th percentile while keys arrive or expire", "at most", 50, "µs"),
    "memory-million": Target("Memory for 1,000,000 keys", "at most", 48, "MiB"),
    "memory-thousand": Target("Memory for 1,000 keys", "at most", 0.25, "MiB"),
    "memory-rolling": Target("Memory for 1,000,000 rolling keys", "at most", 96, "MiB"),
    "memory-records": Target("Memory for a full rolling key", "at most", 4.5, "KiB"),
    "python-async": Target("Python `await acquire`", "at least", 12, "x drogue"),
    "python-rolling": Target("Python, a rolling window", "at least", 15, "x limits"),
    "python-memory": Target("Python, a rolling window", "at most", 0.1, "x the memory of limits"),
    "python-sync": Target("Python `acquire_sync`", "at least", 10, "x the fastest peer"),
    "decorator": Target("A decorated function", "at least", 2, "x the fastest peer"),
    "coroutine": Target("A decorated coroutine", "at least", 3, "x aiolimiter"),
    "key-func": Target("A decorator with a `key_func`", "at most", 2, "x the time without"),
    "block": Target("`block=True` that need not wait", "at most", 2, "x a plain acquire's time"),
    "hold": Target("`hold` under a rate and a cap", "at least", 1.5, "x aiolimiter"),
    "fastapi": Target("What FastAPI's limit adds", "at most", 1 / 8, "x slowapi's"),
    "fastapi-plans": Target("The same with plans, keys and a cap", "at most", 1 / 3, "x slowapi's"),
    "flask": Target("What Flask's limit adds", "at most", 0.1, "x Flask-Limiter's"),
    "django": Target("What Django's limit adds", "at most", 0.25, "x django-ratelimit's"),
    "transport": Target("What a paced transport adds", "at most", 0.6, "x a mocked call's time"),
    "web": Target("A FastAPI route with the decorator", "at least", 0.93, "x its headers alone"),
    "web-slowapi": Target("A FastAPI route with the decorator", "at least", 1.4, "x slowapi"),
    "redis-trips": Target("Redis from C", "at most", 1, "round trips"),
    "redis-incr": Target("Redis from C", "at most", 1.6, "x the time of `INCR`"),
    "redis-batch": Target("Redis from C, batches of 64", "at most", 1, "round trips"),
    "redis-load": Target("One Redis primary, batches of 64", "at least", 3, "x `INCR`"),
    "redis-tasks": Target("Redis from Python, 64 tasks", "at least", 7, "x limits"),
    "redis-denied-client": Target(
        "A client that keeps pushing", "at most", 1, "% of calls reach Redis"
    ),
    "redis-python": Target("Redis from Python", "at least", 1.7, "x limits"),
    "redis-rules": Target("Redis's own time, two limits", "at most", 1.45, "x one limit's"),
    "redis-batched": Target("The same in batches", "at most", 2.2, "x one limit's"),
    "redis-rolling": Target(
        "A rolling window and a ban, in batches", "at most", 3.5, "x one limit's"
    ),
    "redis-plan": Target(
        "Python tasks under a rate, a quota and a cap", "at least", 2.5, "x limits"
    ),
    "nginx": Target(
        "nginx with the module", "at least", 0.95, "x `limit_req` with the same headers"
    ),
    "serve": Target("`serve`, asked directly", "at least", 0.8, "x nginx `limit_req`"),
    "nginx-redis": Target("nginx on Redis", "at least", 0.55, "x bare nginx"),
    "nginx-cap": Target("nginx on Redis, with a cap", "at least", 0.3, "x bare nginx"),
    "serve-redis": Target("`serve` on Redis", "at least", 0.55, "x its speed on a local store"),
    "policy": Target("A policy of 1,000 rules", "at least", 0.9, "x one rule"),
    "envoy-local": Target("Envoy's service", "at least", 0.6, "x a server of fixed bytes"),
    "envoy-redis": Target(
        "Envoy's service on Redis", "at least", 0.35, "x a server of fixed bytes"
    ),
    "replay-rate": Target("`replay`, a Combined log", "at least", 3, "million lines a second"),
    "replay-lines": Target("`replay`, other lines", "at least", 1.5, "million lines a second"),
    "replay-json": Target("`replay`, JSON", "at least", 0.5, "million lines a second"),
    "replay-growth": Target("`replay`, ten times the lines", "at most", 12, "x the time"),
    "startup": Target("`tidegate acquire`, start to exit", "at most", 3, "x the time of `true`"),
}
