"""The objects as a Python program meets them."""

import asyncio
import copy
import gc
import inspect
import json
import math
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tidegate
from tidegate import (
    AcquireResult,
    AlgorithmType,
    BackendFailure,
    FixedWindowAlgorithm,
    GCRAAlgorithm,
    MemoryStorage,
    Rule,
    SharedStorage,
    TokenBucketAlgorithm,
    acquire_all_sync,
    open_storage,
)
from tidegate._native import Networks, address_key, find_client
from tidegate.core.errors import UntrustedProxyError


def test_acquire_is_a_coroutine_that_charges_when_it_runs():
    algorithm = TokenBucketAlgorithm(storage=MemoryStorage(), limit=5, window=3600.0)
    assert inspect.iscoroutinefunction(algorithm.acquire)

    async def main():
        pending = algorithm.acquire("key")
        assert (await algorithm.peek("key")).remaining == 5
        assert (await pending).remaining == 4
        assert (await asyncio.create_task(algorithm.acquire("key"))).remaining == 3
        assert (await asyncio.wait_for(algorithm.acquire(key="key", cost=1), 60)).remaining == 2
        results = await asyncio.gather(*(algorithm.acquire("key") for _ in range(3)))
        assert [result.allowed for result in results] == [True, True, False]
        assert await algorithm.reset("key") is None
        assert (await algorithm.peek("key")).remaining == 5

    asyncio.run(main())


def test_a_timeout_without_block_books_nothing(call):
    rule = Rule("memory://", "1/minute")
    assert [call(rule, "acquire", "key", timeout=600).allowed for _ in range(2)] == [True, False]


def test_algorithms_describe_themselves():
    bucket = GCRAAlgorithm("memory://", 10, 0.0025004, name="pace")
    assert (bucket.limit, bucket.window, bucket.burst, bucket.name) == (10, 0.0025, 1, "pace")
    assert FixedWindowAlgorithm("memory://", 1, 1).burst is None
    rule = Rule("memory://", "5 / min", algorithm=AlgorithmType.SLIDING_WINDOW, name="login")
    assert repr(rule) == "<Rule '5/minute sliding_window' name='login' on memory://>"
    with pytest.raises(AttributeError):
        bucket.limit = 20


def test_keys_of_each_type():
    rule = Rule("memory://", "1/day")
    for first, same in [("é", "é".encode()), (42, "42"), (-(10**30), f"-{10**30}"), ("", b"")]:
        assert rule.acquire_sync(first) and not rule.acquire_sync(same)
    assert [bool(rule.acquire_sync(key)) for key in ["\ud800", "\ud801", "\ud800"]] == [1, 1, 0]
    assert rule.acquire_sync("k" * 65536)


def test_a_result(clock):
    rule = Rule(MemoryStorage(clock=clock), "2/minute", name="api")
    allowed, _, denied = (rule.acquire_sync("key") for _ in range(3))
    assert allowed and not denied
    assert repr(denied) == (
        "AcquireResult(allowed=False, remaining=0, limit=2, retry_after=30.0, reset_after=60.0, "
        "delay=0.0)"
    )
    assert (allowed.retry_after, allowed.reset_at) == (0.0, clock.now + 30)
    assert allowed.charged_at == clock.now
    assert denied.limits == (("api", 2, 60.0, True, 0, 30.0, 60.0),)
    assert denied == rule.acquire_sync("key") != allowed
    assert hash(denied) == hash(rule.acquire_sync("key"))
    with pytest.raises(AttributeError):
        denied.allowed = True


def test_headers_and_body(clock):
    rule = Rule(MemoryStorage(clock=clock), "1/minute; 10/hour", name="api")
    allowed, denied, never = (rule.acquire_sync("key", cost) for cost in (1, 1, 2))
    del rule
    gc.collect()
    assert allowed.headers.keys() == {"RateLimit", "RateLimit-Policy"} | {
        f"X-RateLimit-{name}" for name in ("Limit", "Remaining", "Reset")
    }
    assert denied.headers.keys() - allowed.headers.keys() == {"Retry-After", "Cache-Control"}
    assert (denied.headers["Retry-After"], denied.headers["X-RateLimit-Limit"]) == ("60", "1")
    assert "q=10;w=3600" in denied.headers["RateLimit-Policy"]
    assert denied.asgi_headers == [
        (name.lower().encode(), value.encode()) for name, value in denied.headers.items()
    ]
    assert allowed.problem == b"" and json.loads(denied.problem)["status"] == 429
    assert never.retry_after == math.inf and "Retry-After" not in never.headers


def test_results_can_be_pickled_and_made():
    result = Rule("memory://", "1/minute; 10/hour").acquire_sync("key", 2)
    for twin in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        twin.headers.clear()
        assert twin == result
        for name in "headers", "asgi_headers", "problem", "limits":
            assert getattr(twin, name) == getattr(result, name)
    made = AcquireResult(allowed=False, remaining=0, limit=5, retry_after=1.5)
    assert (bool(made), made.retry_after, made.headers, made.limits) == (False, 1.5, {}, ())


def test_storages_are_context_managers_that_keep_their_state():
    with MemoryStorage() as storage:
        assert Rule(storage, "1/day").acquire_sync("key")

    async def again():
        async with storage as same:
            return await Rule(same, "1/day").acquire("key")

    assert not asyncio.run(again())
    assert storage.stats()["entries"] == 1
    assert MemoryStorage(max_memory=2**20).stats()["bytes"] <= 2**20


def test_one_url_is_one_storage_unless_it_is_memory(new_url):
    url = new_url("shared")
    assert acquire_all_sync([(Rule(url, "1/day"), "a", 1), (Rule(url, "2/day"), "a", 1)])
    first, second = Rule("memory://", "1/day"), Rule("memory://", "1/day")
    assert first.acquire_sync("key") and second.acquire_sync("key")


def test_a_shared_file_may_have_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "100% sure? #é"
    assert Rule(SharedStorage(path, max_memory=2**20), "1/day").acquire_sync("key")
    assert not Rule(SharedStorage(f"./{path.name}"), "1/day").acquire_sync("key")
    assert path.exists()


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("precious" * 1000)
    with pytest.raises(BackendFailure, match="notes"):
        SharedStorage(path)
    assert path.read_text() == "precious" * 1000


def test_an_isolated_shared_storage_is_shared_with_children():
    rule = Rule(open_storage("shared://test", isolated=True), "1/day")
    if (child := os.fork()) == 0:
        os._exit(0 if rule.acquire_sync("key") else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert not rule.acquire_sync("key")


def test_threads_admit_exactly_the_limit(clock):
    rule = Rule(MemoryStorage(clock=clock), "4000/day")
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: sum(bool(rule.acquire_sync(0)) for _ in range(900)), range(8))
    assert sum(counts) == 4000


def test_a_clock_may_use_its_own_storage():
    readings = []

    def clock():
        readings.append(1000)
        if len(readings) == 1:
            rule.acquire_sync("key")
        return 1000

    rule = Rule(MemoryStorage(clock=clock), "5/day")
    assert rule.acquire_sync("key").remaining == 3


def test_a_cycle_through_the_clock_is_collected():
    class Holder:
        def now(self):
            return 1000

    holder = Holder()
    holder.rule = Rule(MemoryStorage(clock=holder.now), "1/day")
    holder.result = holder.rule.acquire_sync("key")
    gone = weakref.ref(holder)
    del holder
    gc.collect()
    assert gone() is None


def test_addresses():
    assert address_key("[2001:db8::1]:443") == "2001:db8::/64"
    assert address_key("2001:db8:1:2::1", ipv6_prefix=48) == "2001:db8:1::/48"
    private = Networks(["10.0.0.0/8"])
    assert "10.1.2.3" in private and "11.1.2.3" not in private and "nonsense" not in private
    for trusted in private, 1:
        assert find_client("10.0.0.5", "1.1.1.1, 203.0.113.7", trusted, 64) == ("203.0.113.7",) * 2
    assert find_client("10.0.0.5", "203.0.113.7", Networks([]), 64)[1] == "10.0.0.5"
    with pytest.raises(UntrustedProxyError, match="trusted_proxies"):
        find_client("10.0.0.5", "203.0.113.7", None, 64)


def test_a_redis_storage_needs_no_other_package(new_url):
    program = (
        "import sys; sys.modules['hiredis'] = sys.modules['redis'] = None; import tidegate\n"
        "result = tidegate.Rule(sys.argv[1], '5/day').acquire_sync('key')\n"
        "print(result.remaining, result.degraded)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, new_url("single")], text=True)
    assert printed == "4 False\n"


def test_the_stubs_name_what_the_extension_has():
    stub = (os.path.dirname(tidegate.__file__)) + "/_native.pyi"
    with open(stub) as file:
        text = file.read()
    for name, value in vars(tidegate._native).items():
        members = vars(value) if isinstance(value, type) and name != "LimitFigures" else ()
        for each in [name, *members]:
            if not each.startswith("_"):
                spellings = f"def {each}(", f"class {each}", f"\n{each}:", f"\n    {each}:"
                assert any(spelling in text for spelling in spellings), each
