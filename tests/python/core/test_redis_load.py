"""What keeps load off Redis: calls that are joined, and denials that are repeated locally."""

import asyncio
import random
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import pytest

from tidegate import Rule, open_storage


def runs(server):
    stats = server.info("INFO", "commandstats")
    return sum(int(str(stats[name]).split(",")[0][6:]) for name in stats if "_eval" in name)


def push(rule, count):
    return [rule.acquire_sync("key") for _ in range(count)]


def test_the_calls_of_a_loop_are_joined_and_stay_exact(new_url, single):
    storage = open_storage(new_url("single"))
    texts = ["7/day", "7/366d sliding_window; 9/day", "7/day rolling_window", "7/2d; ban 1h"]
    rules = [Rule(storage, text) for text in texts]
    calls = [(rule, key) for rule in rules for key in range(16) for _ in range(9)]
    random.Random(18).shuffle(calls)

    async def main():
        await storage.initialize()
        before = runs(single)
        results = await asyncio.gather(*(rule.acquire(key) for rule, key in calls))
        assert runs(single) - before < len(calls) / 8
        return results

    seen = {}
    for call, result in zip(calls, asyncio.run(main()), strict=True):
        seen.setdefault(call, []).append((result.allowed, result.remaining, result.degraded))
    expected = [(left >= 0, max(left, 0), False) for left in range(6, -3, -1)]
    assert list(seen.values()) == [expected] * len(seen)


@pytest.mark.parametrize("rule", ["3/day", "3/day rolling_window; 9/hour", "3/day; ban 1h"])
def test_a_client_that_keeps_pushing_seldom_reaches_redis(new_url, single, rule):
    limiter = Rule(new_url("single"), rule)
    first = push(limiter, 20)[-1]
    before, began = runs(single), time.monotonic()
    results = push(limiter, 3000)
    assert runs(single) - before <= 3 + 15 * (time.monotonic() - began)
    assert not any(results)
    assert {(r.remaining, r.banned, r.degraded) for r in results} == {(0, first.banned, False)}
    assert 0 < first.retry_after - results[-1].retry_after < 60


@pytest.mark.parametrize("rule", ["3/day; 9 concurrent", "3/day; ban 1h after 200"])
def test_a_cap_or_a_ban_to_come_always_asks(new_url, single, rule):
    limiter, before = Rule(new_url("single"), rule), runs(single)
    for _ in range(50):
        with pytest.raises(Exception, match="exceeded"), limiter.hold_sync("key", 2):
            limiter.hold_sync("key", 2).__enter__()
    assert runs(single) - before >= 50


def test_a_reset_or_a_refund_shows(new_url):
    url = new_url("single")
    limiter = Rule(url, "3/day")
    push(limiter, 20)
    limiter.adjust_sync("key", -1)
    assert sum(map(bool, push(limiter, 20))) == 1
    Rule(open_storage(url), "3/day").reset_sync("key")
    assert sum(map(bool, push(limiter, 20))) == 3
    elsewhere = f"import tidegate; tidegate.Rule({url!r}, '3/day').reset_sync('key')"
    with subprocess.Popen([sys.executable, "-c", elsewhere]) as process:
        allowed = 0
        while process.poll() is None:
            allowed += sum(map(bool, push(limiter, 20)))
    time.sleep(0.1)
    assert allowed + sum(map(bool, push(limiter, 20))) == 3


def test_a_client_that_keeps_asking_is_allowed_as_soon_as_it_fits(new_url):
    limiter = Rule(new_url("single"), "1/40ms gcra")
    for _ in range(5):
        time.sleep(push(limiter, 30)[-1].retry_after)
        assert limiter.peek_sync("key").allowed <= limiter.acquire_sync("key").allowed


def test_joined_takes_sweep_lapsed_permits_and_count_none_of_them(new_url, single):
    url = new_url("single")
    rule, keys = Rule(url, "2 concurrent"), range(8)

    async def take_for_each(stack):
        await asyncio.gather(*(stack.enter_async_context(rule.hold(key)) for key in keys))

    async def main():
        async with AsyncExitStack() as stack:
            await take_for_each(stack)
            names = single.call("KEYS", url.partition("prefix=")[2] + "*")
            caps = [name for name in names if single.call("TYPE", name) == b"zset"]
            for name in caps:
                single.call("ZADD", name, 1, "lapsed")
            await take_for_each(stack)
            return [single.call("ZCARD", name) for name in caps]

    assert asyncio.run(main()) == [2] * len(keys)
