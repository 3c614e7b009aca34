import json
import time

import pytest

from support.proxies import running
from support.redis_servers import free_port, wait_until
from support.serving import Client

REST = '[14/Mar/2026:09:00:00 +0000] "GET / HTTP/1.1" 200 5\n'


@pytest.mark.parametrize(
    ("start", "key"),
    [
        ("203.0.113.7 - -", "203.0.113.7"),
        ("203.0.113.7:4711 - alice", "203.0.113.7"),
        ("::ffff:203.0.113.7 - -", "203.0.113.7"),
        ("2001:db8::1:2:3:4 - -", "2001:db8::/64"),
        ("[2001:db8::1]:443 - -", "2001:db8::/64"),
        ("203.0.113.7 ident alice", "203.0.113.7"),
        ("crawler.example - -", "crawler.example"),
        ("unix: - -", "unix:"),
        ("shop.example:443 203.0.113.7 - -", "203.0.113.7"),
        ("192.0.2.1:80 203.0.113.7 - -", "203.0.113.7"),
        ("Mar 14 09:00:00 web nginx[12]: 203.0.113.7 - -", "203.0.113.7"),
        ("192.0.2.9, 203.0.113.7 - -", "203.0.113.7"),
        ("203.0.113.7 - 192.0.2.9 - [2001-01-01] x", "203.0.113.7"),
    ],
)
def test_the_key_is_the_client(replay, start, key):
    assert replay.requests(f"{start} {REST}") == [("1773478800", key)]


@pytest.mark.parametrize(
    "start", ["- - -", "", "a.log:203.0.113.7 - -", "web name - -", "\x1b[1m192.0.2.1 - -"]
)
def test_a_line_without_a_clear_client_is_not_guessed_at(replay, start):
    assert "client" in replay.on(f"{start} {REST}", status=2).stderr


def test_any_request_line_counts(replay):
    requests = ['"-"', '""', r'"\x16\x03\x01"', r'"GET /\"] \" HTTP/1.1"', '"GET /cut']
    log = "".join(f"203.0.113.7 - - [14/Mar/2026:09:00:00 +0000] {text}\n" for text in requests)
    assert replay.json(log)[0]["requests"] == len(requests)


def caddy(request=(), **fields):
    entry = {"ts": 1773478801.25, "logger": "http.log.access.log0", "duration": 0.5}
    return json.dumps(entry | {"request": {"remote_ip": "192.0.2.1", **dict(request)}} | fields)


def traefik(**fields):
    entry = {"ClientAddr": "192.0.2.1:4711", "ClientHost": "192.0.2.1"}
    return json.dumps(entry | {"StartUTC": "2026-03-14T09:00:00.750000001Z"} | fields)


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        (caddy(), "192.0.2.1"),
        (caddy({"client_ip": "2001:db8::1"}), "2001:db8::/64"),
        (caddy({"remote_ip": None, "remote_addr": "192.0.2.2:80"}), "192.0.2.2"),
        (caddy({"headers": {"X-Forwarded-For": ["203.0.113.7"]}}), "192.0.2.1"),
        (caddy(ts="2026-03-14T10:00:01.250+0100", duration="500ms"), "192.0.2.1"),
        (caddy(ts=1773478801250), "192.0.2.1"),
        (traefik(), "192.0.2.1"),
        (traefik(ClientHost=None), "192.0.2.1"),
        (traefik(ClientHost="198.51.100.1, 203.0.113.7"), "203.0.113.7"),
    ],
)
def test_a_json_entry_gives_its_arrival_and_client(replay, entry, key):
    assert replay.requests(entry) == [("1773478800.75", key)]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (caddy(logger="http.log.error"), "is not Caddy's access log"),
        (caddy(ts=None), "has no time"),
        (caddy(ts=1e300), "the time"),
        (caddy({"remote_ip": None}), "no client address"),
        (caddy()[:-9], "not a whole JSON object"),
        ('{"level": "info"}', "has no time"),
    ],
)
def test_a_bad_json_entry_is_named_with_its_cause(replay, entry, cause):
    assert cause in replay.on(entry, status=2).stderr


def test_trusted_proxies_are_looked_through_as_by_the_server(replay):
    replay.write("c.yaml", "trusted_proxies: [192.0.2.0/24]\nrules: [{name: a, limit: 1/s}]")
    hops = "198.51.100.1, 203.0.113.7, 192.0.2.2"
    entries = [
        caddy({"headers": {"X-Forwarded-For": hops.split(", ")}}),
        traefik(ClientHost=hops),
        caddy({"remote_ip": "203.0.113.9", "headers": {"X-Forwarded-For": [hops]}}),
    ]
    keys = [key for _, key in replay.requests("\n".join(entries), "--config", "c.yaml")]
    assert keys == ["203.0.113.7", "203.0.113.7", "203.0.113.9"]


CADDYFILE = """{
  admin off
}
http://:PORT {
  bind 127.0.0.1
  respond ok
  log {
    output file log
  }
}
"""
TRAEFIK = """
global: {checkNewVersion: false}
entryPoints: {web: {address: "127.0.0.1:PORT"}}
providers: {file: {filename: routes.yaml}}
accessLog:
  {addInternals: true, format: json, filePath: log, fields: {headers: {names: {User-Agent: keep}}}}
"""
FILES = {
    "Caddyfile": CADDYFILE,
    "nginx.conf": "server { listen 127.0.0.1:PORT; return 200; }",
    "traefik.yaml": TRAEFIK,
    "routes.yaml": "http: {routers: {all: {rule: 'PathPrefix(`/`)', service: noop@internal}}}",
}


@pytest.mark.parametrize("name", ["caddy", "nginx", "traefik"])
def test_the_log_of_a_real_server(replay, tmp_path, name):
    client, log, began = Client(("127.0.0.1", free_port())), tmp_path / "log", time.time()
    for file, text in FILES.items():
        replay.write(file, text.replace("PORT", str(client.address[1])))

    def send(agent):
        answer = client.request("//%6cogin?x=1", {"User-Agent": agent}, method="POST")
        return answer.status != 404  # until Traefik has read its routes

    with running(name, tmp_path, lambda: client.is_listening() and send("probe")):
        assert all(send('say "hi"') for _ in range(3))
        wait_until(lambda: log.read_text().count("say ") == 3, "the log")

    for second, key in replay.requests(log.read_bytes()):
        assert began - 1 <= float(second) <= time.time()
        assert key == "127.0.0.1"
    rule = "{name: a, match: {method: POST, path: /login}, key: 'header:User-Agent', limit: 1/day}"
    replay.write("c.yaml", f"rules: [{rule}]")
    (report,) = replay.json(log.read_bytes(), "--config", "c.yaml")
    assert {"key": 'say "hi"', "requests": 3, "denied": 2} in report["hardest_hit"]
