"""Blocks on Redis, when it is out of reach or comes back without them."""

import os
import time
from pathlib import Path

import pytest

from support import redis_servers
from support.redis_servers import wait_until
from support.serving import TOKEN
from tidegate import Rule, open_storage

CONFIG = f"""
token: {TOKEN}
rules:
  - {{name: api, match: {{path: /api}}, key: "header:K", limit: 1000/day}}
"""
BLOCKED, FREED = "198.51.100.66", "203.0.113.7"


@pytest.fixture
def redis(tmp_path):
    with redis_servers.Server(tmp_path) as server:
        yield server


def copies():
    return set(Path(f"/dev/shm/tidegate-{os.geteuid()}/.cache").glob("*"))


def copy_of(target):
    return next((path for path in copies() if target.encode() in path.read_bytes()), None)


@pytest.fixture
def url(redis):
    """A port may have been another test's, so the prefix keeps the machine's copies apart."""
    before = copies()
    yield f"{redis.url}?prefix={time.time_ns()}:"
    for path in copies() - before:
        path.unlink(missing_ok=True)


@pytest.fixture
def first(tidegate, serve, url):
    """A server that has seen some blocks made, and one lifted."""
    server = serve(CONFIG, "--store", url)
    wait_until(lambda: "api" in tidegate("rules", "--store", url).stdout, "the rule's note")
    for words in [
        ("block", "198.51.100.0/24", "forever"),
        ("block", "mallory", "1h", "--name", "api"),
        ("block", FREED, "1h"),
        ("unblock", FREED),
    ]:
        assert tidegate(*words, "--store", url).returncode == 0
    time.sleep(1)
    return server


def statuses(server):
    return [
        server.check(client=BLOCKED).status,
        server.check("/api", {"K": "mallory"}).status,
        server.check("/api", {"K": "alice"}, client=FREED).status,
    ]


def listed(tidegate, url):
    return tidegate.json("blocks", "--store", url)["blocks"]


def test_a_process_that_starts_during_an_outage_has_them(tidegate, serve, redis, url, first):
    first.stop()
    redis.stop()
    assert statuses(serve(CONFIG, "--store", url)) == [403, 403, 200]
    with open_storage(url) as storage:
        rule = Rule(storage, "5/hour", name="api")
        assert [rule.acquire_sync(key).blocked for key in ("mallory", "alice")] == [True, False]
    once = "--name", "api", "--limit", "5/hour", "--store", f"{url}&on_failure=allow"
    assert [tidegate("acquire", key, *once).returncode for key in ("mallory", "alice")] == [1, 0]


@pytest.mark.parametrize("restarts_too", [False, True])
def test_a_redis_that_comes_back_empty_is_given_them(
    tidegate, serve, redis, url, first, restarts_too
):
    for number in range(1200):
        first.call("block", key=f"198.18.{number // 250}.{number % 250}", duration=600)
    time.sleep(1)
    before = {(row["client"], row["until"]) for row in listed(tidegate, url)}
    assert len(before) == 1202
    redis.stop()
    if restarts_too:
        first.stop()
        first = serve(CONFIG, "--store", url)
    time.sleep(1)
    assert statuses(first) == [403, 403, 200]
    redis.start()
    until = time.monotonic() + 1.5
    while time.monotonic() < until:
        assert first.check(client=BLOCKED).status == 403
    wait_until(lambda: len(listed(tidegate, url)) == 1202, "the blocks to be back")
    assert {(row["client"], row["until"]) for row in listed(tidegate, url)} == before
    assert statuses(serve(CONFIG, "--store", url)) == [403, 403, 200]
    assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    time.sleep(1)
    assert statuses(first) == [200, 403, 200]


def test_a_redis_that_comes_back_from_a_snapshot_is_given_the_later_ones(
    tidegate, redis, url, first
):
    redis.call("SAVE")
    assert tidegate("block", FREED, "1h", "--store", url).returncode == 0
    time.sleep(1)
    redis.stop()
    redis.start()
    wait_until(lambda: len(listed(tidegate, url)) == 3, "the later block to be back")
    assert statuses(first) == [403, 403, 403]


@pytest.mark.parametrize("was_restarted", [False, True])
def test_a_flush_lifts_them(tidegate, serve, redis, url, first, was_restarted):
    if was_restarted:
        redis.call("SAVE")
        redis.stop()
        time.sleep(1)
        redis.start()
        time.sleep(1.5)
        assert statuses(first) == [403, 403, 200]
    redis.call("FLUSHALL")
    time.sleep(1)
    assert statuses(first) == [200, 200, 200]
    assert listed(tidegate, url) == []
    redis.stop()
    assert statuses(serve(CONFIG, "--store", url)) == [200, 200, 200]


def test_a_new_redis_at_an_old_address_inherits_none(tidegate, serve, redis, url, first):
    first.stop()
    redis.stop()
    redis.start()
    assert statuses(serve(CONFIG, "--store", url)) == [200, 200, 200]
    time.sleep(1)
    assert listed(tidegate, url) == []


@pytest.mark.parametrize("kept", [0, 20, 60, -1])
def test_a_damaged_copy_fails_no_request(tidegate, serve, redis, url, first, kept):
    mark = f"2001:db8:{os.getpid() % 0xEFFF + 0x1000:x}:{kept + 2:x}::/64"
    assert tidegate("block", mark, "1h", "--store", url).returncode == 0
    time.sleep(1)
    first.stop()
    redis.stop()
    path = copy_of(mark)
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(path.read_bytes()[:kept])
    assert statuses(serve(CONFIG, "--store", url))[2] == 200
