"""An operator's incident, against `serve` and a four-worker application, on each kind of store."""

import contextlib
import re
import signal
import time
from pathlib import Path

import pytest

from python.web.servers import Server
from support import redis_servers
from support.redis_servers import wait_until

OFFENDER, NEIGHBOUR, CUSTOMER = "198.51.100.66", "198.51.100.200", "203.0.113.7"
SECRET = "sk_live_0123456789abcdef"


class Served:
    def __init__(self, serve, directory, store):
        self.server = serve(self.rules("10/day"), *(["--store", store] if store else []))

    @staticmethod
    def rules(login):
        return [
            {"name": "login", "match": {"path": "/login"}, "limit": login},
            {"name": "api", "match": {"path": "/api"}, "key": "header:X-Api-Key", "limit": "3/day"},
        ]

    def status(self, path, client, **headers):
        return self.server.check(path, headers, client=client).status

    def tighten(self, limit):
        self.server.reload(self.rules(limit))

    def denials(self):
        return self.server.metric("decisions_total", rule="login", outcome="denied")

    def close(self):
        self.server.stop()


class Application:
    def __init__(self, serve, directory, store):
        self.limit = directory / "login-limit"
        self.limit.write_text("10/day")
        command = "gunicorn -w 4 -b unix:{socket} --max-requests 15 site_under_attack:app"
        environment = {"TIDEGATE_STORE": store} if store else {}
        self.server = Server(command, Path(__file__).parent, "/free", directory, **environment)
        self.server.__enter__()

    def status(self, path, client, **headers):
        return self.server.get(path, headers={"X-Forwarded-For": client, **headers}).status_code

    def tighten(self, limit):
        self.limit.write_text(limit)
        old = self.workers()
        self.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not old & self.workers(), "the old workers to end")

    def workers(self):
        pid = self.server.process.pid
        return set(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())

    def denials(self):
        lines = self.server.get("/metrics").text.splitlines()
        ours = [line for line in lines if 'outcome="denied",rule="login"' in line]
        return sum(float(line.split()[-1]) for line in ours)

    def close(self):
        self.server.__exit__()


@pytest.fixture(params=["default", "redis"])
def redis(request, tmp_path):
    with (
        redis_servers.Server(tmp_path)
        if request.param == "redis"
        else contextlib.nullcontext() as server
    ):
        yield server


@pytest.fixture(params=[Served, Application])
def site(request, serve, tmp_path, redis):
    with contextlib.closing(request.param(serve, tmp_path, redis and redis.url)) as running:
        yield running


def find_store(tidegate, site, tmp_path):
    listing = tidegate("top")
    assert listing.returncode == 2
    user = str(tmp_path) if isinstance(site, Served) else "site_under_attack.py"
    (line,) = [line for line in listing.stderr.splitlines() if user in line.partition("  (")[2]]
    return re.search("--store '(.*?)'", line)[1]


def test_an_incident(tidegate, site, redis, tmp_path, monkeypatch):
    assert [site.status("/login", OFFENDER) for _ in range(60)].count(429) == 50
    assert [site.status("/login", CUSTOMER) for _ in range(11)].count(429) == 1
    assert [site.status("/api", CUSTOMER) for _ in range(5)].count(429) == 2
    keyed = {"X-Api-Key": SECRET}
    assert [site.status("/api", "192.0.2.1", **keyed) for _ in range(6)].count(429) == 3
    assert site.denials() == 51
    monkeypatch.setenv("TIDEGATE_STORE", find_store(tidegate, site, tmp_path))

    def top():
        return [
            (row["rule"], row["client"], row["denials"]) for row in tidegate.json("top")["limited"]
        ]

    expected = [
        ("login", OFFENDER, 50),
        ("api", None, 3),
        ("api", CUSTOMER, 2),
        ("login", CUSTOMER, 1),
    ]
    wait_until(lambda: top() == expected, "every worker's denials", 10)
    shown = tidegate("top").stdout
    assert re.search(rf"^login +{OFFENDER} +50 +\S+ ago +for 2h2\dm", shown, re.M), shown

    assert tidegate("block", "198.51.100.0/24", "6h").stdout == "blocked for 6h\n"
    time.sleep(1)
    assert {site.status(path, NEIGHBOUR) for path in ["/login", "/free", "/none"] * 8} == {403}

    site.tighten("2/day")
    assert [site.status("/login", "192.0.2.9") for _ in range(3)] == [200, 200, 429]
    assert {site.status("/login", OFFENDER) for _ in range(12)} == {403}
    wait_until(lambda: "2/day" in tidegate("rules").stdout, "the new rule's note", 10)

    peeked = tidegate("peek", CUSTOMER)
    assert peeked.returncode == 1
    assert set(re.findall(r"^(\w+) +denying for", peeked.stdout, re.M)) == {"api", "login"}
    assert tidegate("reset", CUSTOMER).returncode == 0
    assert (site.status("/login", CUSTOMER), site.status("/api", CUSTOMER)) == (200, 200)

    identity = re.search(r"--id (\w+)", shown)[1]
    assert tidegate("reset", "--id", identity).returncode == 0
    assert site.status("/api", "192.0.2.1", **keyed) == 200
    assert tidegate("block", "--id", identity, "forever", "--name", "api").returncode == 0
    time.sleep(1)
    assert {site.status("/api", "192.0.2.1", **keyed) for _ in range(8)} == {403}
    assert SECRET not in shown + tidegate("blocks").stdout

    if redis and isinstance(site, Served):
        with redis.stalled():
            assert {site.status("/free", NEIGHBOUR) for _ in range(8)} == {403}
            time.sleep(1.5)
            assert site.status("/api", "192.0.2.1", **keyed) == 403
            assert site.status("/free", NEIGHBOUR) == 403
    assert tidegate("unblock", SECRET, "--name", "api").stdout == "unblocked\n"
    assert tidegate("unblock", "198.51.100.0/24").stdout == "unblocked\n"
    wait_until(lambda: site.status("/free", NEIGHBOUR) == 200, "the block to lift", 10)
    assert tidegate("blocks").stdout == "nothing is blocked\n"
