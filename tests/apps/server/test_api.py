"""The JSON endpoints, and their OpenAPI description."""

import json
import re
import time

import jsonschema
import openapi_spec_validator
import pytest
import yaml

from support.serving import TOKEN

CONFIG = f"""
token: {TOKEN}
rules:
  - {{name: api, key: "header:K", limit: 10/day, overrides: {{partner: 100/day}}}}
  - {{name: address, match: {{path: /a}}, limit: 2/day}}
  - {{name: window, match: {{path: /w}}, key: global, limit: 10/366d fixed_window}}
  - {{name: queue, match: {{path: /q}}, limit: 24/day leaky_bucket}}
  - {{name: jobs, match: never, key: "header:K", limit: 2 concurrent}}
  - {{name: trial, match: {{path: /t}}, limit: 1/day, shadow: true}}
"""


@pytest.fixture
def server(serve):
    return serve(CONFIG)


def test_acquire_and_peek(server):
    first = server.call("acquire", rule="api", key="k", cost=4, token=None).json
    assert first.pop("charged_at") == pytest.approx(time.time(), abs=60)
    assert first.pop("headers")["RateLimit"] == '"api";r=6;t=34560'
    assert first == {
        "status": 200,
        "body": "",
        "allowed": True,
        "limit": 10,
        "remaining": 6,
        "retry_after": 0,
        "reset_after": 4 * 8640,
        "delay": 0,
        "degraded": False,
        "banned": False,
        "blocked": False,
        "shadow_denied": False,
    }
    assert server.call("peek", rule="api", key="k", token=None).json["remaining"] == 6
    denial = server.call("acquire", rule="api", key="k", cost=7.0)
    assert (denial.status, denial.json["allowed"]) == (200, False)
    assert denial.json["retry_after"] == pytest.approx(8640, abs=60)
    assert server.call("acquire", rule="api", key="k", cost=11).json["retry_after"] is None
    assert server.call("acquire", rule="api", key="k", cost=None).json["remaining"] == 5


def test_keys_are_any_text(server):
    for key in ["", "a", "a\0", "a\0b", "ü", "x" * 65536, "partner\0"]:
        assert server.call("acquire", rule="api", key=key).json["remaining"] == 9
    assert server.call("acquire", rule="api", key="partner").json["remaining"] == 99


def test_the_only_rule_need_not_be_named(serve):
    assert serve(None, "--limit", "5/day").call("acquire", key="user").json["remaining"] == 4


def test_a_leaky_bucket_reports_its_delay(server):
    delays = [server.call("acquire", rule="queue", key="k").json["delay"] for _ in range(2)]
    assert delays == pytest.approx([0, 3600], abs=60)


def test_a_shadow_rule_never_denies(server):
    results = [server.call("acquire", rule="trial", key="k").json for _ in range(2)]
    assert [(r["allowed"], r["shadow_denied"]) for r in results] == [(True, False), (True, True)]


def test_reset_reaches_the_state_of_check(server):
    assert server.allowed(3, "/a", {"K": "k"}, client="2001:db8::1") == 2
    assert server.call("reset", rule="address", key="[2001:db8::2]:80").status == 200
    assert server.allowed(3, "/a", {"K": "k"}, client="2001:db8::1") == 2
    assert server.allowed(11) == 10
    assert server.call("reset", rule="api", key="ip:203.0.113.7").json["remaining"] == 10
    assert server.allowed(11) == 10


def test_adjust(server):
    at = server.call("acquire", rule="window", cost=5).json["charged_at"]
    assert server.call("adjust", rule="window", cost=2).json["remaining"] == 3
    assert server.call("adjust", rule="window", cost=-4, charged_at=at).json["remaining"] == 7
    assert server.call("adjust", rule="window", cost=-3, charged_at=1.5).json["remaining"] == 7


def test_pause(server):
    assert server.call("pause", rule="api", key="k", duration=600.5).status == 200
    assert 540 < server.call("acquire", rule="api", key="k").json["retry_after"] <= 600.5


def test_items_are_all_or_nothing(server):
    def acquire(*costs):
        items = [
            {"rule": "api", "key": key, "cost": cost} for key, cost in zip("ab", costs, strict=True)
        ]
        return server.call("acquire", items=items, token=None).json

    allowed, denied = acquire(1, 8), acquire(1, 8)
    assert (allowed["status"], allowed["headers"]["X-RateLimit-Remaining"]) == (200, "2")
    assert (denied["allowed"], denied["status"], json.loads(denied["body"])["status"]) == (
        False,
        429,
        429,
    )
    assert int(denied["headers"]["Retry-After"]) == pytest.approx(6 * 8640, abs=60)
    item = {"rule": "api", "key": "a"}
    for items in [], [1], [item, {"rule": "nope"}], [item, item | {"cost": -1}], [item] * 65:
        assert server.call("acquire", items=items).status in (400, 404)
    assert server.call("acquire", items=[item], cost=2).status == 400
    assert server.call("peek", **item).json["remaining"] == 9


def test_bad_input_is_named_and_charges_nothing(server):
    item = {"rule": "api", "key": "k"}
    cases = [
        *(("acquire", {**item, "cost": cost}, "cost") for cost in [-1, 1.5, True, "1", 1e300]),
        ("acquire", {**item, "costs": 1}, "costs"),
        ("acquire", {"key": "k"}, "rule"),
        ("acquire", {"rule": "api\0x", "key": "k"}, "rule"),
        ("acquire", {"rule": "api"}, "key"),
        ("acquire", {"rule": "api", "key": 7}, "key"),
        ("acquire", {"rule": "api", "key": "x" * 65537}, "64 KiB"),
        ("adjust", item, "cost"),
        ("adjust", {**item, "cost": 1, "charged_at": -1}, "charged_at"),
        ("pause", item, "duration"),
        ("pause", {**item, "duration": 1e10}, "duration"),
        ("pause", {"rule": "window", "duration": 1}, "token_bucket"),
    ]
    for operation, fields, cause in cases:
        answer = server.call(operation, **fields)
        assert (answer.status, cause in answer.json["detail"]) == (400, True), answer.body
    for body in [b"", b"[]", b"{", b'{"key":"\xff"}', b'{"key":"a","key":"b"}', b"[" * 100000]:
        headers = {"Content-Type": "application/json; charset=utf-8"}
        answer = server.request("/v1/acquire", headers, method="POST", body=body)
        assert (answer.status, "JSON" in answer.json["detail"]) == (400, True), answer.body
    assert server.call("acquire", rule="nope", key="k").status == 404
    assert server.call("spend", **item).status == 404
    assert server.request("/v1/acquire").headers["Allow"] == "POST"
    assert server.call("peek", **item).json["remaining"] == 10


def test_the_server_does_what_its_description_says(server, root):
    description = yaml.safe_load((root / "docs/openapi.yaml").read_text())
    openapi_spec_validator.validate(description)
    components = description["components"]

    def validate(value, schema):
        jsonschema.validate(value, {**schema, "components": components})

    calls = {p[4:]: v["post"] for p, v in description["paths"].items() if p.startswith("/v1/")}
    assert set(calls) == set(re.findall(r"\w+", server.call("").json["detail"])) - {
        "the",
        "calls",
        "are",
        "and",
    }
    for name, call in calls.items():
        body = call["requestBody"]
        if "$ref" in body:
            body = components["requestBodies"][body["$ref"].split("/")[-1]]
        content = body["content"]["application/json"]
        validate(content["example"], content["schema"])
        answer = components["responses"][call["responses"]["200"]["$ref"].split("/")[-1]]
        schema = answer["content"]["application/json"]["schema"]
        validate(server.call(name, **content["example"]).json, schema)
        bare = server.call(name, token=None, **content["example"])
        assert bare.status == (200 if {} in call["security"] else 401)
        validate(server.call(name, nonsense=1).json, components["schemas"]["Problem"])
    assert server.allowed(3, "/a") == 2
    server.call("block", key="192.0.2.0/24", duration=9)
    server.call("override", rule="api", key="k", limit="5/day", duration="forever")
    for name in "top", "rules", "blocks", "overrides":
        validate(server.call(name).json, components["schemas"]["List"])
    validate(server.call("peek", key="203.0.113.7").json, components["schemas"]["Client"])
    validate(server.check("/a").json, components["schemas"]["Problem"])
