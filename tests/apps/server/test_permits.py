"""Caps, through the JSON calls."""

import subprocess
import time

import pytest

from support.redis_servers import Server as Redis
from support.serving import TOKEN

RULES = f"""
token: {TOKEN}
rules:
  - {{name: jobs, match: never, key: "header:K", limit: 2 concurrent; 100/day}}
  - {{name: login, match: {{path: /login}}, limit: 5/15min rolling_window; ban 1h}}
"""
JOB = {"rule": "jobs", "key": "k", "token": None}


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(params=["memory", "shared", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return "memory://" if request.param == "memory" else f"shared://{tmp_path}/store"


def acquire(server):
    return server.call("acquire", **JOB).json


def free(server):
    return server.call("peek", **JOB).json["remaining"]


def eventually(test):
    deadline = time.monotonic() + 20
    while not test():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_acquire_and_release(serve, store):
    server = serve(RULES, "--store", store)
    first, second, third = (acquire(server) for _ in range(3))
    assert (first["permit_ttl"], third["allowed"], third["retry_after"]) == (30, False, 1)
    assert "permit" not in third and first["permit"] != second["permit"]
    assert server.check().status == 200
    server.reload(RULES.replace("100/day", "200/day"))
    for _ in range(2):
        assert server.call("release", **JOB, permit=first["permit"]).json == {"degraded": False}
        assert free(server) == 1
    server.call("reset", rule="jobs", key="k")
    acquire(server)
    server.call("release", **JOB, permit=second["permit"])
    assert free(server) == 1


def test_a_permit_lapses_unless_renewed_and_then_counts_again(serve, store):
    server = serve(RULES, "--store", f"{store}?permit_ttl=1s")
    kept, lapsed = (acquire(server)["permit"] for _ in range(2))

    def renew(permit):
        answer = server.call("renew", **JOB, permit=permit).json
        assert answer == {"degraded": False, "permit": permit, "permit_ttl": 1}
        return True

    eventually(lambda: renew(kept) and free(server) == 1)
    third = acquire(server)["permit"]
    assert renew(lapsed) and renew(lapsed)
    for permit, expected in [(third, 0), (kept, 1), (lapsed, 2)]:
        server.call("release", **JOB, permit=permit)
        assert free(server) == expected


def test_servers_on_one_redis_take_each_others_permits(serve, redis, tmp_path):
    one, other = (serve(RULES, "--store", f"{redis.url}?permit_ttl=1s") for _ in range(2))
    permit = acquire(one)["permit"]
    for _ in range(20):
        time.sleep(0.08)
        assert free(one) == 1
        other.call("renew", **JOB, permit=permit)
    other.call("release", **JOB, permit=permit)
    assert free(one) == 2


def test_in_an_outage_the_servers_own_permits_count(serve, redis):
    server = serve(RULES, "--store", redis.url)
    permit = acquire(server)["permit"]
    redis.stop()
    assert [acquire(server)["allowed"] for _ in range(2)] == [True, False]
    assert server.call("release", **JOB, permit=permit).json == {"degraded": True}
    assert acquire(server)["allowed"]


@pytest.mark.parametrize("permit", [None, 7, "", "0" * 16, "g" * 16, "1" * 17])
def test_a_bad_permit_is_named(serve, permit):
    answer = serve(RULES).call("release", **JOB, permit=permit)
    assert (answer.status, answer.json["detail"]) == (
        400,
        "permit must be the one that acquire gave",
    )


def test_a_ban_shows_and_a_rolling_refund_needs_its_charge(serve):
    server = serve(RULES)
    login = {"rule": "login", "key": "203.0.113.7"}
    assert [server.call("acquire", **login).json["banned"] for _ in range(6)] == [False] * 5 + [
        True
    ]
    assert server.check("/login").status == 429
    answer = server.call("adjust", **login, cost=-1)
    assert answer.status == 400 and "charged_at" in answer.json["detail"]


@pytest.mark.parametrize(
    "rule",
    [
        "limit: 2 concurrent",
        "match: {path: /a}, limit: 9/day; 2 concurrent, shadow: true",
        "limit: 9/day, overrides: {203.0.113.7: 2 concurrent}",
    ],
)
def test_a_cap_that_check_could_meet_is_refused(serve, command, tmp_path, rule):
    text = f"rules:\n  - {{name: jobs, {rule}}}"
    (path := tmp_path / "caps.yaml").write_text(text)
    for words in (["check-config", path], ["serve", "--config", path]):
        done = subprocess.run([command, *words], capture_output=True, text=True, timeout=60)
        assert done.returncode == 2
        assert 'caps.yaml:2: the rule "jobs" has a cap' in done.stderr
    server = serve(RULES)
    server.reload(text)
    assert "the old rules stay" in server.log
