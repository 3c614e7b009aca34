"""Redis decides as memory does, and keeps what it stores in the documented form."""

import hashlib
import random
import struct
import subprocess

import pytest

from support.redis_servers import wait_until

ALGORITHMS = [
    "token_bucket",
    "sliding_window",
    "fixed_window",
    "gcra",
    "leaky_bucket",
    "rolling_window",
]
DAY = 86400 * 10**6


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def patient(url):
    return url + ("&" if "?" in url else "?") + "timeout=10s"


def servers_of(layout):
    return getattr(layout, "servers", [layout])


def test_conformance(build, any_layout):
    run(build / "bin" / "conformance", patient(any_layout.url))


def test_the_script_stores_what_the_library_would(build, server):
    run(build / "bin" / "redis_script_check", server.socket_path)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_replay_decides_as_in_memory_and_leaves_nothing(command, server, tmp_path, algorithm):
    draw = random.Random(5)
    times = sorted(1_700_000_000 + draw.uniform(0, 300) for _ in range(1500))
    rows = [
        f"{time:.6f},k{draw.randrange(6)},{draw.randrange(4)},{draw.choice(['', '', 0, 7.5])}"
        for time in times
    ]
    trace = tmp_path / "trace.csv"
    trace.write_text("\n".join(["time,key,cost,timeout", *rows]))
    replay = [command, "replay", trace, "--limit", f"7/10s {algorithm}; 31/minute", "--decisions"]
    expected = run(*replay)
    assert {line.split(",")[3] for line in expected.splitlines()[1:]} == {"0", "1"}
    assert run(*replay, "--store", patient(server.url)) == expected
    assert int(server.info("INFO", "commandstats")["cmdstat_evalsha"].split(",")[0][6:]) >= 1500
    assert server.call("DBSIZE") == 0


def test_the_stored_format(connect, server):
    """Released versions share these keys and values, so a change needs a new format number."""
    client = connect(server.url, prefix=None)
    now = client.acquire("7/day burst 3; 100/day sliding_window", "user123", 2).now
    bucket, window = (
        b"tidegate:1:{4fca}80ca891af3207254c904be9153259d9b",
        b"tidegate:1:{4fca}f11c4152c367b976658a1e5cac2b706f",
    )
    assert sorted(server.call("KEYS", "*")) == sorted([bucket, window])
    until = now + 24685714286
    assert server.call("GET", bucket) == struct.pack("<ddd", until, 2, 0)
    assert server.call("GET", window) == struct.pack("<ddd", now - now % DAY + 2 * DAY, 2, 0)
    assert server.call("PEXPIRETIME", bucket) == -(-until // 1000)


@pytest.mark.parametrize("length", [0, 1, 127, 128, 129, 256, 1000])
def test_key_names_are_as_documented(connect, server, length):
    key = "".join(random.Random(length).choices("ab{}:", k=length))
    connect(server.url, prefix="app/").acquire("5/minute gcra", key)
    hashed = hashlib.blake2b(key.encode(), digest_size=16).digest()
    identity = struct.pack("<4Q", 3, 5, 60 * 10**6, 1)
    name = hashlib.blake2b(hashed + identity, digest_size=16).hexdigest()
    assert server.call("KEYS", "*") == [f"app/1:{{{hashed[:2].hex()}}}{name}".encode()]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_denial_and_a_peek_write_nothing(connect, server, algorithm):
    client = connect(server.url)
    rule = f"1/366d {algorithm}; 5/366d {'gcra' if algorithm != 'gcra' else ''} burst 5"
    assert client.acquire(rule).allowed
    changes = server.info()["rdb_changes_since_last_save"]
    assert not client.acquire(rule).allowed
    assert not client.acquire(rule, "new", 9).allowed
    assert client.acquire(rule, "new", 0).allowed
    assert client.peek(rule, "new").allowed
    assert server.info()["rdb_changes_since_last_save"] == changes


def test_a_turn_is_handed_back_after_a_short_limit_has_expired(connect, server):
    client = connect(server.url)
    client.acquire("5/day leaky_bucket")
    rule = "5/day leaky_bucket; 1/1ms"
    assert client.acquire(rule).remaining == 0
    wait_until(lambda: len(server.call("KEYS", "*")) == 1, "the short limit to expire")
    assert client.perform("hand_back", rule).allowed
    assert client.peek("5/day leaky_bucket").remaining == 4


@pytest.mark.parametrize("spoil", [("SET", "x"), ("RPUSH", "x")])
def test_a_key_that_holds_something_else_counts_as_new(connect, server, spoil):
    client = connect(server.url)
    client.acquire("5/day")
    [key] = server.call("KEYS", "*")
    server.call("DEL", key)
    server.call(spoil[0], key, spoil[1])
    answers = [client.acquire("5/day") for _ in range(2)]
    assert [(each.remaining, each.degraded) for each in answers] == [(4, False), (3, False)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_processes_and_threads_admit_exactly_the_limit(connect, server, algorithm):
    rule = f"400/366d {algorithm}" + (" burst 400" if algorithm == "gcra" else "")
    clients = [connect(server.url) for _ in range(3)]
    for client in clients:
        client.ask("start_load", 3, rule, 1)
    for client in clients:
        client.await_more("denied", 20)
    assert sum(client.ask("stop_load").allowed for client in clients) == 400


def test_children_of_fork_use_connections_of_their_own(connect, any_layout):
    client = connect(any_layout.url)
    client.await_server()
    assert client.ask("fork", 7, 100, "400/366d", "k").allowed == 400
    assert client.noticed == []


def test_fork_is_safe_while_other_threads_call(connect, server):
    client = connect(server.url)
    client.ask("start_load", 3, "1/day", 10)
    for key in range(20):
        assert client.ask("fork", 2, 2, "5/366d", f"forked{key}").allowed == 5
    assert client.ask("stop_load").degraded == 0


def test_fork_is_safe_while_other_threads_shake_hands(connect, tls_server):
    client = connect(tls_server.url)
    client.ask("start_reconnecting", 3)
    for key in range(15):
        assert client.ask("fork", 2, 2, "5/366d", key).allowed == 5


def test_hosts_whose_clocks_differ_share_one_allowance(connect, server):
    on_time, ahead = connect(server.url), connect(server.url, "hour_ahead")
    answers = [client.acquire("3/hour") for client in (on_time, ahead, on_time, ahead)]
    assert [answer.allowed for answer in answers] == [True, True, True, False]
    server.stop()
    degraded = ahead.acquire("3/hour")
    assert not degraded.allowed and degraded.now - answers[-1].now < 60 * 10**6


def test_a_batch_is_decided_in_order(connect, any_layout):
    client = connect(any_layout.url)
    for server in servers_of(any_layout):
        server.call("SCRIPT", "FLUSH")
    expected = [[i < 21 * 7, False, max(20 - i // 7, 0)] for i in range(200)]
    assert client.ask("batch", "21/366d", 7, 200).results == expected


def test_a_decision_and_a_batch_take_one_round_trip(connect, server, link_to):
    link = link_to(server)
    client = connect(link.url)
    before = link.requests
    client.acquire("5/minute; 9/hour fixed_window", "user", 1, "50/minute", "all", 1)
    client.ask("batch", "5/minute", 64, 64)
    assert link.requests == before + 2


def test_an_isolated_store_touches_no_live_state(connect, any_layout):
    live = connect(any_layout.url, prefix="*[")
    assert live.acquire("1/366d", "0").allowed
    isolated = connect(any_layout.url, "isolated", prefix="*[")
    assert all(allowed for allowed, *_ in isolated.ask("batch", "1/366d", 3000, 3000).results)
    assert isolated.ask("fork", 1, 1, "1/366d", "0").allowed == 0
    assert not isolated.acquire("1/366d", "0").allowed
    isolated.close()
    assert sum(len(each.call("KEYS", r"\*\[*")) for each in servers_of(any_layout)) == 1
