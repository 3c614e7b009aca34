"""Seeing who is limited, blocking, and counting decisions, from Python."""

import asyncio
import functools
import logging
import math
import pickle
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry

from python.web.kits import CLIENT, KITS, OTHER
from support import redis_servers
from tidegate import Limiter, RateLimitExceeded, Rule, StoreUnavailable, metrics, open_storage


@pytest.fixture(params=KITS, ids=lambda kit: kit.__name__)
def make(request, storage):
    return functools.partial(request.param, False, storage=storage)


@pytest.fixture
def redis(tmp_path):
    with redis_servers.Server(tmp_path) as server:
        yield server


def user(request):
    return request.headers.get("X-User")


def test_blocks_and_deny_addresses_cover_every_route(make, clock):
    kit = make(deny_addresses=["192.0.2.0/24"], exempt_addresses=[CLIENT])
    kit.route("/free", kit.limiter.exempt)
    assert (kit.call("/free").status_code, kit.call("/free", "192.0.2.5").status_code) == (200, 403)
    kit.limiter.block_sync("203.0.113.0/28", 60)
    for path in "/free", "/none":
        answer = kit.call(path)
        assert (answer.status_code, answer.headers["Retry-After"], answer.json()["status"]) == (
            403,
            "60",
            403,
        )
    clock.now += 60
    assert kit.call("/free").status_code == 200


def test_a_key_is_found_blocked_and_freed(make, clock):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/minute", key_func=user))
    kit.route("/b", kit.limiter.limit("1/minute", name="b"))
    alice = {"headers": {"X-User": "alice"}}
    kit.statuses(4, "/a", **alice)
    kit.statuses(2, "/b")
    first, second = kit.limiter.limited_sync()
    assert (first.client, first.denials, first.until) == (None, 3, clock.now + 60)
    assert (second.rule, second.client) == ("b", CLIENT)

    kit.limiter.block_sync(first, None)
    kit.limiter.block_sync(CLIENT, 600, name="b")
    clock.now += 60
    assert [kit.call("/a", **alice).status_code, kit.call("/a").status_code] == [403, 200]
    assert [kit.call("/b").status_code, kit.call("/b", OTHER).status_code] == [403, 200]
    assert {(each.id, each.until) for each in kit.limiter.blocks_sync()} >= {(first.id, math.inf)}
    kit.limiter.unblock_sync("alice", name=first.rule)
    assert kit.call("/a", **alice).status_code == 200
    for target, name in ("alice", None), ("alice", "b"), ("10.0.0.0/8", "b"), (CLIENT, "c"):
        with pytest.raises(ValueError):
            kit.limiter.block_sync(target, 60, name)
    with pytest.raises(ValueError, match="no block"):
        kit.limiter.unblock_sync(OTHER)


def test_on_decision_is_told_of_each_limit(make):
    told = []
    kit = make(default_limits=["9/minute"], on_decision=lambda *given: told.append(given[:3]))
    trial = kit.limiter.limit("0/minute", name="trial", shadow=True, key_func=user)
    kit.route("/a", kit.limiter.limit("1/minute", name="a"), trial)
    assert kit.statuses(2, "/a") == [200, 429]
    assert {key for _, key, _ in told} == {CLIENT}
    assert [(name, outcome) for name, _, outcome in told] == [
        ("default", "allowed"), ("a", "allowed"), ("trial", "shadow_denied"),
        ("default", "uncharged"), ("a", "denied"),
    ]  # fmt: skip


def test_on_decision_cannot_fail_a_call(caplog):
    limiter = Limiter(on_decision=lambda *given: 1 / 0)
    assert limiter.limit("1/day")(lambda: "ran")() == "ran"
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(TypeError, match="name, key, outcome, result"):
        Limiter(on_decision=lambda result: None)


def test_an_endless_block_needs_a_named_store(tmp_path):
    code = "import tidegate; tidegate.Limiter().block_sync('203.0.113.7', None)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "a restart would erase an endless block" in done.stderr


def test_both_kinds_of_metrics():
    limiter, registry, reader = Limiter(), CollectorRegistry(), InMemoryMetricReader()
    metrics.prometheus(limiter, registry=registry)
    metrics.opentelemetry(limiter, meter_provider=MeterProvider([reader]))
    work = limiter.limit("2/day", name='a "b"\n')(lambda: None)
    work(), work()
    with pytest.raises(RateLimitExceeded):
        work()
    labels = {"rule": 'a "b"\n', "degraded": "false"}
    counted = {
        outcome: registry.get_sample_value(
            "tidegate_decisions_total", labels | {"outcome": outcome}
        )
        for outcome in ("allowed", "denied")
    }
    assert counted == {"allowed": 2, "denied": 1}
    assert registry.get_sample_value("tidegate_decision_seconds_count") == 3
    assert registry.get_sample_value("tidegate_requests_total", {"outcome": "denied"}) == 1
    points = points_of(reader)
    assert points["tidegate_decision_seconds"][0].count == 3
    assert {p.attributes["outcome"]: p.value for p in points["tidegate_decisions_total"]} == counted


def points_of(reader):
    found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return {each.name: each.data.data_points for each in found}


def test_both_kinds_of_metrics_show_an_outage(redis):
    limiter, registry, reader = (
        Limiter(storage=redis.url),
        CollectorRegistry(),
        InMemoryMetricReader(),
    )
    metrics.prometheus(limiter, registry=registry)
    metrics.opentelemetry(limiter, meter_provider=MeterProvider([reader]))
    work = limiter.limit("100/day", name="work")(lambda: None)

    def shown():
        names = ["tidegate_store_up", "tidegate_journal_entries", "tidegate_store_evictions_total"]
        points = points_of(reader)
        return [registry.get_sample_value(name) for name in names], [
            points[name][0].value for name in names
        ]

    work()
    assert shown() == ([1, 0, 0],) * 2
    redis.stop()
    work(), work()
    assert shown() == ([0, 1, 0],) * 2
    redis.start()
    redis_servers.wait_until(lambda: shown() == ([1, 0, 0],) * 2, "the recovery")


def test_an_override_decides_and_shows_in_the_headers(make, clock):
    kit = make()
    kit.route("/a", kit.limiter.limit("2/hour", name="api", key_func=user))

    def call(who):
        return kit.call("/a", headers={"X-User": who})

    assert [call("acme").status_code for _ in range(3)] == [200, 200, 429]
    kit.limiter.override_sync("acme", "10/hour; 50/day", 60, name="api")
    answer = call("acme")
    assert (answer.headers["X-RateLimit-Limit"], answer.headers["X-RateLimit-Remaining"]) == (
        "10",
        "7",
    )
    assert call("other").headers["X-RateLimit-Limit"] == "2"
    (listed,) = kit.limiter.overrides_sync()
    assert (listed.rule, listed.until - listed.made_at) == ("api", 60)
    assert kit.limiter.peek_sync("api", "acme").limits[0][:3] == ("api", 10, 3600)
    kit.limiter.remove_override_sync(listed)
    assert call("acme").headers["X-RateLimit-Limit"] == "2"
    with pytest.raises(ValueError, match="no override"):
        kit.limiter.remove_override_sync("acme", name="api")


def test_an_override_reaches_a_plain_rule_and_a_wait(storage, clock):
    limiter = Limiter(storage=storage)
    limiter.limit("2/hour", name="api", key_func=lambda key: key)(lambda key: key)
    rule = Rule(limiter.storage, "2/hour", name="api")
    asyncio.run(limiter.override("acme", "5/minute", 60, name="api"))
    for remaining, block in (4, False), (3, True):
        result = pickle.loads(pickle.dumps(rule.acquire_sync("acme", block=block)))
        assert (result.overridden, result.remaining) == (True, remaining)
        assert result.limits[0][:3] == ("api", 5, 60)
        assert result.headers["RateLimit-Policy"] == '"api";q=5;w=60'
    with pytest.raises(ValueError, match="cap"):
        limiter.override_sync("acme", "2 concurrent", 60, name="api")
    with pytest.raises(ValueError, match="fortnight"):
        limiter.override_sync("acme", "2/fortnight", 60, name="api")
    with pytest.raises(TypeError, match="name="):
        limiter.override_sync("acme", "2/day", 60)
    clock.now += 60
    assert not rule.acquire_sync("acme").overridden


def test_settle_gives_its_result_and_tells_of_it(tidegate_clock):
    told = []
    limiter = Limiter(on_decision=lambda *given: told.append(given))

    @limiter.limit("9/minute fixed_window; 5/hour")
    @limiter.limit("1000/month from 2026-03-15", name="tokens", cost=900)
    def work(used):
        return limiter.settle_sync(used)

    (quota,) = (result := work(30)).limits
    assert (quota.used, quota.period_end) == (30, datetime(2030, 1, 15, tzinfo=UTC).timestamp())
    assert told[-1] == ("tokens", "", "settled", result)
    assert {each.period_end for each in told[0][-1].limits} == {
        tidegate_clock.now + 60,
        None,
        quota.period_end,
    }
    as_estimated = work(900)
    assert (as_estimated.limit, as_estimated.remaining, as_estimated.limits[0].used) == (
        1000,
        70,
        930,
    )


def test_on_redis_a_block_reaches_an_idle_process_and_outlasts_an_outage(redis):
    def limited_call(limiter):
        return limiter.limit("9/day", name="api", key_func=lambda key: key)(lambda key: key)

    operator, worker = Limiter(storage=redis.url), Limiter(storage=redis.url)
    limited_call(operator)
    call = limited_call(worker)
    assert call("mallory")
    asyncio.run(operator.block("mallory", 600, "api"))
    assert Rule(redis.url, "5/hour", name="api").acquire_sync("mallory").blocked
    time.sleep(1)
    with redis.stalled():
        for _ in range(3):
            with pytest.raises(RateLimitExceeded, match="blocked"):
                call("mallory")
            assert call("alice")
            time.sleep(0.5)
        with pytest.raises(StoreUnavailable):
            operator.blocks_sync()


def test_on_redis_a_busy_process_makes_one_round_trip(redis):
    with open_storage(redis.url) as storage:
        rule, began = Rule(storage, "1000000/day", name="api"), time.monotonic()
        for _ in range(2000):
            rule.acquire_sync("key")
        calls = int(redis.info("INFO", "commandstats")["cmdstat_evalsha"].split(",")[0][6:])
    assert calls < 2100 + (time.monotonic() - began) * 3


def test_on_redis_a_scripts_denials_are_sent_before_it_ends(redis, caplog):
    code = (
        f"import tidegate; r = tidegate.Rule({redis.url!r}, '1/day', name='job', show_keys=True)\n"
    )
    subprocess.run(
        [sys.executable, "-c", code + "[r.acquire_sync('k') for _ in range(9)]"], check=True
    )
    with caplog.at_level(logging.WARNING):
        (found,) = Limiter(storage=redis.url).limited_sync()
    assert (found.rule, found.client, found.denials, caplog.text) == ("job", "k", 8, "")
