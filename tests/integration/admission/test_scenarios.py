"""The table of scenarios, through every front end that can express each, on both kinds of store."""

import contextlib
import csv
import io
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from integration.admission.scenarios import SCENARIOS, named_limits
from nginx.conftest import Nginx, environment, module, serve_application
from python.web.servers import Server
from support import redis_servers
from support.redis_servers import wait_until
from support.serving import Client, Serve, forwarded
from tidegate import Limiter, Rule, open_storage

__all__ = ["environment", "module"]

ADDRESS = "127.0.0.7"
PYTHON = {"response", "concurrency", "authentication", "python"}
ABILITIES = {
    "fastapi": PYTHON,
    "flask": PYTHON,
    "django": PYTHON,
    "nginx": {"response", "concurrency", "authentication", "raw headers"},
    "serve": {"raw headers"},
    "replay": {"response"},
}
COMMANDS = {
    "fastapi": "uvicorn --factory --port {port} apps:fastapi_app",
    "flask": "gunicorn -w 2 --threads 8 --bind 127.0.0.1:{port} apps:flask_app()",
    "django": "gunicorn -w 2 --threads 8 --bind 127.0.0.1:{port} apps:django_app()",
}
STORES = ["local", "redis"]


def expressible(kind):
    return [name for name, scenario in SCENARIOS.items() if scenario.needs <= ABILITIES[kind]]


def policy(kind):
    rules = [
        {"name": title, "limit": limit.rule, "match": {"path": f"/{name}"}, "shadow": limit.shadow}
        | ({"key": f"header:{limit.header}"} if limit.header else {})
        | ({"failures": limit.failures} if limit.failures else {})
        for name in expressible(kind)
        for title, limit in named_limits(name)
    ]
    return json.dumps({"rules": rules})


class FrontEnd:
    def __init__(self, kind, store, client):
        self.kind, self.store, self.client = kind, store, client

    def send(self, name, requests, source=ADDRESS):
        given = requests.headers
        headers = list(given.items() if isinstance(given, dict) else given)
        if self.kind == "serve":
            asked = forwarded(f"/{name}", headers, client=source, method="POST")
            return self.client.request("/check", asked)
        steering = {
            "X-Auth" if requests.is_refused else "X-Status": requests.status,
            "X-Sleep": 0.4 if requests.at_once else 0,
            "X-Location": requests.location or "/",
            "X-Body": requests.body,
            "X-Says": requests.says,
        }
        return self.client.request(
            f"/{name}", [*headers, *steering.items()], method="POST", source=source
        )

    def state(self, title, limit, key):
        rule = Rule(self.store, limit.rule, name=title)
        return rule.peek_sync(key if limit.header else ADDRESS)


@contextlib.contextmanager
def store_url(kind):
    with tempfile.TemporaryDirectory() as folder:
        if kind == "local":
            yield f"shared://{folder}/store"
        else:
            with redis_servers.Server(Path(folder)) as server:
                yield server.url


@pytest.fixture(scope="module")
def start(command, module, environment, tmp_path_factory):
    """Gives a front end that is running. The one before it is stopped."""
    running, stack = {}, contextlib.ExitStack()

    def launch(kind, url):
        if kind in COMMANDS:
            server = Server(COMMANDS[kind], Path(__file__).parent, "/ready", TIDEGATE_STORE=url)
            return Client(("127.0.0.1", stack.enter_context(server).port))
        if kind == "serve":
            server = Serve(command, tmp_path_factory.mktemp("serve"), policy(kind), "--store", url)
            stack.callback(server.stop)
            server.wait_until_ready()
            return server
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "limits.yaml").write_text(policy(kind))
        site = Nginx(folder, module, environment, stack.enter_context(serve_application()))
        stack.callback(site.stop)
        locations = """location / { tidegate_policy limits.yaml; auth_request /auth; APP }
            location = /auth { proxy_pass_request_body off; APP }"""
        site.write(locations, f"tidegate_store {url};")
        site.start()
        return site

    def get(kind, store):
        if (kind, store) not in running:
            running.clear()
            stack.close()
            url = stack.enter_context(store_url(store))
            client = launch(kind, url)
            running[kind, store] = FrontEnd(kind, stack.enter_context(open_storage(url)), client)
        return running[kind, store]

    with stack:
        yield get


@pytest.mark.parametrize(
    ("kind", "store", "name"),
    [
        (kind, store, name)
        for kind in [*COMMANDS, "nginx", "serve"]
        for store in STORES
        for name in [*expressible(kind), "a_blocked_address_is_refused"]
    ],
)
def test_on_a_server(start, kind, store, name):
    front = start(kind, store)
    if name not in SCENARIOS:
        return check_a_blocked_address_is_refused(front)
    scenario = SCENARIOS[name]
    for requests in scenario.requests:
        with ThreadPoolExecutor(len(requests.answers) if requests.at_once else 1) as threads:
            answers = list(
                threads.map(lambda _, each=requests: front.send(name, each), requests.answers)
            )
        statuses = [answer.status for answer in answers]
        assert (sorted(statuses) if requests.at_once else statuses) == requests.answers
        for answer in answers:
            assert (answer.headers["Cache-Control"] == "no-store") == (answer.status == 429)
        if requests.remaining:
            shown = [re.search(r";r=(\d+)", answer.headers["RateLimit"])[1] for answer in answers]
            assert list(map(int, shown)) == requests.remaining
        if (kind, store) == ("nginx", "redis"):
            wait_until_quiet(front, name)
    states = [front.state(*each, scenario.key) for each in named_limits(name)][: len(scenario.used)]
    assert [state.limits[0].used for state in states] == scenario.used
    assert any(state.banned for state in states) == scenario.banned


def wait_until_quiet(front, name):
    """nginx sends a response while its refund is on the way to Redis."""
    seen = []

    def is_unchanged():
        seen.append([front.state(*each, "acme").remaining for each in named_limits(name)])
        return seen[-5:] == [seen[-1]] * 5

    wait_until(is_unchanged, "the refunds")


def check_a_blocked_address_is_refused(front):
    name = "limits_are_charged_together_or_not_at_all"
    Limiter(storage=front.store).block_sync("127.0.9.0/24", 60)
    (requests,) = SCENARIOS[name].requests
    wait_until(lambda: front.send(name, requests, "127.0.9.9").status == 403, "the block")
    assert front.send(name, requests, "127.0.9.9").headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("store", STORES)
def test_in_a_replay(command, tmp_path, store):
    lines, expected = [], []
    for name in expressible("replay"):
        for requests in SCENARIOS[name].requests:
            key, token = (requests.headers.get(each, "-") for each in ("X-Key", "Authorization"))
            for answer in requests.answers:
                time = f"{1_800_000_000 + len(lines) / 1000:.3f}"
                lines.append(
                    f'{ADDRESS} {time} "POST /{name} HTTP/1.1" {requests.status} {key} "{token}"\n'
                )
                expected.append((name, answer != 429))
    (tmp_path / "limits.yaml").write_text(policy("replay"))
    (tmp_path / "log").write_text("".join(lines))
    pattern = '$remote_addr $msec "$request" $status $http_x_key "$http_authorization"'

    def replay(*options):
        words = [command, "replay", "log", "--config", "limits.yaml", "--format", pattern]
        return subprocess.check_output([*words, *options], cwd=tmp_path, text=True)

    with store_url(store) as url:
        rows = list(csv.DictReader(io.StringIO(replay("--decisions", "--store", url))))
    decided = [(name, row["allowed"] == "1") for (name, _), row in zip(expected, rows, strict=True)]
    assert decided == expected
    banned = {
        name
        for (name, _), row in zip(expected, rows, strict=True)
        if float(row["retry_after"]) in range(3599, 3601)
    }
    assert banned == {name for name in expressible("replay") if SCENARIOS[name].banned}
