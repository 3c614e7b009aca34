import subprocess
import uuid

import pytest

from support.redis_servers import Server

LIMIT = "10/minute; 3/second"


def assert_decides_as_memory(replay, log, url):
    options = ["--compare", "--decisions"]
    expected = replay.on(log, *options, limit=LIMIT).stdout.splitlines()
    assert replay.on(log, *options, "--store", url, limit=LIMIT).stdout.splitlines() == expected


def test_a_named_shared_store(replay, demo_log):
    assert_decides_as_memory(replay, demo_log, f"shared://replay-{uuid.uuid4().hex}")


def test_a_live_file_store_is_neither_read_nor_changed(replay, demo_log, command, tmp_path):
    path = tmp_path / "live"
    url = f"shared://{path}"
    subprocess.run(
        [command, "pause", "192.0.2.1", "1h", "--limit", LIMIT, "--store", url], check=True
    )
    before = path.read_bytes()
    assert_decides_as_memory(replay, demo_log, url)
    assert path.read_bytes() == before


def test_redis_decides_the_same_and_is_left_as_it_was(replay, demo_log, command, tmp_path):
    with Server(tmp_path) as server:
        url = f"{server.url}?timeout=30s"
        pause = [command, "pause", "203.0.113.66", "1h", "--limit", LIMIT, "--store", url]
        subprocess.run(pause, check=True)
        before = {key: server.call("DUMP", key) for key in server.call("KEYS", "*")}
        assert_decides_as_memory(replay, b"".join(demo_log.splitlines(True)[2000:2800]), url)
        assert {key: server.call("DUMP", key) for key in server.call("KEYS", "*")} == before


@pytest.mark.parametrize("policy", ["local", "allow", "deny"])
@pytest.mark.parametrize("rules", [[], ["--config", "shadow.yaml"]])
def test_an_outage_is_an_error_whatever_the_policy(replay, line, tmp_path, policy, rules):
    replay.write("shadow.yaml", "rules: [{name: a, limit: 1/s, shadow: true}]")
    url = f"redis+unix://{tmp_path}/s?on_failure={policy}"
    done = replay.on(line(), "--store", url, *rules, status=2)
    assert ("No such file" if policy == "local" else "out of reach") in done.stderr
    assert done.stdout == ""


def test_a_store_that_is_too_small_is_an_error(replay):
    trace = "time,key\n" + "".join(f"1,{key}\n" for key in range(50_000))
    done = replay.on(trace, "--store", "memory://?max_memory=1MiB", status=2)
    assert "too small" in done.stderr


def test_only_the_option_chooses_the_store(replay, line, monkeypatch, tmp_path):
    absent = f"redis+unix://{tmp_path}/s"
    monkeypatch.setenv("TIDEGATE_STORE", absent)
    replay.write("c.yaml", f"store: {absent}\nrules: [{{name: a, limit: 1/s}}]")
    assert replay.json(line())[0]["allowed"] == 1
    assert replay.json(line(), "--config", "c.yaml")[0]["allowed"] == 1
