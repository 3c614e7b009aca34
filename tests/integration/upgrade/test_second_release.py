"""What release 0.2.0 stored, and still stores, as this version finds it."""

import os
import pwd
import random
import shutil
import time
from pathlib import Path

import pytest

from apps.server.conftest import serve
from integration.upgrade.test_release_stores import ask, build_release
from nginx.conftest import application, environment, module, nginx, prepare
from support.redis_servers import Server, wait_until
from support.serving import Serve

__all__ = ["application", "environment", "module", "nginx", "prepare", "serve"]

RELEASE = "87bf95c"
ACL = (
    "~tidegate:* +eval +evalsha +time +mget +set +del +setrange +hset +hmget +hdel +hvals +zadd "
    "+zrem +zcard +zrange +zrangebyscore +pexpire +info"
)
KINDS = ["token_bucket", "sliding_window", "fixed_window", "gcra burst 90", "rolling_window"]
QUOTA = "90/month from 2026-03-15 in Asia/Tokyo"
RULES = [
    ["--limit", limit, *name]
    for limit in [*(f"90/366d {kind}" for kind in KINDS), "90/month"]
    for name in ([], ["--name", "plan"])
] + [["--limit", QUOTA]]
POLICY = [{"name": "api", "key": "header:K", "limit": "1000/day"}]


@pytest.fixture(scope="module")
def old(root):
    return build_release(root, RELEASE)


@pytest.fixture
def redis(tmp_path):
    with Server(tmp_path, f"user app on >secret {ACL}") as server:
        yield server


@pytest.fixture
def url(redis):
    return f"redis://app:secret@{redis.address}?prefix=tidegate:{time.time_ns()}:"


@pytest.mark.parametrize("in_file", [False, True])
def test_both_versions_take_turns_on_every_kind_of_key(old, command, url, tmp_path, in_file):
    url = f"shared://{tmp_path}/store" if in_file else url
    for rule in RULES:
        left = [ask(each, url, "acquire", "k", *rule)["remaining"] for each in [old, command] * 2]
        assert left == [89, 88, 87, 86]
    banning = "k", "--limit", "1/day; ban 1h", "--name", "login"
    assert [ask(old, url, "acquire", *banning)["allowed"] for _ in range(2)] == [True, False]
    assert ask(command, url, "peek", *banning)["banned"]


@pytest.mark.parametrize("in_file", [False, True])
def test_a_named_quota_is_carried_over_and_then_outlasts_a_new_date(
    old, command, url, tmp_path, in_file
):
    url = f"shared://{tmp_path}/store" if in_file else url
    plan = "--name", "plan", "--limit"
    for key in "used", "reset":
        end = ask(old, url, "acquire", key, *plan, QUOTA, "--cost", "40")["reset_after"]
    assert ask(command, url, "peek", "used", *plan, QUOTA)["remaining"] == 50
    assert ask(command, url, "acquire", "used", *plan, QUOTA)["remaining"] == 49
    moved = ask(command, url, "acquire", "used", *plan, "90/month from 2026-03-20")
    assert (moved["remaining"], moved["reset_after"]) == (48, pytest.approx(end, abs=60))
    ask(command, url, "reset", "reset", *plan, QUOTA)
    assert ask(command, url, "acquire", "reset", *plan, QUOTA)["remaining"] == 89


def test_a_bucket_of_that_release_keeps_its_share_under_a_greater_count(old, command, url):
    ask(old, url, "acquire", "k", "--name", "plan", "--limit", "10/366d", "--cost", "5")
    assert ask(command, url, "peek", "k", "--name", "plan", "--limit", "20/366d")["remaining"] == 10


def test_the_journal_is_delivered_under_its_acl_to_keys_that_it_reads(old, command, redis, url):
    for rule in RULES:
        ask(old, url, "acquire", "k", *rule, "--cost", "10")
    redis.call("SAVE")
    redis.stop()
    assert all(
        ask(command, url, "acquire", "k", *rule, "--cost", "5")["degraded"] for rule in RULES
    )
    redis.start()
    ask(command, url, "peek", "another", *RULES[0])
    assert {ask(old, url, "peek", "k", *rule)["remaining"] for rule in RULES} == {75}


@pytest.fixture
def saved(old, redis, url, tmp_path):
    """The files in RAM and on disk of a server that saw blocks made and lifted. Redis is down."""
    server = Serve(old, tmp_path, POLICY, "--store", url)
    server.wait_until_ready()
    for words in [
        ("block", "198.51.100.0/24", "forever"),
        ("block", "203.0.113.7", "1d"),
        ("block", "mallory", "1d", "--name", "api"),
        ("unblock", "203.0.113.7"),
    ]:
        ask(old, url, *words)
        time.sleep(0.6)
    server.stop()
    redis.call("SAVE")
    redis.stop()
    [on_disk] = Path(os.environ["XDG_STATE_HOME"]).glob("*/.cache/" + "?" * 16)
    in_ram = Path("/dev/shm", *on_disk.parts[-3:])
    yield in_ram, on_disk
    in_ram.unlink(missing_ok=True)


def statuses(server):
    asked = [("198.51.100.66", "alice"), ("192.0.2.1", "mallory"), ("203.0.113.7", "alice")]
    return [server.check("/", {"K": key}, client=client).status for client, key in asked]


@pytest.mark.parametrize("lost", [0, 1])
def test_its_saved_blocks_hold_in_an_outage(serve, command, redis, url, saved, lost):
    saved[lost].unlink()
    before = saved[not lost].read_bytes()
    server = serve(POLICY, "--store", url)
    assert statuses(server) == [403, 403, 200]
    assert saved[not lost].read_bytes() == before
    redis.start()
    ask(command, url, "unblock", "198.51.100.0/24")
    wait_until(lambda: statuses(server) == [200, 403, 200], "the block to lift")
    time.sleep(1)
    server.stop()
    redis.stop()
    assert statuses(serve(POLICY, "--store", url)) == [200, 403, 200]


def test_nginx_takes_those_that_its_workers_saved(prepare, url, saved):
    site = prepare(
        "tidegate_limit 9/day; location / { empty_gif; }",
        f"tidegate_store {url}; set_real_ip_from 127.0.0.1;",
    )
    worker = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
    moved = site.folder / f"tmp/tidegate-{worker}/.cache" / saved[1].name
    moved.parent.mkdir(parents=True)
    shutil.move(saved[1], moved)
    saved[0].unlink()
    for path in [moved, *moved.parents[:3]]:
        os.chown(path, worker, -1)
    site.start()
    asked = [site.request("/", {"X-Real-IP": each}) for each in ("198.51.100.66", "203.0.113.7")]
    assert [answer.status for answer in asked] == [403, 200]


def test_a_damaged_file_gives_way_to_the_other_and_fails_no_request(serve, url, saved):
    whole, chance = saved[0].read_bytes(), random.Random(3)
    for number in range(24):
        damaged = bytearray(whole[: chance.randrange(len(whole))])
        if number % 2 and damaged:
            damaged[chance.randrange(len(damaged))] ^= 0xFF
        saved[0].write_bytes(damaged)
        server = serve(POLICY, "--store", url)
        found = statuses(server)
        assert set(found) <= {200, 403} and (number % 2 or found == [403, 403, 200])
        server.stop()
        for path in saved[1].parents[1].glob(".redis/*"):
            path.unlink()
