"""Calls leave nothing behind, on Python's heap or on the C library's."""

import asyncio
import contextlib
import gc
import os
import pickle
import sys
import weakref
from pathlib import Path

import pytest

from tidegate import Limiter, MemoryStorage, RateLimitExceeded, Rule, acquire_all_sync, open_storage
from tidegate._native import Networks, find_client


def usage():
    sys._clear_type_cache()  # it keeps up to 4,096 names that C code, such as pickle's, looked up
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return sys.getallocatedblocks(), pages * os.sysconf("SC_PAGESIZE")


def assert_no_leak(work, calls):
    work(calls // 10)
    blocks, resident = usage()
    for _ in range(10):  # or garbage that awaits a full collection would count
        work(calls // 10)
        gc.collect()
    later_blocks, later_resident = usage()
    assert later_blocks - blocks < 150
    assert later_resident - resident < 2**21


@pytest.mark.parametrize("text", ["100/second", "100/second; 1000/minute sliding_window"])
def test_a_million_calls(text):
    rule = Rule("memory://", text)
    key, cost = "".join(["k", "ey"]), 10**3 - len(text)

    async def run(calls):
        for _ in range(calls // 4):
            await rule.acquire(key)
            await rule.acquire(key, cost)
            rule.acquire_sync(key=key, cost=cost)
            rule.acquire_sync(12345)

    assert_no_leak(lambda calls: asyncio.run(run(calls)), 1_000_000)
    held = [rule, key, cost, rule.storage, type(rule.peek_sync(key))]
    gc.collect()  # with no GIL, each thread has its own count of a type's references until then
    before = list(map(sys.getrefcount, held))
    asyncio.run(run(1000))
    gc.collect()
    assert list(map(sys.getrefcount, held)) == before


def every_call(storage):
    rule = Rule(storage, "1000000/second; 1000000/minute", name="name")
    result = acquire_all_sync([(rule, 1000, 1), (rule, "\ud800", 1)])
    rule.adjust_sync(b"key", -1, result)
    assert rule.acquire_sync("key", block=True, timeout=1.5)
    assert pickle.loads(pickle.dumps(result)).headers == result.headers
    assert repr(result) and hash(result) and repr(rule) and not rule.peek_sync(0, 10**9).allowed
    for items in [(rule, 1000, 1), (rule, None, 1)], [(rule, "k" * 70000, 1)]:
        for block in True, False:
            with contextlib.suppress(TypeError, ValueError):
                acquire_all_sync(items, block)


@pytest.mark.parametrize(("kind", "calls"), [("memory", 20_000), ("single", 2000)])
def test_every_kind_of_call(kind, calls, new_url):
    storage = open_storage(new_url(kind))

    def work(count):
        for _ in range(count):
            every_call(storage)

    assert_no_leak(work, calls)


def test_storages_waiters_and_addresses(clock):
    async def run(count):
        for _ in range(count):
            rule = Rule(MemoryStorage(clock=clock, max_memory=2**20), "1/hour")
            tasks = [asyncio.create_task(rule.acquire("key", block=True)) for _ in range(3)]
            await tasks[0]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            assert find_client("10.0.0.1", "203.0.113.7", Networks(["10.0.0.0/8"]), 64)

    assert_no_leak(lambda count: asyncio.run(run(count)), 3000)


def test_successive_loops_leave_no_connections(new_url):
    rule = Rule(new_url("single"), "1000/day")
    asyncio.run(rule.acquire("key"))
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        asyncio.run(rule.acquire("key"))
    assert len(os.listdir("/proc/self/fd")) <= before + 1


def test_a_denied_call_lets_go_of_its_arguments_without_a_collection():
    limited, upload = Limiter(storage="memory://").limit("0/day")(lambda upload: None), {1}
    kept = weakref.ref(upload)
    gc.disable()
    try:
        with contextlib.suppress(RateLimitExceeded):
            limited(upload)
        del upload
        assert kept() is None
    finally:
        gc.enable()
