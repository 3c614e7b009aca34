"""Who may do what, and the limits on requests and connections."""

import contextlib
import functools
import http.server
import subprocess
import threading

import pytest

from support.redis_servers import wait_until
from support.serving import TOKEN, descriptors, forwarded

RULES = "rules: [{name: r, key: global, limit: 5/day}]\n"
WITH_TOKEN = f"token: {TOKEN}\n{RULES}"
PRIVILEGED = {"reset": {}, "adjust": {"cost": -1}, "pause": {"duration": 1}}


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


def test_reset_adjust_and_pause_need_a_token(serve, monkeypatch):
    closed, guarded = serve(RULES), serve(WITH_TOKEN)
    monkeypatch.setenv("TIDEGATE_TOKEN", TOKEN)
    from_environment = serve(RULES)
    for operation, fields in PRIVILEGED.items():
        assert closed.call(operation, **fields).status == 403
        for wrong in [None, " ", TOKEN[:-1], TOKEN + "x", TOKEN * 2, TOKEN.upper()]:
            assert guarded.call(operation, token=wrong, **fields).status == 401
        assert guarded.call(operation, **fields).status == 200
        assert from_environment.call(operation, **fields).status == 200
    assert TOKEN not in guarded.log


def test_off_loopback_every_call_needs_the_token(serve):
    closed, guarded = (serve(config, listen="0.0.0.0:0") for config in (RULES, WITH_TOKEN))
    for operation in ["acquire", "peek"]:
        assert closed.call(operation).status == 403
        assert guarded.call(operation, token=None).status == 401
        assert guarded.call(operation).status == 200
    assert closed.check().status == 200


def test_a_direct_client_cannot_forge_forwarding_headers(serve, outside_address):
    rules = "rules: [{name: r, match: {path: /a}, limit: 1/day}]"

    def statuses(server, path):
        requests = [forwarded(f"/{n}" if path else "/a", client=f"203.0.113.{n}") for n in (1, 2)]
        return [server.request(f"/check{path}", r, source=outside_address).status for r in requests]

    server = serve(f"trusted_proxies: []\nproxy: caddy\n{rules}")
    assert statuses(server, "/a") == [200, 429]
    assert "trusted_proxies" in server.events[0]["message"]
    assert statuses(serve(f"trusted_proxies: [{outside_address}]\n{rules}"), "") == [200, 200]


def test_no_path_under_check_reaches_another_endpoint(serve):
    server = serve(WITH_TOKEN)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    paths = ["/v1/reset", "/../v1/reset", "/%2e%2e/v1/reset", "/..%2fv1/reset", "/%00/v1/reset"]
    for used, path in enumerate(paths, 1):
        answer = server.request(f"/check{path}", headers, method="POST", body=b"{}")
        assert (answer.body, answer.remaining) == (b"", 5 - used)
    assert server.request("/checks").status == 404


def test_requests_with_a_browser_s_marks_are_refused(serve):
    server = serve(WITH_TOKEN)
    for marks in [{"Origin": "null"}, {"Sec-Fetch-Site": "none"}]:
        assert server.call("acquire", marks).status == 403
        assert server.request("/check", marks).status == 403
    assert server.request("/check", {"User-Agent": "Mozilla/5.0"}).status == 403
    assert server.call("acquire", {"Content-Type": "text/plain"}).status == 415
    port = server.address[1]
    assert server.check("/", {"Host": f"page.example:{port}"}).status == 421
    assert server.call("peek").json["remaining"] == 5
    for host in [f"localhost:{port}", f"127.0.0.1:{port}", f"[::1]:{port}", "site.example:8080"]:
        assert server.check("/", {"Host": host, "Origin": "https://site.example"}).status == 200


PAGE = """<body><script>
const json = {"Content-Type": "application/json"}, client = {"X-Forwarded-For": "203.0.113.7"};
const calls = [
  ["/check", {mode: "no-cors"}], ["/check/x", {mode: "no-cors", method: "POST"}],
  ["/check", {headers: client}], ["/v1/acquire", {mode: "no-cors", method: "POST", body: "{}"}],
  ["/v1/acquire", {method: "POST", headers: json, body: "{}"}],
];
Promise.allSettled(calls.map(([path, options]) => fetch("SERVER" + path, options)))
  .then(() => document.title = "all" + " sent");
</script><img src="SERVER/check?image"><iframe src="SERVER/check?frame"></iframe>"""


def test_a_page_in_a_real_browser_spends_nothing(serve, tmp_path):
    server = serve(RULES)
    (tmp_path / "page.html").write_text(
        PAGE.replace("SERVER", "http://{}:{}".format(*server.address))
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--virtual-time-budget=5000"]
        # No name resolves, so the browser reaches nothing but these two servers.
        options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        options += [f"--user-data-dir={tmp_path}/profile", "--disable-background-networking"]
        url = f"http://127.0.0.1:{site.server_port}/page.html"
        page = subprocess.run(["chromium", *options, "--dump-dom", url], capture_output=True)
        site.shutdown()
    assert b"all sent" in page.stdout, page.stderr
    assert server.metric("requests_total", outcome="refused") >= 7
    assert server.call("peek").json["remaining"] == 5


def test_headers_up_to_the_limit_are_served_and_larger_ones_refused(serve):
    server = serve(RULES)
    assert server.check("/", {"Cookie": "a=" + "x" * 16000}).status == 200
    assert server.check("/", {"Cookie": "a=" + "x" * 17000}).status == 431
    assert server.check("/", {"Cookie": "a=" + "x" * 30000}).status == 431
    assert server.check("/" + "x" * 32000).status == 200
    assert server.check("/", {f"H{n}": "x" * 150 for n in range(195)}).status == 200
    assert server.check("/", {"H": "x" * 33000}).status == 431
    assert server.check("/", {f"H{n}": "x" for n in range(196)}).status == 431
    with contextlib.suppress(ConnectionError):
        assert server.check("/", {"H": "x" * 1000000}).status == 431
    assert server.check().remaining == 1


def test_large_bodies_are_refused(serve):
    server = serve(RULES)
    assert server.request("/check", method="POST", body=b"x" * 131072).status == 200
    assert server.request("/check", {"Content-Length": 131073}).status == 413
    with server.send("/check", {"Transfer-Encoding": "chunked"}, method="PUT") as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall((b"1000\r\n" + b"x" * 4096 + b"\r\n") * 33)
        assert is_closed(connection)
    assert server.check().remaining == 3


def test_silent_connections_do_not_shut_others_out(serve):
    server = serve(RULES, preexec_fn=descriptors(128))
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(server.connect()) for _ in range(100)]
        for _ in range(100):
            stack.enter_context(server.send("/check", {"Content-Length": 1}))
        assert server.check().status == 200
        assert all(map(is_closed, silent))
        assert server.metric("connections") <= 64


def test_held_requests_leave_room_for_others(serve):
    rules = "rules: [{name: r, limit: 1/20s leaky_bucket burst 2}]"
    server = serve(rules, preexec_fn=descriptors(128))
    with contextlib.ExitStack() as stack:
        for n in range(48):
            assert server.allowed(1, client=f"198.51.100.{n}") == 1
            stack.enter_context(server.send("/check", forwarded(client=f"198.51.100.{n}")))
        wait_until(lambda: server.metric("held_requests") == 48, "the holds")
        assert server.allowed(2) == 1
        assert server.call("peek", key="203.0.113.7").json["remaining"] == 1
        server.process.kill()
        server.process.wait()


@pytest.mark.parametrize(
    "junk", [b"\x16\x03\x01\x02\x00\r\n\r\n", b"GET\r\n\r\n", b"GET / X\r\n\r\n"]
)
def test_junk_does_not_disturb_the_server(serve, junk):
    server = serve(RULES)
    with server.connect() as connection:
        connection.sendall(junk)
        with contextlib.suppress(ConnectionError):
            assert b" 200 " not in connection.recv(100)
    assert server.check().remaining == 4
