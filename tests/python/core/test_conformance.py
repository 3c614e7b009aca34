"""The vectors, the worked examples and the known faults of other limiters, on every store."""

import csv
import itertools
import math
from datetime import timedelta

import pytest

import tidegate
from tidegate import (
    FixedWindowAlgorithm,
    GCRAAlgorithm,
    LeakyBucketAlgorithm,
    MemoryStorage,
    Rule,
    SlidingWindowAlgorithm,
    TokenBucketAlgorithm,
    open_storage,
)
from tidegate._native import ADJUST, PEEK
from tidegate.core import calls


@pytest.fixture(params=["memory", "shared", "single", "tls", "cluster"])
def new_storage(request, new_url, clock):
    return lambda: open_storage(new_url(request.param), clock=clock)


@pytest.fixture
def storage(new_storage):
    return new_storage()


def seconds(text):
    return math.inf if text == "never" else float(text)


def decide(call, rule, row):
    key, operation = row["key"], row["op"]
    amount, argument = row.get("cost", row.get("amount")), row.get("timeout", row.get("argument"))
    if operation == "reset":
        return call(rule, "reset", key)
    if operation == "pause":
        return call(rule, "pause", key, float(argument))
    if operation == "adjust":
        return call(rule, "adjust", key, int(amount), float(argument))
    if argument:
        return call(rule, "book", key, int(amount), float(argument))
    return call(rule, operation, key, int(amount))


@pytest.mark.parametrize("name", ["decisions", "corrections", "rolling", "calendar", "bans"])
def test_vectors(root, name, new_storage, clock, call):
    with open(root / f"tests/vectors/{name}.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 600
    storage = new_storage()
    for text, group in itertools.groupby(rows, lambda row: row["rule"]):
        # On Redis a name of its own gives a rule empty state without connecting again.
        rule = Rule(storage, text, name=text) if storage.remote else Rule(new_storage(), text)
        for row in group:
            clock.now = float(row["time"])
            got = decide(call, rule, row)
            if row["op"] != "reset":
                times = [seconds(row[field]) for field in ("retry_after", "reset_after", "delay")]
                assert (got.allowed, got.remaining) == (
                    row["allowed"] == "1",
                    int(row["remaining"]),
                )
                assert [got.retry_after, got.reset_after, got.delay] == times, row
                assert not got.degraded


def test_rule_spellings(root):
    storage = MemoryStorage()
    lines = (root / "tests/vectors/rules.tsv").read_text().splitlines()[1:]
    assert lines
    for text, means in (line.rsplit("\t", 1) for line in lines):
        if means.startswith("refuse:"):
            with pytest.raises(ValueError, match=r"\w"):
                Rule(storage, text)
        else:
            assert Rule(storage, text).rule == Rule(storage, means).rule


def burst(algorithm, count):
    return [algorithm.acquire_sync("key") for _ in range(count)]


def admitted(algorithm, count):
    return sum(map(bool, burst(algorithm, count)))


def test_token_bucket_examples(storage, clock):
    *allowed, denied = burst(TokenBucketAlgorithm(storage, 100, 60.0), 101)
    assert [(r.allowed, r.remaining) for r in allowed] == [(True, n) for n in range(99, -1, -1)]
    assert (denied.allowed, denied.retry_after) == (False, 0.6)

    small = TokenBucketAlgorithm(storage, 100, timedelta(minutes=1), burst=10)
    *allowed, denied = burst(small, 11)
    assert [r.remaining for r in allowed] == list(range(9, -1, -1))
    assert (denied.allowed, denied.retry_after) == (False, 0.6)
    clock.set(0.6)
    assert [(r.allowed, r.remaining) for r in burst(small, 1)] == [(True, 0)]

    hourly = TokenBucketAlgorithm(storage, 1000, 3600)
    for i in range(500):
        clock.set(1 + i / 50)
        assert hourly.acquire_sync("key")


def test_window_examples(storage, clock):
    first, second = (SlidingWindowAlgorithm(storage, 100, 60, name=name) for name in "ab")
    five, fixed = SlidingWindowAlgorithm(storage, 5, 60), FixedWindowAlgorithm(storage, 100, 60)
    assert (admitted(first, 80), admitted(second, 100)) == (80, 100)
    clock.set(55)
    assert admitted(five, 5) == 5
    clock.set(59)
    *allowed, denied = burst(fixed, 101)
    assert all(allowed) and (denied.allowed, denied.retry_after) == (False, 1)
    clock.set(61)
    later = burst(fixed, 100)
    assert all(later) and later[0].remaining == 99
    clock.set(65)
    assert admitted(five, 5) == 1
    clock.set(80)
    assert first.peek_sync("key").remaining == 47
    assert burst(first, 20)[-1].remaining == 27
    clock.set(90)
    assert second.acquire_sync("key").remaining == 49
    clock.set(105)
    assert second.acquire_sync("key").remaining == 73


def test_gcra_examples(storage, clock):
    strict = GCRAAlgorithm(storage, 10, 60)
    assert [r.retry_after for r in burst(strict, 5)] == [0, 6, 6, 6, 6]
    lenient = GCRAAlgorithm(storage, 10, 60, burst=10)
    assert [r.retry_after for r in burst(lenient, 11)] == [0] * 10 + [6]
    clock.set(6)
    assert strict.acquire_sync("key")


def test_leaky_bucket_examples(storage, clock):
    *allowed, denied = burst(LeakyBucketAlgorithm(storage, 10, 60), 11)
    assert [(r.delay, r.remaining) for r in allowed] == [(6 * i, 9 - i) for i in range(10)]
    assert (denied.allowed, denied.retry_after) == (False, 6)

    other = LeakyBucketAlgorithm(storage, 10, 60, name="other")
    for second, count, expected in [(0, 5, 5), (1, 3, 3), (2, 5, 2)]:
        clock.set(second)
        assert admitted(other, count) == expected


def test_booking_example(storage):
    rule = Rule(storage, "1/second; 2/10s fixed_window")
    assert [rule.book_sync("key", timeout=60).delay for _ in range(4)] == [0, 1, 10, 11]


def test_idle_time_earns_no_extra_credit(storage, clock):
    rule = Rule(storage, "5/second")
    rule.acquire_sync("key")
    clock.set(3600)
    assert admitted(rule, 10) == 5


def test_a_stale_clock_grants_nothing(storage, clock):
    rule = Rule(storage, "1/second")
    for second, expected in [(10, True), (9, False), (11, True)]:
        clock.set(second)
        assert rule.acquire_sync("key").allowed == expected


def test_a_denial_charges_no_limit(storage):
    results = burst(Rule(storage, "20/minute; 2/second"), 20)
    assert sum(map(bool, results)) == 2
    assert [(f.limit, f.denied, f.remaining) for f in results[-1].limits] == [
        (20, False, 18),
        (2, True, 0),
    ]


def test_names_and_keys_do_not_run_together(storage):
    pairs = [("a:b", "c"), ("a", "b:c"), ("a", "{b}"), ("a", "b\0"), ("a", "b"), (None, "")]
    assert all(Rule(storage, "1/day", name=name).acquire_sync(key) for name, key in pairs)
    assert not any(Rule(storage, "1/day", name=name).acquire_sync(key) for name, key in pairs)


def test_a_refund_goes_to_the_window_of_its_charge(storage, clock, call):
    rule = FixedWindowAlgorithm(storage, 100, 60)
    clock.set(59)
    first = call(rule, "acquire", "key", 80)
    clock.set(61)
    second = call(rule, "acquire", "key", 100)
    assert call(rule, "adjust", "key", -50, first).remaining == 0
    assert call(rule, "adjust", "key", -50, second).remaining == 50
    assert call(rule, "adjust", "key", -10).remaining == 60


def test_several_items_are_all_or_nothing(storage, call):
    user, everyone = Rule(storage, "2/hour", name="user"), Rule(storage, "3/hour", name="all")

    def items(key, cost=1):
        return [(user, key, cost), (everyone, "", cost)]

    results = [call(tidegate, "acquire_all", items(key)) for key in "aaabb"]
    assert [r.allowed for r in results] == [True, True, False, True, False]
    assert [(f.name, f.denied) for f in results[-1].limits] == [("user", False), ("all", True)]
    assert user.peek_sync("b").remaining == 1
    assert not call(calls, "perform", PEEK, items("b"))
    call(calls, "perform", ADJUST, items("a", -1), results[0])
    assert call(calls, "perform", PEEK, items("a")).remaining == 1


def test_max_delay_caps_a_queue_and_books_no_turn(storage, call):
    items = [(Rule(storage, "10/minute leaky_bucket"), "key", 1)]
    results = [call(tidegate, "acquire_all", items, max_delay=6) for _ in range(3)]
    assert [(r.allowed, r.delay) for r in results] == [(True, 0), (True, 6), (False, 0)]
    items = [(Rule(storage, "10/minute gcra"), "key", 1)]
    results = [call(tidegate, "acquire_all", items, max_delay=60) for _ in range(2)]
    assert [r.allowed for r in results] == [True, False]
