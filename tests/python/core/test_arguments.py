"""Bad input gets an error that names the argument, and charges nothing."""

import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

import tidegate
from tidegate import (
    FixedWindowAlgorithm,
    MemoryStorage,
    RedisStorage,
    Rule,
    TokenBucketAlgorithm,
)
from tidegate._native import Networks, address_key

BAD = (TypeError, ValueError)
NOT_TIMES = [math.nan, -1, -1e-9, -math.inf, timedelta(seconds=-1), "5", True, 1j]


@pytest.fixture(params=["memory", "single"])
def rule(request, new_url):
    rule = Rule(new_url(request.param), "10/day")
    yield rule
    assert rule.peek_sync("key").remaining == 10


@pytest.mark.parametrize(
    "window", [*NOT_TIMES, math.inf, 0, 0.0004, 367 * 86400, None, pytest.param(10**400, id="huge")]
)
def test_window(window):
    with pytest.raises(BAD, match="window"):
        TokenBucketAlgorithm("memory://", 10, window)


@pytest.mark.parametrize("value", [1.5, 1.0, -1, True, "1", 10**12 + 1, 10**30, math.nan])
def test_limit_and_burst(value):
    with pytest.raises(BAD, match="limit"):
        TokenBucketAlgorithm("memory://", value, 1)
    with pytest.raises(BAD, match="burst"):
        TokenBucketAlgorithm("memory://", 10, 1, burst=value)


def test_cost(rule, call):
    for cost in [1.5, 1.0, -1, True, None, "1", math.nan, -(10**30)]:
        for name, more in [("acquire", {}), ("acquire", {"block": True}), ("peek", {})]:
            with pytest.raises(BAD, match="cost"):
                call(rule, name, "key", cost, **more)
    assert call(rule, "acquire", "key", 10**30).retry_after == math.inf
    assert call(rule, "acquire", "key", 0)


def test_times(rule, call):
    for time in NOT_TIMES:
        for block in True, False:
            with pytest.raises(BAD, match="timeout"):
                call(rule, "acquire", "key", block=block, timeout=time)
        with pytest.raises(BAD, match="timeout"):
            call(rule, "book", "key", timeout=time)
        with pytest.raises(BAD, match="max_delay"):
            call(tidegate, "acquire_all", [(rule, "key", 1)], max_delay=time)
        with pytest.raises(BAD, match="charged_at"):
            call(rule, "adjust", "key", 1, time)
    for time in [*NOT_TIMES, math.inf, None]:
        with pytest.raises(BAD, match="duration"):
            call(rule, "pause", "key", time)
    for time in [math.inf, 1e300, 10**400, timedelta.max, Decimal("0.5"), Fraction(1, 3), 0]:
        assert call(rule, "acquire", "other", block=True, timeout=time)


def test_delta(rule, call):
    for delta in [1.5, True, None]:
        with pytest.raises(TypeError, match="delta"):
            call(rule, "adjust", "key", delta)
    assert call(rule, "adjust", "key", 10**30).remaining == 0
    assert call(rule, "adjust", "key", -(10**30)).remaining == 10


def test_key(rule, call):
    for key in [None, 1.0, True, ("a",), bytearray(b"a"), "k" * 65537]:
        for block in True, False:
            with pytest.raises(BAD, match="key"):
                call(rule, "acquire", key, block=block)


def test_items(rule, call):
    good = (rule, "key", 1)
    for items, cause in [
        ([], "empty"),
        ([good, (rule, "key")], "algorithm, key, cost"),
        (good, "algorithm, key, cost"),
        ([good, ("10/day", "key", 1)], "an algorithm"),
        ([good, (Rule("memory://", "1/day"), "key", 1)], "one storage"),
        ([good] * 65, "at most 64"),
    ]:
        for block in True, False:
            with pytest.raises(BAD, match=cause):
                call(tidegate, "acquire_all", items, block=block)


def test_the_signature_of_acquire_sync(rule):
    for args, keywords in [
        ((), {}),
        ((), {"cost": 1}),
        (("key",), {"key": "key"}),
        (("key",), {"weight": 1}),
        (("key", 1, False, None, None), {}),
    ]:
        with pytest.raises(TypeError, match="acquire_sync"):
            rule.acquire_sync(*args, **keywords)
    assert rule.acquire_sync(timeout=None, cost=3, block=False, key="other").remaining == 7


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Rule("memory://", "5/second; 100/huor"), "huor"),
        (lambda: Rule("memory://", "5/second\0; 1/day"), "NUL"),
        (lambda: Rule("memory://", 5), "rule"),
        (lambda: Rule("memory://", "5/second", algorithm="best"), "algorithm"),
        (lambda: Rule("memory://", "5/second", name="a\0b"), "name"),
        (lambda: Rule("memory://", "5/second", name="n" * 1025), "name"),
        (lambda: Rule(None, "5/second"), "storage"),
        (lambda: Rule("mongodb://host", "5/second"), "mongodb"),
        (lambda: Rule("memory://?size=1", "5/second"), "size"),
        (lambda: TokenBucketAlgorithm("memory://", 5, 1, burst=0), "burst"),
        (lambda: FixedWindowAlgorithm("memory://", 5, 1, burst=5), "burst"),
        (lambda: FixedWindowAlgorithm("memory://", 5, 1).pause_sync("key", 1), "pause"),
        (lambda: MemoryStorage(clock=5), "clock"),
        (lambda: MemoryStorage(max_memory=-1), "max_memory"),
        (lambda: RedisStorage("memory://"), "redis://"),
        (lambda: RedisStorage(5), "client"),
        (lambda: RedisStorage("redis://127.0.0.1:1", on_failure="hope"), "on_failure"),
        (lambda: RedisStorage("redis://127.0.0.1:1", timeout=math.nan), "timeout"),
        (lambda: Networks("10.0.0.0/8"), "list"),
        (lambda: Networks(["10.0.0.0/33"]), "10.0.0.0/33"),
        (lambda: address_key("localhost"), "localhost"),
        (lambda: address_key("::1", 129), "ipv6_prefix"),
    ],
)
def test_declarations(make, cause):
    with pytest.raises(BAD, match=cause):
        make()


@pytest.mark.parametrize("block", [False, True])
def test_a_bad_clock(block, clock, call):
    rule = Rule(MemoryStorage(clock=clock), "10/day")
    for clock.now, cause in [(math.nan, "clock"), ("noon", "clock"), (1e10, "2200")]:
        with pytest.raises(BAD, match=cause):
            call(rule, "acquire", "key", block=block)
    clock.set(0)
    assert call(rule, "acquire", "key", block=block).remaining == 9


def test_objects_that_were_not_set_up_once():
    with pytest.raises(RuntimeError, match="__init__"):
        Rule.__new__(Rule).acquire_sync("key")
    with pytest.raises(RuntimeError, match="__init__"):
        MemoryStorage.__new__(MemoryStorage).stats()
    with pytest.raises(RuntimeError, match="already"):
        MemoryStorage().__init__()
