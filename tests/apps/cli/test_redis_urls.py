"""The key commands on a real Redis, and without it."""

import signal
import subprocess

import pytest

from support.redis_servers import Server

KEY = ("k", "--limit", "1/hour gcra")


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Server(tmp_path, password="sesame") as running:
        # Long enough that a busy machine is not taken for an outage.
        monkeypatch.setenv("TIDEGATE_STORE", f"{running.url}?timeout=10s")
        yield running


def test_the_key_commands_share_state(tidegate, server):
    assert tidegate("run", *KEY, "--", "echo", "ran").stdout == "ran\n"
    assert server.call("DBSIZE") == 1
    assert tidegate("acquire", *KEY).returncode == 1
    assert tidegate("reset", *KEY).stdout == "reset: 1 remaining\n"
    assert tidegate("pace", *KEY, input="line\n").stdout == "line\n"
    assert tidegate.hours_owed(*KEY) == 1
    assert tidegate("pause", "k", "5h", *KEY[1:]).returncode == 0
    assert tidegate.hours_owed(*KEY) == 5


def test_an_interrupted_wait_hands_back(tidegate, server):
    tidegate("acquire", *KEY)
    jobs = [tidegate.start("run", *KEY, "--", "true") for _ in range(3)]
    tidegate.await_hours_owed(4, *KEY)
    for job in jobs:
        job.terminate()
    assert [job.wait() for job in jobs] == [-signal.SIGTERM] * 3
    assert tidegate.hours_owed(*KEY) == 1


@pytest.mark.parametrize(
    "probe", [("ls", "/proc/self/fd"), ("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")]
)
def test_the_command_inherits_nothing_of_the_connection(tidegate, server, probe):
    assert tidegate("run", *KEY, "--", *probe).stdout == subprocess.check_output(probe, text=True)


def test_stats_has_nothing_to_count(tidegate, server):
    message = tidegate.error("stats")
    assert "no table" in message
    assert "sesame" not in message


def test_a_wrong_password_is_an_error_under_any_policy(tidegate, server):
    url = f"redis://:barley@{server.address}?on_failure=allow&timeout=10s"
    assert "barley" not in tidegate.error("acquire", *KEY, "--store", url)


@pytest.mark.parametrize("words", ["acquire", "acquire --wait", "peek", "run -- true"])
def test_in_an_outage_the_machine_decides_and_says_so(tidegate, server, words):
    name, *more = words.split()
    server.stop()
    done = tidegate(name, *KEY, *more)
    assert done.returncode == 0
    assert server.address in done.stderr and "sesame" not in done.stderr


def test_a_hung_server_is_an_outage(tidegate, server):
    with server.stalled():
        assert tidegate.json("acquire", *KEY, "--store", f"{server.url}?connect_timeout=1s")[
            "degraded"
        ]


@pytest.mark.parametrize(("policy", "allowed"), [("allow", True), ("deny", False)])
def test_the_url_may_decide_in_an_outage(tidegate, server, policy, allowed):
    server.stop()
    store = ("--store", f"{server.url}?on_failure={policy}")
    result = tidegate.json("acquire", *KEY, *store)
    assert (result["allowed"], result["degraded"]) == (allowed, True)
    done = tidegate("acquire", *KEY, *store)
    assert "out of reach" in done.stdout
    assert done.stderr.count(server.address) == 1


@pytest.mark.parametrize("policy", ["local", "allow", "deny"])
def test_in_an_outage_a_reset_fails_and_a_pause_is_kept_for_redis(tidegate, server, policy):
    store = "--store", f"{server.url}?on_failure={policy}"
    server.stop()
    assert server.address in tidegate.error("reset", *KEY, *store)
    assert "out of reach" in tidegate("pause", *KEY, "1h", *store).stdout
    server.start()
    result = tidegate.json("acquire", *KEY, *store)
    assert result["retry_after"] > 3500 and not result["degraded"]


def test_pace_carries_on_alone_and_says_so_once(tidegate, server):
    server.stop()
    done = tidegate("pace", "k", "--limit", "100/second", input="line\n" * 20)
    assert (done.returncode, done.stdout) == (0, "line\n" * 20)
    assert done.stderr.count("\n") == 1


def test_pace_under_deny_holds_its_lines_until_the_store_is_back(tidegate, server):
    server.stop()
    pace = tidegate.start(
        *("pace", "k", "--limit", "100/second", "--store", f"{server.url}?on_failure=deny"),
        stdin=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print("line", file=pace.stdin, flush=True)
    assert server.address in pace.stdout.readline()
    server.start()
    assert pace.communicate()[0].endswith("\nline\n")
    assert pace.returncode == 0
