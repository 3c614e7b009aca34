import json

import pytest

POLICY = """
exempt: [192.0.2.0/24, "2001:db8::1"]
rules:
  - {name: watch, key: global, limit: 2/day, shadow: true}
  - {name: login, match: {method: POST, path: /login}, key: ip, limit: 1/minute}
  - name: api
    match: {path: /api/*}
    key: header:X-Api-Key
    limit: 1/minute
    overrides: {partner-secret: 3/minute}
  - {name: anyone, key: ip, limit: 4/minute}
"""
CONFIG = ("--config", "policy.yaml")


@pytest.fixture(autouse=True)
def _policy(replay):
    replay.write("policy.yaml", POLICY)


def api_call(key, client="203.0.113.7"):
    entry = {"StartUTC": "2026-03-14T09:00:00Z", "ClientHost": client, "RequestPath": "/api/x"}
    return json.dumps(entry | {"request_X-Api-Key": key}) + "\n"


def test_rules_apply_together_and_are_reported_apart(replay, line):
    log = line(request="POST /login") + line(request="POST //a/../%6cogin?x") + line() * 4
    log += line("192.0.2.1") * 9 + line("2001:db8::1")
    reports = replay.json(log, *CONFIG)
    assert [
        (r["rule"], r["shadow"], r["requests"], r["allowed"], r["denied"]) for r in reports
    ] == [
        ("watch", True, 6, 2, 2),
        ("login", False, 2, 1, 1),
        ("api", False, 0, 0, 0),
        ("anyone", False, 6, 4, 1),
    ]
    whole = {"requests": 16, "allowed": 14, "denied": 2, "keys": 3, "keys_denied": 1, "exempt": 10}
    assert reports[0]["policy"] == whole | {"deny_listed": 0}
    rows = replay.decisions(log, *CONFIG)
    assert [row["denied_by"] for row in rows[:7]] == ["", "login", "", "", "", "anyone", ""]
    assert [row["remaining"] for row in rows[:7]] == ["0", "0", "2", "1", "0", "0", ""]


def test_overrides_apply_under_every_algorithm(replay):
    log = api_call("partner-secret") * 5 + api_call("other-secret", "203.0.113.8") * 5
    reports = replay.json(log, *CONFIG, "--compare")
    # In a leaky bucket the partner's third would wait 40 s, which is past the timeout.
    assert [r["allowed"] for r in reports if r["rule"] == "api"] == [4, 4, 4, 2, 3, 4]


def test_no_output_holds_a_credential(replay, tmp_path):
    log = api_call("partner-secret") * 5 + api_call("other-secret", "203.0.113.8") * 5
    outputs = [replay.on(log, *CONFIG, *more).stdout for more in ([], ["--json"], ["--decisions"])]
    replay.on(log, *CONFIG, "--html", "page")
    outputs.append((tmp_path / "page").read_text())
    assert ["X-Api-Key #2 from 203.0.113.8" in text for text in outputs] == [1, 1, 0, 1]
    assert not any("secret" in text for text in outputs)


def test_a_redacted_header_is_not_one_key_for_everybody(replay):
    log = api_call("REDACTED", "203.0.113.1") + api_call("REDACTED", "203.0.113.2")
    done = replay.on(log, *CONFIG, "--json")
    assert json.loads(done.stdout)[2]["allowed"] == 2
    assert "rule api is keyed by X-Api-Key, which the input does not have" in done.stderr


def test_a_trace_has_costs_but_no_paths(replay):
    done = replay.on("time,key,cost,timeout\n1,a,3,\n1,a,3,60\n", *CONFIG, "--json")
    assert [report["denied"] for report in json.loads(done.stdout)] == [1, 0, 0, 1]
    assert "rule login matches on the path, which the input does not have" in done.stderr
    assert "the timeout column is not used" in done.stderr


def test_the_keys_of_a_trace_are_read_as_addresses(replay):
    trace = "time,key\n1,2001:db8::7\n1,203.0.113.7:80\n1,alice\n"
    keys = [key for _, key in replay.requests(trace, *CONFIG)]
    assert keys == ["2001:db8::/64", "203.0.113.7", "alice"]


def test_a_queue_longer_than_the_timeout_denies(replay, line):
    replay.write("policy.yaml", "rules: [{name: a, limit: 6/minute leaky_bucket}]")
    rows = replay.decisions(line() * 5, *CONFIG)
    assert [(row["allowed"], row["delay"]) for row in rows[3:]] == [("1", "30"), ("0", "0")]


def test_one_rule_by_address_is_the_same_as_a_limit(replay, demo_log):
    replay.write("policy.yaml", "timeout: 1h\nrules: [{name: a, key: ip, limit: 10/minute}]")
    by_limit = replay.json(demo_log, "--compare", limit="10/minute")
    for plain, ruled in zip(by_limit, replay.json(demo_log, "--compare", *CONFIG), strict=True):
        assert plain.items() <= ruled.items()


def test_a_bad_configuration_is_named_with_its_line(replay, line):
    replay.write("policy.yaml", "rules:\n  - name: a\n    limt: 1/s\n")
    assert "policy.yaml:3" in replay.on(line(), *CONFIG, status=2).stderr


def test_a_log_of_the_balancer_s_address_is_pointed_out(replay, line):
    replay.write("policy.yaml", "trusted_proxies: [10.0.0.0/8]\nrules: [{name: a, limit: 1/day}]")
    assert replay.on(line() + line("127.0.0.1"), *CONFIG).stderr == ""
    done = replay.on(line() + line("10.0.0.5") * 2, *CONFIG)
    assert "2 requests came from trusted_proxies" in done.stderr


def test_deny_shuts_a_range_out(replay, line):
    replay.write("policy.yaml", "deny: [192.0.2.0/24]\nrules: [{name: a, limit: 9/day}]")
    rows = replay.decisions(line("192.0.2.1") + line(), *CONFIG)
    assert [row["allowed"] for row in rows] == ["0", "1"]


def test_the_deny_list_is_named_as_a_cause(replay, line):
    replay.write("policy.yaml", "deny: [203.0.113.0/24]\nrules: [{name: any, limit: 9/minute}]")
    log = line() * 3 + line("192.0.2.1")
    assert [row["denied_by"] for row in replay.decisions(log, *CONFIG)] == ["(deny)"] * 3 + [""]
    assert replay.json(log, *CONFIG)[0]["policy"]["deny_listed"] == 3
    assert "The deny list refused 3 requests" in replay.on(log, *CONFIG).stdout


def test_envoy_gateway_s_json_has_a_path_and_a_host(replay):
    rule = "{name: a, match: {host: shop.example, path: /cart}, limit: 1/minute}"
    replay.write("policy.yaml", f"rules: [{rule}]")
    entry = {
        "start_time": "2026-03-14T09:00:00.000Z",
        "method": "GET",
        "x-envoy-origin-path": "/cart?item=1",
        ":authority": "shop.example",
        "downstream_remote_address": "203.0.113.7:5000",
    }
    (report,) = replay.json((json.dumps(entry) + "\n") * 2, *CONFIG)
    assert (report["requests"], report["denied"]) == (2, 1)
