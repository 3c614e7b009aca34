"""Decorated functions, `hold` and blocking calls, beside ratelimit, aiolimiter and throttled-py.

Each time includes the call of an empty function. Every contestant raises or waits if it denies, and
the calls that ran are counted.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiolimiter
import ratelimit
import throttled

import harness
import sketches
import tidegate

MANY = 10**9
RULE = f"{MANY}/hour"
KEYS = [f"user-{number:08}" for number in range(1000)] * 30
ROUNDS = 3 * harness.ROUNDS


def time_calls(function: Callable[[str], object]) -> float:
    ran, began = 0, time.perf_counter_ns()
    for key in KEYS:
        if function(key):
            ran += 1
    elapsed = time.perf_counter_ns() - began
    harness.check_admitted(repr(function), ran, len(KEYS), len(KEYS))
    return elapsed / ran


def time_awaits(function: Callable[[str], Awaitable[object]], runner: asyncio.Runner) -> float:
    async def run() -> float:
        ran, began = 0, time.perf_counter_ns()
        for key in KEYS:
            if await function(key):
                ran += 1
        elapsed = time.perf_counter_ns() - began
        harness.check_admitted(repr(function), ran, len(KEYS), len(KEYS))
        return elapsed / ran

    return runner.run(run())


def race(work: str, timer: Callable[[Any], float], functions: dict[str, Any]) -> list[list[float]]:
    times = harness.interleave({n: partial(timer, each) for n, each in functions.items()}, ROUNDS)
    harness.figures(work, "ns", times)
    return list(times.values())


def compare_functions(limiter: tidegate.Limiter, rule: tidegate.Rule) -> None:
    def work(key: str) -> bool:
        return True

    ours, keyed, _, *peers = race(
        "A decorated function",
        time_calls,
        {
            "tidegate": limiter.limit(RULE)(work),
            "tidegate with a key_func": limiter.limit(RULE, key_func=lambda key: key)(work),
            sketches.NAME: sketches.decorate(work),
            "ratelimit": ratelimit.limits(MANY, 3600)(work),
            "throttled-py": throttled.Throttled("key", quota=throttled.per_hour(MANY))(work),
        },
    )
    harness.score("decorator", "a function", harness.ratio(min(peers, key=sum), ours))
    harness.score("key-func", "a function", harness.ratio(keyed, ours))
    plain, blocking = race(
        "`acquire_sync` that need not wait",
        time_calls,
        {
            "tidegate": lambda key: rule.acquire_sync(key),
            "tidegate with block=True": lambda key: rule.acquire_sync(key, block=True),
        },
    )
    harness.score("block", "acquire_sync", harness.ratio(blocking, plain))


def compare_coroutines(limiter: tidegate.Limiter, rule: tidegate.Rule) -> None:
    theirs = aiolimiter.AsyncLimiter(MANY, 3600)
    capped = tidegate.Rule(rule.storage, f"{RULE}; 8 concurrent")

    async def work(key: str) -> bool:
        return True

    async def their_work(key: str) -> bool:
        async with theirs:
            return True

    async def held_work(key: str) -> bool:
        async with capped.hold(key):
            return True

    async def sketched_hold(key: str) -> bool:
        async with sketches.Hold(key):
            return True

    with asyncio.Runner() as runner:
        ours, keyed, held, *_, peer = race(
            "A limited coroutine",
            partial(time_awaits, runner=runner),
            {
                "tidegate": limiter.limit(RULE)(work),
                "tidegate with a key_func": limiter.limit(RULE, key_func=lambda key: key)(work),
                "tidegate's hold, with a cap": held_work,
                sketches.NAME: sketches.decorate_async(work),
                f"{sketches.DECIDING}, for hold": sketched_hold,
                "aiolimiter": their_work,
            },
        )
        harness.score("coroutine", "a coroutine", harness.ratio(peer, ours))
        harness.score("key-func", "a coroutine", harness.ratio(keyed, ours))
        harness.score("hold", "hold", harness.ratio(peer, held))
        plain, blocking = race(
            "`await acquire` that need not wait",
            partial(time_awaits, runner=runner),
            {
                "tidegate": lambda key: rule.acquire(key),
                "tidegate with block=True": lambda key: rule.acquire(key, block=True),
            },
        )
        harness.score("block", "await acquire", harness.ratio(blocking, plain))


def main() -> None:
    limiter, rule = tidegate.Limiter(storage="memory://"), tidegate.Rule("memory://", RULE)
    compare_functions(limiter, rule)
    compare_coroutines(limiter, rule)


if __name__ == "__main__":
    main()
