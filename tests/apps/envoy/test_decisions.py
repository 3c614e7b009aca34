"""What Envoy is told: where that is as ratelimit has it, and where it differs on purpose."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import grpc
import pytest
from envoy.service.ratelimit.v3.rls_pb2 import RateLimitResponse
from google.protobuf import json_format

from support.envoy import descriptor as d
from support.envoy import encode
from support.redis_servers import wait_until
from support.transcripts import blocks

Unit = RateLimitResponse.RateLimit


def daily(count, **more):
    return {"unit": "day", "requests_per_unit": count, **more}


def post(envoy, call, **headers):
    return envoy.server.request("/json", headers, method="POST", body=json.dumps(call).encode())


def by_json(envoy, *descriptors, **fields):
    answer = post(envoy, {"domain": "d", "descriptors": descriptors, **fields})
    assert answer.status == {"OK": 200, "OVER_LIMIT": 429}[answer.json["overallCode"]]
    return answer.json["statuses"]


@pytest.mark.parametrize("way", ["grpc", "json"])
def test_the_recorded_answers(start, root, store, way):
    envoy = start(root / "tests/vectors/envoy/config", *store)
    lines = (root / "tests/vectors/envoy/calls.jsonl").read_text().splitlines()
    assert len(lines) == 480
    for recorded in map(json.loads, lines):
        call = recorded["call"]
        if way == "json":
            answer = json_format.Parse(post(envoy, call).body, RateLimitResponse())
        else:
            answer = envoy.call(
                *call["descriptors"], **{k: v for k, v in call.items() if k != "descriptors"}
            )
        statuses = [
            [
                answer.Code.Name(each.code),
                each.current_limit.requests_per_unit if each.HasField("current_limit") else None,
                each.limit_remaining,
            ]
            for each in answer.statuses
        ]
        assert (answer.Code.Name(answer.overall_code), statuses) == (
            recorded["overall"],
            recorded["statuses"],
        ), call


def test_a_rule_with_a_ban_and_what_envoy_makes_its_headers_from(start, limits, store):
    envoy = start(
        limits(
            a={"rule": "2/15min rolling_window; ban 1h", "name": "login"}, b={"rule": "3/250ms"}
        ),
        *store,
    )
    statuses = [envoy.call(d(a="x")).statuses[0] for _ in range(4)]
    assert [(each.limit_remaining, each.duration_until_reset.seconds) for each in statuses] == [
        (1, 900),
        (0, 900),
        (0, 3600),
        (0, 3600),
    ]
    assert [each["currentLimit"] for each in by_json(envoy, d(a="y"), d(b="y"))] == [
        {"requestsPerUnit": 2, "unit": "MINUTE", "name": "login", "unitMultiplier": 15},
        {"requestsPerUnit": 12, "unit": "SECOND"},
    ]


def test_one_denial_charges_nothing(start, limits, store):
    envoy = start(
        limits(a=daily(1), b=daily(5), c={"rate_limit": daily(5), "shadow_mode": True}), *store
    )
    asked = d(a="x"), d(b="x"), d(c="x")
    assert [envoy.left(*asked) for _ in range(3)] == [[0, 4, 4], [None, 4, 4], [None, 4, 4]]


def test_a_stated_cost_is_charged_even_if_it_is_denied(start, limits, store):
    rule = {"rule": "10/day fixed_window"}
    envoy = start(
        limits(unit=daily(10), rule=rule, always=rule | {"charge": "always"}, other=daily(10)),
        *store,
    )
    for key, after in ("unit", None), ("rule", 9), ("always", None):
        assert (
            envoy.left(d(50, **{key: "own"}))
            == envoy.left(d(**{key: "call's"}), hits_addend=50)
            == [None]
        )
        assert envoy.left(d(**{key: "own"})) == envoy.left(d(**{key: "call's"})) == [after]
    assert envoy.left(d(unit="own"), d(3, other="x"), d(other="y")) == [None, 7, 10]
    assert envoy.left(d(2**64 - 1, unit="huge")) == [None]


def test_a_cost_of_nothing_checks_and_is_denied_when_nothing_is_left(start, limits, store):
    envoy = start(limits(a=daily(2), b=daily(9)), *store)
    assert [envoy.left(d(cost, a="x"), d(b="x")) for cost in (0, 2, 0)] == [
        [2, 8],
        [0, 7],
        [None, 7],
    ]


def test_a_negative_hit_is_a_refund_except_under_a_rolling_window(start, limits, store):
    rolling = "9/day rolling_window"
    envoy = start(
        limits(
            a=daily(9), b={"rule": "9/day"}, c={"rule": rolling}, e={"rule": f"6/day; {rolling}"}
        ),
        *store,
    )
    assert envoy.left(*(d(5, **{key: "x"}) for key in "abce")) == [4, 4, 4, 1]
    refunds = [d(2, **{key: "x"}) | {"isNegativeHits": True} for key in "abce"]
    assert [each["limitRemaining"] for each in by_json(envoy, *refunds)] == [6, 6, 4, 3]
    # Envoy's definitions for Python lack the field, so it is written by hand.
    refund = encode(d(99, a="x"), domain="")[2:] + b"\x20\x01"
    assert (
        envoy.send(b"\x0a\x01d\x12" + bytes([len(refund)]) + refund).statuses[0].limit_remaining
        == 9
    )


def test_a_month_and_a_year_are_the_calendars(start, limits):
    envoy = start(
        limits(
            a={"unit": "Month", "requests_per_unit": 1}, b={"unit": "year", "requests_per_unit": 0}
        )
    )
    now = datetime.now(UTC)
    ends = (
        datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=UTC),
        datetime(now.year + 1, 1, 1, tzinfo=UTC),
    )
    for status, unit, end in zip(
        envoy.call(d(a="x"), d(b="x")).statuses, [Unit.MONTH, Unit.YEAR], ends, strict=True
    ):
        assert status.current_limit.unit == unit
        assert status.duration_until_reset.seconds == pytest.approx(
            (end - now).total_seconds(), abs=30
        )


def test_no_two_descriptors_share_a_count(start, limits):
    envoy = start(limits(a={"descriptors": [{"key": "b", "rate_limit": daily(1)}]}))
    long = "x" * 70_000
    pairs = [
        ("1_b_2", "3"),
        ("1", "2_b_3"),
        ("1,2", "3"),
        ("1", "2,3"),
        ("1%2C2", "3"),
        ("1\0", "3"),
        ("1", "3"),
        ("1", "3\0"),
        (long, "1"),
        (long, "2"),
    ]
    for expected in [0], [None]:
        assert [envoy.left(d(a=a, b=b)) for a, b in pairs] == [expected] * len(pairs)


def test_usage_belongs_to_the_entries_and_the_unit(start, limits, store):
    envoy = start(limits(a=daily(3)), *store)
    own = {"requests_per_unit": 10, "unit": "DAY"}
    assert [envoy.left(d(a="x")), envoy.left(d(limit=own, a="x")), envoy.left(d(a="x"))] == [
        [2],
        [8],
        [0],
    ]
    assert envoy.left(d(limit=own | {"unit": "YEAR"}, a="x"), d(limit=own, unlisted="x")) == [9, 9]
    assert envoy.left(d(limit=own, a="x"), domain="unknown") == [0]
    (status,) = by_json(envoy, d(limit=own | {"unitMultiplier": 3}, a="x"))
    assert (status["limitRemaining"], status["currentLimit"]["unitMultiplier"]) == (9, 3)
    limits(a={"value": "x", "rate_limit": daily(20)})
    envoy.server.reload()
    assert envoy.left(d(a="x")) == [16]
    for bad in {"requests_per_unit": 1}, own | {"unitMultiplier": 9999}:
        assert post(envoy, {"domain": "d", "descriptors": [d(limit=bad, a="x")]}).status == 400


@pytest.mark.parametrize(("policy", "left"), [("local", [7]), ("deny", [None])])
def test_an_outage_follows_the_policy(start, limits, redis, policy, left):
    envoy = start(limits(a={"rule": "9/hour"}), "--store", f"{redis.url}?on_failure={policy}")
    assert envoy.left(d(a="x")) == [8]
    with redis.stalled():
        assert envoy.left(d(a="x")) == left
        if policy == "deny":
            for cost in None, 0, 2:
                assert envoy.call(d(cost, a="x")).statuses[0].duration_until_reset.seconds == 1
        assert envoy.health() == "SERVING"
    wait_until(lambda: envoy.left(d(0, a="x")) == [left[0] or 8], "the recovery")


def test_two_servers_on_one_redis_are_exact(start, limits, redis):
    path = limits(all=daily(500), each={"rule": "90/day"})
    envoys = [start(path, "--store", f"{redis.url}?timeout=30s") for _ in range(2)]

    def race(number):
        asked = encode(d(all="x"), d(each=str(number // 2)))
        calls = [envoys[number % 2].send.future(asked) for _ in range(100)]
        return sum(call.result().overall_code == RateLimitResponse.OK for call in calls)

    with ThreadPoolExecutor(12) as pool:
        counts = list(pool.map(race, range(12)))
    assert sum(counts) == 500
    assert max(map(sum, zip(counts[::2], counts[1::2], strict=True))) <= 90


def test_an_operators_commands(start, root, tidegate, store, monkeypatch):
    envoy = start(root / "examples/envoy/limits.yaml", *store)
    monkeypatch.setenv("TIDEGATE_STORE", store[1])

    def login(address="203.0.113.7"):
        return envoy.left(d(path="/login", remote_address=address), domain="site")

    def anywhere(address):
        return envoy.call(d(remote_address=address), domain="site").statuses[0]

    assert [login() for _ in range(6)] == [[4], [3], [2], [1], [0], [None]]
    label = "site:path=/login,remote_address"
    assert envoy.server.metric("decisions_total", rule=label, outcome="denied") == 1
    assert [(each["rules"], each["client"]) for each in envoy.server.events] == [
        ([label], "203.0.113.7")
    ]
    wait_until(lambda: tidegate.json("top")["limited"], "the denial")
    (row,) = tidegate.json("top")["limited"]
    assert (row["rule"], row["client"]) == ("site:path,remote_address", "/login,203.0.113.7")
    assert {each["rule"] for each in tidegate.json("rules")["rules"]} == {
        "site:remote_address",
        row["rule"],
    }

    page = (root / "docs/envoy.md").read_text()
    for line in blocks(page, "sh")[1].splitlines():
        assert (done := tidegate(*line.split()[1:])).returncode == 0, done.stderr
    assert tidegate("block", "192.0.2.1", "1h", "--name", "site:remote_address").returncode == 0
    time.sleep(1)
    assert (login(), login("198.51.100.9"), login("192.0.2.1")) == ([4], [None], [4])
    assert anywhere("203.0.113.7").current_limit.requests_per_unit == 1000
    for blocked in map(anywhere, ["198.51.100.9", "192.0.2.1"]):
        assert (blocked.code, blocked.duration_until_reset.seconds) == (
            RateLimitResponse.OVER_LIMIT,
            pytest.approx(3600, abs=30),
        )


def test_with_shadow_nothing_is_denied(start, limits):
    envoy = start(limits(a=daily(1)), "--shadow")
    assert [envoy.left(d(a="x"), d(limit={"unit": "DAY"}, b="x")) for _ in range(2)] == [[0, 0]] * 2
    assert envoy.server.metric("decisions_total", rule="d:a", outcome="shadow_denied") == 1


def test_a_bad_call_is_named_and_charges_nothing(start, limits):
    envoy = start(limits(a=daily(5)))
    for asked in encode(), encode(d(a="x"), domain=""), b"\xff\xff":
        with pytest.raises(grpc.RpcError) as refusal:
            envoy.send(asked)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    good = {"domain": "d", "descriptors": [d(a="x")]}
    for bad in [
        [],
        {"domain": "d"},
        good | {"hitsAddend": -1},
        good | {"hitsAddend": 1.5},
        good | {"é" * 70: 1},
        good | {"descriptors": [d(a=1)]},
    ]:
        assert "detail" in (answer := post(envoy, bad)).json and answer.status == 400
    assert post(envoy, good, Origin="https://page.example").status == 403
    assert [envoy.server.request(path).status for path in ("/json", "/check", "/healthcheck")] == [
        405,
        404,
        200,
    ]
    assert post(envoy, good | {"hitsAddend": "2"}).json["statuses"][0]["limitRemaining"] == 3
