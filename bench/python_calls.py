"""Python's calls beside drogue, limits, throttled-py and pyrate-limiter, over 1,000 keys.

Every contestant starts each round empty, with a limit that admits all of the round's calls.
"""

import asyncio
import hashlib
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import drogue.core.algorithms
import drogue.core.storage.memory
import hiredis
import limits
import limits.aio
import pyrate_limiter
import throttled

import harness
import tidegate

sys.path.append(str(harness.ROOT / "tests"))
from support.redis_servers import Server

KEYS = [f"user-{number:08}" for number in range(1000)]
LIMIT, WINDOW = 1000, 3600
CLASSES = {
    "token_bucket": "TokenBucketAlgorithm",
    "leaky_bucket": "LeakyBucketAlgorithm",
    "gcra": "GCRAAlgorithm",
    "fixed_window": "FixedWindowAlgorithm",
    "sliding_window": "SlidingWindowAlgorithm",
}
OUR_CALLS, THEIR_CALLS = KEYS * 200, KEYS * 20
TASKS = 64
SKETCH = "a sketch that decides nothing"

Times = dict[str, list[float]]


def timed(name: str, keys: list[str], count_admitted: Callable[[], int]) -> float:
    began = time.perf_counter_ns()
    admitted = count_admitted()
    elapsed = time.perf_counter_ns() - began
    harness.check_admitted(name, admitted, len(keys), len(keys))
    return elapsed / len(keys)


def ours(algorithm: str, storage: tidegate.Storage | str) -> Any:
    burst = LIMIT if algorithm == "gcra" else None
    return getattr(tidegate, CLASSES[algorithm])(storage, LIMIT, WINDOW, burst=burst)


def time_awaits(name: str, keys: list[str], limiter: Any) -> float:
    async def run() -> int:
        admitted = 0
        for key in keys:
            admitted += (await limiter.acquire(key)).allowed
        return admitted

    with asyncio.Runner() as runner:
        runner.get_loop()
        return timed(name, keys, lambda: runner.run(run()))


def time_ours_async(algorithm: str) -> float:
    return time_awaits("tidegate", THEIR_CALLS, ours(algorithm, "memory://"))


def time_drogue(algorithm: str) -> float:
    kind = getattr(drogue.core.algorithms, CLASSES[algorithm])
    limiter = kind(drogue.core.storage.memory.MemoryStorage(), LIMIT, WINDOW)
    return time_awaits("drogue", THEIR_CALLS, limiter)


def time_ours(algorithm: str, keys: list[str], url: Callable[[], str]) -> float:
    limiter = ours(algorithm, url())
    limiter.peek_sync("connect")

    def run() -> int:
        admitted = 0
        for key in keys:
            admitted += limiter.acquire_sync(key).allowed
        return admitted

    figure = timed("tidegate", keys, run)
    harness.check_admitted("on_failure", limiter.storage.stats()["degraded"], 0, 0)
    return figure


def time_limits(strategy: str, keys: list[str], url: str) -> float:
    limiter = limits.strategies.STRATEGIES[strategy](limits.storage.storage_from_string(url))
    item = limits.RateLimitItemPerSecond(LIMIT, WINDOW, namespace=uuid.uuid4().hex[:8])
    limiter.hit(item, "connect")

    def run() -> int:
        admitted = 0
        for key in keys:
            admitted += limiter.hit(item, key)
        return admitted

    return timed("limits", keys, run)


def time_throttled(algorithm: str) -> float:
    store = throttled.MemoryStore(options={"MAX_SIZE": 4 * len(KEYS)})
    quota = throttled.per_hour(LIMIT, burst=LIMIT)
    limiter = throttled.Throttled(using=algorithm, quota=quota, store=store)

    def run() -> int:
        admitted = 0
        for key in THEIR_CALLS:
            admitted += not limiter.limit(key).limited
        return admitted

    return timed("throttled-py", THEIR_CALLS, run)


class BucketPerKey(pyrate_limiter.BucketFactory):
    """pyrate-limiter keeps keys apart only through a factory like this."""

    def __init__(self) -> None:
        rates = [pyrate_limiter.Rate(LIMIT, WINDOW * 1000)]
        self.clock = pyrate_limiter.MonotonicClock()
        self.buckets = {
            key: pyrate_limiter.StateBucket(rates, algorithm=pyrate_limiter.TokenBucket())
            for key in KEYS
        }

    def wrap_item(self, name: str, weight: int = 1) -> pyrate_limiter.RateItem:
        return pyrate_limiter.RateItem(name, self.clock.now(), weight)

    def get(self, item: pyrate_limiter.RateItem) -> pyrate_limiter.AbstractBucket:
        return self.buckets[item.name]


def time_pyrate() -> float:
    limiter = pyrate_limiter.Limiter(BucketPerKey())

    def run() -> int:
        admitted = 0
        for key in THEIR_CALLS:
            admitted += limiter.try_acquire(key, blocking=False) is True
        return admitted

    return timed("pyrate-limiter", THEIR_CALLS, run)


def score_against_fastest_peer(target: str, times: Times, form: str = "") -> None:
    peers = [
        samples for name, samples in times.items() if not name.startswith(("tidegate", SKETCH))
    ]
    fastest = min(peers, key=statistics.median)
    for algorithm in CLASSES:
        ratio = harness.ratio(fastest, times[f"tidegate {algorithm}"])
        harness.score(target, algorithm + form, ratio)


def compare_async() -> None:
    contestants = {}
    for algorithm in CLASSES:
        contestants[f"tidegate {algorithm}"] = partial(time_ours_async, algorithm)
        contestants[f"drogue {algorithm}"] = partial(time_drogue, algorithm)
    times = harness.interleave(contestants)
    harness.figures("Python `await acquire`, 1,000 keys", "ns", times)
    for algorithm in CLASSES:
        ratio = harness.ratio(times[f"drogue {algorithm}"], times[f"tidegate {algorithm}"])
        harness.score("python-async", algorithm, ratio)


def with_limits(keys: list[str], our_keys: list[str], url: str, our_url: Callable[[], str]) -> Any:
    contestants = {f"tidegate {a}": partial(time_ours, a, our_keys, our_url) for a in CLASSES}
    for strategy in limits.strategies.STRATEGIES:
        contestants[f"limits {strategy}"] = partial(time_limits, strategy, keys, url)
    return contestants


def compare_sync() -> None:
    contestants = with_limits(THEIR_CALLS, OUR_CALLS, "memory://", lambda: "memory://")
    for algorithm in throttled.RateLimiterType.choice():
        contestants[f"throttled-py {algorithm}"] = partial(time_throttled, algorithm)
    contestants["pyrate-limiter token_bucket"] = time_pyrate
    times = harness.interleave(contestants)
    harness.figures("Python `acquire_sync`, 1,000 keys", "ns", times)
    score_against_fastest_peer("python-sync", times)


def resident_after(fill: str) -> float:
    """KiB that a new process gains by 20 keys at the full 10,000 an hour."""
    program = f"""import limits, re, tidegate
def resident():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
{fill}
before = resident()
assert all(hit(str(key)) for _ in range(10_000) for key in range(20))
print(resident() - before)"""
    return float(subprocess.check_output([sys.executable, "-c", program]))


def compare_rolling() -> None:
    def time_rolling() -> float:
        limiter = tidegate.RollingWindowAlgorithm("memory://", LIMIT, WINDOW)
        return timed(
            "tidegate", THEIR_CALLS, lambda: sum(map(bool, map(limiter.acquire_sync, THEIR_CALLS)))
        )

    theirs = partial(time_limits, "moving-window", THEIR_CALLS, "memory://")
    times = harness.interleave({"tidegate": time_rolling, "limits": theirs})
    harness.figures("Python, a rolling window, 1,000 keys", "ns", times)
    harness.score(
        "python-rolling", "rolling_window", harness.ratio(times["limits"], times["tidegate"])
    )
    fills = {
        "tidegate": "hit = tidegate.Rule('memory://', '10000/hour rolling_window').acquire_sync",
        "limits": "store = limits.storage.MemoryStorage()\n"
        "window = limits.strategies.MovingWindowRateLimiter(store)\n"
        "item = limits.parse('10000/hour'); hit = lambda key: window.hit(item, key)",
    }
    sizes = harness.interleave(
        {name: partial(resident_after, fill) for name, fill in fills.items()}
    )
    harness.figures("Python, memory for 20 full keys at 10000/hour", "KiB", sizes)
    harness.score(
        "python-memory", "rolling_window", harness.ratio(sizes["tidegate"], sizes["limits"])
    )


def time_tasks(name: str, acquire: Callable[[str], Awaitable[object]]) -> float:
    async def work(first: int) -> int:
        return sum([bool(await acquire(key)) for key in THEIR_CALLS[first::TASKS]])

    async def run() -> int:
        return sum(await asyncio.gather(*map(work, range(TASKS))))

    async def connect() -> None:
        await asyncio.gather(*(acquire(f"connect-{number}") for number in range(TASKS)))

    with asyncio.Runner() as runner:
        runner.run(connect())
        return timed(name, THEIR_CALLS, lambda: runner.run(run()))


def time_limits_tasks(url: str) -> float:
    storage = limits.aio.storage.RedisStorage(
        f"async+{url}", implementation="redispy", max_connections=TASKS
    )
    item = limits.RateLimitItemPerSecond(LIMIT, WINDOW, namespace=uuid.uuid4().hex[:8])
    return time_tasks(
        "limits", partial(limits.aio.strategies.FixedWindowRateLimiter(storage).hit, item)
    )


def time_our_tasks(url: str) -> float:
    limiter = ours("token_bucket", url)
    figure = time_tasks("tidegate", limiter.acquire)
    harness.check_admitted("on_failure", limiter.storage.stats()["degraded"], 0, 0)
    return figure


def time_our_plans(url: str) -> float:
    rule = tidegate.Rule(url, f"{LIMIT}/hour; 1000000/month; 100 concurrent", name="plan")

    async def hold(key: str) -> bool:
        async with rule.hold(key):
            return True

    figure = time_tasks("tidegate", hold)
    harness.check_admitted("on_failure", rule.storage.stats()["degraded"], 0, 0)
    return figure


def share_reaching(server: Server, url: str) -> float:
    """The percentage of a second's 10,000 calls, past a limit of 10 a second."""
    limiter = tidegate.Rule(url, "10/second")
    before, began, admitted = int(server.info()["total_reads_processed"]), time.monotonic(), 0
    for number in range(10_000):
        while time.monotonic() < began + number / 10_000:
            pass
        admitted += limiter.acquire_sync("key").allowed
    harness.check_admitted("tidegate", admitted, 18, 10 + 10 * (time.monotonic() - began))
    return (int(server.info()["total_reads_processed"]) - before) / 100


def time_ours_awaited(algorithm: str, url: Callable[[], str]) -> float:
    limiter = ours(algorithm, url())
    figure = time_awaits("tidegate", KEYS, limiter)
    harness.check_admitted("on_failure", limiter.storage.stats()["degraded"], 0, 0)
    return figure


def time_limits_awaited(url: str) -> float:
    """Its fastest strategy, on the same client library."""
    storage = limits.aio.storage.RedisStorage(f"async+{url}", implementation="redispy")
    limiter = limits.aio.strategies.FixedWindowRateLimiter(storage)
    item = limits.RateLimitItemPerSecond(LIMIT, WINDOW, namespace=uuid.uuid4().hex[:8])

    async def run() -> int:
        return sum([await limiter.hit(item, key) for key in KEYS])

    with asyncio.Runner() as runner:
        runner.get_loop()
        return timed("limits", KEYS, lambda: runner.run(run()))


def time_sketch(server: Server, is_awaited: bool) -> float:
    """Sends ready bytes for a script that only does what any decision must: it reads the clock and
    a key, and writes the key."""
    script = (
        "redis.call('TIME') redis.call('MGET', KEYS[1]) "
        "redis.call('SET', KEYS[1], ARGV[1], 'PX', '60000') return 1"
    )
    sha = hashlib.sha1(script.encode()).hexdigest()
    server.call("SCRIPT", "LOAD", script)
    commands = [hiredis.pack_command(("EVALSHA", sha, 1, key, bytes(24))) for key in KEYS]

    async def run() -> int:
        reader, writer = await asyncio.open_connection(sock=connection)
        admitted = 0
        for command in commands:
            writer.write(command)
            admitted += await reader.read(64) == b":1\r\n"
        writer.close()
        return admitted

    def run_sync() -> int:
        return sum(connection.send(each) and connection.recv(64) == b":1\r\n" for each in commands)

    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        return timed(SKETCH, KEYS, (lambda: asyncio.run(run())) if is_awaited else run_sync)


def compare_redis() -> None:
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:

        def empty() -> str:
            return f"{server.url}?prefix={uuid.uuid4().hex[:8]}:"

        contestants = with_limits(KEYS, KEYS, server.url, empty)
        times = harness.interleave(contestants | {SKETCH: partial(time_sketch, server, False)})
        harness.figures("Python `acquire_sync` on local Redis, 1,000 keys", "ns", times)
        score_against_fastest_peer("redis-python", times)

        contestants = {f"tidegate {a}": partial(time_ours_awaited, a, empty) for a in CLASSES}
        contestants["limits fixed-window"] = partial(time_limits_awaited, server.url)
        contestants[SKETCH] = partial(time_sketch, server, True)
        times = harness.interleave(contestants)
        harness.figures("Python `await acquire` on local Redis, 1,000 keys", "ns", times)
        score_against_fastest_peer("redis-python", times, ", awaited")

        crowds = {
            "tidegate": lambda: time_our_tasks(empty()),
            "tidegate, a rate, a quota and a cap": lambda: time_our_plans(empty()),
            "limits": partial(time_limits_tasks, server.url),
        }
        times = harness.interleave(crowds)
        harness.figures(f"Python on local Redis, {TASKS} tasks at once", "ns", times)
        harness.score(
            "redis-tasks", "token_bucket", harness.ratio(times["limits"], times["tidegate"])
        )
        planned = times["tidegate, a rate, a quota and a cap"]
        harness.score("redis-plan", "hold", harness.ratio(times["limits"], planned))
        shares = [share_reaching(server, empty()) for _ in range(harness.ROUNDS)]
        harness.score("redis-denied-client", "token_bucket", shares)


if __name__ == "__main__":
    parts = {
        "async": compare_async,
        "sync": compare_sync,
        "rolling": compare_rolling,
        "redis": compare_redis,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
