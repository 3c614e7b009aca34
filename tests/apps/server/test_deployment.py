"""What a Deployment needs of the server, and the examples that go with one."""

import copy
import hashlib
import json
import os
import re
import subprocess

import pytest

from support.redis_servers import free_port, wait_until
from support.serving import TOKEN, Client

RULES = f"token: {TOKEN}\nrules: [{{name: api, key: global, limit: 3/day}}]"


def admin_of(server):
    wait_until(lambda: "admin address" in server.log, "the admin address")
    admin = copy.copy(server)
    admin.address = "127.0.0.1", int(re.search(r"admin address is \S+:(\d+)", server.log)[1])
    return admin


def test_an_operators_endpoints_are_only_at_the_admin_address(serve):
    server = serve(RULES, "--admin-listen", "127.0.0.1:0")
    admin = admin_of(server)
    assert server.allowed(4) == 3
    for each, statuses in (server, [200, 404, 429, 403]), (admin, [200, 200, 404, 200]):
        answers = (
            each.request("/healthz"),
            each.request("/metrics"),
            each.check(),
            each.call("reset"),
        )
        assert [answer.status for answer in answers] == statuses
    assert admin.call("reset", token=None).status == 401
    assert (server.allowed(4), admin.metric("decisions_total", outcome="denied")) == (3, 3)
    server.reload(RULES.replace("api", "renamed"))
    assert admin.call("peek", rule="renamed").json["remaining"] == 3


def test_a_server_that_is_stopping_says_so_and_goes_on_deciding(serve):
    server = serve(RULES, "--admin-listen", "127.0.0.1:0", listen="0.0.0.0:0")
    admin = admin_of(server)
    server.process.terminate()
    wait_until(lambda: admin.request("/healthz").status == 503, "the probe to fail")
    assert server.allowed(4) == 3
    assert server.process.wait(30) == 0


def test_a_config_map_is_reloaded_when_its_link_is_swapped(serve, tmp_path):
    def publish(version, limit, rows):
        (folder := tmp_path / version).mkdir()
        rule = {
            "name": "api",
            "key": "header:K",
            "limit": "1/day",
            "plans": {"pro": limit},
            "keys": "keys.csv",
        }
        (folder / "limits.yaml").write_text(json.dumps({"rules": [rule]}))
        (folder / "keys.csv").write_text(rows)
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "..data")

    def limit():
        return server.check("/", {"K": "k"}).headers["X-RateLimit-Limit"]

    row = f"{hashlib.sha256(b'k').hexdigest()},pro\n"
    publish("1", "100/day", row)
    for name in "limits.yaml", "keys.csv":
        (tmp_path / name).symlink_to(f"..data/{name}")
    server = serve(None, "--config", tmp_path / "limits.yaml")
    assert limit() == "100"
    publish("2", "200/day", row)
    wait_until(lambda: "1 rule and 1 key" in server.log, "the reload")
    assert limit() == "200"
    publish("3", "300/day", "sha256,plan\n")
    wait_until(lambda: "the old rules stay" in server.log, "the refusal")
    assert limit() == "200"


@pytest.fixture(params=["express.js", "nethttp.go"])
def middleware(request, root, tmp_path):
    source = root / "examples/middleware" / request.param
    if source.suffix == ".js":
        return ["node", source]
    assert subprocess.check_output(["gofmt", "-l", source]) == b""
    cache = {"GOCACHE": str(root / "build/installs/go"), "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", tmp_path / "app", source], env=os.environ | cache, check=True
    )
    return [tmp_path / "app"]


def test_the_middlewares(middleware, serve, root, tidegate):
    server = serve((root / "examples/middleware/tidegate.yaml").read_text())
    app = Client(("127.0.0.1", free_port()))
    environment = os.environ | {
        "TIDEGATE_URL": f"http://127.0.0.1:{server.address[1]}",
        "PORT": str(app.address[1]),
        "NODE_PATH": "/usr/share/nodejs",
    }
    with subprocess.Popen(middleware, env=environment) as process:
        try:
            wait_until(app.is_listening, "the application")
            answers = [app.request("/", {"X-Api-Key": 'a"b'}) for _ in range(101)]
            first, denial = answers[0], answers[-1]
            assert [each.status for each in answers] == [200] * 100 + [429]
            assert (first.body, first.remaining) == (b"hello\n", 99)
            assert denial.json["violated-policies"] == ["customer"]
            assert denial.headers["Content-Type"].startswith("application/problem+json")
            assert 0 < int(denial.headers["Retry-After"]) <= 36
            assert app.request("/").remaining == 99
            tidegate("block", "127.0.0.1", "1h", "--config", server.file)
            assert app.request("/").status == 403
            server.stop()
            assert app.request("/").status == 503
        finally:
            process.kill()


def test_the_alerts_fire_on_the_metrics_that_are_served(serve, root, tmp_path):
    alerts = root / "examples/prometheus/alerts.yaml"
    served = serve(RULES).request("/metrics").body
    subprocess.run(["promtool", "check", "metrics"], input=served, check=True)
    assert all(name in served for name in re.findall(rb"tidegate_\w+", alerts.read_bytes()))

    denials = 'tidegate_decisions_total{outcome="denied",rule="%s"}'
    series = {
        "tidegate_store_up": "1x88 0x5",
        "tidegate_store_evictions_total": "0x88 5x5",
        denials % "steady": "0+600x95",
        denials % "attacked": "0+1x80 80+600x15",
    }
    cases = [
        {
            "expr": 'count by (alertname, rule) (ALERTS{alertstate="firing"})',
            "eval_time": at,
            "exp_samples": [{"labels": each, "value": 1} for each in firing],
        }
        for at, firing in {
            "79m": [],
            "92m": [
                '{alertname="TidegateStoreIsDown"}',
                '{alertname="TidegateIsEvicting"}',
                '{alertname="TidegateDenialsHaveJumped",rule="attacked"}',
            ],
        }.items()
    ]
    given = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": given, "promql_expr_test": cases}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(alerts)], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)
