"""Servers that stall, die, fill up, move or talk nonsense, mostly under load."""

import contextlib
import itertools
import random
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.redis_servers import HOST, Cluster, Sentinel, Server, wait_until

OK, UNAVAILABLE = "TIDEGATE_OK", "TIDEGATE_ERR_UNAVAILABLE"
PLENTY = 10**9
# What this has left tells exactly how often a key was charged.
METER = f"{PLENTY}/366d fixed_window"
THREADS = 3
SECOND = 10**6


def charged(client, keys=1):
    wait_until(lambda: not client.ask("stats").unsent, "the journal to be delivered")
    answers = [client.peek(METER, key) for key in range(keys)]
    assert not any(answer.degraded for answer in answers)
    return sum(PLENTY - answer.remaining for answer in answers)


def start_load(client, keys=1, rule=METER):
    client.ask("start_load", THREADS, rule, keys)
    client.await_more("allowed")


def stop_load(client):
    client.await_more("allowed")
    load = client.ask("stop_load")
    assert load.failed == 0
    assert load.slowest < 5 * SECOND
    assert client.ask("stats").degraded >= load.degraded
    return load


def assert_charged_once(client, load, keys=1):
    """Only a call that was under way as an outage began may have counted twice."""
    admitted, unsure = load.allowed + load.degraded, THREADS * client.noticed.count("outage")
    assert admitted <= charged(client, keys) <= admitted + unsure


def keys_by_server(client, cluster):
    """A key on each primary, in their order."""
    found = {}
    for key in itertools.count():
        sizes = [server.call("DBSIZE") for server in cluster.servers]
        client.acquire("1/day", f"k{key}")
        for server, size in zip(cluster.servers, sizes, strict=True):
            if server.call("DBSIZE") > size:
                found[server] = f"k{key}"
        if len(found) == len(cluster.servers):
            return [found[server] for server in cluster.servers]


def test_the_journal(build, server):
    subprocess.run([build / "bin" / "redis_journal_check", server.socket_path], check=True)


def test_a_stalled_server_is_waited_for_once(connect, server):
    client = connect(server.url, timeout="1s")
    with server.stalled():
        first = client.acquire("5/day")
        assert first.degraded and SECOND <= first.took < 3 * SECOND
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            later = client.peek("5/day")
            assert later.degraded and later.took < SECOND / 2
            time.sleep(0.02)
    client.await_server()
    assert client.noticed == ["outage", "recovered"]
    assert client.peek("5/day").remaining == 4


def test_a_stalled_server_under_load(connect, any_layout):
    server = getattr(any_layout, "servers", [any_layout])[0]
    client = connect(any_layout.url, timeout="500ms")
    start_load(client, 20)
    with server.stalled():
        client.await_more("degraded")
    for key in range(20):
        client.await_server(key)
    assert_charged_once(client, stop_load(client), 20)


@pytest.mark.parametrize("layout", ["server", "tls_server"])
def test_a_server_killed_and_restarted_under_load(connect, request, layout):
    server = request.getfixturevalue(layout)
    client = connect(server.url)
    start_load(client)
    for _ in range(3):
        earlier = client.ask("load").degraded
        server.stop()
        client.await_more("degraded")
        before = client.ask("load")
        server.start()
        client.await_more("allowed")
    load = stop_load(client)
    since = load.allowed - before.allowed + load.degraded - before.degraded
    assert since + 200 - THREADS <= charged(client) <= since + before.degraded - earlier
    assert client.noticed == ["outage", "recovered"] * 3


@pytest.mark.parametrize("layout", ["server", "tls_server"])
def test_a_restart_between_calls_goes_unnoticed(connect, request, layout):
    server = request.getfixturevalue(layout)
    client = connect(server.url)
    server.stop()
    server.start()
    assert not client.acquire("5/day").degraded
    assert client.noticed == []


def test_a_program_that_seldom_calls_finds_the_server_back(connect, server):
    server.stop()
    client = connect(server.url)
    assert client.opened.status == OK
    assert client.acquire("5/day").degraded
    server.start()
    time.sleep(2)
    assert not client.acquire("5/day").degraded


def test_a_flushed_script_cache_under_load(connect, server):
    client = connect(server.url)
    start_load(client)
    for _ in range(20):
        server.call("SCRIPT", "FLUSH")
        client.await_more("allowed", 10)
    load = stop_load(client)
    assert (load.degraded, charged(client)) == (0, load.allowed)


REFUSALS = {
    "OOM": [("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0)],
    "NOREPLICAS": [("CONFIG", "SET", "min-replicas-to-write", n) for n in (1, 0)],
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_server_that_refuses_writes_under_load(connect, server, cause):
    client = connect(server.url)
    start_load(client, rule=f"{METER}; {PLENTY}/366d")
    server.call(*REFUSALS[cause][0])
    probes = int(server.info()["total_connections_received"])
    client.await_more("degraded")
    time.sleep(0.6)
    assert int(server.info()["total_connections_received"]) - probes < 100
    server.call(*REFUSALS[cause][1])
    load = stop_load(client)
    assert load.allowed + load.degraded == charged(client)
    assert client.noticed == ["outage", "recovered"]
    assert cause in client.notices[0].message


def test_calls_that_are_refused_behind_another_reach_redis_later(connect, tmp_path):
    """A cluster's calls are not joined, so each has a reply of its own."""
    with Cluster(tmp_path) as cluster:
        client = connect(cluster.url)
        for node in cluster.servers:
            node.call(*REFUSALS["OOM"][0])
        results = client.ask("batch", METER, 30, 30).results
        assert [result[:2] for result in results] == [[True, True]] * 30
        for node in cluster.servers:
            node.call(*REFUSALS["OOM"][1])
        for key in range(30):
            client.await_server(key)
        assert charged(client, 30) == 30


def test_a_primary_that_becomes_a_replica_is_an_outage(connect, server, tmp_path):
    client = connect(server.url)
    with Server(tmp_path) as other:
        server.call("REPLICAOF", HOST, other.port)
        assert client.acquire("5/day").degraded
        assert client.peek("5/day").degraded
        server.call("REPLICAOF", "NO", "ONE")
    client.await_server()
    assert "READONLY" in client.notices[0].message


GARBAGE = {
    "hang-up": None,
    "silence": b"",
    "http": b"HTTP/1.1 400 Bad Request\r\n\r\n",
    "noise": random.Random(1).randbytes(500),
    "ok": b"+OK\r\n",
    "nil": b"$-1\r\n",
    "short": b"$3\r\nabc\r\n",
    "not numbers": b"$32\r\n" + b"\xff" * 32 + b"\r\n",
    "cut off": b"$32\r\nabc",
    "huge array": b"*2147483647\r\n",
    "deep array": b"*1\r\n" * 100,
    "endless": b"$999999999999\r\n" + b"x" * (9 << 20),
    "escape": b"-\x1b[2J%s%n\r\n",
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_for_a_reply_under_load(connect, server, link_to, kind):
    link = link_to(server)
    client = connect(link.url, timeout="500ms")
    start_load(client)
    link.tamper = lambda _: GARBAGE[kind]
    client.await_more("degraded", 50)
    link.tamper = lambda reply: reply
    assert_charged_once(client, stop_load(client))
    assert all(notice.message.isprintable() for notice in client.notices)


def test_a_late_or_extra_reply_is_not_taken_for_the_next(connect, server, link_to):
    link = link_to(server)
    client = connect(link.url, timeout="500ms")
    client.acquire("9/366d", "used", 8)
    for tamper in (lambda reply: reply * 2), (lambda reply: time.sleep(0.7) or reply):
        link.tamper = tamper
        client.peek("9/366d", "used")
        link.tamper = lambda reply: reply
        client.await_server()
        assert client.peek("9/366d", "new").remaining == 9


def test_a_reply_that_comes_a_byte_at_a_time_has_one_deadline(connect, server, link_to):
    link = link_to(server)
    client = connect(link.url, timeout="300ms")

    def drip(reply):
        for byte in b"$9999\r\n" + b"x" * 200:
            time.sleep(0.03)
            yield bytes([byte])

    link.tamper = drip
    answer = client.acquire("5/day")
    assert answer.degraded and answer.took < 3 * SECOND


@pytest.mark.parametrize(
    ("policy", "allowed"), [(None, [1, 1, 0]), ("allow", [1, 1, 1]), ("deny", [0, 0, 0])]
)
def test_every_call_follows_the_policy(connect, server, policy, allowed):
    server.stop()
    client = connect(server.url, on_failure=policy)
    answers = [client.acquire("2/day"), client.acquire("2/day"), client.peek("2/day")]
    assert [answer.allowed for answer in answers] == allowed
    answers += [client.perform("adjust", "2/day"), client.perform("pause", "2/day")]
    assert all(answer.degraded for answer in answers)
    assert [each[:2] for each in client.ask("batch", "2/day", 1, 3).results] == [
        [each, True] for each in allowed
    ]
    reset = client.perform("reset", "2/day")
    assert reset.status == UNAVAILABLE and server.address in reset.message
    assert client.ask("stats").degraded == 8
    assert client.noticed == ["outage"]


@pytest.mark.parametrize("flags", [(), ("isolated",)])
def test_a_one_shot_command_falls_back_only_on_what_outlasts_it(connect, server, flags):
    with server.stalled():
        answer = connect(server.url, "one_shot", *flags, timeout=None).acquire("5/day")
    assert (answer.status, answer.degraded) == ((UNAVAILABLE, False) if flags else (OK, True))
    assert SECOND / 4 <= answer.took < 2 * SECOND


def test_a_local_turn_is_handed_back_locally(connect, server):
    server.stop()
    client = connect(server.url)
    client.acquire("5/day leaky_bucket")
    assert client.acquire("5/day leaky_bucket").delay > 0
    server.start()
    client.await_server()
    answer = client.perform("hand_back", "5/day leaky_bucket")
    assert answer.allowed and answer.degraded


def test_one_stalled_node_degrades_only_its_own_keys(connect, cluster):
    client = connect(cluster.url, timeout="1s")
    keys = keys_by_server(client, cluster)
    with cluster.servers[0].stalled():
        assert [client.acquire(METER, key).degraded for key in keys] == [True, False, False]
        assert client.acquire(METER, keys[1], 1, METER, keys[0], 1).degraded
        assert client.acquire(METER, keys[0], 1, METER, keys[1], 1).degraded
        assert client.peek(METER, keys[1]).remaining == PLENTY - 3
        # The stalled node is also the first that a newcomer asks for the map.
        newcomer = connect(cluster.url, "one_shot", connect_timeout="1s")
        assert newcomer.acquire(METER, keys[2]).remaining == PLENTY - 2
    client.await_server(keys[0])
    assert client.noticed == ["outage", "recovered"]


@pytest.mark.parametrize("algorithm", ["fixed_window", "token_bucket"])
def test_rules_in_different_slots_are_all_or_nothing_under_load(connect, cluster, algorithm):
    client = connect(cluster.url)
    clients = [client, connect(cluster.url), connect(cluster.url)]
    user, everyone = f"1/366d {algorithm}", f"1000/366d {algorithm}"
    for each in clients:
        each.ask("start_load", THREADS, user, 600, everyone)
    for each in clients:
        each.await_more("denied", 700)
    assert sum(each.ask("stop_load").allowed for each in clients) == 600
    assert client.peek(everyone, "global").remaining == 400


@pytest.mark.parametrize("algorithm", ["sliding_window", "token_bucket"])
def test_a_charge_is_refunded_when_the_other_slot_is_used_up_meanwhile(connect, cluster, algorithm):
    client, rival = connect(cluster.url), connect(cluster.url)
    user, everyone = f"1/366d {algorithm}", f"9/366d {algorithm}"
    user_key, global_key, _ = keys_by_server(client, cluster)

    def script_calls():
        return cluster.servers[0].info("INFO", "commandstats")["cmdstat_evalsha"]

    before = script_calls()
    with ThreadPoolExecutor() as pool, cluster.servers[1].stalled():
        racing = pool.submit(client.acquire, user, user_key, 1, everyone, global_key, 4)
        wait_until(lambda: script_calls() != before, "the user's key to be read")
        assert rival.acquire(user, user_key).allowed
    assert not racing.result().allowed and not racing.result().degraded
    assert client.peek(everyone, global_key).remaining == 9


@pytest.mark.parametrize("rule", [METER, f"{METER}; {PLENTY}/366d sliding_window"])
def test_slot_migration_under_load(connect, cluster, rule):
    prefix = f"moving{len(rule)}:"
    client = connect(cluster.url, prefix=prefix)
    start_load(client, rule=rule)
    [name, *_] = [name for each in cluster.servers for name in each.call("KEYS", f"{prefix}*")]
    slot = cluster.servers[0].call("CLUSTER", "KEYSLOT", name)
    for _ in range(3):
        with cluster.migrating(slot):
            client.await_more("allowed", 50)
        client.await_more("allowed", 50)
    load = stop_load(client)
    assert (load.degraded, charged(client)) == (0, load.allowed)


def test_a_cluster_failover_under_load(connect, certificates, tmp_path):
    with Cluster(tmp_path, "cluster-node-timeout 1000", tls=certificates) as cluster:
        cluster.add_replica(cluster.servers[0])
        client = connect(cluster.servers[0].url_of("+cluster", cluster.servers[0].address))
        start_load(client, 20)
        # It dies with calls waiting, but has answered all that it ran, so none may count twice.
        cluster.servers[0].call("CLIENT", "PAUSE", 60_000, "WRITE")
        cluster.servers[0].call("PING")
        cluster.servers[0].stop()
        client.await_more("degraded", 10)
        for key in range(20):
            client.await_server(key)
        load = stop_load(client)
        assert charged(client, 20) <= load.allowed + load.degraded
        assert client.noticed[-1] == "recovered"


@pytest.mark.parametrize("kill", [True, False])
def test_a_sentinel_failover_under_load(connect, tmp_path, kill):
    with Sentinel(tmp_path, password="hunter2") as group:
        client = connect(group.url)
        start_load(client)
        group.fail_over(kill=kill)
        # Sentinel tells a living primary to step down only after eight seconds.
        wait_until(
            lambda: "cmdstat_evalsha" in group.primary.info("INFO", "commandstats"),
            "the client to follow",
            seconds=7,
        )
        load = stop_load(client)
        # A primary that is killed may have run and replicated the calls that it never answered.
        assert 0 < charged(client) <= load.allowed + load.degraded + THREADS * kill
        assert client.noticed[-1:] in ([], ["recovered"])


def test_sentinels_that_are_down_do_not_stop_decisions(connect, server, tmp_path):
    with Sentinel(tmp_path) as group, contextlib.ExitStack() as stalls:
        stalls.enter_context(server.stalled())
        url = group.url.replace("://", f"://{server.address},")
        client = connect(url, timeout="1s")
        assert not client.acquire(METER).degraded
        stalls.enter_context(group.sentinel.stalled())
        end = time.monotonic() + 2.5
        while time.monotonic() < end:
            answer = client.acquire(METER)
            assert not answer.degraded and answer.took < SECOND / 2
            time.sleep(0.02)
        assert client.noticed == []


def test_each_allocation_and_system_call_fails_in_turn(build, any_layout):
    options = f"prefix={uuid.uuid4().hex}&timeout=100ms&connect_timeout=100ms&on_failure=deny"
    url = any_layout.url + ("&" if "?" in any_layout.url else "?") + options
    subprocess.run([build / "bin" / "transport_failure", url], check=True)
