"""An operator's commands and JSON calls, beside a running server."""

import json
import os
import pty
import re
import subprocess
import time
from pathlib import Path

import pytest

from support import redis_servers
from support.redis_servers import free_port, wait_until
from support.serving import TOKEN
from support.transcripts import blocks, check_transcript

CONFIG = f"""
token: {TOKEN}
deny: [192.0.2.128/25]
exempt: [192.0.2.0/24]
rules:
  - {{name: login, match: {{path: /login}}, limit: 1/day}}
  - {{name: api, match: {{path: /api}}, key: "header:K", limit: 1/day, overrides: {{big: 5/day}}}}
  - {{name: users, match: {{path: /u}}, key: "header:K", limit: 1/day, show_keys: true}}
  - {{name: private, match: {{path: /p}}, limit: 1/day, show_keys: false}}
  - {{name: all, match: {{path: /all}}, key: global, limit: 1/day}}
  - {{name: trial, match: {{path: /t}}, limit: 1/day, shadow: true}}
"""
CLIENT = "203.0.113.7"


@pytest.fixture
def server(serve):
    return serve(CONFIG)


@pytest.fixture
def store(server):
    return "--config", server.file


def test_the_guide(tidegate, serve, root, tmp_path):
    page = (root / "docs/incidents.md").read_text()
    server = serve(blocks(page, "yaml")[0])
    (tmp_path / "limits.yaml").symlink_to(server.file)
    server.allowed(245, "/login", client="198.51.100.66")
    server.allowed(7, "/login")
    server.allowed(61, "/api")
    server.allowed(72, "/api", {"X-Api-Key": "secret"})
    check_transcript("".join(blocks(page, "console")), tmp_path)


def test_a_block_is_403_and_outranks_an_exemption(tidegate, server, store):
    assert server.check("/none", client="192.0.2.1").status == 200
    listed = server.check("/none", client="192.0.2.200")
    assert (listed.status, listed.headers["Retry-After"]) == (403, None)
    assert tidegate.json("block", "192.0.2.0/28", "90s", *store)["blocked"]
    blocked = server.check("/none", client="192.0.2.1")
    assert (blocked.status, blocked.headers["Retry-After"], blocked.json["status"]) == (
        403,
        "90",
        403,
    )
    assert server.call("acquire", rule="login", key="192.0.2.1").json["blocked"]
    assert server.metric("requests_total", outcome="blocked") == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("block 203.0.113.777 1h", "not an IP address"),
        ("block alice 1h", "name its rule"),
        ("block 0.0.0.0/0 1h", "every client"),
        ("block 203.0.113.7 0", "more than 0"),
        ("block 203.0.113.0/24 1h --name login", "under no rule"),
        ("block alice 1h --name login", "not an address"),
        ("block 203.0.113.7 1h --name api", "ip:ADDRESS"),
        ("block 203.0.113.7 1h --name trial", "shadow"),
        ("block k 1h --name all", "everyone"),
        ("block k 1h --name nope", "there are: all, api, login"),
        ("block --id 0123456789abcdef 1h --name api", "no client"),
        ("unblock 203.0.113.7", "no block"),
        ("unblock k --name api", "no such block"),
        ("reset 203.0.113.7", "nothing to reset"),
        ("peek --id 123", "16 hex digits"),
        ("pause 203.0.113.0/24 1h --rule login", "under no rule"),
        ("pause 203.0.113.777 1h --rule login", "not an address"),
        ("pause 203.0.113.7 1h --rule api", "ip:ADDRESS"),
    ],
)
def test_what_would_have_no_effect_fails(tidegate, store, words, cause):
    assert cause in tidegate.error(*words.split(), *store)
    assert tidegate.json("blocks", *store)["blocks"] == []


def test_an_address_under_a_header_rule(tidegate, server, store):
    assert server.call("pause", rule="api", key=CLIENT, duration=9).status == 400
    assert tidegate("block", f"ip:{CLIENT}", "1h", "--name", "api", *store).returncode == 0
    assert (server.check("/api").status, server.check("/api", {"K": "k"}).status) == (403, 200)
    assert tidegate("unblock", CLIENT, "--name", "api", *store).returncode == 0
    assert server.check("/api", {"K": "192.0.2.5"}).status == 200
    assert tidegate("block", "192.0.2.5", "1h", "--name", "api", *store).returncode == 0
    assert server.check("/api", {"K": "192.0.2.5"}).status == 403


LOOKS = ["top", "rules", "blocks", "peek k", "reset k", "block ::1 1h"]
TAKES_AS_EMPTY = ["peek k --limit 1/day", "reset k --limit 1/day", "stats"]


@pytest.mark.parametrize("words", LOOKS + TAKES_AS_EMPTY)
def test_looking_creates_nothing(tidegate, tmp_path, words):
    done = tidegate(*words.split(), "--store", f"shared://{tmp_path}/store")
    assert done.returncode == (2 if words in LOOKS else 0)
    tidegate(*words.split())
    assert list(tmp_path.iterdir()) == []


def test_root_is_told_of_another_users_store(tidegate):
    name, directory = f"theirs-{os.getpid()}", Path(f"/dev/shm/tidegate-{4_000_000 + os.getpid()}")
    directory.mkdir()
    try:
        (directory / name).touch()
        error = tidegate.error(
            "pause", "k", "1h", "--limit", "1/day", "--store", f"shared://{name}"
        )
    finally:
        (directory / name).unlink()
        directory.rmdir()
    assert f"--store shared://{directory}/{name}" in error


def test_keys_stay_text(tidegate, server, store):
    key = '\x1b]0;owned\x07"\\\u202e\x00=1+1'
    for _ in range(2):
        server.call("acquire", rule="users", key=key)
        server.request("/check/u", {"K": "caf\xe9"})
    with server.connect() as connection:
        connection.sendall(b"GET /check/u HTTP/1.1\r\nHost: localhost\r\nK: \xff\x9b2J\r\n\r\n" * 2)
        wait_until(lambda: len(tidegate.json("top", *store)["limited"]) == 3, "the denials")
    assert {row["client"] for row in tidegate.json("top", *store)["limited"]} == {
        key,
        "café",
        r"\xff\x9b2J",
    }
    for output in tidegate("top", *store).stdout, tidegate("top", "--json", *store).stdout:
        assert output.replace("\n", "").isprintable()


def test_what_is_shown(tidegate, server, store):
    for path in "/api", "/p", "/all", "/t":
        server.allowed(2, path, {"K": "secret"})
    rows = {row["rule"]: row for row in tidegate.json("top", *store)["limited"]}
    assert {name: (row["client"], row["limited"]) for name, row in rows.items()} == {
        "api": (None, True), "private": (None, True), "all": ("", True), "trial": (CLIENT, False)
    }  # fmt: skip
    assert {row["rule"] for row in tidegate.json("reset", CLIENT, *store)["rules"]} == {
        "private",
        "trial",
    }
    assert [row["rule"] for row in tidegate.json("peek", CLIENT, *store)["rules"]] == ["all"]


def test_peek_finds_a_clients_own_text(tidegate, server, store):
    assert server.allowed(2, "/api", {"K": "big"}) == 2
    assert tidegate("peek", "big", *store).returncode == 0
    assert server.allowed(4, "/api", {"K": "big"}) == 3
    answer = tidegate.json("peek", "big", *store)
    assert (answer["allowed"], [row["limit"] for row in answer["rules"]]) == (
        False,
        ["5/day token_bucket"],
    )


def test_past_the_bound_the_commands_ask_for_the_limit(tidegate, serve):
    server = serve(
        [
            {
                "name": "plan",
                "limit": "1/day",
                "overrides": {f"k{n}": f"{n}/day" for n in range(2, 50)},
            }
        ]
    )
    done = tidegate("peek", "k40", "--config", server.file)
    assert (done.returncode, "--limit" in done.stderr) == (2, True)
    server.reload([{"name": "plan", "limit": "7/day"}])
    assert [row["limit"] for row in tidegate.json("rules", "--config", server.file)["rules"]] == [
        "7/day token_bucket"
    ]


def test_watch_redraws_in_a_terminal(tidegate, server, store):
    ours, theirs = pty.openpty()
    tidegate.start("top", "--watch", *store, stdout=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        seen = b""
        while b"nobody" not in seen:
            seen += screen.read(4096)
        server.allowed(2, "/login")
        while CLIENT.encode() not in seen:
            seen += screen.read(4096)
    assert seen.count(b"\x1b[H") >= 2


def test_the_json_calls(server):
    server.allowed(3, "/login")
    server.allowed(3, "/api")
    for name in "top", "rules", "blocks", "block", "unblock", "peek":
        assert server.call(name, token=None).status == 401
    assert [row["denials"] for row in server.call("top").json["limited"]] == [2, 2]
    assert server.call("peek", key=CLIENT).json["allowed"] is False
    assert len(server.call("reset", key=CLIENT).json["rules"]) == 2
    assert server.call("reset", key=CLIENT).status == 404
    assert server.call("block", key=CLIENT).status == 400
    assert server.call("block", key=CLIENT, duration="forever").json["until"] is None
    assert [row["client"] for row in server.call("blocks").json["blocks"]] == [CLIENT]
    assert server.check("/login").status == 403
    assert server.call("unblock", key=CLIENT).json["blocked"] is False
    assert server.check("/login").status == 200


def test_a_restart_grants_nothing(tidegate, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "service"))
    listen = f"127.0.0.1:{free_port()}"
    first = serve(f"listen: {listen}\n{CONFIG}", listen=listen)
    assert first.allowed(2, "/login") == 1
    first.stop()
    assert CLIENT in tidegate("top", "--config", first.file).stdout
    assert serve(CONFIG, listen=listen).allowed(1, "/login") == 0
    assert serve(CONFIG).allowed(1, "/login") == 1
    assert (tmp_path / "service" / f"serve-{listen}").exists()


def test_with_no_place_for_a_file_it_says_so(serve, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/proc/nowhere")
    server = serve(CONFIG)
    assert "usage is kept in memory" in server.log
    assert server.allowed(2, "/login") == 1


def test_an_older_acl_is_warned_of_once(tidegate, serve, tmp_path, root):
    rights = "~tidegate:* +eval +evalsha +time +mget +set +del +setrange"
    with redis_servers.Server(tmp_path) as redis:
        redis.call("ACL", "SETUSER", "app", "on", ">secret", *rights.split())
        url = f"redis://app:secret@{redis.address}"
        server = serve(CONFIG, "--store", url)
        for _ in range(3):
            server.allowed(2, "/login")
            time.sleep(0.5)
        assert server.metric("decisions_total", outcome="denied", degraded="false") == 5
        assert server.log.count("+hmget") == 1
        assert "+hmget" in tidegate.error("block", CLIENT, "1h", "--store", url)

        line = re.search(r"^ACL SETUSER .*", (root / "docs/redis.md").read_text(), re.M)[0]
        redis.call(*line.split())
        serve(CONFIG, "--store", url).allowed(2, "/login")
        wait_until(lambda: CLIENT in tidegate("top", "--store", url).stdout, "the denial")
        assert tidegate("block", CLIENT, "1h", "--store", url).returncode == 0
        assert CLIENT in tidegate("blocks", "--store", url).stdout


def test_a_flood_of_denials_does_not_load_redis(tidegate, serve, tmp_path):
    with redis_servers.Server(tmp_path) as redis:
        server = serve([{"name": "none", "limit": "0/day"}], "--store", redis.url)
        began = time.monotonic()
        due = began
        for number in range(4000):
            if number % 100 == 0:  # keeps under the rate from which denials are sampled
                time.sleep(max(due - time.monotonic(), 0))
                due = time.monotonic() + 0.06
            server.check(client=f"198.18.{number // 250}.{number % 250}" if number % 4 else CLIENT)
        writes = int(
            re.search(r"calls=(\d+)", redis.info("INFO", "commandstats")["cmdstat_hset"])[1]
        )
        assert writes <= 130 * (1 + (time.monotonic() - began) / 0.4)

        def top():
            return tidegate.json("top", "--store", redis.url)["limited"]

        wait_until(lambda: top()[0]["denials"] == 1000, "the offender's whole count")
        assert len(top()) <= 1024
        assert 0 < redis.call("PTTL", "tidegate:1:{0000}denials") <= 3_660_000


def test_on_a_cluster_blocks_reach_every_server(tidegate, serve, tmp_path, command):
    with redis_servers.Cluster(tmp_path) as cluster:
        servers = [serve(CONFIG, "--store", cluster.url) for _ in range(2)]
        for number in range(1200):
            assert (
                servers[0]
                .call("block", key=f"198.18.{number // 250}.{number % 250}", duration=600)
                .status
                == 200
            )
        listed = subprocess.check_output([command, "blocks", "--json", "--store", cluster.url])
        assert len(json.loads(listed)["blocks"]) == 1200
        servers.append(serve(CONFIG, "--store", cluster.url))
        assert servers[2].check(client="198.18.4.199").status == 403
        time.sleep(1)
        for server in servers:
            assert [server.check(client=f"198.18.4.{n}").status for n in (199, 200)] == [403, 200]
