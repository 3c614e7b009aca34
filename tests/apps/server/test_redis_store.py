"""Servers that keep their usage in Redis."""

import contextlib
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.redis_servers import Server, wait_until
from support.serving import TOKEN, descriptors, forwarded, receive

CONFIG = f"""
token: {TOKEN}
exempt: [192.0.2.1]
rules:
  - {{name: each, match: {{path: /a}}, limit: 60/366d}}
  - {{name: all, match: {{path: /a}}, key: global, limit: 200/366d}}
"""


def is_healthy(server):
    with contextlib.suppress(ConnectionError):
        return server.request("/healthz").status == 200
    return False


@pytest.fixture
def redis(tmp_path):
    with Server(tmp_path, password="redis-password") as server:
        yield server


def test_two_servers_admit_exactly_the_limit_between_them(serve, redis):
    servers = [serve(CONFIG, "--store", f"{redis.url}?timeout=30s") for _ in range(2)]

    def client(n):
        return servers[n % 2].allowed(50, "/a", client=f"203.0.113.{n // 2}")

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(client, [0, 1])) == 60
        assert sum(pool.map(client, range(2, 10))) == 140
    assert all(server.metric("decisions_total", degraded="true") == 0 for server in servers)
    assert "redis-password" not in servers[0].log


def test_a_slow_redis_stalls_only_the_requests_that_need_it(serve, redis):
    server = serve(CONFIG, "--store", f"{redis.url}?timeout=60s")
    assert server.allowed(1, "/a") == 1
    with redis.stalled():
        waiting = [server.send("/check", forwarded("/a")) for _ in range(300)]
        assert server.request("/healthz").status == 200
        assert server.allowed(1, "/unmatched") == 1
        assert server.allowed(1, "/a", client="192.0.2.1") == 1
        assert server.metric("requests_total", outcome="allowed") == 1
        server.reload(CONFIG)
        assert server.request("/healthz").status == 200
        assert not select.select(waiting, [], [], 0)[0]
        server.process.terminate()
    statuses = []
    for connection in waiting:
        with connection:
            statuses.append(receive(connection).status)
    assert (statuses.count(200), statuses.count(429)) == (59, 241)
    assert server.process.wait(30) == 0


def test_when_every_connection_awaits_redis_a_new_one_is_closed(serve, redis):
    store = f"{redis.url}?timeout=60s"
    server = serve(CONFIG, "--store", store, preexec_fn=descriptors(700))
    with contextlib.ExitStack() as stack, redis.stalled():
        waiting = 0
        while is_healthy(server):
            # At the limit, this one too may be closed before it is sent.
            with contextlib.suppress(ConnectionError):
                stack.enter_context(server.send("/check", forwarded("/a")))
            waiting += 1
            assert waiting < 700
        assert waiting >= 350
    wait_until(lambda: is_healthy(server), "room for a connection")


@pytest.mark.parametrize(
    ("policy", "statuses"),
    [("local", [200] * 6 + [503] * 64), ("allow", [200] * 70), ("deny", [503] * 70)],
)
def test_an_outage_follows_the_policy_and_shows(serve, redis, policy, statuses):
    server = serve(CONFIG, "--store", f"{redis.url}?timeout=200ms&on_failure={policy}")
    with redis.stalled():
        assert [server.check("/a").status for _ in range(70)] == statuses
        assert server.metric("decisions_total", rule="each", degraded="true") == 70
        assert server.metric("store_up") == 0
        assert server.call("peek", rule="all").json["degraded"]
        refusal = server.call("reset", rule="all")
        assert refusal.status == 503
        assert str(redis.port) not in refusal.json["detail"]
        assert server.request("/healthz").status == 200
    wait_until(lambda: not server.call("peek", rule="all").json["degraded"], "the recovery")
    assert server.metric("store_up") == 1
    assert "redis-password" not in server.log


def test_an_idle_server_brings_redis_what_it_missed(serve, redis):
    server = serve(CONFIG, "--store", redis.url)
    other = serve(CONFIG, "--store", redis.url.replace("127.0.0.1", "localhost"))
    with redis.stalled():
        assert server.allowed(6, "/a") == 6
    wait_until(lambda: other.call("peek", rule="all").json["remaining"] == 194, "the charges")


def test_a_hold_follows_a_decision_in_redis(serve, redis):
    store = f"{redis.url}?timeout=30s"
    server = serve(None, "--limit", "20/second leaky_bucket", "--store", store)
    with ThreadPoolExecutor(10) as pool:
        assert sum(pool.map(server.allowed, [1] * 10)) == 10


def test_clients_that_hang_up_disturb_no_other(serve, redis):
    server = serve(CONFIG, "--store", redis.url)
    for _ in range(100):
        with server.send("/check", forwarded("/a")) as connection:  # closed with a reset
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with server.send("/check", forwarded("/a", client="203.0.113.99")) as connection:
        connection.shutdown(socket.SHUT_WR)
        answer = receive(connection)
    assert (answer.status, answer.headers["X-RateLimit-Remaining"]) == (200, "59")
