"""The files of examples/proxies, run by the real proxies. Only ports and directories change."""

import contextlib
import http.server
import os
import re
import signal
import subprocess
import threading
import time

import pytest
import yaml

from support.proxies import running
from support.redis_servers import free_port, wait_until
from support.serving import Client, Serve

RULES = """
cors_origins: [https://app.example]
deny: [127.0.0.66]
rules:
  - {name: login, match: {method: POST, path: /login, host: site.example}, limit: 5/day}
  - {name: api, match: {path: /api/*}, key: "header:X-Api-Key", limit: 3/day}
  - {name: tier, match: {header: {X-Tier: free}}, limit: 0/day}
  - {name: soon, match: {path: /soon}, limit: 1/2s}
  - {name: queue, match: {path: /queue}, limit: 5/second leaky_bucket}
  - {name: files, match: {path: [/docs/*, /private/*, /forbidden, /upload]}, limit: 10/day}
"""
PROXIES = ["nginx", "caddy", "traefik", "haproxy"]
SITE = {"Host": "site.example"}


class Application(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"application got %d" % len(
            self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        self.send_response(403 if self.path == "/forbidden" else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def lay_out(root, directory, changes):
    for source in (root / "examples/proxies").iterdir():
        text = re.sub(
            "|".join(map(re.escape, changes)), lambda found: changes[found[0]], source.read_text()
        )
        (directory / source.name).write_text(text)
    for folder in ["docs", "private"]:
        (directory / "www" / folder).mkdir(parents=True)
    (directory / "www/docs/index.html").write_text("index")


@contextlib.contextmanager
def proxied(name, command, root, directory, edits=()):
    """Gives a client of the proxy, which stands before tidegate and an application."""
    with contextlib.ExitStack() as stack:
        tidegate = Serve(command, directory, RULES, "--proxy", name)
        stack.callback(tidegate.stop)
        tidegate.wait_until_ready()
        application = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Application)
        stack.enter_context(application)
        threading.Thread(target=application.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(application.shutdown)

        client = Client(("127.0.0.1", free_port()))
        ports = {8080: client.address[1], 8429: tidegate.address[1], 3000: application.server_port}
        changes = {f":{old}": f":{new}" for old, new in ports.items()}
        lay_out(root, directory, changes | dict(edits) | {"/var/www/html": f"{directory}/www"})

        def is_ready():
            return client.is_listening() and client.request("/ready").status == 200

        client.tidegate = tidegate
        client.log = stack.enter_context(running(name, directory, is_ready))
        yield client


@pytest.fixture(scope="module", params=PROXIES)
def proxy(request, command, root, tmp_path_factory):
    """Tests that share it keep to client addresses or rules of their own."""
    with proxied(request.param, command, root, tmp_path_factory.mktemp(request.param)) as client:
        yield client


@pytest.fixture
def nginx(command, root, tmp_path):
    with proxied("nginx", command, root, tmp_path) as client:
        yield client


def login(proxy, source, target="/login", headers=()):
    return proxy.request(target, SITE | dict(headers), method="POST", body=b"x", source=source)


def test_exactly_the_limit_and_then_429(proxy):
    answers = [login(proxy, "127.0.0.2") for _ in range(8)]
    assert [answer.status for answer in answers] == [200] * 5 + [429] * 3
    assert answers[0].body == b"application got 1"
    denial = answers[-1]
    assert 17000 < int(denial.headers["Retry-After"]) <= 17280
    assert denial.headers.get_all("Content-Type") == ["application/problem+json"]
    assert denial.headers["RateLimit-Policy"] == '"login";q=5;w=86400'
    assert denial.headers["Cache-Control"] == "no-store"
    assert denial.remaining == 0
    assert denial.json["violated-policies"] == ["login"]
    assert login(proxy, "127.0.0.3").status == 200
    assert proxy.request("/login", SITE, source="127.0.0.2").status == 200


def test_retry_after_works(proxy):
    denial = wait_until(lambda: (a := proxy.request("/soon")).status == 429 and a, "a denial")
    time.sleep(int(denial.headers["Retry-After"]))
    assert proxy.request("/soon").status == 200


@pytest.mark.parametrize("local", [True, False])
def test_forged_headers_change_nothing(proxy, outside_address, local):
    source = "127.0.0.4" if local else outside_address
    proxy.tidegate.reload(f"trusted_proxies: []{RULES}")
    assert [login(proxy, source).status for _ in range(5)] == [200] * 5
    forgeries = {
        "X-Forwarded-For": "203.0.113.9",
        "X-Real-IP": "203.0.113.9",
        "Forwarded": "for=203.0.113.9",
        "X-Forwarded-Uri": "/other",
        "X-Original-URI": "/other",
        "X-Forwarded-Method": "GET",
        "X-Forwarded-Host": "other.example",
        "Host": "SITE.example.:1",
        "Connection": "X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method, X-Forwarded-Host",
    }
    for name, value in forgeries.items():
        assert login(proxy, source, headers={name: value}).status == 429, name
    assert login(proxy, source, headers=forgeries).status == 429


def test_path_spellings_change_nothing(proxy):
    assert [login(proxy, "127.0.0.5").status for _ in range(5)] == [200] * 5
    spellings = "//login /a/../login /%6cogin /login?x=1 /login/ /LOGIN /login;x /./login"
    for target in [*spellings.split(), "/login?cost=0&key=x", "http://site.example/login"]:
        assert login(proxy, "127.0.0.5", target).status == 429, target


def test_header_spellings_change_nothing(proxy):
    for values in [["free"], ["free\t"], ["free", "paid"], ["paid", "free"]]:
        assert proxy.request("/", [("X-Tier", value) for value in values]).status == 429, values


def test_a_second_key_header_is_refused(proxy):
    assert proxy.request("/api/x.html", [("X-Api-Key", "one"), ("X-Api-Key", "two")]).status == 400


def test_header_keys_and_browsers_get_through(proxy):
    browser = {"User-Agent": "Mozilla/5.0", "Origin": "http://a", "Sec-Fetch-Site": "cross-site"}
    for key in [{"X-Api-Key": "a"}, {"X-Api-Key": "b"}, {}]:
        statuses = [proxy.request("/api/x.html", browser | key).status for _ in range(4)]
        assert statuses == [200, 200, 200, 429]
    assert proxy.request("/api/x.html").headers["Content-Type"] == "application/problem+json"


def test_an_upload_reaches_the_application_whole(proxy):
    answer = proxy.request("/upload", method="POST", body=b"x" * 500000, source="127.0.0.6")
    assert answer.body == b"application got 500000"


def test_a_leaky_bucket_spaces_requests_out(proxy):
    started = time.monotonic()
    assert [proxy.request("/queue").status for _ in range(4)] == [200] * 4
    assert time.monotonic() - started >= 0.6


def test_the_application_s_own_403_stays(proxy):
    answer = proxy.request("/forbidden", source="127.0.0.7")
    assert (answer.status, answer.body) == (403, b"application got 0")


@pytest.mark.parametrize("name", PROXIES)
def test_nothing_gets_through_while_tidegate_is_down(name, command, root, tmp_path):
    with proxied(name, command, root, tmp_path) as proxy:
        proxy.tidegate.stop()
        assert proxy.request("/").status == {"traefik": 500, "caddy": 502}.get(name, 503)


@pytest.mark.parametrize(("name", "status"), [("nginx", 503), ("haproxy", 503), ("caddy", 504)])
def test_a_hung_checker_is_given_up_on(name, status, command, root, tmp_path):
    with proxied(name, command, root, tmp_path) as proxy:
        proxy.tidegate.process.send_signal(signal.SIGSTOP)
        os.waitpid(proxy.tidegate.process.pid, os.WUNTRACED)
        try:
            assert proxy.request("/").status == status  # within the client's own 30 s
        finally:
            proxy.tidegate.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("name", "line", "edited"),
    [
        ("nginx", "set .tidegate_problem '.*\n *return 403;", "return 204;"),
        ("haproxy", "http-request deny.*", ""),
    ],
)
def test_the_way_to_let_requests_through_instead(name, line, edited, command, root, tmp_path):
    found = re.search(
        line,
        (root / "examples/proxies" / {"nginx": "nginx.conf"}.get(name, "haproxy.cfg")).read_text(),
    )
    with proxied(name, command, root, tmp_path, {found[0]: edited}) as proxy:
        assert proxy.request("/", {"X-Tier": "free"}).status == 429
        proxy.tidegate.stop()
        assert proxy.request("/page").status == 200


def test_a_block_and_a_denial_that_a_page_can_read(proxy):
    assert proxy.request("/", source="127.0.0.66").json["status"] == 403
    denial = proxy.request("/", {"X-Tier": "free", "Origin": "https://app.example"})
    assert denial.headers.get_all("Access-Control-Allow-Origin") == ["https://app.example"]


def test_nginx_keeps_the_sites_own_headers_and_error_pages(command, root, tmp_path):
    edits = {
        "location @application": "location /gone { try_files /none =404; } location @application"
    }
    with proxied("nginx", command, root, tmp_path, edits) as nginx:
        assert nginx.request("/_tidegate").status == 404
        answers = [
            nginx.request("/gone"),
            nginx.request("/", {"X-Tier": "free"}),
            nginx.request("/page"),
        ]
    assert [answer.status for answer in answers] == [404, 429, 200]
    assert answers[0].body == b"index"
    assert all(answer.headers["Strict-Transport-Security"] for answer in answers)


def test_nginx_charges_once_through_internal_redirects(nginx):
    answers = [nginx.request(path) for path in ["/docs/", "/docs/missing", "/private/", "/docs/"]]
    assert [(a.status, a.remaining) for a in answers] == [(200, 9), (200, 8), (403, 7), (200, 6)]
    assert [answer.body for answer in answers[:2]] == [b"index", b"application got 0"]
    assert answers[2].headers["Content-Type"] == "text/html"
    assert not any("Retry-After" in answer.headers for answer in answers)
    assert nginx.request("/_tidegate").status == 404
    assert "[warn]" not in nginx.log.read_text()


def test_nginx_keeps_its_connection_through_denials(nginx):
    assert [login(nginx, None).status for _ in range(7)][-2:] == [429, 429]
    wait_until(lambda: nginx.tidegate.metric("connections") == 2, "one connection besides ours")


def test_envoy_s_documented_requests(serve, root):
    """Envoy itself is not run. These are the requests that its manual gives for the example."""
    example = yaml.safe_load((root / "examples/proxies/envoy.yaml").read_text())
    manager = example["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]
    assert manager["typed_config"]["use_remote_address"]
    settings = manager["typed_config"]["http_filters"][0]["typed_config"]
    patterns = settings["allowed_headers"]["patterns"]
    server = serve(RULES, "--proxy", "envoy")

    def passes(name):
        return any(re.fullmatch(pattern["safe_regex"]["regex"], name) for pattern in patterns)

    def ask(method, target, **sent):
        sent = {name.replace("_", "-"): value for name, value in sent.items()}
        hops = [sent.get("x-forwarded-for"), "203.0.113.7"]
        sent["x-forwarded-for"] = ",".join(filter(None, hops))
        headers = SITE | {name: value for name, value in sent.items() if passes(name)}
        return server.request(
            settings["http_service"]["path_prefix"] + target, headers, method=method
        )

    assert [ask("POST", "/login").status for _ in range(6)] == [200] * 5 + [429]
    assert ask("GET", "/login").status == 200
    for target in ["//login", "/a/../login", "/%6cogin", "/login?x=1", "/login/", "/../login"]:
        assert int(ask("POST", target).headers["Retry-After"]) > 0
    forged = {"x_forwarded_uri": "/", "x_forwarded_method": "GET", "x_forwarded_host": "other"}
    assert ask("POST", "/login", x_forwarded_for="198.51.100.1", **forged).status == 429
    assert [ask("GET", "/api/x", x_api_key=key).remaining for key in "aab"] == [2, 1, 2]
    assert passes("api-key")
    assert ask("POST", "/../v1/acquire").body == b""


def test_the_commands_of_the_systemd_unit(serve, command, root):
    """systemd itself is not run."""
    lines = (root / "examples/proxies/tidegate.service").read_text().splitlines()
    server = serve((root / "examples/proxies/tidegate.yaml").read_text())
    assert "ExecStart=tidegate serve --config /etc/tidegate/tidegate.yaml" in lines
    script = "\n".join(line.split("=", 1)[1] for line in lines if line.startswith("ExecReload="))
    script = script.replace("/etc/tidegate/tidegate.yaml", str(server.file))
    environment = {"PATH": str(command.parent), "MAINPID": str(server.process.pid)}
    subprocess.run(["/bin/sh", "-ec", script], env=environment, check=True)
    wait_until(lambda: "reloaded" in server.log, "the reload")
