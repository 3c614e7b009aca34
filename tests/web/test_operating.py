"""Seeing who is limited, blocking, and counting decisions, from Python."""

import asyncio
import functools
import logging
import math
import subprocess
import sys
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry

from support import redis_servers
from tidegate import Limiter, RateLimitExceeded, Rule, StoreUnavailable, metrics, open_storage
from web.kits import CLIENT, KITS, OTHER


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
    kit.limiter.block_sync(f"{CLIENT}/28", 60)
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
    decisions, seconds = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (decisions.name, seconds.name) == (
        "tidegate_decisions_total",
        "tidegate_decision_seconds",
    )
    assert {p.attributes["outcome"]: p.value for p in decisions.data.data_points} == counted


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
