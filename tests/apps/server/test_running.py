"""Starting, reloading, stopping, metrics and the log."""

import fcntl
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.redis_servers import free_port, wait_until
from support.serving import TOKEN, Client, forwarded, receive


def rules(**limits):
    return [{"name": n, "match": {"path": f"/{n}"}, "limit": limit} for n, limit in limits.items()]


def failure(command, *arguments):
    done = subprocess.run(
        [command, "serve", *arguments], capture_output=True, text=True, timeout=30
    )
    assert done.returncode == 2
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either --limit or --config"),
        ("--limit 1/day --config x", "either --limit or --config"),
        ("--limit 1/day gcra", "quote a rule"),
        ("--limit 1/fortnight", "fortnight"),
        ("--limit 1/day --proxy apache", "envoy, haproxy or ingress-nginx"),
        ("--limit 1/day --listen :80", "IP:PORT"),
        ("--limit 1/day --listen 0 --store memory://?size=1", "size"),
        ("--config missing.yaml", "missing.yaml: No such file"),
    ],
)
def test_bad_arguments(command, arguments, cause):
    assert cause in failure(command, *arguments.split())


def test_a_weak_token_is_refused(command, monkeypatch):
    monkeypatch.setenv("TIDEGATE_TOKEN", "hunter2")
    message = failure(command, "--limit", "1/day", "--listen", "0")
    assert "16" in message
    assert "hunter2" not in message


def test_a_port_in_use(command, serve):
    server = serve(None, "--limit", "1/day", listen="0")
    assert server.address[0] == "127.0.0.1"
    assert server.request("/healthz").body == b"ok\n"
    assert "in use" in failure(command, "--limit", "1/day", "--listen", str(server.address[1]))


def test_a_unix_socket(command, serve):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "socket"
        path.write_text("precious")
        assert "in use" in failure(command, "--limit", "1/day", "--listen", path)
        assert path.read_text() == "precious"
        path.unlink()

        killed = serve(None, "--limit", "1/day", listen=f"unix:{path}")
        assert "in use" in failure(command, "--limit", "1/day", "--listen", path)
        killed.process.kill()
        killed.process.wait()

        server = serve(None, "--limit", "1/day", listen=f"unix:{path}")
        assert [server.allowed(2, client=f"203.0.113.{n}") for n in (1, 2)] == [1, 1]
        assert [server.request("/check").status for _ in range(2)] == [200, 429]
        assert server.call("peek", key="k", token=None).status == 200
        server.stop()
        assert not path.exists()


def test_a_reload_keeps_usage_and_counts(serve):
    server = serve(rules(same="3/day", changed="2/day", gone="1/day"))
    for name in ["same", "changed", "gone"]:
        assert server.allowed(1, f"/{name}") == 1
    server.reload(rules(new="1/day", changed="5/day", same="3/day"))
    allowed = [server.allowed(5, f"/{name}") for name in ["same", "changed", "gone", "new"]]
    assert allowed == [2, 4, 5, 1]
    assert server.metric("decisions_total", rule="same", outcome="allowed") == 3
    assert b"gone" not in server.request("/metrics").body


def test_a_reload_with_new_numbers_gives_no_new_allowance(serve):
    server = serve(rules(a="100/day"))
    assert server.allowed(101, "/a") == 100
    server.reload(rules(a="99/day"))
    assert server.allowed(5, "/a") == 0


def test_servers_with_different_limit_options_share_a_store_and_no_state(serve, tmp_path):
    store = f"shared://{tmp_path}/store"
    servers = [serve(None, "--limit", f"{n}/day", "--store", store) for n in (2, 9)]
    assert [server.allowed(10) for server in servers] == [2, 9]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rules:\n  - name: a\n    limt: 9/day\n", ':3: unknown field "limt"'),
        ("\nstore: disk://\nrules: [{name: a, limit: 9/day}]", ":2: "),
        ("", "no rules"),
    ],
)
def test_a_bad_file_leaves_the_old_rules(serve, text, cause):
    server = serve(rules(a="2/day"))
    server.reload(text)
    assert cause in server.log
    assert server.allowed(5, "/a") == 2
    assert server.metric("reloads_total", outcome="failed") == 1


def test_a_reload_says_what_needs_a_restart(serve):
    server = serve(rules(a="2/day"))
    server.reload(
        f"token: {TOKEN}\nstore: memory://?max_memory=1MiB\nrules: [{{name: a, limit: 1/day}}]"
    )
    assert "store takes effect only at a restart" in server.log
    assert server.call("reset", key="k").status == 200


def test_reloads_under_load_admit_exactly_the_limit(serve):
    server = serve(rules(a="300/366d"))
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(server.allowed, 150, "/a") for _ in range(4)]
        for n in range(20):
            server.reload(rules(**{f"b{n}": "1/day"}, a="300/366d"))
        assert sum(run.result() for run in runs) == 300


def test_sighup_without_a_file_is_harmless(serve):
    server = serve(None, "--limit", "1/day")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "no file" in server.log, "the message")
    assert server.allowed(2) == 1


def hold_one(server):
    assert server.allowed(1, "/a") == 1
    connection = server.send("/check", forwarded("/a"))
    wait_until(lambda: server.metric("held_requests") == 1, "the hold")
    return connection


def test_sigterm_finishes_the_requests_in_hand(serve):
    server = serve(rules(a="1/3s leaky_bucket burst 2"))
    headers = {"Content-Type": "application/json", "Content-Length": 11}
    with (
        server.send("/v1/peek", headers, method="PUT") as unfinished,
        server.connect() as idle,
        hold_one(server) as held,
    ):
        server.reload(rules(b="1/day"))
        server.process.terminate()
        wait_until(lambda: not server.is_listening(), "the socket to close")
        assert receive(server.send("/healthz", connection=idle)).status == 503
        unfinished.sendall(b'{"key":"k"}')
        assert receive(unfinished).status == 405
        answer = receive(held)
        assert (answer.status, answer.headers["Connection"]) == (200, "close")
        assert answer.headers["RateLimit"].endswith(";t=3")
    assert server.process.wait(30) == 0


def test_a_second_sigterm_stops_at_once(serve):
    server = serve(rules(a="1/25s leaky_bucket burst 2"))
    with hold_one(server):
        server.process.terminate()
        wait_until(lambda: "stopping" in server.log, "the message")
        server.process.terminate()
        assert server.process.wait(20) == -signal.SIGTERM


def test_a_client_may_leave_while_it_is_held(serve):
    server = serve(rules(a="1/2s leaky_bucket burst 2"))
    hold_one(server).close()
    wait_until(lambda: server.metric("held_requests") == 0, "the hold to end")
    wait_until(lambda: server.metric("connections") == 1, "the connection to close")


def test_metrics_and_the_log_hold_no_key(serve):
    server = serve(
        "exempt: 192.0.2.1\n"
        "rules: [{name: api, match: {path: /api/*}, key: 'header:K', limit: 2/day}]"
    )
    assert server.allowed(5, "/api/secret?secret", {"K": "secret", "Cookie": "secret"}) == 2
    assert not server.call("acquire", key="secret").json["allowed"]
    server.check("/other")
    server.check("/api", client="192.0.2.1")
    server.request("/nothing")
    expected = {"allowed": 2, "denied": 4, "unmatched": 1, "exempt": 1, "refused": 1}
    assert {o: server.metric("requests_total", outcome=o) for o in expected} == expected
    assert server.metric("decisions_total", rule="api", outcome="denied", degraded="false") == 4
    assert server.metric("decision_seconds_bucket", le="+Inf") == 6
    assert server.metric("store_entries") == 1
    text = server.request("/metrics").body.decode()
    assert "secret" not in text + server.log
    assert "203.0" not in text
    event = server.events[0]
    assert (event["event"], event["rules"], event["client"]) == ("denied", ["api"], "203.0.113.7")


def test_metrics_show_evictions(serve):
    server = serve(None, "--limit", "5/day", "--store", "memory://?max_memory=64KiB")
    capacity = int(server.metric("store_capacity"))
    with server.connect() as connection:
        for n in range(capacity + 100):
            server.send("/check", forwarded(client=f"2001:db8:{n:x}::"), connection=connection)
            assert receive(connection).status == 200
    assert server.metric("store_evictions_total") >= 100


def test_the_log_is_rate_limited_and_says_how_much_it_left_out(serve):
    server = serve(None, "--limit", "0/day")
    denials = 0
    with server.connect() as connection:
        while not any(event["suppressed"] for event in server.events):
            assert receive(server.send("/check", connection=connection)).status == 429
            denials += 1
    assert sum(1 + event["suppressed"] for event in server.events) == denials


def test_a_log_that_nobody_reads_stalls_nothing(command):
    reader, writer = os.pipe()
    client = Client(("127.0.0.1", free_port()))
    arguments = [command, "serve", "--limit", "0/day", "--listen", str(client.address[1])]
    with subprocess.Popen(arguments, stderr=writer) as process, open(reader, "rb") as log:
        try:
            assert b"listening" in log.readline()
            os.write(writer, b"x" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
            assert [client.request("/check").status for _ in range(20)] == [429] * 20
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(writer)


def test_the_command_reaches_a_running_server_s_state(serve, command, tmp_path):
    rule = "{name: api, key: 'header:K', limit: 1/day, overrides: {partner: 2/day}}"
    server = serve(f"store: shared://{tmp_path}/store\nrules: [{rule}]")
    assert server.allowed(3, "/", {"K": "partner"}) == 2
    subprocess.run(
        [command, "reset", "partner", "--config", server.file, "--rule", "api"], check=True
    )
    assert server.allowed(3, "/", {"K": "partner"}) == 2
