"""Blocks on Redis, when it is out of reach or comes back without them."""

import os
import random
import re
import signal
import subprocess
import sys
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
RAM, TEMPORARY = "/dev/shm", "/var/tmp"


@pytest.fixture
def redis(tmp_path):
    with redis_servers.Server(tmp_path) as server:
        yield server


def files_in(parent):
    return set(Path(parent, f"tidegate-{os.geteuid()}/.redis").glob("*"))


@pytest.fixture
def url(redis):
    """A port may have been another test's, so the prefix keeps the machine's files apart."""
    return f"{redis.url}?prefix={time.time_ns()}:"


@pytest.fixture
def own_files(url):
    """Lists the store's files under a directory, by the name that opening it has shown."""
    program = "import sys, tidegate; s = tidegate.open_storage(sys.argv[1]); "
    program += "print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", program, url], text=True)
    [name] = set(re.findall(r"/\.redis/(\w+)", maps))

    def under(parent):
        return {path for path in files_in(parent) if path.stem == name}

    for path in under(RAM) | under(os.environ["XDG_STATE_HOME"]):
        path.unlink()
    yield under
    for path in under(RAM) | under(TEMPORARY):
        path.unlink()


@pytest.fixture
def reboot(own_files):
    def erase_ram():
        for path in own_files(RAM):
            path.unlink()

    return erase_ram


def watch_blocks(tidegate, serve, url, **options):
    """A server that has seen some blocks made, and one lifted."""
    server = serve(CONFIG, "--store", url, **options)
    wait_until(lambda: "api" in tidegate("rules", "--store", url).stdout, "the rule's note")
    for words in [
        ("block", "198.51.100.0/24", "forever"),
        ("block", "mallory", "1d", "--name", "api"),
        ("block", FREED, "1d"),
        ("unblock", FREED),
    ]:
        assert tidegate(*words, "--store", url).returncode == 0
    time.sleep(1)
    return server


@pytest.fixture
def first(tidegate, serve, url, own_files):
    return watch_blocks(tidegate, serve, url)


def start_hours_later(redis, hours):
    with redis_servers.faking_time(FAKETIME=f"+{hours}h"):
        redis.start()
    assert int(redis.call("TIME")[0]) > time.time() + hours * 3600 - 60


def statuses(server):
    return [
        server.check(client=BLOCKED).status,
        server.check("/api", {"K": "mallory"}).status,
        server.check("/api", {"K": "alice"}, client=FREED).status,
    ]


def listed(tidegate, url):
    return tidegate.json("blocks", "--store", url)["blocks"]


@pytest.mark.parametrize("loses", ["nothing", "ram"])
def test_a_process_that_starts_during_an_outage_has_them(
    tidegate, serve, redis, url, first, reboot, loses
):
    first.stop()
    redis.stop()
    if loses == "ram":
        reboot()
    assert statuses(serve(CONFIG, "--store", url)) == [403, 403, 200]
    with open_storage(url) as storage:
        rule = Rule(storage, "5/hour", name="api")
        assert [rule.acquire_sync(key).blocked for key in ("mallory", "alice")] == [True, False]
    once = "--name", "api", "--limit", "5/hour", "--store", f"{url}&on_failure=allow"
    assert [tidegate("acquire", key, *once).returncode for key in ("mallory", "alice")] == [1, 0]


@pytest.mark.parametrize(
    ("variables", "parent"),
    [
        ({"STATE_DIRECTORY": "{0}/own:{0}/other", "HOME": "{0}"}, "own"),
        ({"HOME": "{0}"}, ".local/state"),
        ({"STATE_DIRECTORY": "/proc", "HOME": "/nonexistent"}, TEMPORARY),
    ],
)
def test_the_copy_is_on_whatever_disk_a_process_has(
    tidegate, serve, redis, url, own_files, reboot, tmp_path, variables, parent
):
    (tmp_path / "own").mkdir()
    environment = {name: value.format(tmp_path) for name, value in variables.items()}
    watch_blocks(tidegate, serve, url, env=environment).stop()
    modes = {path.suffix: path.stat().st_mode & 0o777 for path in own_files(tmp_path / parent)}
    assert modes == {".blocks": 0o600, ".journal": 0o600}
    redis.stop()
    reboot()
    assert statuses(serve(CONFIG, "--store", url, env=environment)) == [403, 403, 200]


def test_changes_are_kept_whichever_process_sees_them_first(serve, redis, url, first, reboot):
    servers, chance, blocked = [first, serve(CONFIG, "--store", url)], random.Random(14), set()
    addresses = [f"192.0.2.{number}" for number in range(30)]
    assert statuses(servers[1]) == [403, 403, 200]
    for address in chance.choices(addresses, k=200):
        call = {"duration": 600} if address not in blocked else {}
        answer = chance.choice(servers).call("block" if call else "unblock", key=address, **call)
        assert answer.status == 200
        blocked ^= {address}
        time.sleep(0.01)
    time.sleep(1)
    servers.pop().stop()
    assert first.call("block", key=FREED, duration=600).status == 200
    time.sleep(1)
    first.stop()
    redis.stop()
    reboot()
    server = serve(CONFIG, "--store", url)
    assert {each for each in addresses if server.check(client=each).status == 403} == blocked
    assert statuses(server) == [403, 403, 403]


def test_a_lifted_block_leaves_the_file(tidegate, url, first, own_files):
    [path] = [each for each in own_files(os.environ["XDG_STATE_HOME"]) if each.suffix == ".blocks"]

    def has_range():
        return b"198.51.100.0" in path.read_bytes().replace(b"\1", b"")

    assert has_range()
    assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    wait_until(lambda: not has_range(), "the block to be erased")


def test_processes_with_different_homes_have_one_copy_also_after_a_reboot(
    tidegate, serve, redis, url, first, reboot, tmp_path
):
    first.stop()
    other = serve(CONFIG, "--store", url, env={"HOME": tmp_path})
    assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    assert statuses(other)[1] == 403
    time.sleep(1)
    other.stop()
    redis.stop()
    for options in {"env": {"HOME": tmp_path}}, {}:
        reboot()
        assert statuses(serve(CONFIG, "--store", url, **options)) == [200, 403, 200]


@pytest.mark.parametrize("reboots_too", [False, True])
def test_a_redis_that_comes_back_empty_after_hours_is_given_those_that_have_not_ended(
    tidegate, serve, redis, url, first, reboot, reboots_too
):
    assert tidegate("block", FREED, "2h", "--store", url).returncode == 0
    time.sleep(1)
    redis.stop()
    if reboots_too:
        first.stop()
        reboot()
        first = serve(CONFIG, "--store", url)
    assert statuses(first) == [403, 403, 403]
    start_hours_later(redis, 5)
    wait_until(lambda: len(listed(tidegate, url)) == 2, "the blocks to be back")
    wait_until(lambda: statuses(first) == [403, 403, 200], "the server to learn the time")
    assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    time.sleep(1)
    assert statuses(first) == [200, 403, 200]


def test_an_old_copy_revives_none_in_a_redis_that_has_lost_nothing(
    tidegate, serve, redis, url, first
):
    first.stop()
    for target in ["198.51.100.0/24"], ["mallory", "--name", "api"]:
        assert tidegate("unblock", *target, "--store", url).returncode == 0
    redis.call("SAVE")
    redis.stop()
    server = serve(CONFIG, "--store", url)
    assert statuses(server) == [403, 403, 200]
    start_hours_later(redis, 5)
    wait_until(lambda: statuses(server) == [200, 200, 200], "the server to catch up")
    assert listed(tidegate, url) == []


def test_a_failover_to_a_replica_that_lagged_loses_none(tidegate, serve, tmp_path):
    with redis_servers.Sentinel(tmp_path) as group:
        url = f"{group.url}?prefix={time.time_ns()}:"
        group.primary.call("ACL", "SETUSER", "default", "-psync", "-sync")
        group.primary.call("CLIENT", "KILL", "TYPE", "replica")
        server = watch_blocks(tidegate, serve, url)
        assert group.replica.call("DBSIZE") == 0
        group.fail_over()
        wait_until(lambda: len(listed(tidegate, url)) == 2, "the blocks to be back")
        assert statuses(server) == statuses(serve(CONFIG, "--store", url)) == [403, 403, 200]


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


@pytest.mark.parametrize("hours", [0, 5])
def test_a_host_that_reboots_with_its_redis_gives_it_those_that_its_snapshot_lacks(
    tidegate, serve, redis, url, reboot, hours
):
    early = serve(CONFIG, "--store", url)
    wait_until(lambda: "api" in tidegate("rules", "--store", url).stdout, "the rule's note")
    redis.call("SAVE")
    early.stop()
    watch_blocks(tidegate, serve, url).stop()
    redis.stop()
    reboot()
    start_hours_later(redis, hours)
    assert listed(tidegate, url) == []
    once = "--name", "api", "--limit", "5/hour", "--store", url
    assert [tidegate("acquire", key, *once).returncode for key in ("mallory", "alice")] == [1, 0]
    server = serve(CONFIG, "--store", url)
    assert statuses(server) == [403, 403, 200]
    wait_until(lambda: len(listed(tidegate, url)) == 2, "the blocks to be back")
    assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    time.sleep(1)
    assert statuses(server) == [200, 403, 200]


def test_a_block_made_just_after_a_loss_does_not_hide_it(tidegate, redis, url, first):
    redis.call("SAVE")
    assert tidegate("block", FREED, "1h", "--store", url).returncode == 0
    time.sleep(1)
    first.process.send_signal(signal.SIGSTOP)
    try:
        redis.stop()
        redis.start()
        assert tidegate("block", "192.0.2.1", "1h", "--store", url).returncode == 0
        assert tidegate("unblock", "198.51.100.0/24", "--store", url).returncode == 0
    finally:
        first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: len(listed(tidegate, url)) == 3, "the lost block to be back")
    time.sleep(1)
    assert statuses(first) == [200, 403, 403]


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


@pytest.mark.parametrize("kept", [0, 20, 200, 9000, -1])
def test_damaged_files_are_set_aside_and_fail_no_request(serve, url, first, own_files, kept):
    first.stop()
    for path in own_files(RAM) | own_files(os.environ["XDG_STATE_HOME"]):
        if not path.is_symlink():
            path.write_bytes(path.read_bytes()[:kept])
    server = serve(CONFIG, "--store", url)
    assert statuses(server) == [403, 403, 200]
    assert server.log.count("is truncated") == (3 if kept else 0)
    assert "will not outlast" not in server.log
